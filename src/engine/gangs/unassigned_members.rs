//! What becomes of a member that runs where its bundle is not.
//!
//! If the bundle has been placed elsewhere, or the group has lost its reservation, the member is removed.
//! Otherwise it brings its bundle back, once there is capacity for all of it. That happens when its node
//! returns before the repair, when it was spared an eviction, or when its kind's count is raised again.

use std::mem::take;

use itertools::Itertools;

use crate::engine::cluster::{Bundle, Cluster, Freed, Hold, Holder, PodPhase};
use crate::engine::model::{BundleId, Decision, GroupId, Name, NodeId, PodId, Topology, Workload};
use crate::engine::placement::Snapshot;

pub fn review_unassigned_members(cluster: &mut Cluster) {
    let mut repaired = Vec::new();
    for pod in take(&mut cluster.dirty().unassigned_members) {
        cluster.refresh(pod);
        if cluster.removal(pod).is_some() {
            cluster.decide(Decision::Remove(pod));
        } else if let Some((group, bundle, node)) = missing_bundle_of(cluster, pod) {
            if keeps_topology(cluster, group, bundle, node)
                && has_capacity_to_return(cluster, group, bundle, node)
            {
                cluster.place_bundle(group, bundle, node);
                // Until the member is assigned it counts twice, which would hold up the next one.
                cluster.refresh(pod);
                cluster.dirty().nodes.insert(node);
                repaired.push(group);
            } else {
                cluster.await_capacity_to_return(pod);
            }
        }
    }
    for group in repaired.into_iter().unique() {
        cluster.dequeue(Workload::Group(group));
        cluster.refresh_members(group);
        cluster.review_group(group);
    }
}

/// Offers freed capacity to the members that wait to bring their bundles back. They go before any attempt,
/// in which their bundles might be placed elsewhere.
pub fn offer_to_returning_members(cluster: &mut Cluster, freed: &Freed) {
    cluster.retry_returning_members(|cluster, pod| {
        let Some(hold) = cluster.ledger().hold(Holder::Pod(pod)) else { return true };
        let mut limiting = hold.queue.iter().flat_map(|queue| cluster.queues().limiting(queue));
        hold.node.is_some_and(|node| freed.nodes.contains(&node))
            || limiting.any(|queue| freed.queues.contains(queue))
    });
    review_unassigned_members(cluster);
}

/// The recorded bundle and the node of a member that runs where that bundle is not.
fn missing_bundle_of(cluster: &Cluster, id: PodId) -> Option<(GroupId, BundleId, NodeId)> {
    let pod = cluster.pod(id).filter(|pod| !pod.facts().is_terminating())?;
    let PodPhase::OnNode { node, is_live: true, bundle: None, .. } = &pod.state().phase else {
        return None;
    };
    let ((group, bundle), node) = cluster.recorded_bundle(pod).zip(cluster.nodes().find(node))?;
    cluster[group].may_have(bundle).then_some((group, bundle, node))
}

/// The rest of a bundle's group, or of its segment, may have been placed in another domain meanwhile.
fn keeps_topology(cluster: &Cluster, id: GroupId, bundle: BundleId, node: NodeId) -> bool {
    let (group, nodes) = (&cluster[id], cluster.nodes());
    let shares_domain = |key: &Name, other: Option<&Bundle>| {
        other.is_none_or(|other| nodes[other.node()].label(key) == nodes[node].label(key))
    };
    let Topology { required, segment, .. } = &group.facts().topology;
    let in_segment = group.placed_in_segment(bundle).next().map(|(_, own)| own);
    required.iter().all(|key| shares_domain(key, group.bundles().values().next()))
        && segment.iter().all(|segment| shares_domain(&segment.key, in_segment))
}

/// Other workloads may have been given the part of a bundle that its members left idle.
fn has_capacity_to_return(cluster: &Cluster, id: GroupId, bundle: BundleId, node: NodeId) -> bool {
    let (group, mut snapshot) =
        (&cluster[id], Snapshot::now(cluster).for_workload(Workload::Group(id)));
    let mut idle = group.kind(bundle).shape.size().clone();
    for holder in cluster.ledger().holders_on(node) {
        match holder {
            Holder::Pod(pod) if cluster.recorded_bundle(&cluster[pod]) == Some((id, bundle)) => {
                idle = idle.beyond(cluster[pod].facts().shape.size());
            }
            // The status that records the return frees these.
            Holder::Vacated(owner, _) if owner == id => snapshot.lift(holder),
            _ => {}
        }
    }
    let hold = Hold::new(Some(node), idle, group.admitted_queue().cloned(), group.ending());
    snapshot.covers(&cluster.ledger().book_of([&hold]))
}
