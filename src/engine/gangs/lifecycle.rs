//! How a group enters the engine, is edited, and gives up its bundles.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;

use super::devices::with_device_needs;
use super::give_back::keep_lowered_counts;
use crate::api::GroupPhase;
use crate::engine::cluster::{Cluster, Group};
use crate::engine::model::{
    BundleId, Decision, FailedStart, GroupFacts, GroupId, OwnerFacts, ReleaseReason, Reservation,
    Text, Workload,
};

/// A group that is new to the engine takes up what its status has `recorded`. From then on the engine's
/// own state is the truth.
pub fn set_group(cluster: &mut Cluster, id: GroupId, facts: GroupFacts, recorded: Reservation) {
    let admitted = cluster.group(id).filter(|group| group.admission().is_some());
    let mut facts = with_device_needs(cluster, facts, admitted.map(Group::facts));
    keep_lowered_counts(&mut facts, cluster.group(id), &recorded);
    if cluster.group(id).is_some_and(|group| *group.facts() == facts) {
        return;
    }
    let held = cluster.reservation(id).unwrap_or(recorded);
    let mut group = Group::new(facts, &held);
    let kept = held.bundles.into_iter().filter(|_| group.admission().is_some());
    let kept: BTreeMap<_, _> =
        kept.filter_map(|(bundle, node)| Some((group.bundle_id(&bundle)?, node))).collect();
    let edited_away = kept.keys().copied().filter(|&bundle| !group.may_have(bundle)).collect_vec();
    if let Some(old) = cluster.remove_group(id, |bundle| kept.contains_key(&bundle)) {
        group.set_idle_since(old.idle_since());
        group.set_owner(old.owner().cloned());
    }
    cluster.insert_group(id, group, kept);
    // The stored status still lists these, so they are vacated like any others.
    shed_bundles(cluster, id, &edited_away);
    // Members that ran on after their bundles were edited away may now have them back.
    let members = cluster.members_of(id).collect_vec();
    cluster.dirty().unassigned_members.extend(members);
    cluster.review_group(id);
}

pub fn set_owner(cluster: &mut Cluster, id: GroupId, owner: OwnerFacts) {
    let Some(group) = cluster.group_mut(id) else { return };
    let before = group.owner().cloned();
    if before.as_deref() == Some(&owner) {
        return;
    }
    let admits_alike = before
        .is_some_and(|old| (&old.obstacle, old.stand_in) == (&owner.obstacle, owner.stand_in));
    group.set_owner(Some(Rc::new(owner)));
    if admits_alike {
        cluster.dirty().groups.insert(id);
    } else {
        cluster.review_group(id);
    }
}

/// A gang that cannot start gives up its reservation, for the time that `stuck` says.
pub fn give_up_as_stuck(
    cluster: &mut Cluster,
    id: GroupId,
    failed_starts: u32,
    stuck: FailedStart,
) {
    if let Some(group) = cluster.group_mut(id) {
        group.set_stuck(failed_starts, stuck);
        end_reservation(cluster, id, GroupPhase::Pending);
    }
}

/// Gives up bundles that a group can do without.
pub fn shed_bundles(cluster: &mut Cluster, id: GroupId, bundles: &[BundleId]) {
    for &bundle in bundles {
        let members = cluster[id].bundles().get(&bundle).map(|bundle| bundle.members().clone());
        cluster.vacate_bundle(id, bundle);
        members.into_iter().flatten().for_each(|member| cluster.refresh(member));
        cluster.decide(Decision::GroupChanged(id));
    }
}

/// Takes a group's whole reservation for a preemptor. Its members are evicted with this message.
pub fn preempt_group(cluster: &mut Cluster, id: GroupId, message: Text) {
    if let Some(group) = cluster.group_mut(id) {
        group.set_preemption(message);
        end_reservation(cluster, id, GroupPhase::Pending);
    }
}

/// A group releases its reservation by itself, and waits for a new one.
pub fn release_reservation(cluster: &mut Cluster, id: GroupId, why: ReleaseReason) {
    cluster.decide(Decision::GaveUp(id, why));
    end_reservation(cluster, id, GroupPhase::Pending);
}

/// The group holds nothing from here on, and its members go.
pub fn end_reservation(cluster: &mut Cluster, id: GroupId, phase: GroupPhase) {
    cluster.end_admission(id, phase);
    cluster.forfeit(Workload::Group(id));
    close_group(cluster, id);
}

/// After a group has lost bundles, no more of its members are bound until it is whole again.
pub fn close_group(cluster: &mut Cluster, id: GroupId) {
    cluster.group_mut(id).into_iter().for_each(Group::stop_growing);
    for member in cluster.members_of(id).collect_vec() {
        cluster.withdraw_if_unsent(member);
    }
    cluster.refresh_members(id);
    cluster.review_group(id);
}
