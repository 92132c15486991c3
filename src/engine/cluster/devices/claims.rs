//! ResourceClaims: what each holds in the ledger, and what is to be written on it.
//!
//! The engine plans a claim's allocation together with its pod's binding. Control stores the allocation, with
//! the pod's reservation in the same write, and the pod is bound once the watch shows that nobody else has
//! been given the devices. An allocation that outlives its plan is *stale*, and is released. So a crash leaks
//! nothing: the next leader finds every allocation of an unbound pod stale.

mod holds;
mod updates;

use std::collections::BTreeSet;

use itertools::Itertools;
use smallvec::SmallVec;

use super::Devices;
use super::needs::template_key;
use crate::engine::cluster::Cluster;
use crate::engine::model::{
    AllocatedDevice, ClaimId, DeviceAllocation, DeviceClaimFacts, DeviceClaimRef, Key, Name,
    NeedSource, PodFacts, PodId, Text, Time,
};

/// A claim that exists, or that some pod names.
#[derive(Clone)]
pub struct Claim {
    key: Key,
    facts: Option<DeviceClaimFacts>,
    users: BTreeSet<PodId>,
    /// It is kept until no user has a planned binding, stored or not.
    planned: Option<DeviceAllocation>,
    /// Another scheduler may be about to store an allocation of the same devices.
    is_contested: bool,
    /// When the first pod on a node had the present allocation.
    used_since: Option<Time>,
}

/// What is to be written on a claim.
pub struct ClaimUpdate<'a> {
    /// The allocation to store, if none is.
    pub allocation: Option<&'a DeviceAllocation>,
    /// The stored allocation is stale.
    pub releases: bool,
    /// The planned pods that the claim is not yet reserved for.
    pub reserves: Vec<PodId>,
    /// The UIDs of the pods that it is reserved for in vain.
    pub unreserves: Vec<&'a Text>,
}

impl Claim {
    fn new(key: &Key) -> Self {
        let (facts, users, planned) = Default::default();
        Self { key: key.clone(), facts, users, planned, is_contested: false, used_since: None }
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn facts(&self) -> Option<&DeviceClaimFacts> {
        self.facts.as_ref()
    }

    pub fn is_planned(&self) -> bool {
        self.planned.is_some()
    }

    fn stored(&self) -> Option<&DeviceAllocation> {
        self.facts.as_ref()?.allocation.as_ref()
    }

    pub fn allocation(&self) -> Option<&DeviceAllocation> {
        self.stored().or(self.planned.as_ref())
    }

    fn reserved_for(&self) -> &[Text] {
        self.facts.as_ref().map_or(&[], |facts| &facts.reserved_for)
    }
}

impl Devices {
    pub(super) fn users_of(&self, id: ClaimId) -> impl Iterator<Item = PodId> {
        self.claims.get(&id).into_iter().flat_map(|claim| claim.users.iter().copied())
    }

    /// The devices of a pod's claims, stored or planned.
    pub fn allocated_to(&self, pod: PodId) -> impl Iterator<Item = &AllocatedDevice> {
        self.claims_of(pod).iter().flat_map(|&id| self.allocated_in(id))
    }

    pub(super) fn allocated_in(&self, id: ClaimId) -> &[AllocatedDevice] {
        self.claims.get(&id).and_then(Claim::allocation).map_or(&[], |own| &own.devices)
    }

    /// Whether some allocation for a pod is planned and not yet stored.
    pub(super) fn has_unstored_claim(&self, pod: PodId) -> bool {
        let mut claims = self.claims_of(pod).iter().filter_map(|id| self.claims.get(id));
        claims.any(|claim| claim.is_planned() && claim.stored().is_none())
    }

    pub fn used_since(&self, claim: ClaimId) -> Option<Time> {
        self.claims.get(&claim)?.used_since
    }

    pub fn facts_of(&self, claim: &Key) -> Option<&DeviceClaimFacts> {
        self.claims.get(&ClaimId::of(claim))?.facts()
    }

    pub fn is_planned(&self, claim: &Key) -> bool {
        self.claims.get(&ClaimId::of(claim)).is_some_and(Claim::is_planned)
    }

    pub fn is_allocated(&self, claim: &Key) -> bool {
        self.claims.get(&ClaimId::of(claim)).is_some_and(|own| own.allocation().is_some())
    }

