//! Finds the bundles that are lost. The repair itself is an attempt like any other, with
//! [`Urgency::Repair`](crate::engine::model::Urgency::Repair).

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;

use super::lifecycle::close_group;
use crate::engine::cluster::{Cluster, Group, Holder};
use crate::engine::model::{
    BundleId, Decision, GroupId, Loss, Mismatch, Name, NodeId, PodId, Time,
};
use crate::engine::placement::Assignment;

/// Checks every dirty node.
pub fn drop_lost_bundles(cluster: &mut Cluster) {
    let mut losses = Vec::new();
    while let Some(node) = cluster.dirty().nodes.pop_first() {
        if cluster.nodes().get(node).is_some() {
            check_node(cluster, node, &mut losses);
            cluster.forget_node_if_unused(node);
        }
    }
    repair_after(cluster, losses);
}

/// An empty bundle is lost when the member that it is about to get could run into its node's maintenance
/// window. Returns whether any is.
pub fn drop_bundles_for_maintenance(
    cluster: &mut Cluster,
    id: GroupId,
    assignments: &[Assignment],
) -> bool {
    let mut losses = Vec::new();
    for Assignment { id: bundle, node, newcomers, .. } in assignments {
        let mut lifetimes = newcomers.iter().map(|&pod| cluster[pod].facts().lifetime_with_grace());
        let window =
            lifetimes.find_map(|own| cluster.window_against_member(&cluster[id], *bundle, own));
        if let Some((window, node)) = window.zip(*node) {
            losses.push((
                id,
                cluster.nodes()[node].name().clone(),
                Loss::KeptOff(Mismatch::Maintenance(window)),
            ));
            cluster.vacate_bundle(id, *bundle);
        }
    }
    let is_any = !losses.is_empty();
    repair_after(cluster, losses);
    is_any
}

/// Takes one entry for each bundle that has been vacated.
pub(super) fn repair_after(cluster: &mut Cluster, mut losses: Vec<(GroupId, Name, Loss)>) {
    losses.sort();
    for (count, (group, node, loss)) in losses.iter().cloned().dedup_with_count() {
        cluster.decide(Decision::BundlesLost { group, node, count, loss });
    }
    for group in losses.iter().map(|loss| loss.0).dedup() {
        close_group(cluster, group);
    }
}

fn check_node(cluster: &mut Cluster, node: NodeId, losses: &mut Vec<(GroupId, Name, Loss)>) {
    let is_overbooked_by = |cluster: &Cluster, pod: PodId| {
        let size = cluster[pod].facts().shape.size();
        cluster.ledger().unoccupied(node).iter().any(|(name, free)| free < 0 && size.get(name) > 0)
    };
    let mut bundles = Vec::new();
    for holder in cluster.ledger().holders_on(node).collect_vec() {
        match holder {
            Holder::Pod(pod) if is_overbooked_by(cluster, pod) => {
                _ = cluster.withdraw_if_unsent(pod)
            }
            Holder::Bundle(group, bundle) => bundles.push((group, bundle)),
            _ => {}
        }
    }
    // Where stored reservations overbook a node, the later one yields.
    bundles.sort_by_key(|&(group, bundle)| Reverse((admission_order(cluster, group), bundle)));
    for (group, bundle) in bundles {
        if let Some(loss) = loss_of(cluster, &cluster[group], bundle, node) {
            losses.push((group, cluster.nodes()[node].name().clone(), loss));
            cluster.vacate_bundle(group, bundle);
        }
    }
}

/// A bundle with members is lost only with its node.
fn loss_of(cluster: &Cluster, group: &Group, id: BundleId, node_id: NodeId) -> Option<Loss> {
    let is_empty = group.bundles()[&id].members().is_empty();
    let may_be_lost = is_empty || cluster.nodes()[node_id].facts().is_none();
    may_be_lost.then(|| loss_once_empty(cluster, group, id, node_id))?
}

/// Until when a group under repair evicts nobody, since it will lose more bundles once their members have
/// left. Victims for only the first of them could be of no use.
pub fn loses_bundles_until(cluster: &Cluster, id: GroupId) -> Option<Time> {
    /// For the news that a member has left to arrive.
    const MARGIN: Duration = Duration::from_secs(5);
    let group = cluster.group(id).filter(|group| group.is_under_repair())?;
    let losses = group.bundles().iter().filter_map(|(&id, bundle)| {
        let gone_by = bundle.members().iter().map(|&pod| cluster[pod].facts().gone_by);
        let empty_by = gone_by.collect::<Option<Vec<_>>>()?.into_iter().max()?;
        loss_once_empty(cluster, group, id, bundle.node()).map(|_| empty_by + MARGIN)
    });
    losses.max().filter(|&time| time > cluster.now())
}

fn loss_once_empty(
    cluster: &Cluster,
    group: &Group,
    id: BundleId,
    node_id: NodeId,
) -> Option<Loss> {
    let (ledger, node) = (cluster.ledger(), &cluster.nodes()[node_id]);
    let Some(facts) = node.facts() else { return Some(Loss::NodeLost) };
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

/// Lower for a group that was reserved earlier.
pub fn admission_order(cluster: &Cluster, id: GroupId) -> (Option<Time>, Time, GroupId) {
    (cluster[id].admission().map(|admission| admission.since), cluster[id].facts().created, id)
}
