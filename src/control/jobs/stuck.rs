//! Pods that cannot be made, or cannot start. The job shows the cause, and does not wait for ever.

use std::time::Duration;

use itertools::Itertools;

use super::JobWrite;
use super::run::Run;
use crate::control::{Control, Outcome};
use crate::dag::{Attempt, PodState, TaskId};
use crate::engine::{PodId, Text, Time};
use crate::translate::objects::{Event, Kind, parse_time};
use crate::translate::task::TaskPod;

/// An attempt whose pod is stuck for this long has failed.
const TIME_TO_START: Duration = Duration::from_secs(300);
/// A gang that has only some of its pods for this long releases its reservation, and begins again.
const TIME_TO_CREATE_GANG: Duration = Duration::from_secs(60);
/// A kubelet tries a mount again within this, so an older warning is not shown.
const WARNING_LASTS: Duration = Duration::from_secs(180);
/// A kubelet that has sent many events about a pod sends only one in five minutes. Warnings that lie
/// further apart than this are about different troubles.
const LONGEST_GAP_BETWEEN_WARNINGS: Duration = Duration::from_secs(480);

pub struct Stuck {
    pub task: TaskId,
    attempt: Attempt,
    pub cause: Text,
    since: Time,
    /// The time of the last event about the trouble. None if the pod's status shows it.
    warned_at: Option<Time>,
}

impl Stuck {
    pub fn is_current(&self, now: Time) -> bool {
        self.warned_at.is_none_or(|time| now < time + WARNING_LASTS)
    }

    /// No event says that a trouble has ended, so only a warning that comes after the time is up
    /// proves that it lasts.
    fn is_overdue(&self, now: Time) -> bool {
        self.since + TIME_TO_START <= self.warned_at.unwrap_or(now)
    }
}

/// A write that the API server did not take.
pub struct Refusal {
    write_key: JobWrite,
    /// What was written, in words, and for which stage.
    subject: (&'static str, usize),
    pub sentence: String,
    since: Time,
}

impl Run {
    pub fn note_trouble(&mut self, id: PodId, pod: &TaskPod, now: Time) {
        if pod.state != PodState::Running || pod.terminating {
            self.stuck.remove(&id);
        } else if !pod.message.is_empty() {
            self.note_stuck(id, pod, pod.message.clone(), None, now);
        } else if !pod.awaits_sandbox
            || self.stuck.get(&id).is_some_and(|stuck| stuck.warned_at.is_none())
        {
            self.stuck.remove(&id);
        }
    }

    fn note_stuck(
        &mut self,
        id: PodId,
        pod: &TaskPod,
        cause: Text,
        warned_at: Option<Time>,
        now: Time,
    ) {
        let goes_on = |before: &&Stuck| match before.warned_at.zip(warned_at) {
            Some((last, new)) => new < last + LONGEST_GAP_BETWEEN_WARNINGS,
            None => before.warned_at == warned_at,
        };
        let before = self.stuck.get(&id).filter(goes_on);
        let since = before.map_or(warned_at.unwrap_or(now), |before| before.since);
        let warned_at = warned_at.max(before.and_then(|before| before.warned_at));
        if let Some(task) = self.progress.task(&pod.stage, pod.index) {
            let failures = self.progress.stages[task.stage]
                .attempts
                .get(&task.index)
                .map_or(0, |own| own.failures);
            self.stuck.insert(
                id,
                Stuck {
                    task,
                    attempt: Attempt { failures, ..pod.attempt },
                    cause,
                    since,
                    warned_at,
                },
            );
        }
    }

    /// Notes the outcome of a write. Returns whether that changes the job's status.
    pub fn note_refusal(&mut self, write_key: JobWrite, outcome: &Outcome, now: Time) -> bool {
        let subject = match write_key {
            JobWrite::Launch(TaskId { stage, .. }, _) => Some(("a pod", stage)),
            JobWrite::CheckTemplate(stage) if !matches!(outcome, Outcome::Refused(_)) => {
                Some(("a pod", stage))
            }
            JobWrite::Store(stage, _) => Some(("the results", stage)),
            JobWrite::Group(stage) => Some(("the group", stage)),
            JobWrite::Service(stage) => Some(("the Service", stage)),
            _ => None,
        };
        let Some((subject, why)) = subject.zip(outcome.problem()) else {
            return self.refusals.extract_if(.., |refusal| refusal.write_key == write_key).count()
                > 0;
        };
        let is_new = self.refusals.iter().all(|refusal| refusal.subject != subject);
        if is_new {
            let (what, stage) = (subject.0, &self.plan.spec.stages[subject.1].name);
            let sentence = format!("The API server did not take {what} of stage {stage}: {why}.");
            self.refusals.push(Refusal { write_key, subject, sentence, since: now });
        }
        is_new
    }

    pub fn give_up_on_stuck_pods(&mut self, now: Time) {
        for (_, stuck) in self.stuck.extract_if(.., |_, stuck| stuck.is_overdue(now)).collect_vec()
        {
            if !self.progress.must_go(stuck.task, stuck.attempt.number) {
                self.note_failure(stuck.task, &stuck.cause);
                self.progress.abandon(stuck.task, stuck.attempt, now);
            }
        }
        for (task, _) in self.refused_members().filter(|&(_, time)| time <= now).collect_vec() {
            self.releasing_gangs.insert(task.stage);
            self.progress.stop(task);
        }
        self.refusals.retain(|refusal| match refusal.write_key {
            JobWrite::Launch(task, number) => {
                self.progress.launch(task).is_some_and(|own| own.number == number)
            }
            JobWrite::CheckTemplate(_) => !self.progress.has_begun(),
            JobWrite::Group(stage) => !self.progress.stages[stage].unbound.is_clear(),
            _ => true,
        });
    }

    pub fn next_give_up(&self, now: Time) -> Option<Time> {
        let ends = self.stuck.values().filter(|stuck| stuck.is_current(now)).map(|stuck| {
            stuck.warned_at.map_or(stuck.since + TIME_TO_START, |time| time + WARNING_LASTS)
        });
        ends.chain(self.refused_members().map(|(_, time)| time)).min()
    }

    /// The gang members whose pod was refused, each with the time at which its gang gives up.
    fn refused_members(&self) -> impl Iterator<Item = (TaskId, Time)> {
        self.refusals.iter().filter_map(|refusal| match refusal.write_key {
            JobWrite::Launch(task, _) if self.plan.graph.stages[task.stage].is_gang => {
                Some((task, refusal.since + TIME_TO_CREATE_GANG))
            }
            _ => None,
        })
    }
}

impl Control {
    pub(in crate::control) fn apply_warning(&mut self, event: &Event, now: Time) {
        let about = &event.involved_object;
        let id = self
            .known
            .get(&(Kind::Pod, about.key()))
            .filter(|known| known.uid == about.uid && about.namespace == event.metadata.namespace)
            .map(|known| PodId(known.id));
        let Some((id, (_, pod))) = id.and_then(|id| Some((id, self.jobs.pods.get(&id)?.clone())))
        else {
            return;
        };
        // A new list brings old events too.
        let time =
            event.last_timestamp.as_deref().and_then(parse_time).map_or(now, |own| own.min(now));
        let counts = pod.awaits_sandbox && pod.message.is_empty() && now < time + WARNING_LASTS;
        if let Some(run) = self.jobs.run_mut(&pod.job).filter(|_| counts) {
            run.note_stuck(id, &pod, event.message.as_str().into(), Some(time), now);
            self.jobs.wake(&pod.job);
        }
    }
}
