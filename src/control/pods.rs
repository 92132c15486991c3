//! Pod objects: hands each to the engine, to its job and to its gathering.

use super::events::Severity;
use super::notices::Subject;
use super::{Control, Errand, Target};
use crate::api::names::label;
use crate::engine::{Key, Name, PodFacts, PodId, Time};
use crate::translate::group::Applicant;
use crate::translate::objects::{Condition, Kind, Pod};
use crate::translate::{pod, task};

/// A pod that has not ended, and that Berth places or placed.
pub struct PodEntry {
    pub target: Target,
    pub is_bound: bool,
    /// The node of the last binding that was sent.
    pub sent_to: Option<Name>,
    /// Its PodScheduled condition, while it is unbound.
    pub shown: Option<Box<Condition>>,
    labelled_group: Option<Key>,
    has_garbled_record: bool,
}

impl Control {
    pub(super) fn apply_pod(&mut self, id: PodId, object: &Pod, now: Time) {
        self.jobs.set_pod(
            id,
            task::read(object).map(|task| (Target::new(Kind::Pod, &object.metadata), task)),
        );
        let facts = pod::facts(object, &mut self.shapes);
        let Some(ours) = facts.as_ref().filter(|facts| facts.work.is_some()) else {
            return self.release_pod(id, facts);
        };
        let Pod { metadata, status, .. } = object;
        let is_bound = ours.node.is_some();
        let garbled_record = pod::record(object).err();
        let before = self.pods.remove(&id);
        let entry = PodEntry {
            target: Target::new(Kind::Pod, metadata),
            is_bound,
            sent_to: before.as_ref().and_then(|before| before.sent_to),
            shown: status.condition("PodScheduled").filter(|_| !is_bound).cloned().map(Box::new),
            labelled_group: metadata
                .label(label::GROUP)
                .map(|name| Key { name: name.into(), ..metadata.key() }),
            has_garbled_record: garbled_record.is_some(),
        };
        if let Some(problem) =
            garbled_record.filter(|_| before.as_ref().is_none_or(|b| !b.has_garbled_record))
        {
            let message = format!("Invalid {problem}. The pod is charged as a lone pod.");
            self.announce(
                entry.target.clone(),
                Severity::Warning,
                "InvalidAnnotation",
                message,
                now,
            );
        }
        match before {
            Some(PodEntry { labelled_group: Some(key), .. }) => self.set_applicant(&key, id, None),
            None if !is_bound => self.notices.review_soon(Subject::Pod(id), now),
            _ => {}
        }
        if let Some(key) = &entry.labelled_group {
            self.set_applicant(key, id, applicant(object, ours));
        }
        if is_bound {
            self.notices.forget(Subject::Pod(id));
        } else if self.notices.get(Subject::Pod(id)).is_some() {
            self.outbox.push(Errand::PodCondition(id));
        }
        self.pods.insert(id, entry);
        self.engine.set_pod(id, facts);
    }

    pub(super) fn forget_pod(&mut self, id: PodId) {
        self.jobs.set_pod(id, None);
        self.release_pod(id, None);
    }

    /// For a pod that is not, or no longer, Berth's to look after.
    fn release_pod(&mut self, id: PodId, facts: Option<PodFacts>) {
        if let Some(key) = self.pods.remove(&id).and_then(|entry| entry.labelled_group) {
            self.set_applicant(&key, id, None);
        }
        if let Some(key) = self.engine.group_of(id).cloned() {
            self.outbox.push(Errand::Gather(key));
        }
        self.notices.forget(Subject::Pod(id));
        self.engine.set_pod(id, facts);
    }
}

fn applicant(object: &Pod, facts: &PodFacts) -> Option<Applicant> {
    let work = facts.work.as_ref().filter(|_| facts.node.is_none())?;
    Some(Applicant {
        group_size: pod::group_size(&object.metadata).ok()??,
        shape: facts.shape.clone(),
        bundle: work.membership.as_ref()?.bundle.clone(),
        queue: work.queue,
        priority_class: object.spec.priority_class_name.clone().filter(|name| !name.is_empty()),
    })
}
