//! Puts pods on nodes.

use std::time::Duration;

use serde_json::{Map, json};

use super::events::Severity;
use super::extension::ExtenderBinding;
use super::outbox::{Barrier, Next};
use super::{Control, Outcome, Write, WriteKey};
use crate::api::names::annotation;
use crate::engine::{PodId, Reason, Subject, Time, report};
use crate::translate::placeholder::KEEP_NODE;

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

impl Control {
    pub(super) fn binding(&mut self, id: PodId, now: Time) -> Option<Write> {
        if self.foreign_pods.has(id) {
            return self.foreign_pods.binding(id);
        }
        self.engine.withdraw_if_too_late(id);
        // The engine decides on the binding again once the pod's volumes are bound.
        let plan = self
            .engine
            .cluster()
            .planned_binding(id)
            .filter(|_| self.engine.cluster().volume_wait(id).is_none());
        let (node, record, group) = plan?;
        let (has_bundle, record) = (record.bundle.is_some(), json!(record).to_string());
        let node = node.clone();
        if self.await_deadline(id)
            || group.is_some_and(|group| self.await_record(group, WriteKey::Bind(id)))
            || self.await_handover(&node, WriteKey::Bind(id), now)
        {
            return None;
        }
        let entry = self.pods.get_mut(&id)?;
        // kube-scheduler binds an extender's pod, except during a hand-over, when the taint would
        // stop it.
        if entry.extender.as_ref().is_some_and(|extender| !extender.is_approved)
            && !self.guard.is_handing_over(&node)
        {
            self.outbox.push(WriteKey::Wake(id));
            return None;
        }
        let mut annotations = Map::from_iter([(annotation::BINDING.into(), record.into())]);
        if has_bundle && !entry.has_autoscaler_annotation {
            annotations.extend(KEEP_NODE.map(|(key, value)| (key.into(), value.into())));
        }
        entry.sent_to = Some(node.clone());
        self.engine.binding_sent(id);
        Some(Write::Bind { pod: entry.target.clone(), node, annotations })
    }

    /// Whether a pod's binding must wait until the watch shows the deadline that its queue requires. The
    /// kubelet then stops the pod in time, whether or not Berth is running.
    fn await_deadline(&mut self, id: PodId) -> bool {
        let waits = self.engine.cluster()[id].facts().deadline_from_queue().is_some();
        if waits {
            self.outbox.push(WriteKey::Deadline(id));
            self.outbox.push_after(Barrier::Pod(id), WriteKey::Bind(id));
        }
        waits
    }

    pub(super) fn deadline_patch(&self, id: PodId) -> Option<Write> {
        let pod = self.engine.cluster().pod(id).filter(|pod| pod.plan().is_some())?;
        let (seconds, target) =
            (pod.facts().deadline_from_queue()?.as_secs(), &self.pods.get(&id)?.target);
        let patch = json!({
            "metadata": {"uid": target.uid, "resourceVersion": target.version},
            "spec": {"activeDeadlineSeconds": seconds.clamp(1, i32::MAX as u64)},
        });
        Some(Write::Patch(target.kind, target.key.clone(), patch))
    }

    pub(super) fn conclude_deadline(&mut self, id: PodId, outcome: Outcome, now: Time) -> Next {
        match outcome {
            Outcome::Invalid(message) | Outcome::Refused(message)
                if self.engine.cluster().pod(id).is_some_and(|pod| pod.is_planned_and_unsent()) =>
            {
                self.hold_back(
                    id,
                    format!("the API server refused its queue's deadline: {message}"),
                    now,
                );
                Next::Done
            }
            // The watch brings the pod's next version, which queues its binding again.
            Outcome::Conflict => Next::Done,
            _ => outcome.retry_unless_settled(),
        }
    }

    pub(super) fn conclude_binding(&mut self, id: PodId, outcome: Outcome, now: Time) -> Next {
        if self.foreign_pods.has(id) {
            return self.conclude_foreign_binding(id, outcome);
        }
        let Some(entry) = self.pods.get(&id) else { return Next::Done };
        match (outcome, entry.sent_to.clone()) {
            (Outcome::Done(_), Some(node)) => {
                let key = &entry.target.key;
                let message = format!("Assigned {}/{} to {node}.", key.namespace, key.name);
                if let Some((queue, created)) = report::queue_and_birth(&self.engine, id) {
                    self.settings.metrics.count_binding(queue, now.since(created));
                }
                // kube-scheduler has an event of its own.
                if entry.extender.as_ref().is_none_or(|extender| !extender.is_approved) {
                    let target = entry.target.clone();
                    self.record_event(target, Severity::Normal, "Scheduled", message, now);
                }
                Next::Done
            }
            (Outcome::Invalid(message) | Outcome::Refused(message), _) => {
                self.hold_back(id, format!("the API server refused its binding: {message}"), now);
                Next::Done
            }
            // The pod keeps its capacity until the watch shows it bound or gone.
            _ => Next::Retry,
        }
    }

    pub(super) fn hold_back(&mut self, id: PodId, refusal: String, now: Time) {
        self.pods
            .get_mut(&id)
            .and_then(|pod| pod.extender.as_deref_mut())
            .into_iter()
            .for_each(ExtenderBinding::start_over);
        self.engine.hold_back(id, Some(Reason::BindingRefused(refusal)));
        self.reasons.review_now(Subject::Pod(id), now);
        self.resume_later(id, now);
    }

    pub(super) fn resume_later(&mut self, id: PodId, now: Time) {
        self.outbox.push_at(now + PAUSE_AFTER_REFUSAL, WriteKey::Resume(id));
    }

    pub(super) fn resume(&mut self, id: PodId) {
        match self.engine.cluster().node_of(id) {
            Some(_) => self.engine.review_late_binding(id),
            None => self.engine.hold_back(id, None),
        }
    }
}
