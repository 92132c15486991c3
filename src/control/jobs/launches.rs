//! Creates the pods of tasks, after a dry run of every template, and the workspace's claim.

use std::time::Duration;

use serde_json::Value;

use super::run::Run;
use super::status::after_status;
use super::{JobWrite, Jobs, Template};
use crate::control::outbox::{Barrier, Next};
use crate::control::{Control, Outcome, Write, WriteKey};
use crate::dag::TaskId;
use crate::engine::{Key, PodId, Text, Time};
use crate::translate::objects::Kind;
use crate::translate::task_pod::{self, Launch};
use crate::translate::{task, workspace};

/// A pod that was created and deleted between two lists never shows in the watch.
const CREATE_AGAIN_AFTER: Duration = Duration::from_secs(30);

impl Jobs {
    pub(super) fn template_check(&self, uid: &Text, template: Template) -> Option<Write> {
        let plan = &self.run(uid).filter(|run| run.heeds_checks())?.plan;
        let (kind, object) = match template {
            Template::Stage(stage) => (Kind::Pod, plan.sample(stage).ok()?),
            Template::Claim => (Kind::CLAIM, workspace::claim(plan)?),
        };
        Some(Write::Create { kind, namespace: plan.key.namespace.clone(), object, dry_run: true })
    }

    pub(super) fn conclude_template_check(
        &mut self,
        uid: &Text,
        template: Template,
        outcome: Outcome,
    ) -> Next {
        let Some(run) = self.run_mut(uid) else { return Next::Done };
        let next = match outcome {
            Outcome::Unknown(_) => return Next::Retry,
            Outcome::Invalid(message) if run.heeds_checks() => {
                let field = match template {
                    Template::Stage(stage) => run.plan.template_field(stage),
                    Template::Claim => "spec.workspace.volumeClaimTemplate".into(),
                };
                self.entries
                    .entry(uid.clone())
                    .and_modify(|entry| entry.run = Err(format!("{field}: {message}")));
                self.replay(uid, |_| true);
                return Next::Done;
            }
            // A refusal, such as a ResourceQuota's, says nothing of the template, and may have passed
            // when the stage's turn comes. So the job goes ahead, and asks again until it has begun.
            Outcome::Refused(_) => Next::Retry,
            _ => Next::Done,
        };
        if run.unchecked.remove(&template) && run.unchecked.is_empty() {
            self.wake(uid);
        }
        next
    }

    /// A stage whose pod cannot be made fails.
    pub(super) fn create_pod(
        &mut self,
        uid: &Text,
        stage: usize,
        manifest: Result<Value, String>,
    ) -> Option<Write> {
        let run = self.run_mut(uid)?;
        run.is_edited = false;
        match manifest {
            Ok(object) => Some(Write::create(Kind::Pod, run.plan.key.namespace.clone(), object)),
            Err(cause) => {
                run.progress.edit(stage).give_up(cause);
                self.wake(uid);
                None
            }
        }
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
        let (stage, recorded) = (&run.progress.stages()[task.stage], &run.recorded[task.stage]);
        // After a restart, a status that does not have the task, or says that it has ended, would disown the pod.
        let is_recorded = run.is_retry_recorded
            && recorded.size() == stage.size()
            && !recorded.has_ended(task.index);
        let write_key = WriteKey::Job(uid.clone(), JobWrite::Launch(task, number));
        if !is_recorded {
            after_status(&mut self.outbox, uid, write_key);
            return None;
        }
        if run.awaiting_service.contains(&task.stage) {
            self.outbox.push_after(Barrier::Job(uid.clone()), write_key);
            return None;
        }
        let is_early = stage.lacking[task.index];
        let launch = Launch { attempt, is_early, ..self.pod_launch(uid, run, task) };
        let manifest = task_pod::manifest(&run.plan, task, &launch);
        self.jobs.create_pod(uid, task.stage, manifest)
    }

    /// What any new pod for a task depends on, be it the task's own or a worker.
    pub(super) fn pod_launch<'a>(&'a self, uid: &Text, run: &'a Run, task: TaskId) -> Launch<'a> {
        Launch {
            retry: &run.retry,
            avoided_nodes: run.avoided_nodes(task.stage),
            progress: Some(&run.progress),
            records: self.jobs.records.get(uid),
            confinement: run.confinement(task, &self.engine),
            partition_label: &self.settings.partition_label,
            ..Launch::default()
        }
    }

    /// The write is tried again later, unless the watch has shown its object by then.
    pub(super) fn conclude_creation(
        &mut self,
        uid: &Text,
        write_key: JobWrite,
        outcome: &Outcome,
        now: Time,
    ) -> Next {
        if !matches!(outcome, Outcome::Done(_) | Outcome::Conflict) {
            return Next::Retry;
        }
        self.outbox.push_at(now + CREATE_AGAIN_AFTER, WriteKey::Job(uid.clone(), write_key));
        Next::Done
    }

    pub(super) fn workspace_claim(&mut self, uid: &Text) -> Option<Write> {
        let has_ended = self.jobs.entries.get(uid)?.has_ended();
        let run = self.jobs.run_mut(uid)?;
        let key = Key { name: workspace::claim_name(&run.plan)?.into(), ..run.plan.key.clone() };
        if has_ended || self.known.contains_key(&(Kind::CLAIM, key.clone())) {
            run.forget_refusal(JobWrite::Claim);
            return None;
        }
        Some(Write::create(Kind::CLAIM, key.namespace, workspace::claim(&run.plan)?))
    }
}
