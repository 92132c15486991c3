//! Takes pods off nodes, and tells them why.

use serde_json::json;

use super::events::Severity;
use super::outbox::Next;
use super::{Control, Outcome, Write, WriteKey};
use crate::engine::{PodId, Removal, Subject, Time, report};

impl Control {
    pub(super) fn removal(&mut self, id: PodId) -> Option<Write> {
        if let Some(deletion) = self.jobs.deletion(id, &mut self.outbox) {
            return Some(deletion);
        }
        let (removal, group) = self.engine.cluster().removal(id)?;
        if group.is_some_and(|group| self.await_record(group, WriteKey::Remove(id))) {
            return None;
        }
        let entry = self.pods.get(&id)?;
        let pod = entry.target.clone();
        if entry.evictions.is_check_due() {
            // This patch changes nothing, and conflicts unless the pod is still at this version.
            let patch = json!({"metadata": {"resourceVersion": pod.version}});
            return Some(Write::Patch(pod.kind, pod.key, patch));
        }
        let write = if removal == Removal::Replaced { Write::Delete } else { Write::Evict };
        let queue = report::queue_of_subject(&self.engine, Subject::Pod(id));
        self.removals.insert(id, (pod.clone(), removal, queue));
        Some(write(pod))
    }

    pub(super) fn conclude_removal(&mut self, id: PodId, outcome: &Outcome, now: Time) -> Next {
        let mut tries = self.pods.get_mut(&id).map(|pod| &mut pod.evictions);
        if let Some(tries) = tries.as_mut().filter(|tries| tries.is_check_due()) {
            tries.conclude_check(outcome);
            return Next::Retry;
        }
        let gives_up = tries.is_some_and(|tries| tries.conclude_eviction(outcome, now));
        match (outcome, self.removals.remove(&id)) {
            (Outcome::Done(_), Some((pod, removal, queue))) => {
                if let (Removal::Preempted(_), Some(queue)) = (&removal, queue) {
                    self.settings.metrics.count_preemption(queue);
                }
                let (reason, message) = match &removal {
                    Removal::Preempted(message) => ("Preempted", &**message),
                    Removal::OutOfTime => {
                        ("MaxRuntimeReached", "Its group has reached its maxRuntime.")
                    }
                    Removal::GaveWay => {
                        ("Displaced", "Its group gave way to an earlier one under repair.")
                    }
                    Removal::Replaced => ("Displaced", "Its bundle was placed on another node."),
                };
                self.record_event(pod, Severity::Warning, reason, message.into(), now);
            }
            _ if gives_up => {
                // A late binding can only be undone by removing this very pod.
                if self.engine.cluster().must_go_as_late(id) {
                    self.resume_later(id, now);
                }
                if self.engine.spare(id) {
                    return Next::Done;
                }
            }
            _ => {}
        }
        outcome.retry_unless_settled()
    }
}
