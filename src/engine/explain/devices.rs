//! Counts the devices of a class by what keeps a request from them.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use crate::engine::cluster::Cluster;
use crate::engine::model::{
    ClaimSpec, Constraints, DeviceDiagnosis, DeviceExclusion, DeviceNeed, DeviceRequest, NodeId,
    Profile,
};
use crate::engine::placement::{DeviceChoice, PlacementRequest, Snapshot};

/// For the request that is hardest to meet: one that no node has enough devices for, or else one that a
/// constraint rules out, or else the one with the fewest free devices.
pub fn diagnose_devices(cluster: &Cluster, request: &PlacementRequest) -> Option<DeviceDiagnosis> {
    let (snapshot, nodes) = (Snapshot::now(cluster), cluster.nodes());
    let all = request.pod_sets.iter().flat_map(|pod_set| {
        let allowed =
            nodes.live().map(|own| own.0).filter(|&id| pod_set.allows(id, nodes)).collect_vec();
        let needs = pod_set.members.iter().flat_map(|member| &member.device_needs);
        needs.flat_map(|need| diagnose_need(&snapshot, need, &allowed)).collect_vec()
    });
    all.min_by_key(|(fits_alone, own)| (*fits_alone, own.constraint.is_none(), own.free))
        .map(|own| own.1)
}

/// For each request, whether it fits some node by itself, and the diagnosis of its last alternative.
fn diagnose_need(
    snapshot: &Snapshot,
    need: &DeviceNeed,
    allowed: &[NodeId],
) -> Vec<(bool, DeviceDiagnosis)> {
    let fits = |spec: ClaimSpec| {
        let device_needs = vec![DeviceNeed { spec: Arc::new(spec), ..need.clone() }];
        let profile = Profile::new(Constraints { device_needs, ..Constraints::default() });
        allowed.iter().any(|&node| {
            snapshot.choose_devices(profile.as_ref(), node, DeviceChoice::Any).is_some()
        })
    };
    let constraints = &need.spec.constraints;
    let with_first = |count: usize| ClaimSpec {
        constraints: constraints[..count].to_vec(),
        ..(*need.spec).clone()
    };
    let first_to_fail = (0..=constraints.len()).find(|&count| !fits(with_first(count)));
    let constraint = first_to_fail.and_then(|count| constraints.get(count.checked_sub(1)?));
    let requests = need.spec.requests.iter().filter_map(|alternatives| {
        let last = alternatives.last()?;
        let constraint = constraint.filter(|own| own.applies_to(&last.name)).cloned();
        let alone = ClaimSpec { requests: vec![alternatives.clone()], ..ClaimSpec::default() };
        Some((
            fits(alone),
            DeviceDiagnosis { constraint, ..count_devices(snapshot, last, allowed) },
        ))
    });
    requests.collect()
}

fn count_devices(
    snapshot: &Snapshot,
    request: &DeviceRequest,
    allowed: &[NodeId],
) -> DeviceDiagnosis {
    let (cluster, filter) = (snapshot.cluster(), &request.filter);
    let suitable = cluster.inventory().suitable(filter);
    let on_nodes =
        allowed.iter().flat_map(|&node| cluster.devices().on(cluster.nodes()[node].name()));
    let in_reach: FixedBitSet = on_nodes.copied().collect();
    let usable =
        suitable.usable().intersection(&in_reach).map(|own| &cluster.inventory().devices()[own]);
    let (free, in_use): (Vec<_>, Vec<_>) = usable.partition(|device| {
        let takes = device.use_of(device.share_for(filter).as_ref());
        request.is_admin
            || takes.iter().all(|(account, asked)| snapshot.lacks(account, asked).is_empty())
    });
    let others = [
        (DeviceExclusion::OutOfReach, suitable.usable().difference_count(&in_reach)),
        (DeviceExclusion::InUse, in_use.len()),
    ];
    DeviceDiagnosis {
        request: request.name.clone(),
        class: filter.class().clone(),
        excluded: suitable
            .excluded()
            .iter()
            .cloned()
            .chain(others)
            .filter(|own| own.1 > 0)
            .collect(),
        free: free.len(),
        constraint: None,
    }
}
