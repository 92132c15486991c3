//! PlacementGroup objects and their status, which must record a reservation before it is used.

use std::collections::hash_map::Entry;

use itertools::Itertools;

use super::events::Severity;
use super::gangs::ImplicitGroup;
use super::outbox::Barrier;
use super::status::StatusSlot;
use super::{Control, Write, WriteKey};
use crate::api::{GroupPhase, PlacementGroupStatus};
use crate::engine::{GroupId, Loss, MoveCause, Name, ReleaseReason, Subject, Text, Time};
use crate::text::counted;
use crate::translate::group;
use crate::translate::objects::{Kind, PlacementGroup};

pub struct GroupEntry {
    pub status: StatusSlot<PlacementGroupStatus>,
    pub implicit: Option<Box<ImplicitGroup>>,
    /// The key of the DagJob that owns the group.
    pub job: Option<Text>,
    pub lost_nodes: Vec<Name>,
    /// The group is being deleted, and the engine has forgotten it.
    pub is_ending: bool,
    /// A sentence about the last bundles that the present reservation lost.
    last_loss: String,
    /// The engine's phase for the group when it last changed.
    phase: GroupPhase,
    /// The stored status shows what the engine holds.
    is_recorded: bool,
}

impl Control {
    pub(super) fn apply_group(
        &mut self,
        id: GroupId,
        PlacementGroup { metadata, spec, status }: PlacementGroup,
        now: Time,
    ) {
        let status = StatusSlot::new(Kind::PlacementGroup, &metadata, status.ok());
        let implicit = ImplicitGroup::read(&metadata, spec.get()).map(Box::new);
        let facts = group::facts(&metadata, spec, &mut self.shapes);
        let recorded = group::reservation(&status.observed, &facts);
        self.inherit_advice(Subject::Group(id), status.observed.advice.as_ref());
        let entry = match self.groups.entry(id) {
            Entry::Occupied(entry) => {
                let entry = entry.into_mut();
                entry.status.update(status);
                entry
            }
            vacant => vacant.or_insert(GroupEntry {
                status,
                implicit: None,
                job: None,
                lost_nodes: Vec::new(),
                is_ending: false,
                last_loss: String::new(),
                phase: recorded.phase,
                is_recorded: true,
            }),
        };
        let owner_before = std::mem::replace(&mut entry.implicit, implicit).and_then(|old| old.job);
        (entry.job, entry.lost_nodes) =
            (metadata.stage().map(|(job, _)| job), metadata.lost_nodes());
        if let Some((job, stage)) = metadata.stage() {
            self.jobs.set_group(&job, id, Some((stage, metadata.first_task())));
        }
        if metadata.deletion_timestamp.is_some() {
            entry.is_ending = true;
            self.engine.remove_group(id);
        }
        if entry.is_ending {
            self.end_group(id);
        } else {
            entry.is_recorded = false;
            self.engine.set_group(id, facts, recorded);
            self.outbox.push(WriteKey::GroupStatus(id));
        }
        self.note_group_object(id, &metadata.key(), owner_before, now);
    }

    pub(super) fn forget_group(&mut self, id: GroupId, now: Time) {
        self.engine.remove_group(id);
        self.end_group(id);
        if let Some(entry) = self.groups.remove(&id) {
            entry.job.iter().for_each(|job| self.jobs.set_group(job, id, None));
            self.note_group_object(
                id,
                &entry.status.target.key,
                entry.implicit.and_then(|old| old.job),
                now,
            );
        }
    }

    pub(super) fn end_group(&mut self, id: GroupId) {
        self.engine.retire_group(id);
        self.guard_group_by_id(id);
        self.reasons.forget(Subject::Group(id));
        self.mark_recorded(id);
    }

    fn guard_group_by_id(&mut self, id: GroupId) {
        if let Some(key) = self.groups.get(&id).map(|entry| entry.status.target.key.clone()) {
            self.guard_group(&key);
        }
    }

    pub(super) fn group_changed(&mut self, id: GroupId, now: Time) {
        let (Some(entry), Some(phase)) =
            (self.groups.get_mut(&id), self.engine.cluster().phase(id))
        else {
            return;
        };
        entry.is_recorded = false;
        self.outbox.push(WriteKey::GroupStatus(id));
        self.reasons.review_now(Subject::Group(id), now);
        if std::mem::replace(&mut entry.phase, phase) == phase {
            return;
        }
        if !matches!(phase, GroupPhase::Reserved | GroupPhase::Repairing) {
            entry.last_loss.clear();
        }
        entry.job.iter().for_each(|job| self.jobs.wake(job));
        self.gangs.note_group_changed(&entry.status.target.key);
        self.reasons.forget(Subject::Group(id));
        let target = entry.status.target.clone();
        let Some(held) = self.engine.cluster().reservation(id) else { return };
        let (severity, reason, message) = match (phase, &held.preemption) {
            (GroupPhase::Reserved, _) => {
                (Severity::Normal, "Reserved", format!("Reserved {}.", group::holding(&held)))
            }
            (GroupPhase::Pending, Some(message)) => {
                (Severity::Warning, "Preempted", message.to_string())
            }
            (GroupPhase::Idle, _) => {
                (Severity::Normal, "Idle", "It had no member for its idleTimeout.".into())
            }
            (GroupPhase::Finished, _) => {
                (Severity::Normal, "Finished", "It has reached its maxRuntime.".into())
            }
            (GroupPhase::Pending | GroupPhase::Repairing, _) => return,
        };
        if let Some(job) = self.job_owning(id).filter(|_| phase == GroupPhase::Pending) {
            self.record_event(job, severity, reason, message.clone(), now);
        }
        self.record_event(target, severity, reason, message, now);
    }

