//! Keeps the ledger in step with the groups' bundles.
//!
//! A bundle that is given up is *vacated*: it keeps its capacity until its group's stored status no
//! longer lists it. Otherwise a restart could find that capacity booked twice. A member that ends in
//! that time leaves its capacity to the vacated bundle, as it would have before.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Cluster;
use super::group::Bundle;
use super::ledger::{Hold, Holder};
use super::pods::Pod;
use crate::engine::model::{BundleId, Ending, GroupId, NodeId, PodId, Resources};

#[derive(Clone, Default)]
pub struct VacatedBundles {
    /// How many bundles each group has vacated. The group may be gone from the engine.
    counts: FxHashMap<GroupId, usize>,
    /// The members of vacated bundles, each with its bundle's holder.
    members: FxHashMap<PodId, Holder>,
}

impl VacatedBundles {
    pub(super) fn holders(&self) -> impl Iterator<Item = Holder> {
        let groups = self.counts.iter();
        groups.flat_map(|(&id, &count)| (0..count).map(move |serial| Holder::Vacated(id, serial)))
    }
}

impl Cluster {
    /// The states of the group's members are the caller's to refresh.
    pub fn place_bundle(&mut self, group: GroupId, bundle: BundleId, node: NodeId) {
        self.groups.entry(group).and_modify(|group| group.insert_bundle(bundle, node));
        self.change_bundle(group, bundle, |_| {});
        if self[group].kind(bundle).shape.needs_devices() {
            self.dirty.bundle_devices.insert((group, bundle));
        }
    }

    /// Takes a bundle from its group. The states of its members are the caller's to refresh.
    pub fn vacate_bundle(&mut self, group: GroupId, id: BundleId) {
        self.forget_bundle_devices(group, id);
        self.retry_returning_members_of(group);
        let bundle = self.groups.get_mut(&group).and_then(|group| group.remove_bundle(id));
        if let Some(bundle) = bundle
            && let Some(idle) = self.ledger.release(Holder::Bundle(group, id))
        {
            let count = self.vacated.counts.entry(group).or_default();
            let holder = Holder::Vacated(group, *count);
            *count += 1;
            self.ledger.take(holder, Hold { ending: Ending::Leaving, profiles: [].into(), ..idle });
            self.vacated.members.extend(bundle.members().iter().map(|&member| (member, holder)));
        }
    }

    /// Frees a group's vacated bundles, once its stored status no longer lists them.
    pub fn release_vacated(&mut self, group: GroupId) {
        let Some(count) = self.vacated.counts.remove(&group) else { return };
        (0..count).for_each(|serial| self.release_and_recheck(Holder::Vacated(group, serial)));
        self.vacated.members.retain(|_, holder| self.ledger.hold(*holder).is_some());
    }

    /// Sets when an admitted group's capacity comes free.
    pub fn set_group_ending(&mut self, id: GroupId, ending: Ending) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        let Some(queue) = group.admitted_queue().cloned() else { return };
        let hold = Hold::new(None, Resources::one_group(), Some(queue), ending);
        if self.ledger.hold(Holder::Admission(id)) != Some(&hold) {
            self.ledger.take(Holder::Admission(id), hold);
        }
        if group.ending() != ending {
            group.set_ending(ending);
            for bundle in group.bundles().keys().copied().collect_vec() {
                self.change_bundle(id, bundle, |_| {});
                self[id].bundles()[&bundle]
                    .members()
                    .clone()
                    .into_iter()
                    .for_each(|pod| self.refresh(pod));
            }
        }
    }

    /// Has a group's empty bundles keep off the pods that its stand-in could not run beside.
    pub fn review_expected_profile(&mut self, id: GroupId) {
        let stand_in = self.group(id).and_then(|group| self.stand_in_of(group));
        let profile = stand_in.and_then(|pod| pod.facts().shape.profile()).cloned();
        if self.groups.get_mut(&id).is_some_and(|group| group.set_expected_profile(profile)) {
            for bundle in self[id].bundles().keys().copied().collect_vec() {
                self.change_bundle(id, bundle, |_| {});
            }
        }
    }

    /// Changes who is assigned to a bundle, and has the bundle hold what they leave idle.
    pub(super) fn change_bundle(
        &mut self,
        group_id: GroupId,
        id: BundleId,
        change: impl FnOnce(&mut Bundle),
    ) {
        let Some(group) = self.groups.get_mut(&group_id) else { return };
        let Some(bundle) = group.bundle_mut(id) else { return };
        change(bundle);
        self.review_idle_devices(group_id, id);
        let (group, (idle, devices)) = (&self[group_id], self.idle_in(group_id, id));
        let bundle = &group.bundles()[&id];
        let hold = Hold {
            devices: devices.into(),
            priority: Some(group.priority()),
            tenant: Some(group.tenant()),
            profiles: group.profile_expected_in(bundle).into_iter().cloned().collect(),
            ..Hold::new(Some(bundle.node()), idle, group.admitted_queue().cloned(), group.ending())
        };
        self.ledger.take(Holder::Bundle(group_id, id), hold);
    }

    /// Releases a hold, and has its node checked, since the node may now be unused.
    pub(super) fn release_and_recheck(&mut self, holder: Holder) {
        self.dirty.nodes.extend(self.ledger.release(holder).and_then(|hold| hold.node));
    }

    /// For a pod that is taken out of the ledger, if only to be put back.
    pub(super) fn leave_to_vacated_bundle(&mut self, id: PodId, pod: &Pod) {
        self.change_vacated(id, |idle| *idle += pod.facts().shape.size());
    }

    pub(super) fn take_from_vacated_bundle(&mut self, id: PodId, pod: &Pod) {
        if pod.state().node().is_some() {
            self.change_vacated(id, |idle| *idle = idle.beyond(pod.facts().shape.size()));
        } else {
            self.vacated.members.remove(&id);
        }
    }

    fn change_vacated(&mut self, member: PodId, change: impl FnOnce(&mut Resources)) {
        if let Some(&holder) = self.vacated.members.get(&member)
            && let Some(mut hold) = self.ledger.hold(holder).cloned()
        {
            change(Rc::make_mut(&mut hold.resources));
            self.ledger.take(holder, hold);
        }
    }
}
