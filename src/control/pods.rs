//! Pod objects: hands each to the engine, to its job and to its gang.

use super::events::Severity;
use super::evictions::EvictionTries;
use super::extension::ExtenderBinding;
use super::outbox::Barrier;
use super::{Control, Target, WriteKey};
use crate::api::Advice;
use crate::engine::{Name, PodFacts, PodId, Subject, Time};
use crate::translate::advice;
use crate::translate::batch_job::Tracking;
use crate::translate::devices::pod_claims::{self, ExtendedRequest};
use crate::translate::member::Member;
use crate::translate::objects::{Condition, Kind, Pod};
use crate::translate::place::PublishedPlace;
use crate::translate::placeholder::KEEP_NODE;
use crate::translate::pod_run::Lineage;
use crate::translate::scope::ManagedBy;
use crate::translate::{pod, task};

/// A pod that has not ended, and that Berth places or placed.
pub struct PodEntry {
    pub target: Target,
    pub is_bound: bool,
    pub lineage: Lineage,
    /// The node of the last binding that was sent.
    pub sent_to: Option<Name>,
    pub evictions: EvictionTries,
    /// Set if the pod's Job would count its eviction as a failure.
    pub tracking: Option<Box<Tracking>>,
    /// The pod's PodScheduled condition, while it is unbound.
    pub shown: Option<Box<Condition>>,
    /// The place in line that the pod's condition shows.
    pub shown_place: Option<PublishedPlace>,
    pub shown_advice: Option<Box<Advice>>,
    /// The last leader published that the pod holds an earmark.
    pub was_earmarked: bool,
    /// Set if kube-scheduler is to bind the pod, through the extender.
    pub extender: Option<Box<ExtenderBinding>>,
    /// The pod's author has told autoscalers whether they may evict it.
    pub has_autoscaler_annotation: bool,
    /// Empty once the pod is bound.
    pub extended_requests: Box<[ExtendedRequest]>,
    has_garbled_record: bool,
}

