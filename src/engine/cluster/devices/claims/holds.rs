//! Keeps each claim's hold in the ledger in step with its allocation and its pods.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Claim, keys_used_by};
use crate::engine::cluster::devices::needs::is_template_key;
use crate::engine::cluster::{Account, Cluster, Hold, Holder};
use crate::engine::model::{
    ClaimId, Decision, DeviceBinding, DeviceClaimRef, DeviceReach, Ending, PodFacts, PodId,
    Resources, check_index,
};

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
        let on_nodes = users.iter().filter(|&&pod| self.node_of(pod).is_some());
        let since = on_nodes.map(|&pod| self[pod].facts().started.unwrap_or(self.now())).min();
        if let Some(claim) = self.devices.claims.get_mut(&id) {
            claim.planned.take_if(|_| is_overtaken || !is_wanted);
            claim.used_since = claim.used_since.or(since).filter(|_| claim.stored().is_some());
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
    pub(super) fn holds_of_users(&self, claim: &Claim) -> impl Iterator<Item = (PodId, &Hold)> {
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
            tenant: own.tenant.clone(),
            devices,
            ..Hold::new(own.node, charge, own.queue.clone(), ending)
        })
    }

    /// When a claim's devices come free, given that no pod on a node uses it.
    fn ending_unused(&self, claim: &Claim) -> Ending {
        let is_released_when_unused =
            claim.facts().is_some_and(|facts| facts.has_finalizer && !facts.has_other_users);
        match () {
            () if !is_released_when_unused || claim.reserved_for().is_empty() => Ending::Never,
            () if claim.used_since.is_some() || self.is_stale(claim) => Ending::Leaving,
            () => Ending::Unknown,
        }
    }

    /// How much of a claim's charge is part of a pod's own size.
    fn included_in_size(&self, claim: &Claim, pod: &PodFacts) -> Resources {
        let is_from_template = pod.device_claims.iter().any(|used| {
            matches!(used, DeviceClaimRef::FromTemplate { claim: Some(key), .. } if *key == claim.key)
        });
        match claim.facts() {
            Some(facts) if is_from_template => {
                self.inventory().charge_range(&facts.spec).unwrap_or_default().0
            }
            _ if pod.extended_claim() == claim.key => pod.shape.requested().clone(),
            _ => Resources::default(),
        }
    }

    /// The claims, this one included, that together take more of one of its accounts than there is.
    pub(super) fn overlapping_claims(&self, id: ClaimId) -> Vec<ClaimId> {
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
