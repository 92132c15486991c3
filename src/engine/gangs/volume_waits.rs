//! A planned pod keeps its capacity while its volumes are bound and its devices allocated, and so does its gang, for a while.

use std::mem::take;
use std::time::Duration;

use itertools::Itertools;

use super::devices::{review_bundle_devices, review_device_fault};
use super::lifecycle::release_reservation;
use crate::engine::cluster::{Cluster, Pod, PodPhase, VolumeWait};
use crate::engine::model::{Decision, GroupId, PodId, Reason, ReleaseReason};
use crate::engine::timers::{Timer, Timers};

/// After this the capacity goes to others, and the pod or gang waits for its claims without any.
const CAPACITY_IS_KEPT_FOR: Duration = Duration::from_secs(120);
/// The same for binding conditions, as in kube-scheduler.
const CAPACITY_IS_KEPT_FOR_DEVICES: Duration = Duration::from_secs(600);

/// Follows up on the pods whose claims or planned bindings have changed.
pub fn review_volumes(cluster: &mut Cluster, timers: &mut Timers) {
    while cluster.dirty().has_claims() {
        cluster.review_device_claims();
        review_bundle_devices(cluster);
        let pods = take(&mut cluster.dirty().pods_with_claims);
        cluster.drop_orphaned_volume_choices();
        for id in pods {
            cluster.refresh_profile(id);
            review_device_fault(cluster, timers, id);
            if !waits_for_volumes(cluster, id) {
                timers.set(Timer::VolumeWait(id), None);
                end_wait(cluster, id);
            } else if cluster.begin_volume_wait(id) {
                let time = if has_device_claims(cluster, id) {
                    CAPACITY_IS_KEPT_FOR_DEVICES
                } else {
                    CAPACITY_IS_KEPT_FOR
                };
                timers.set(Timer::VolumeWait(id), Some(cluster.now() + time));
            }
        }
    }
}

/// For a pod whose claims were not bound in time.
pub fn give_up_on_volumes(cluster: &mut Cluster, id: PodId) {
    cluster.end_volume_wait(id);
    match unstarted_group_of(cluster, id) {
        Some(group) => release_reservation(cluster, group, ReleaseReason::VolumesOverdue),
        None => _ = cluster.withdraw_if_unsent(id),
    }
}

fn has_device_claims(cluster: &Cluster, id: PodId) -> bool {
    !cluster.devices().claims_of(id).is_empty()
}

fn waits_for_volumes(cluster: &Cluster, id: PodId) -> bool {
    cluster.pod(id).is_some_and(|pod| {
        let is_blocked = matches!(&pod.state().phase, PodPhase::Blocked(why) if matches!(**why, Reason::Claim(..)));
        cluster.claim_being_bound(id).is_some()
            && (pod.is_planned_and_unsent() || (is_blocked && unstarted_group_of(cluster, id).is_some()))
    })
}

/// Binds a pod that no longer waits, and its whole gang if it was the last to.
fn end_wait(cluster: &mut Cluster, id: PodId) {
    let Some(VolumeWait { group, had_plan }) = cluster.end_volume_wait(id) else { return };
    // The pod's volume or device is not what was planned, and the other members must not start without it.
    let has_lost_plan = had_plan && cluster.planned_binding(id).is_none();
    if let Some(gang) = unstarted_group_of(cluster, id).filter(|_| has_lost_plan) {
        let why = if has_device_claims(cluster, id) {
            ReleaseReason::DevicesLost
        } else {
            ReleaseReason::VolumesElsewhere
        };
        return release_reservation(cluster, gang, why);
    }
    let ready = group.filter(|group| cluster.member_awaiting_volumes(group).is_none());
    let pods = ready.iter().flat_map(|group| cluster.pod_index().members_of(group)).chain([id]);
    for pod in
        pods.filter(|&pod| cluster.pod(pod).is_some_and(Pod::is_planned_and_unsent)).collect_vec()
    {
        cluster.decide(Decision::Bind(pod));
    }
}

/// A pod's group, if that holds a reservation and none of its members has been bound.
fn unstarted_group_of(cluster: &Cluster, id: PodId) -> Option<GroupId> {
    let key = cluster.group_of(id).filter(|key| !cluster.has_started(key))?;
    cluster.group_id(key).filter(|&group| cluster[group].admission().is_some())
}
