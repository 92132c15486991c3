//! Puts pods on nodes.

use std::time::Duration;

use serde_json::json;

use super::events::Severity;
use super::notices::Subject;
use super::outbox::Next;
use super::{Control, Errand, Outcome, Write};
use crate::engine::{PodId, Reason, Time};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

impl Control {
    pub(super) fn binding(&mut self, id: PodId) -> Option<Write> {
        // The engine asks again when the wait is over.
        let plan =
            self.engine.planned_binding(id).filter(|_| self.engine.volume_wait(id).is_none());
        let (node, record, group) = plan?;
        let record = json!(record).to_string();
        if group.is_some_and(|group| self.await_record(group, Errand::Bind(id))) {
            return None;
        }
        let entry = self.pods.get_mut(&id)?;
        entry.sent_to = Some(node);
        self.engine.binding_sent(id);
        Some(Write::Bind { pod: entry.target.clone(), node, record })
    }

    pub(super) fn conclude_binding(&mut self, id: PodId, outcome: Outcome, now: Time) -> Next {
        let Some(entry) = self.pods.get(&id) else { return Next::Done };
        match (outcome, entry.sent_to) {
            (Outcome::Done(_), Some(node)) => {
                let key = &entry.target.key;
                let message = format!("Assigned {}/{} to {node}.", key.namespace, key.name);
                if let Some((queue, created)) = self.engine.queue_and_birth(id) {
                    self.settings.meters.count_binding(queue, now.since(created));
                }
                self.announce(entry.target.clone(), Severity::Normal, "Scheduled", message, now);
                Next::Done
            }
            (Outcome::Invalid(message) | Outcome::Refused(message), _) => {
                self.set_back(id, message, now);
                Next::Done
            }
            // It keeps its room until the watch shows it bound or gone.
            _ => Next::Retry,
        }
    }

    pub(super) fn set_back(&mut self, id: PodId, refusal: String, now: Time) {
        self.engine.set_back(id, Some(Reason::BindingRefused(refusal)));
        self.notices.review_now(Subject::Pod(id), now);
        self.outbox.push_at(now + PAUSE_AFTER_REFUSAL, Errand::Resume(id));
    }
}