    fn entry(&mut self, key: &Key) -> &mut Claim {
        self.claims.entry(ClaimId::of(key)).or_insert_with(|| Claim::new(key))
    }
}

/// The claims that a pod uses, and the templates from which claims are yet to be made for it.
fn keys_used_by(pod: &PodFacts) -> impl Iterator<Item = Key> {
    let listed = pod.device_claims.iter().map(|used| match used {
        DeviceClaimRef::Named(key) | DeviceClaimRef::Extended(key) => key.clone(),
        DeviceClaimRef::FromTemplate { template, claim } => {
            claim.clone().unwrap_or_else(|| template_key(template))
        }
    });
    let needs = pod.shape.profile().into_iter().flat_map(|profile| &profile.device_needs);
    let unlisted = needs.filter(|need| need.source == NeedSource::Extended { is_listed: false });
    listed.chain(unlisted.map(|_| pod.extended_claim()))
}

/// Taking in facts and plans.
impl Cluster {
    pub(super) fn set_device_claim(&mut self, key: Key, facts: Option<DeviceClaimFacts>) {
        let facts = self.set_placeholder_claim(&key, facts);
        let claim = self.devices.entry(&key);
        claim.facts = facts;
        claim.used_since = claim.used_since.filter(|_| claim.stored().is_some());
        self.dirty.device_claims.insert(ClaimId::of(&key));
    }

    /// While a claim is contested, its pods are not bound.
    pub fn set_contested(&mut self, key: &Key, is_contested: bool) {
        self.devices.entry(key).is_contested = is_contested;
        self.dirty.device_claims.insert(ClaimId::of(key));
    }

    /// Takes None for a pod that is gone.
    pub(in crate::engine::cluster) fn note_device_claims_of(
        &mut self,
        id: PodId,
        pod: Option<&PodFacts>,
    ) {
        self.mark_device_claims_of(id);
        for claim in self.devices.by_pod.remove(&id).into_iter().flatten() {
            self.devices.claims.entry(claim).and_modify(|claim| _ = claim.users.remove(&id));
        }
        let mut claims = SmallVec::new();
        for key in pod.into_iter().flat_map(keys_used_by) {
            if self.devices.entry(&key).users.insert(id) {
                claims.push(ClaimId::of(&key));
            }
        }
        if !claims.is_empty() {
            self.devices.by_pod.insert(id, claims);
            self.mark_device_claims_of(id);
        }
    }

    pub(in crate::engine::cluster) fn mark_device_claims_of(&mut self, pod: PodId) {
        if let Some(claims) = self.devices.by_pod.get(&pod) {
            self.dirty.device_claims.extend(claims);
            self.dirty.pods_with_claims.insert(pod);
        }
    }

    /// Takes the devices for each of a pod's needs. A need has none if its claim is allocated already, or
    /// if the node has its extended resources from a device plugin.
    pub(in crate::engine::cluster) fn plan_claims(
        &mut self,
        id: PodId,
        node: &Name,
        devices: Vec<Vec<AllocatedDevice>>,
    ) {
        let pod = self[id].facts();
        let needs = pod.shape.profile().into_iter().flat_map(|profile| &profile.device_needs);
        let plans = needs.zip(devices).filter_map(|(need, devices)| {
            let is_needless = devices.is_empty() && !need.spec.requests.is_empty();
            let nodes = self.inventory().nodes_reaching(&devices, node);
            Some((
                pod.claim_for(need).filter(|_| !is_needless)?,
                DeviceAllocation { devices, nodes },
            ))
        });
        for (key, allocation) in plans.collect_vec() {
            self.devices.entry(&key).planned = Some(allocation);
        }
    }

    /// Whether each claim of a planned pod has its devices.
    pub(in crate::engine::cluster) fn has_devices_chosen(&self, pod: &PodFacts) -> bool {
        pod.shape.profile().is_none_or(|profile| {
            let is_chosen =
                |need| pod.claim_for(need).is_some_and(|key| self.devices.is_allocated(&key));
            let optional = NeedSource::Extended { is_listed: false };
            profile.device_problem.is_none()
                && profile
                    .device_needs
                    .iter()
                    .all(|need| need.source == optional || is_chosen(need))
        })
    }
}