    pub(super) fn group_gave_up(&mut self, id: GroupId, why: ReleaseReason, now: Time) {
        let (reason, message) = match why {
            ReleaseReason::Deadlock => (
                "GaveWay",
                "It gave up its room, since it and an earlier group each held what the other lacks.",
            ),
            ReleaseReason::BeyondRepair => (
                "BeyondRepair",
                "It gave up its room, since nothing that will come free could replace the bundles that it lost.",
            ),
            ReleaseReason::VolumesElsewhere => (
                "VolumesElsewhere",
                "A member did not get the volume that was planned, so it is placed again.",
            ),
            ReleaseReason::DevicesLost => (
                "DevicesLost",
                "A member did not get the devices that were planned, so it is placed again.",
            ),
            ReleaseReason::VolumesOverdue => {
                ("VolumesOverdue", "It gave up its room until its members' claims are bound.")
            }
        };
        if let Some(entry) = self.groups.get(&id) {
            self.record_event(
                entry.status.target.clone(),
                Severity::Warning,
                reason,
                message.into(),
                now,
            );
        }
    }

    pub(super) fn bundles_lost(
        &mut self,
        id: GroupId,
        node: Name,
        count: usize,
        loss: Loss,
        now: Time,
    ) {
        if let Some(entry) = self.groups.get_mut(&id) {
            let message = format!("Lost {} on {node}: {loss}.", counted(count, "bundle"));
            entry.last_loss.clone_from(&message);
            let target = entry.status.target.clone();
            self.record_event(target, Severity::Warning, "BundleLost", message, now);
        }
    }

    pub(super) fn bundles_moved(
        &mut self,
        id: GroupId,
        from: &[Name],
        cause: MoveCause,
        now: Time,
    ) {
        const MOST_NAMED: usize = 8;
        let why = match cause {
            MoveCause::RiskyNode => "a member has failed there, or the node is suspect",
            MoveCause::Repair => "the group could not be repaired where it was",
        };
        let more = if from.len() > MOST_NAMED { ", …" } else { "" };
        let message =
            format!("Moved bundles off {}{more}: {why}.", from.iter().take(MOST_NAMED).join(", "));
        let group = self.groups.get(&id).map(|entry| entry.status.target.clone());
        // The event must outlast a group that is deleted with its pods.
        let member = self.engine.cluster().members_of(id).next();
        let dag_job = member.and_then(|pod| self.jobs.target_of(self.jobs.job_of(pod)?)).cloned();
        for target in
            group.into_iter().chain(self.job_owning(id).or(dag_job)).filter(|_| !from.is_empty())
        {
            self.record_event(target, Severity::Normal, "BundlesMoved", message.clone(), now);
        }
    }

    pub(super) fn is_recorded(&self, id: GroupId) -> bool {
        self.groups.get(&id).is_none_or(|entry| entry.is_recorded)
    }

    /// Holds a write back while the group's stored status is behind. Returns whether it did.
    pub(super) fn await_record(&mut self, id: GroupId, write_key: WriteKey) -> bool {
        let is_behind = !self.is_recorded(id);
        if is_behind {
            self.outbox.push_after(Barrier::GroupStatus(id), write_key);
        }
        is_behind
    }

    pub(super) fn group_status(&mut self, id: GroupId, now: Time) -> Option<Write> {
        self.guard_group_by_id(id);
        let held = self.engine.cluster().reservation(id)?;
        let GroupEntry { status: slot, last_loss, .. } = self.groups.get_mut(&id)?;
        let published = self.reasons.get(Subject::Group(id));
        let wait = published.map(|published| (published.code, &*published.sentence));
        let place = published.and_then(|published| published.place.as_ref());
        let conditions = slot.conditions(&slot.observed.conditions, now);
        let wanted = PlacementGroupStatus {
            advice: published.and(self.advising.get(Subject::Group(id))).cloned(),
            ..group::status(&held, wait, place, last_loss, &conditions)
        };
        let is_recorded = slot.is_certain(|stored| {
            (stored.phase, &stored.placements) == (wanted.phase, &wanted.placements)
                && (stored.growing, &stored.preemption) == (wanted.growing, &wanted.preemption)
                && stored.retry_at == wanted.retry_at
                && (wanted.phase == GroupPhase::Pending || stored.queue == wanted.queue)
        });
        let is_explained = wait.is_some() || !self.reasons.is_under_review(Subject::Group(id));
        let write = if is_explained || !is_recorded { slot.write(wanted) } else { None };
        if is_recorded {
            self.engine.status_recorded(id);
            self.mark_recorded(id);
        }
        write
    }

    fn mark_recorded(&mut self, id: GroupId) {
        self.groups.entry(id).and_modify(|entry| entry.is_recorded = true);
        self.outbox.lift(&Barrier::GroupStatus(id));
    }
}