impl Control {
    pub(super) fn apply_pod(&mut self, id: PodId, object: &Pod, now: Time) {
        let managed_by = self.settings.scope.managed_by(object);
        if managed_by == ManagedBy::Guard {
            self.forget_pod(id, now);
            return self.guard.apply_placeholder(object, now);
        }
        self.jobs.set_pod(
            id,
            task::read(object).map(|task| (Target::new(Kind::Pod, &object.metadata), task)),
        );
        let mut facts = pod::facts(object, managed_by, &mut self.shapes);
        let is_unplaced = facts.is_none()
            && !object.status.has_ended()
            && object.metadata.deletion_timestamp.is_none();
        let is_foreign = managed_by == ManagedBy::Other
            && (self.settings.scope.has_extender() || pod::nominated(object).is_some());
        self.set_foreign_pod(id, (is_foreign && is_unplaced).then_some(object));
        self.set_rival_pod(id, (managed_by == ManagedBy::Other && is_unplaced).then_some(object));
        self.set_member(id, Member::read(object, managed_by.has_queue(), facts.as_ref()), now);
        if let Some(work) = facts.as_mut().and_then(|facts| facts.work.as_mut()) {
            self.gangs.direct(id, work);
            // Only the worker's job knows this.
            let known = self.engine.cluster().pod(id).and_then(|pod| pod.facts().worker());
            if let Some((worker, known)) = work.worker.as_mut().zip(known) {
                (worker.ending, worker.task_start) = (known.ending, known.task_start);
            }
        }
        self.review_group_of(id);
        let lineage = managed_by.has_queue().then(|| Lineage::of(object));
        if let Some(lineage) = lineage {
            self.delete_extended_claim_if_ended(object);
            self.follow_run(id, object, lineage, facts.as_mut(), now);
        }

        let Some((ours, lineage)) = facts.as_ref().zip(lineage) else {
            return self.release_pod(id, facts);
        };
        let Pod { metadata, status, .. } = object;
        let is_bound = ours.node.is_some();
        let garbled_record = pod::record(object).err();
        let before = self.pods.remove(&id);
        let planned =
            self.engine.cluster().planned_binding(id).map(|(node, record, _)| (node, record));
        let landed =
            ours.node.as_ref().zip(ours.work.as_ref().and_then(|work| work.record.as_deref()));
        let is_late = before.as_ref().is_some_and(|before| !before.is_bound)
            && landed.is_some_and(|landed| planned != Some(landed));
        let extender = (managed_by == ManagedBy::Extender).then(|| {
            let mut extender =
                before.as_ref().and_then(|before| before.extender.clone()).unwrap_or_default();
            extender.nominated = pod::nominated(object);
            self.outbox.push(WriteKey::Wake(id));
            extender
        });
        let entry = PodEntry {
            extender,
            has_autoscaler_annotation: KEEP_NODE
                .iter()
                .any(|(key, _)| metadata.annotation(key).is_some()),
            target: Target::new(Kind::Pod, metadata),
            is_bound,
            lineage,
            sent_to: before.as_ref().and_then(|before| before.sent_to.clone()),
            evictions: before.as_ref().map(|before| before.evictions).unwrap_or_default(),
            tracking: Tracking::read(metadata).map(Box::new),
            shown: status.condition("PodScheduled").filter(|_| !is_bound).cloned().map(Box::new),
            shown_place: PublishedPlace::in_condition_of(object),
            shown_advice: advice::published_on(object).map(Box::new),
            was_earmarked: !self.is_caught_up()
                && PublishedPlace::of_pod(object).is_some_and(|place| place.has_earmark),
            extended_requests: if is_bound {
                Box::default()
            } else {
                pod_claims::extended_requests(object).into()
            },
            has_garbled_record: garbled_record.is_some(),
        };
        self.inherit_advice(Subject::Pod(id), entry.shown_advice.as_deref());
        if let Some(problem) =
            garbled_record.filter(|_| before.as_ref().is_none_or(|b| !b.has_garbled_record))
        {
            let message = format!("Invalid {problem}. The pod is charged as a lone pod.");
            self.record_event(
                entry.target.clone(),
                Severity::Warning,
                "InvalidAnnotation",
                message,
                now,
            );
        }
        if before.is_none() && !is_bound {
            self.reasons.review_soon(Subject::Pod(id), now);
        }
        if is_bound {
            self.reasons.forget(Subject::Pod(id));
            if (entry.shown_place.is_some() || entry.shown_advice.is_some())
                && self.settings.reports
            {
                self.outbox.push(WriteKey::PodCondition(id));
            }
        } else if entry.extender.is_none() && self.reasons.get(Subject::Pod(id)).is_some() {
            self.outbox.push(WriteKey::PodCondition(id));
        }
        if entry.tracking.as_ref().is_some_and(|tracking| tracking.is_lifted) {
            self.outbox.push(WriteKey::Track(id));
        }
        self.pods.insert(id, entry);
        self.engine.set_pod(id, facts);
        self.outbox.lift(&Barrier::Pod(id));
        if let Some(group) = self.engine.cluster().group_of(id).cloned() {
            self.guard_group(&group);
        }
        if is_late {
            self.engine.review_late_binding(id);
        }
    }

    pub(super) fn forget_pod(&mut self, id: PodId, now: Time) {
        self.jobs.set_pod(id, None);
        self.failures.forget_pod(id);
        self.set_foreign_pod(id, None);
        self.set_rival_pod(id, None);
        self.set_member(id, None, now);
        self.review_group_of(id);
        self.release_pod(id, None);
    }

    /// Call this before a pod changes, since it may be the last member of an implicit group.
    pub(super) fn review_group_of(&mut self, id: PodId) {
        if let Some(key) = self.engine.cluster().group_of(id).cloned() {
            self.guard_group(&key);
            self.outbox.push(WriteKey::ImplicitGroup(key));
        }
    }

    /// Stops tracking a pod that Berth does not manage, or no longer.
    fn release_pod(&mut self, id: PodId, facts: Option<PodFacts>) {
        self.pods.remove(&id);
        self.outbox.lift(&Barrier::Pod(id));
        self.reasons.forget(Subject::Pod(id));
        self.engine.set_pod(id, facts);
    }
}
