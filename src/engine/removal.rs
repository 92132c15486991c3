//! Which running pods must go, and groups that give up their room.

use itertools::Itertools;

use super::group::Group;
use super::ledger::Holder;
use super::standing::At;
use super::waiting::Work;
use super::{BindingRecord, Engine, GroupId, PodId, Text};
use crate::api::GroupPhase;

#[derive(Clone, Debug, PartialEq)]
pub enum Removal {
    /// Its bundle has been placed on another node.
    Replaced,
    /// Its group gave up its room to an earlier one under repair.
    GaveWay,
    /// With what it is told.
    Preempted(Text),
    /// Its group has reached its maxRuntime.
    OutOfTime,
}

/// Why a group gave up its room by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Surrender {
    /// An earlier group under repair needs it.
    Standoff,
    VolumesOverdue,
    VolumesElsewhere,
}

impl Group {
    /// Why a member with this binding and no seat must go.
    pub fn displacement(&self, record: &BindingRecord) -> Option<Removal> {
        match self.phase() {
            _ if self.facts.problem.is_some() => None,
            GroupPhase::Finished => Some(Removal::OutOfTime),
            GroupPhase::Pending | GroupPhase::Idle => {
                Some(self.preemption.clone().map_or(Removal::GaveWay, Removal::Preempted))
            }
            GroupPhase::Reserved | GroupPhase::Repairing => {
                let bundle = self.bundle_id(record.bundle.as_ref()?)?;
                self.bundles.contains_key(&bundle).then_some(Removal::Replaced)
            }
        }
    }
}

impl Engine {
    /// Why a pod must go, and the group whose status must say so first.
    pub fn removal(&self, id: PodId) -> Option<(Removal, Option<GroupId>)> {
        let pod = self.pods.get(&id).filter(|pod| !pod.facts.terminating)?;
        let At::Node { is_live: true, seat, .. } = pod.standing.at else { return None };
        let owner = self.owner_of(pod);
        let displaced =
            || self.groups[&owner.filter(|_| seat.is_none())?].displacement(pod.record()?);
        Some((pod.doom().cloned().map(Removal::Preempted).or_else(displaced)?, owner))
    }

    /// The group holds nothing from here on, and its members go.
    pub(super) fn give_up(&mut self, id: GroupId, phase: GroupPhase) {
        for bundle in self.groups[&id].bundles.keys().copied().collect_vec() {
            self.drop_bundle(id, bundle);
        }
        self.ledger.release(Holder::Tenure(id));
        self.groups.entry(id).and_modify(|group| {
            (group.tenure, group.guarantor, group.without_tenure) = (None, None, phase)
        });
        self.forfeit(Work::Group(id));
        self.unsettle(id);
    }

    pub(super) fn preempt_gang(&mut self, id: GroupId, notice: Text) {
        self.groups.entry(id).and_modify(|group| group.preemption = Some(notice));
        self.give_up(id, GroupPhase::Pending);
    }
}
