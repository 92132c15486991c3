//! Gives a group the bundles of a placement, all at once.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::assignment::plan_members;
use super::devices::hold_devices;
use crate::engine::cluster::{Cluster, Group, Nodes};
use crate::engine::model::{BundleId, GroupId, NodeId, Workload};
use crate::engine::placement::{Assignment, DevicePlan, Placement, PlacementRequest};

/// Returns false, and reserves nothing, if the placement would not fit in the group's status.
pub fn reserve(
    cluster: &mut Cluster,
    id: GroupId,
    request: &PlacementRequest,
    placement: &Placement,
    devices: &DevicePlan,
    mut assignments: Vec<Assignment>,
) -> bool {
    let (mut bundles, mut order) = (BTreeMap::new(), FxHashMap::default());
    for (bundle, position) in request.bundles_at(placement, cluster) {
        bundles.insert(bundle, placement[position].node);
        order.insert(bundle, position);
    }
    debug_assert_eq!(
        bundles.len(),
        request.count() as usize,
        "a placement is for its whole request"
    );
    if status_bytes(&cluster[id], &bundles, cluster.nodes())
        > cluster[id].facts().room_for_placements
    {
        return false;
    }
    cluster.dequeue(Workload::Group(id));
    cluster.admit_group(id, request.queue.clone());
    for (&bundle, &node) in &bundles {
        cluster.place_bundle(id, bundle, node);
    }
    debug_assert!(cluster[id].is_whole(), "{id:?} is reserved in part");
    // A bundle that is placed where it once lay finds its old members there.
    cluster.refresh_members(id);
    let among = devices.among();
    if request.needs_devices() {
        for &bundle in bundles.keys().sorted_by_key(|own| order[own]) {
            if cluster[id].bundles()[&bundle].members().is_empty() {
                hold_devices(cluster, id, bundle, among.as_ref());
            }
        }
    }
    // The search found capacity for the members of the new bundles. Others are assigned as usual.
    assignments.retain(|own| {
        bundles.contains_key(&own.id) && cluster[id].bundles()[&own.id].members().is_empty()
    });
    assignments.iter_mut().for_each(|own| own.volume_order = order[&own.id]);
    plan_members(cluster, id, &request.queue, assignments, among.as_ref());
    cluster.review_group(id);
    true
}

/// An upper bound on the size of a group's placements as JSON, with these new bundles.
fn status_bytes(group: &Group, new: &BTreeMap<BundleId, NodeId>, nodes: &Nodes) -> usize {
    let held = group.bundles().iter().map(|(id, bundle)| (id.kind, bundle.node()));
    let entries: BTreeSet<_> = held.chain(new.iter().map(|(id, &node)| (id.kind, node))).collect();
    let entry_bytes = entries.into_iter().map(|(kind, node)| {
        let names = group.facts().kinds[kind].name.len() + nodes[node].name().len();
        r#"{"bundle":"","node":"","indexes":""}"#.len() + names
    });
    entry_bytes.sum::<usize>() + group.size() * "19999,".len()
}
