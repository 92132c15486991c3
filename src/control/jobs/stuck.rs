//! Pods that cannot be made, or cannot start. The job shows the cause, and does not wait for ever.

use std::time::Duration;

use itertools::Itertools;

use super::run::Run;
use super::{JobWrite, Jobs, Template};
use crate::control::Outcome;
use crate::control::trouble::Trouble;
use crate::dag::{Attempt, Gate, PodState, TaskId};
use crate::engine::{Name, PodId, Text, Time};
use crate::translate::task::TaskPod;

/// A gang that has only some of its pods for this long releases its reservation, and begins again.
const TIME_TO_CREATE_GANG: Duration = Duration::from_secs(60);

/// An attempt whose pod cannot start. It has failed once its trouble is overdue.
pub struct Stuck {
    pub task: TaskId,
    attempt: Attempt,
    node: Option<Name>,
    pub trouble: Trouble,
}

/// A write that the API server did not take.
pub struct Refusal {
    write_key: JobWrite,
    /// What was written, in words.
    subject: String,
    pub sentence: String,
    since: Time,
}

impl Run {
    pub fn note_trouble(&mut self, id: PodId, pod: &TaskPod, now: Time) {
        let cause = Some(pod.message.clone()).filter(|message| !message.is_empty());
        let trouble = Trouble::after_status(self.trouble_of(id), cause, pod.awaits_sandbox, now);
        self.set_trouble(
            id,
            pod,
            trouble.filter(|_| pod.state == PodState::Running && !pod.terminating),
        );
    }

    fn trouble_of(&self, id: PodId) -> Option<&Trouble> {
        self.stuck.get(&id).map(|stuck| &stuck.trouble)
    }

    fn set_trouble(&mut self, id: PodId, pod: &TaskPod, trouble: Option<Trouble>) {
        self.stuck.remove(&id);
        if let Some(trouble) = trouble
            && let Some(task) = self.progress.task(&pod.stage, pod.index)
        {
            let attempts = &self.progress.stages()[task.stage].attempts;
            let failures = attempts.get(&task.index).map_or(0, |own| own.failures);
            self.stuck.insert(
                id,
                Stuck {
                    task,
                    attempt: Attempt { failures, ..pod.attempt },
                    node: pod.node.clone(),
                    trouble,
                },
            );
        }
    }

    /// Notes the outcome of a write. Returns whether that changes the job's status.
    pub fn note_refusal(&mut self, write_key: JobWrite, outcome: &Outcome, now: Time) -> bool {
        let of_stage = |what: &str, stage: usize| {
            Some(format!("{what} of stage {}", self.plan.spec.stages[stage].name))
        };
        let subject = || match write_key {
            JobWrite::Launch(TaskId { stage, .. }, _) => of_stage("a pod", stage),
            JobWrite::StartWorker(_) => Some("a worker's pod".into()),
            JobWrite::Check(Template::Stage(stage)) if !matches!(outcome, Outcome::Refused(_)) => {
                of_stage("a pod", stage)
            }
            JobWrite::Store(stage, _) => of_stage("the results", stage),
            JobWrite::StoreItems(stage) => of_stage("the items", stage),
            JobWrite::Group(TaskId { stage, .. }) => of_stage("the group", stage),
            JobWrite::Service(stage) => of_stage("the Service", stage),
            JobWrite::Claim => Some("the workspace's claim".into()),
            _ => None,
        };
        let Some((why, subject)) = outcome.problem().and_then(|why| Some((why, subject()?))) else {
            return self.forget_refusal(write_key);
        };
        let is_new = self.refusals.iter().all(|refusal| refusal.subject != subject);
        if is_new {
            let sentence = format!("The API server did not take {subject}: {why}.");
            self.refusals.push(Refusal { write_key, subject, sentence, since: now });
        }
        is_new
    }

    /// Returns whether the write had been refused.
    pub fn forget_refusal(&mut self, write_key: JobWrite) -> bool {
        self.refusals.extract_if(.., |refusal| refusal.write_key == write_key).count() > 0
    }

    /// Returns the pods that it has given up on, each with its trouble.
    pub fn give_up_on_stuck_pods(&mut self, now: Time) -> Vec<(PodId, Text)> {
        let mut given_up = Vec::new();
        for (id, stuck) in
            self.stuck.extract_if(.., |_, stuck| stuck.trouble.is_overdue(now)).collect_vec()
        {
            if !self.progress.must_go(stuck.task, stuck.attempt.number) {
                given_up.push((id, stuck.trouble.cause().clone()));
                self.note_failure(stuck.task, stuck.node.as_ref(), stuck.trouble.cause());
                self.progress.abandon(stuck.task, stuck.attempt, now);
            }
        }
        for (task, _) in self.refused_members().filter(|&(_, time)| time <= now).collect_vec() {
            self.releasing_gangs.insert(self.progress.gang_of(task));
            self.touched_gangs.insert(self.progress.gang_of(task));
            self.progress.stop(task);
        }
        let (heeds_checks, stages) = (self.heeds_checks(), self.progress.stages());
        self.refusals.retain(|refusal| match refusal.write_key {
            JobWrite::Launch(task, number) => {
                self.progress.launch(task).is_some_and(|own| own.number == number)
            }
            JobWrite::StartWorker(number) => self.workers.is_requested(number),
            JobWrite::Check(_) => heeds_checks,
            JobWrite::StoreItems(stage) => stages[stage].gate == Gate::Closed,
            JobWrite::Group(TaskId { stage, index }) => {
                stages[stage].members(index).any(|own| stages[stage].unbound[own])
            }
            _ => true,
        });
        given_up
    }

    pub fn next_give_up(&self, now: Time) -> Option<Time> {
        let ends = self.stuck.values().filter_map(|stuck| stuck.trouble.next_change(now));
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

impl Jobs {
    pub fn note_warning(&mut self, id: PodId, cause: Text, time: Time) {
        let pod = self.pods.get(&id).map(|(_, pod)| pod.clone());
        if let Some(pod) = pod.filter(|pod| pod.awaits_sandbox && pod.message.is_empty())
            && let Some(run) = self.run_mut(&pod.job)
        {
            if pod.worker.is_some() {
                run.workers.note_warning(id, cause, time);
            } else {
                let trouble = Trouble::after_warning(run.trouble_of(id), cause, time);
                run.set_trouble(id, &pod, Some(trouble));
            }
            self.wake(&pod.job);
        }
    }
}
