//! Finds the bundles that are lost, and breaks deadlocks among groups under repair. The repair itself is
//! an attempt like any other, with [`Urgency::Repair`](crate::engine::model::Urgency::Repair).

use std::cmp::Reverse;

use itertools::Itertools;

use super::lifecycle::{close_group, release_reservation};
use crate::engine::cluster::{Cluster, Group, Holder};
use crate::engine::model::{
    BundleId, Decision, GroupId, Loss, Name, NodeId, ReleaseReason, Time, Workload,
};
use crate::engine::placement::{Horizon, Snapshot, group_options};

/// Checks every dirty node.
pub fn drop_lost_bundles(cluster: &mut Cluster) {
    let mut losses = Vec::new();
    while let Some(node) = cluster.dirty().nodes.pop_first() {
        if cluster.nodes().get(node).is_some() {
            check_node(cluster, node, &mut losses);
            cluster.forget_node_if_unused(node);
        }
    }
    losses.sort();
    for (count, (group, node, loss)) in losses.iter().cloned().dedup_with_count() {
        cluster.decide(Decision::BundlesLost { group, node, count, loss });
    }
    for group in losses.iter().map(|loss| loss.0).dedup() {
        close_group(cluster, group);
    }
}

fn check_node(cluster: &mut Cluster, node: NodeId, losses: &mut Vec<(GroupId, Name, Loss)>) {
    let is_overbooked =
        |cluster: &Cluster| cluster.ledger().unoccupied(node).iter().any(|(_, free)| free < 0);
    let mut bundles = Vec::new();
    for holder in cluster.ledger().holders_on(node).collect_vec() {
        match holder {
            Holder::Pod(pod) if is_overbooked(cluster) => _ = cluster.withdraw_if_unsent(pod),
            Holder::Bundle(group, bundle) => bundles.push((group, bundle)),
            _ => {}
        }
    }
    // Where stored reservations overbook a node, the later one yields.
    bundles.sort_by_key(|&(group, bundle)| Reverse((seniority(cluster, group), bundle)));
    for (group, bundle) in bundles {
        if let Some(loss) = loss_of(cluster, &cluster[group], bundle, node) {
            losses.push((group, cluster.nodes()[node].name().clone(), loss));
            cluster.vacate_bundle(group, bundle);
        }
    }
}

/// A bundle with members is lost only with its node.
fn loss_of(cluster: &Cluster, group: &Group, id: BundleId, node_id: NodeId) -> Option<Loss> {
    let (ledger, node) = (cluster.ledger(), &cluster.nodes()[node_id]);
    let Some(facts) = node.facts() else { return Some(Loss::NodeLost) };
    if !group.bundles()[&id].members().is_empty() {
        return None;
    }
    let shape = &group.kind(id).shape;
    if let Some(mismatch) = shape.rules().lasting_mismatch(node.name(), facts) {
        return Some(Loss::KeptOff(mismatch));
    }
    let mut free = ledger.unoccupied(node_id);
    let vacated = ledger.holders_on(node_id).filter(|holder| matches!(holder, Holder::Vacated(..)));
    vacated.filter_map(|holder| ledger.hold(holder)).for_each(|hold| free += &*hold.resources);
    shape.size().names().any(|name| free.get(name) < 0).then(|| {
        let has_foreign_pod =
            ledger.pods_on(node_id).any(|pod| cluster[pod].facts().work.is_none());
        if has_foreign_pod { Loss::Taken } else { Loss::Overbooked }
    })
}

/// Where groups under repair each hold what another needs, later ones give way to the earliest. Returns
/// the steps that it took.
pub fn break_repair_deadlock(cluster: &mut Cluster) -> u64 {
    let repairing = cluster.groups().filter(|(_, group)| group.is_under_repair()).map(|(id, _)| id);
    let mut stuck = repairing.sorted_by_key(|&id| seniority(cluster, id)).collect_vec();
    if stuck.len() < 2 {
        return 0;
    }
    let mut spent = 0;
    stuck.retain(|&group| !could_repair(cluster, group, &[], &mut spent));
    // A group that the others' capacity would not repair waits for something else, and is no part of it.
    loop {
        let before = stuck.clone();
        stuck.retain(|&group| could_repair(cluster, group, &before, &mut spent));
        if stuck.len() == before.len() {
            break;
        }
    }
    let mut victims = stuck.get(1..).unwrap_or_default().to_vec();
    for spared in victims.clone() {
        let others = victims.iter().copied().filter(|&group| group != spared).collect_vec();
        if could_repair(cluster, stuck[0], &others, &mut spent) {
            victims = others;
        }
    }
    for victim in victims {
        release_reservation(cluster, victim, ReleaseReason::RepairDeadlock);
    }
    spent
}

/// Whether a group could be made whole if the groups in `without` held nothing.
fn could_repair(cluster: &Cluster, id: GroupId, without: &[GroupId], spent: &mut u64) -> bool {
    let mut snapshot = Snapshot::new(cluster, Horizon::Soon).for_workload(Workload::Group(id));
    let others = without.iter().filter(|&&other| other != id);
    others.flat_map(|&other| cluster.holders_of(other)).for_each(|holder| snapshot.lift(holder));
    let options = cluster[id].admitted_queue().and_then(|queue| group_options(cluster, id, queue));
    options
        .into_iter()
        .flat_map(|own| own.requests)
        .any(|request| snapshot.try_placing(&request, spent).is_some())
}

/// Lower for a group that was reserved earlier.
fn seniority(cluster: &Cluster, id: GroupId) -> (Option<Time>, Time, GroupId) {
    (cluster[id].admission().map(|admission| admission.since), cluster[id].facts().created, id)
}
