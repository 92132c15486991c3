//! Gives bundles and planned pods their devices, and keeps them when the devices or the templates change.

use std::mem::take;
use std::time::Duration;

use itertools::Itertools;

use super::lifecycle::set_group;
use super::repair::repair_after;
use crate::engine::cluster::{Book, Cluster, Holder};
use crate::engine::model::{
    BindingRecord, BundleId, GroupFacts, GroupId, Loss, NodeId, PodId, Reservation, Subject,
};
use crate::engine::placement::{DeviceChoice, Horizon, Snapshot};
use crate::engine::timers::{Timer, Timers};

/// Pods and claims are watched apart, so for a moment either can make the other look wrong.
const FAULT_IS_BELIEVED_AFTER: Duration = Duration::from_secs(10);

/// Plans a pod's binding, with devices from its bundle or else `among` those given. Returns false if it
/// gets no volume or no devices.
pub fn plan_pod(
    cluster: &mut Cluster,
    id: PodId,
    node: NodeId,
    record: BindingRecord,
    bundle: Option<(GroupId, BundleId)>,
    among: Option<&Book>,
) -> bool {
    if !cluster.devices().claims_of(id).is_empty() {
        // An earlier pod of this step may have allocated a claim that they share.
        cluster.refresh_profile(id);
        if !cluster[id].facts().shape.allows(node, cluster.nodes()) {
            return false;
        }
    }
    if !cluster[id].facts().shape.needs_devices() {
        return cluster.plan_binding(id, node, record, Vec::new());
    }
    let held = bundle.and_then(|(group, id)| cluster.devices().of_bundle(group, id));
    let choice =
        held.map(DeviceChoice::InBundle).or(among.map(DeviceChoice::Among)).unwrap_or_default();
    let mut snapshot = Snapshot::now(cluster);
    if let Some(workload) = cluster.workload_of(Subject::Pod(id)).filter(|_| bundle.is_none()) {
        snapshot = snapshot.for_workload(workload);
    }
    let devices = snapshot.choose_devices(cluster[id].facts().shape.profile(), node, choice);
    devices.is_some_and(|devices| cluster.plan_binding(id, node, record, devices))
}

/// Gives a bundle that has just been placed its devices, `among` those given.
pub(super) fn hold_devices(
    cluster: &mut Cluster,
    id: GroupId,
    bundle: BundleId,
    among: Option<&Book>,
) {
    let (profile, node) =
        (cluster[id].kind(bundle).shape.profile(), cluster[id].bundles()[&bundle].node());
    let choice = among.map_or(DeviceChoice::Any, DeviceChoice::Among);
    if profile.is_some_and(|own| own.needs_devices())
        && let Some(devices) = Snapshot::now(cluster).choose_devices(profile, node, choice)
    {
        cluster.set_bundle_devices(id, bundle, devices.concat());
    }
}

/// Has the bundles that are due choose their devices again, preferably those that they had. An empty bundle
/// that finds none is lost.
pub(super) fn review_bundle_devices(cluster: &mut Cluster) {
    let mut losses = Vec::new();
    while let Some((id, bundle_id)) = cluster.dirty().bundle_devices.pop_first() {
        let (group, mut former) = (&cluster[id], Book::default());
        let (bundle, profile) =
            (&group.bundles()[&bundle_id], group.kind(bundle_id).shape.profile());
        let (inventory, had) = (cluster.inventory(), cluster.former_devices_of(id, bundle_id));
        former.add_devices(&inventory.use_of(&had));
        let node = &cluster.nodes()[bundle.node()];
        let claims =
            bundle.members().iter().flat_map(|&pod| cluster.devices().claims_of(pod)).unique();
        let own = claims
            .map(|&claim| Holder::Claim(claim))
            .chain(bundle.members().iter().copied().map(Holder::Pod))
            .chain([Holder::Bundle(id, bundle_id)])
            .collect_vec();
        let (among, preferably) = (DeviceChoice::Among(&former), DeviceChoice::Preferably(&former));
        let ways =
            [(Horizon::Soon, among), (Horizon::Now, preferably), (Horizon::Soon, preferably)];
        let found = ways.into_iter().find_map(|(horizon, choice)| {
            let mut snapshot = Snapshot::new(cluster, horizon);
            own.iter().for_each(|&holder| snapshot.lift(holder));
            let devices = snapshot.choose_devices(profile, bundle.node(), choice)?.concat();
            // A new template or more devices may have made the bundle larger than what was admitted.
            let charge = inventory.charge_for(&devices);
            let is_within_limits = charge.fits_in(&inventory.charge_for(&had))
                || group.admitted_queue().zip(node.partition()).is_none_or(|(queue, partition)| {
                    snapshot.remaining_quota(queue).covers(&charge, partition)
                });
            is_within_limits.then_some(devices)
        });
        match found {
            Some(devices) => cluster.set_bundle_devices(id, bundle_id, devices),
            None if bundle.members().is_empty() && node.facts().is_some() => {
                losses.push((id, node.name().clone(), Loss::Devices));
                cluster.vacate_bundle(id, bundle_id);
            }
            None => cluster.keep_members_devices(id, bundle_id),
        }
    }
    repair_after(cluster, losses);
}

/// A group's facts, in which its kinds of bundle have the devices that they need now. A kind keeps what it
/// needed `before` if that has since become unknown, as when its template is deleted.
pub(super) fn with_device_needs(
    cluster: &Cluster,
    mut facts: GroupFacts,
    before: Option<&GroupFacts>,
) -> GroupFacts {
    for (position, kind) in facts.kinds.iter_mut().enumerate() {
        let shape = cluster.bundle_shape(&kind.shape, &facts.key.namespace);
        let has_problem = shape.profile().is_some_and(|own| own.device_problem.is_some());
        let earlier = before.and_then(|own| own.kinds.get(position)).filter(|_| has_problem);
        kind.shape = earlier.map_or(shape, |own| own.shape.clone());
    }
    facts
}

/// Follows up on changes to devices, classes and templates.
pub fn refresh_bundle_profiles(cluster: &mut Cluster) {
    if take(&mut cluster.dirty().bundle_profiles) {
        let asking = cluster.groups().filter(|(_, group)| {
            let mut rules = group.facts().kinds.iter().map(|kind| kind.shape.pod_rules());
            rules.any(|own| !(own.claim_templates.is_empty() && own.extended.is_empty()))
        });
        for (id, facts) in asking.map(|(id, group)| (id, group.facts().clone())).collect_vec() {
            set_group(cluster, id, facts, Reservation::default());
        }
    }
}

/// Starts or stops the time after which a bound pod without devices of its own is evicted.
pub(super) fn review_device_fault(cluster: &mut Cluster, timers: &mut Timers, id: PodId) {
    let is_faulty = cluster.device_fault(id).is_some();
    if cluster.set_faulty(id, is_faulty) {
        timers.set(
            Timer::DeviceFault(id),
            is_faulty.then(|| cluster.now() + FAULT_IS_BELIEVED_AFTER),
        );
    }
}

pub fn evict_if_faulty(cluster: &mut Cluster, id: PodId) {
    if let Some(message) = cluster.device_fault(id) {
        cluster.preempt_pod(id, message, false);
    }
    cluster.set_faulty(id, false);
}
