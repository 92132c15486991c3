//! Creates the pods of tasks, after a dry run of every template.

use std::time::Duration;

use super::{JobWrite, Jobs};
use crate::control::outbox::{Barrier, Next};
use crate::control::{Control, Outcome, Write, WriteKey};
use crate::dag::TaskId;
use crate::engine::{PodId, Text, Time};
use crate::translate::objects::Kind;
use crate::translate::task;
use crate::translate::task_pod::{self, Launch};

/// A pod that was created and deleted between two lists never shows in the watch.
const CREATE_AGAIN_AFTER: Duration = Duration::from_secs(30);

impl Jobs {
    pub(super) fn template_check(&self, uid: &Text, stage: usize) -> Option<Write> {
        let plan = &self.run(uid).filter(|run| !run.progress.has_begun())?.plan;
        let object = plan.sample(stage).ok()?;
        Some(Write::Create {
            kind: Kind::Pod,
            namespace: plan.key.namespace.clone(),
            object,
            dry_run: true,
        })
    }

    pub(super) fn conclude_template_check(
        &mut self,
        uid: &Text,
        stage: usize,
        outcome: Outcome,
    ) -> Next {
        let Some(entry) = self.entries.get_mut(uid) else { return Next::Done };
        let Ok(run) = &mut entry.run else { return Next::Done };
        let next = match outcome {
            Outcome::Unknown(_) => return Next::Retry,
            Outcome::Invalid(message) if !run.progress.has_begun() => {
                entry.run = Err(format!("spec.stages[{stage}].template: {message}"));
                self.wake(uid);
                return Next::Done;
            }
            // A refusal, such as a ResourceQuota's, says nothing of the template, and may have passed
            // when the stage's turn comes. So the job goes ahead, and asks again until it has begun.
            Outcome::Refused(_) => Next::Retry,
            _ => Next::Done,
        };
        run.unchecked.remove(&stage);
        self.wake(uid);
        next
    }

    pub(super) fn avoid_nodes(&self, uid: &Text, id: PodId) -> Option<Write> {
        let (run, (target, _)) = (self.run(uid)?, self.pods.get(&id)?);
        let stage = run.alive.get(&id).filter(|pod| !pod.is_bound)?.task.stage;
        Some(Write::Patch(Kind::Pod, target.key.clone(), task::avoid(&run.avoided_nodes(stage))))
    }

    /// Tells a pod that started early that its inputs are complete. Its maxRuntime counts from now.
    pub(super) fn release(&self, uid: &Text, id: PodId, now: Time) -> Option<Write> {
        let (run, (target, pod)) =
            (self.run(uid)?, self.pods.get(&id).filter(|(_, pod)| pod.is_early)?);
        let stage = &run.plan.stages[run.alive.get(&id)?.task.stage];
        let deadline =
            stage.deadline_seconds(now.since(pod.started.unwrap_or(now)), pod.deadline_seconds);
        Some(Write::Patch(
            Kind::Pod,
            target.key.clone(),
            task::inputs_complete(&target.uid, deadline),
        ))
    }
}

impl Control {
    pub(super) fn launch(&mut self, uid: &Text, task: TaskId, number: u32) -> Option<Write> {
        let run = self.jobs.run(uid)?;
        let attempt = run.progress.launch(task).filter(|attempt| attempt.number == number)?;
        // After a restart, a status that says that the task has ended would disown the pod.
        let is_recorded_as_ended = run.recorded[task.stage].has_ended(task.index);
        if is_recorded_as_ended || run.awaiting_service.contains(&task.stage) {
            let launch = WriteKey::Job(uid.clone(), JobWrite::Launch(task, number));
            self.outbox.push_after(Barrier::Job(uid.clone()), launch);
            return None;
        }
        let launch = Launch {
            attempt,
            is_early: run.progress.stages[task.stage].lacking[task.index],
            retry: &run.retry,
            avoided_nodes: &run.avoided_nodes(task.stage),
            progress: &run.progress.stages,
            records: self.jobs.records.get(uid),
            confinement: run.confinement(task.stage, &self.engine),
            partition_label: &self.settings.partition_label,
        };
        let object = task_pod::manifest(&run.plan, task, &launch).ok()?;
        Some(Write::create(Kind::Pod, run.plan.key.namespace.clone(), object))
    }

    pub(super) fn conclude_launch(
        &mut self,
        uid: &Text,
        task: TaskId,
        number: u32,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        if !matches!(outcome, Outcome::Done(_) | Outcome::Conflict) {
            return Next::Retry;
        }
        let again = WriteKey::Job(uid.clone(), JobWrite::Launch(task, number));
        self.outbox.push_at(now + CREATE_AGAIN_AFTER, again);
        Next::Done
    }
}
