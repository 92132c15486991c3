//! A job's status, and the events that tell of it.

use std::time::Duration;

use super::run::Run;
use super::{JobEntry, Jobs};
use crate::api::{DagJobStatus, JobPhase};
use crate::control::events::Severity;
use crate::control::outbox::{Barrier, Next, Outbox};
use crate::control::reasons::Reasons;
use crate::control::{Control, Outcome, Write, WriteKey};
use crate::engine::{Subject, Text, Time};
use crate::translate::conditions::promised;
use crate::translate::job::{self, Circumstances};

/// A status costs as much as its job has stages. So the pause between two grows by this for every so many.
const PAUSE: Duration = Duration::from_millis(250);
const STAGES_PER_PAUSE: usize = 25;

/// Has the job's status written at once, and queues the key when that is stored.
pub fn after_status(outbox: &mut Outbox, job: &Text, write_key: WriteKey) {
    outbox.push_after(Barrier::Job(job.clone()), write_key);
    outbox.push(WriteKey::JobStatus(job.clone()));
}

impl JobEntry {
    /// Whether the status has more to say than how far the tasks are.
    fn is_status_urgent(&self) -> bool {
        let stored = &self.status.observed;
        let is_urgent = |run: &Run| {
            run.progress.is_idle() || run.gates.awaits_status() || !run.is_retry_recorded
        };
        stored.conditions.is_empty()
            || stored.observed_generation != self.generation
            || self.run.as_ref().ok().is_none_or(is_urgent)
    }
}

impl Jobs {
    pub fn conclude_status(&mut self, uid: &Text, outcome: &Outcome) -> Next {
        self.entries.get_mut(uid).map_or(Next::Done, |entry| entry.status.conclude(outcome))
    }

    fn blocker(&self, run: &Run, reasons: &Reasons, now: Time) -> Option<(&'static str, String)> {
        let name = |stage: usize| &run.plan.spec.stages[stage].name;
        let refused = run.refusals.first().map(|refusal| ("PodRefused", refusal.sentence.clone()));
        let stuck = run.stuck.values().find(|stuck| stuck.trouble.is_current(now)).map(|stuck| {
            let (stage, index) = (name(stuck.task.stage), stuck.task.index);
            (
                "PodStuck",
                format!(
                    "Task {index} of {stage} cannot start: {}.",
                    stuck.trouble.cause().trim_end_matches('.')
                ),
            )
        });
        let unbound = run.alive.iter().filter(|(_, pod)| !pod.is_bound && !pod.is_being_deleted);
        let mut unbound =
            unbound.map(|(&id, pod)| (id, pod.task.stage)).chain(run.workers.unbound());
        refused.or(stuck).or_else(|| run.workers.obstacle()).or_else(|| {
            unbound.find_map(|(id, position)| {
                let stage = name(position);
                if self.pods.get(&id)?.1.is_gated {
                    return Some((
                        "SchedulingGated",
                        format!("Tasks of stage {stage} wait for their scheduling gates to be removed."),
                    ));
                }
                let published = reasons
                    .get(Subject::Pod(id))
                    .filter(|published| published.code != "AncestorWaits")?;
                let rejection = run.rejections.of(position).next().map(|(node, until)| {
                    format!(" Node {node} rejected one of them, and counts as lost to the stage until {until}.")
                });
                let (why, rejection) = (&published.sentence, rejection.unwrap_or_default());
                Some((published.code, format!("Tasks of stage {stage} wait. {why}{rejection}")))
            })
        })
    }
}

impl Control {
    pub(in crate::control) fn job_status(&mut self, uid: &Text, now: Time) -> Option<Write> {
        let entry =
            self.jobs.entries.get(uid).filter(|entry| !entry.has_ended() && !entry.is_deleted)?;
        let is_awaited = self.outbox.keys_behind(&Barrier::Job(uid.clone())).next().is_some();
        if !is_awaited && !entry.is_status_urgent() {
            if !self.settings.reports {
                return None;
            }
            if now < entry.next_status {
                self.outbox.push_at(entry.next_status, WriteKey::JobStatus(uid.clone()));
                return None;
            }
        }
        let conditions = entry.status.conditions(&entry.status.observed.conditions, now);
        let mut wanted = match &entry.run {
            Err(problem) => job::invalid_status(problem, &entry.status.observed, &conditions),
            Ok(run) => {
                let blocker = self.jobs.blocker(run, &self.reasons, now);
                let circumstances = Circumstances { is_suspended: run.plan.spec.suspend, blocker };
                let status = job::status(&run.plan, &run.progress, circumstances, &conditions);
                let has_ended = matches!(status.phase, JobPhase::Succeeded | JobPhase::Failed);
                let workers = if has_ended { Vec::new() } else { run.workers.status(&run.plan) };
                DagJobStatus { start_time: run.started.map(promised), workers, ..status }
            }
        };
        wanted.retry = entry.retry.to_string();
        let complete = wanted.conditions.first()?.clone();
        let event = match wanted.phase {
            JobPhase::Succeeded => Some((Severity::Normal, "Completed")),
            JobPhase::Failed => Some((Severity::Warning, "Failed")),
            JobPhase::Suspended => Some((Severity::Normal, "Suspended")),
            _ => (complete.reason != "InProgress").then_some((Severity::Warning, "Waiting")),
        };
        let entry = self.jobs.entries.get_mut(uid)?;
        entry.next_status = now + PAUSE * (wanted.stages.len() / STAGES_PER_PAUSE) as u32;
        let write = entry.status.write(wanted);
        if let Some((severity, reason)) =
            event.filter(|_| entry.last_event_reason != complete.reason)
        {
            entry.last_event_reason = complete.reason;
            let target = entry.status.target.clone();
            self.record_event(target, severity, reason, complete.message, now);
        }
        write
    }
}
