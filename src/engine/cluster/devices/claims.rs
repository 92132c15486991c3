//! ResourceClaims: what each holds in the ledger, and what is to be written on it.
//!
//! The engine plans a claim's allocation together with its pod's binding. Control stores the allocation, with
//! the pod's reservation in the same write, and the pod is bound once the watch shows that nobody else has
//! been given the devices. An allocation that outlives its plan is *stale*, and is released. So a crash leaks
//! nothing: the next leader finds every allocation of an unbound pod stale.

use std::collections::BTreeSet;

use itertools::Itertools;
use smallvec::SmallVec;

use super::Devices;
use super::needs::{is_template_key, template_key};
use crate::engine::cluster::ledger::{Hold, Holder};
use crate::engine::cluster::{Account, Cluster, Pod};
use crate::engine::model::{
    AllocatedDevice, ClaimId, Decision, DeviceAllocation, DeviceBinding, DeviceClaimFacts,
    DeviceClaimRef, DeviceProblem, DeviceReach, Ending, Key, Name, NeedSource, PodFacts, PodId,
    Reason, Resources, Text, check_index,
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
    /// A pod on a node has had the present allocation.
    was_used: bool,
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
        Self { key: key.clone(), facts, users, planned, is_contested: false, was_used: false }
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
        claim.was_used &= claim.stored().is_some();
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

/// Keeping the ledger in step.
impl Cluster {
    pub(in crate::engine::cluster) fn review_claims_of(&mut self, pod: PodId) {
        for id in self.devices.claims_of(pod).to_vec() {
            self.review_claim(id);
        }
    }

    pub fn review_device_claims(&mut self) {
        while let Some(id) = self.dirty.device_claims.pop_first() {
            self.review_claim(id);
        }
    }

    fn review_claim(&mut self, id: ClaimId) {
        self.dirty.device_claims.remove(&id);
        let Some(claim) = self.devices.claims.get(&id) else { return };
        if is_template_key(&claim.key) && !claim.users.is_empty() {
            return;
        }
        let users = claim.users.iter().copied().collect_vec();
        let is_overtaken = claim
            .planned
            .as_ref()
            .zip(claim.stored())
            .is_some_and(|(own, stored)| !own.has_devices_of(stored));
        if is_overtaken || claim.facts().is_some_and(|own| own.binding == DeviceBinding::Failed) {
            users.iter().for_each(|&pod| _ = self.withdraw_if_unsent(pod));
        }
        let is_wanted = users.iter().any(|&pod| self.planned_binding(pod).is_some());
        let is_used = users.iter().any(|&pod| self.node_of(pod).is_some());
        if let Some(claim) = self.devices.claims.get_mut(&id) {
            claim.planned.take_if(|_| is_overtaken || !is_wanted);
            claim.was_used |= is_used && claim.stored().is_some();
        }
        self.hold_for_claim(id, &users);

        let claim = &self.devices.claims[&id];
        if self.claim_update(&claim.key).is_some() {
            self.decide(Decision::UpdateClaim(claim.key.clone()));
        } else if claim.facts.is_none() && users.is_empty() {
            self.devices.claims.remove(&id);
        }
        self.dirty.pods_with_claims.extend(users);
    }

    fn hold_for_claim(&mut self, id: ClaimId, users: &[PodId]) {
        let (holder, hold) = (Holder::Claim(id), self.hold_of(&self.devices.claims[&id]));
        for bundle in
            users.iter().filter_map(|&pod| self.pod(pod)?.state().bundle()).unique().collect_vec()
        {
            self.review_bundle_of_claim(bundle);
        }
        if self.ledger.hold(holder) == hold.as_ref() {
            return;
        }
        let Some(hold) = hold else { return self.release_and_recheck(holder) };
        self.dirty.nodes.extend(
            self.ledger.hold(holder).and_then(|old| old.node).filter(|&old| Some(old) != hold.node),
        );
        let accounts = hold.devices.iter().map(|part| part.0.clone()).collect_vec();
        self.ledger.take(holder, hold);
        self.recheck_bundles_holding(&accounts);
        // Whoever has not been bound yet backs out.
        for pod in self
            .overlapping_claims(id)
            .into_iter()
            .flat_map(|own| self.devices.users_of(own))
            .collect_vec()
        {
            self.withdraw_if_unsent(pod);
            self.dirty.pods_with_claims.insert(pod);
        }
    }

    /// The holds of a claim's pods, in order.
    fn holds_of_users(&self, claim: &Claim) -> impl Iterator<Item = (PodId, &Hold)> {
        claim.users.iter().filter_map(|&pod| Some((pod, self.ledger.hold(Holder::Pod(pod))?)))
    }

    /// The pods on nodes that use the claim that a holder is for.
    pub fn pods_behind(&self, holder: Holder) -> impl Iterator<Item = PodId> {
        let claim =
            if let Holder::Claim(id) = holder { self.devices.claims.get(&id) } else { None };
        claim.into_iter().flat_map(|claim| self.holds_of_users(claim)).map(|(pod, _)| pod)
    }

    /// The pod whose queue is charged for a claim.
    pub fn payer_of(&self, claim: Holder) -> Option<PodId> {
        self.pods_behind(claim).next()
    }

    fn hold_of(&self, claim: &Claim) -> Option<Hold> {
        let (allocated, inventory) = (&claim.allocation()?.devices, self.inventory());
        let devices = inventory.use_of(allocated).into();
        let Some((payer, own)) = self.holds_of_users(claim).next() else {
            let node =
                allocated.iter().find_map(|own| match &inventory.find(&own.id)?.facts().reach {
                    DeviceReach::Node(node) => {
                        self.nodes().find(node).filter(|_| self.is_live(node))
                    }
                    _ => None,
                });
            return Some(Hold {
                devices,
                ..Hold::new(node, Resources::default(), None, self.ending_unused(claim))
            });
        };
        let charge = inventory
            .charge_for(allocated)
            .beyond(&self.included_in_size(claim, self[payer].facts()));
        let ending = self.holds_of_users(claim).map(|(_, hold)| hold.ending).max()?;
        Some(Hold {
            priority: own.priority,
            devices,
            ..Hold::new(own.node, charge, own.queue.clone(), ending)
        })
    }

    /// When a claim's devices come free, given that no pod on a node uses it.
    fn ending_unused(&self, claim: &Claim) -> Ending {
        let is_released_when_unused = claim.facts().is_some_and(|facts| facts.has_finalizer);
        match () {
            () if !is_released_when_unused || claim.reserved_for().is_empty() => Ending::Never,
            () if claim.was_used || self.is_stale(claim) => Ending::Leaving,
            () => Ending::Unknown,
        }
    }

    /// How much of a claim's charge is part of a pod's own size.
    fn included_in_size(&self, claim: &Claim, pod: &PodFacts) -> Resources {
        let is_from_template = pod.device_claims.iter().any(|used| {
            matches!(used, DeviceClaimRef::FromTemplate { claim: Some(key), .. } if *key == claim.key)
        });
        match claim.facts() {
            Some(facts) if is_from_template => self.inventory().charge_range(&facts.spec).0,
            _ if pod.extended_claim() == claim.key => pod.shape.requested().clone(),
            _ => Resources::default(),
        }
    }

    /// The claims, this one included, that together take more of one of its accounts than there is.
    fn overlapping_claims(&self, id: ClaimId) -> Vec<ClaimId> {
        let is_overdrawn = |account: &&Account| {
            !self.ledger.books().claimed.get(account).within(self.inventory().capacity(account))
        };
        let own = self.ledger.hold(Holder::Claim(id)).into_iter().flat_map(|hold| &hold.devices);
        let overdrawn = own.map(|part| &part.0).filter(is_overdrawn).collect_vec();
        if overdrawn.is_empty() {
            return Vec::new();
        }
        let claims = self.ledger.holds().filter_map(|(holder, hold)| match holder {
            Holder::Claim(id) => {
                hold.devices.iter().any(|part| overdrawn.contains(&&part.0)).then_some(id)
            }
            _ => None,
        });
        Some(claims.sorted().collect_vec()).filter(|claims| claims.len() > 1).unwrap_or_default()
    }

    pub(in crate::engine::cluster) fn audit_device_claims(&self) -> Result<(), String> {
        if self.dirty.inventory || self.dirty.has_claims() {
            return Ok(());
        }
        for (&id, claim) in &self.devices.claims {
            check_index(
                "a claim's hold",
                &self.ledger.hold(Holder::Claim(id)),
                &self.hold_of(claim).as_ref(),
            )?;
        }
        let users = self
            .devices
            .claims
            .iter()
            .flat_map(|(&id, own)| own.users.iter().map(move |&pod| (pod, id)));
        let recount = self.pods.iter().flat_map(|(&id, pod)| {
            keys_used_by(pod.facts()).map(move |key| (id, ClaimId::of(&key)))
        });
        check_index("claims' pods", &users.collect::<BTreeSet<_>>(), &recount.collect())
    }
}

/// What follows for writes and bindings.
impl Cluster {
    /// The pods that a claim is reserved for, although Berth has no binding planned for them.
    fn reserved_in_vain(&self, claim: &Claim) -> impl Iterator<Item = &Pod> {
        let users = claim.users.iter().filter_map(|&pod| self.pod(pod));
        users.filter(|pod| {
            pod.state().node().is_none() && claim.reserved_for().contains(&pod.facts().uid)
        })
    }

    pub(super) fn is_stale(&self, claim: &Claim) -> bool {
        claim.facts().is_some_and(|facts| facts.has_finalizer && facts.allocation.is_some())
            && !claim.reserved_for().is_empty()
            && self.holds_of_users(claim).next().is_none()
            && self.reserved_in_vain(claim).count() == claim.reserved_for().len()
    }

    /// None if the claim stores what its pods need.
    pub fn claim_update(&self, key: &Key) -> Option<ClaimUpdate<'_>> {
        let claim =
            self.devices.claims.get(&ClaimId::of(key)).filter(|own| own.allocation().is_some())?;
        let is_unreserved = |&pod: &PodId| {
            self.planned_binding(pod).is_some()
                && !claim.reserved_for().contains(&self[pod].facts().uid)
        };
        let update = ClaimUpdate {
            allocation: claim.planned.as_ref().filter(|_| claim.stored().is_none()),
            releases: self.is_stale(claim),
            reserves: claim.users.iter().copied().filter(is_unreserved).collect(),
            unreserves: self.reserved_in_vain(claim).map(|pod| &pod.facts().uid).collect(),
        };
        (!update.reserves.is_empty() || !update.unreserves.is_empty()).then_some(update)
    }

    /// Why a planned pod's devices are not ready for it.
    pub(in crate::engine::cluster) fn device_wait(&self, id: PodId) -> Option<Reason> {
        let pod = self.pod(id).filter(|pod| pod.is_planned_and_unsent())?.facts();
        let claims = self.devices.claims_of(id).iter().filter_map(|id| self.devices.claims.get(id));
        claims.filter(|claim| claim.allocation().is_some()).find_map(|claim| {
            let stored = claim
                .facts()
                .filter(|own| own.reserved_for.contains(&pod.uid) && !claim.is_contested);
            let problem = match stored.map(|facts| &facts.binding) {
                Some(DeviceBinding::Ready) => return None,
                Some(DeviceBinding::Awaits(condition)) => {
                    DeviceProblem::AwaitsCondition(condition.clone())
                }
                Some(DeviceBinding::Failed) | None => DeviceProblem::BeingAllocated,
            };
            Some(Reason::DeviceClaim(claim.key.name.clone(), problem))
        })
    }

    /// Why a pod that Berth has bound must go, as a message for it. A former leader's binding may land
    /// after the devices were released, and another scheduler's allocation after the pod was bound.
    pub fn device_fault(&self, id: PodId) -> Option<Text> {
        let is_bound_by_berth = |pod: &&Pod| pod.facts().node.is_some() && pod.record().is_some();
        let pod =
            self.pod(id).filter(is_bound_by_berth).filter(|pod| !pod.facts().is_terminating())?;
        self.devices.claims_of(id).iter().find_map(|&claim_id| {
            let claim = self.devices.claims.get(&claim_id).filter(|own| own.facts.is_some())?;
            let name = &claim.key.name;
            let Some(stored) = claim.stored() else {
                return Some(format!("Evicted: it was bound after the devices of its claim {name} had been released."));
            };
            // Shares of a device that exceed its capacity may only mean that the capacity was lowered.
            let others = self.overlapping_claims(claim_id).into_iter().filter(|&own| own != claim_id);
            let mut others = others.filter(|own| stored.devices.iter().any(|it| it.share.is_none()) && !self.is_stale(&self.devices.claims[own]));
            let goes_instead = |other: PodId| {
                let other_pod = self.pod(other).filter(is_bound_by_berth);
                other_pod.is_some_and(|own| (own.facts().started, other) > (pod.facts().started, id))
            };
            others
                .any(|own| !self.devices.users_of(own).any(goes_instead))
                .then(|| format!("Evicted: a device of its claim {name} was allocated to another claim too."))
        })
        .map(Text::from)
    }

    /// Notes whether a bound pod lacks devices of its own. Returns whether that has changed.
    pub fn set_faulty(&mut self, id: PodId, is_faulty: bool) -> bool {
        let faulty = &mut self.devices.faulty_pods;
        if is_faulty { faulty.insert(id) } else { faulty.remove(&id) }
    }
}
