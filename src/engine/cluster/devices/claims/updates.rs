//! What is to be written on a claim, and whether its pods may be bound or must go.

use super::{Claim, ClaimUpdate};
use crate::api::NodeSelector;
use crate::engine::cluster::{Cluster, Pod};
use crate::engine::model::{
    ClaimId, DeviceAllocation, DeviceBinding, DeviceProblem, Key, PodId, Reason, Text, selects_node,
};

impl Cluster {
    /// The pods that a claim is reserved for, although Berth has no binding planned for them.
    fn reserved_in_vain(&self, claim: &Claim) -> impl Iterator<Item = &Pod> {
        let users = claim.users.iter().filter_map(|&pod| self.pod(pod));
        users.filter(|pod| {
            pod.state().node().is_none() && claim.reserved_for().contains(&pod.facts().uid)
        })
    }

    pub(in crate::engine::cluster::devices) fn is_stale(&self, claim: &Claim) -> bool {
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
            if self.is_pinned_elsewhere(stored, pod) {
                return Some(format!("Evicted: it was bound after its claim {name} had been given the devices of another node."));
            }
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

    /// Only an allocation that names its node counts, since labels may change under a running pod.
    fn is_pinned_elsewhere(&self, allocation: &DeviceAllocation, pod: &Pod) -> bool {
        let by_name = |own: &&NodeSelector| {
            own.node_selector_terms.iter().all(|term| term.match_expressions.is_empty())
        };
        let node =
            pod.facts().node.as_ref().and_then(|name| Some((name, self.nodes().facts_of(name)?)));
        (allocation.nodes.as_ref().filter(by_name).zip(node))
            .is_some_and(|(selector, (name, facts))| !selects_node(selector, name, facts))
    }

    /// Notes whether a bound pod lacks devices of its own. Returns whether that has changed.
    pub fn set_faulty(&mut self, id: PodId, is_faulty: bool) -> bool {
        let faulty = &mut self.devices.faulty_pods;
        if is_faulty { faulty.insert(id) } else { faulty.remove(&id) }
    }
}
