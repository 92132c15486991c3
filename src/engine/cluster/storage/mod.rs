//! Claims, volumes and their classes, and what they mean for the pods that use them.

mod choices;

use std::collections::{BTreeMap, BTreeSet};

use choices::VolumePool;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::model::{
    Amount, Attachment, CapacityFacts, ClaimFacts, ClaimProblem, ClaimRef, ClaimState, ClassFacts,
    Conflict, Constraints, Key, Name, NominationId, PodFacts, PodId, StorageFact, Text,
    TopologyScope, TopologyTerm, VolumeChoice, VolumeFacts, VolumeTopology, check_index,
    remove_from, set_entry,
};

#[derive(Clone, Default)]
pub struct Storage {
    claims: FxHashMap<Key, ClaimFacts>,
    volumes: FxHashMap<Text, VolumeFacts>,
    classes: FxHashMap<Name, ClassFacts>,
    drivers_with_capacity: FxHashSet<Name>,
    capacities: FxHashMap<Key, CapacityFacts>,
    attach_limits: FxHashMap<Name, Vec<(Name, usize)>>,
    /// The node and the volume of each VolumeAttachment.
    attached: FxHashMap<Key, (Name, Text)>,
    attached_by_node: FxHashMap<Name, BTreeSet<Key>>,
    /// The volumes that no claim has, the smallest first.
    available: FxHashMap<VolumePool, BTreeSet<(Amount, Text)>>,
    /// For each claim, the volumes that name it.
    volumes_for: FxHashMap<Key, BTreeSet<Text>>,
    /// For each volume, the claims that are bound to it.
    claims_on: FxHashMap<Text, BTreeSet<Key>>,
    /// For each claim, the pods that use it.
    users: FxHashMap<Key, BTreeSet<PodId>>,
    /// What is chosen for each claim of a planned pod, and for which pod, until the watch shows it.
    assumed: BTreeMap<Key, (VolumeChoice, PodId)>,
    assumed_volumes: FxHashMap<Text, Key>,
    /// The static volumes that are kept for preemptors, each with its nomination and its claim.
    nominated_volumes: FxHashMap<Text, (NominationId, Key)>,
}

impl Storage {
    pub fn attach_limit(&self, node: &Name, driver: &Name) -> Option<usize> {
        self.attach_limits.get(node)?.iter().find(|limit| limit.0 == *driver).map(|limit| limit.1)
    }

    pub fn attached_to(&self, node: &Name) -> impl Iterator<Item = &Attachment> {
        let keys = self.attached_by_node.get(node).into_iter().flatten();
        keys.filter_map(|key| self.volumes.get(&self.attached[key].1)?.attachment.as_ref())
    }

    pub(super) fn users_of(&self, claim: &Key) -> impl Iterator<Item = PodId> {
        self.users.get(claim).into_iter().flatten().copied()
    }

    pub(super) fn add_user(&mut self, id: PodId, pod: &PodFacts) {
        for claim in &pod.claims {
            self.users.entry(claim.key.clone()).or_default().insert(id);
        }
    }

    pub(super) fn remove_user(&mut self, id: PodId, pod: &PodFacts) {
        pod.claims.iter().for_each(|claim| remove_from(&mut self.users, &claim.key, &id));
    }

    /// Adds what a pod's claims ask of its node to the pod's constraints.
    pub(super) fn describe_claims(&self, pod: &PodFacts, own: &mut Constraints) {
        let problems = pod.claims.iter().filter_map(|claim| {
            Some((self.describe_claim(claim, pod, own).err()?, claim.key.name.clone()))
        });
        own.claim_problem = problems.min();
        own.open_claims.sort_by_key(|key| self.claims[key].terms.size);
    }

    fn describe_claim(
        &self,
        used: &ClaimRef,
        pod: &PodFacts,
        own: &mut Constraints,
    ) -> Result<(), ClaimProblem> {
        let (key, claim) = self.claims.get_key_value(&used.key).ok_or(ClaimProblem::Missing)?;
        if used.is_ephemeral && claim.owner.as_ref() != Some(&pod.uid) {
            return Err(ClaimProblem::OwnedByAnother);
        }
        if claim.terms.allows("ReadWriteOncePod") {
            let term = TopologyTerm::new(key, TopologyScope::Cluster);
            own.matches.push(term.clone());
            own.avoids.push((term, Conflict::ClaimInUse));
        }
        let class = self.classes.get(&claim.terms.class);
        match &claim.state {
            ClaimState::Bound(volume) => {
                let volume = self.volumes.get(volume).ok_or(ClaimProblem::VolumeMissing)?;
                own.attachments.extend(volume.attachment.clone());
                if volume.topology != VolumeTopology::default() {
                    own.volume_topologies.push(volume.topology.clone());
                }
                return Ok(());
            }
            ClaimState::Lost => return Err(ClaimProblem::VolumeMissing),
            ClaimState::Deleted => return Err(ClaimProblem::Deleted),
            ClaimState::Unbound | ClaimState::Binding => {}
        }
        let driver = class.and_then(|class| class.provisioner.clone());
        own.attachments.extend(driver.map(|driver| Attachment::new(driver, key)));
        match class {
            _ if self.is_under_way(key) || self.assumed.contains_key(key) => {
                Err(ClaimProblem::Binding)
            }
            None if !claim.terms.class.is_empty() => {
                Err(ClaimProblem::ClassMissing(claim.terms.class.clone()))
            }
            Some(class) if class.waits_for_consumer => {
                own.open_claims.push(key.clone());
                Ok(())
            }
            _ => Err(ClaimProblem::Unbound),
        }
    }

    /// Whether the cluster shows that a node or a volume has been chosen for a claim.
    fn is_under_way(&self, key: &Key) -> bool {
        let Some(claim) = self.claims.get(key) else { return false };
        let mut volumes =
            self.volumes_for.get(key).into_iter().flatten().map(|name| &self.volumes[name]);
        claim.state != ClaimState::Unbound
            || volumes.any(|VolumeFacts { claim: named, terms, .. }| {
                let is_for_this = |(_, uid): &(Key, Text)| uid.is_empty() || *uid == claim.uid;
                named.as_ref().is_some_and(is_for_this) && terms.size >= claim.terms.size
            })
    }

    /// Takes in one object. Returns the claims whose meaning may have changed, or None if nothing has.
    pub(super) fn set(&mut self, key: Key, fact: StorageFact) -> Option<Vec<Key>> {
        let name = || Name::from(&key.name);
        let is_changed = match fact {
            StorageFact::Claim(facts) => return self.set_claim(key, facts),
            StorageFact::Volume(facts) => return self.set_volume(key.name, facts),
            StorageFact::Class(facts) => {
                let of_class =
                    self.claims.iter().filter(|(_, claim)| claim.terms.class == *key.name);
                let claims = of_class.map(|(key, _)| key.clone()).collect();
                return set_entry(&mut self.classes, name(), facts).then_some(claims);
            }
            StorageFact::Driver(true) => self.drivers_with_capacity.insert(name()),
            StorageFact::Driver(false) => self.drivers_with_capacity.remove(&name()),
            StorageFact::Capacity(facts) => set_entry(&mut self.capacities, key, facts),
            StorageFact::AttachLimits(limits) => set_entry(&mut self.attach_limits, name(), limits),
            StorageFact::Attached(facts) => {
                if let Some((node, _)) = self.attached.get(&key) {
                    remove_from(&mut self.attached_by_node, node, &key);
                }
                if let Some((node, _)) = &facts {
                    self.attached_by_node.entry(node.clone()).or_default().insert(key.clone());
                }
                set_entry(&mut self.attached, key, facts)
            }
        };
        is_changed.then(Vec::new)
    }

    fn set_claim(&mut self, key: Key, facts: Option<ClaimFacts>) -> Option<Vec<Key>> {
        if let Some(ClaimFacts { state: ClaimState::Bound(volume), .. }) = self.claims.get(&key) {
            remove_from(&mut self.claims_on, volume, &key);
        }
        if let Some(ClaimFacts { state: ClaimState::Bound(volume), .. }) = &facts {
            self.claims_on.entry(volume.clone()).or_default().insert(key.clone());
        }
        set_entry(&mut self.claims, key.clone(), facts).then(|| vec![key])
    }

    fn set_volume(&mut self, name: Text, facts: Option<VolumeFacts>) -> Option<Vec<Key>> {
        if self.volumes.get(&name) == facts.as_ref() {
            return None;
        }
        let mut claims: Vec<Key> =
            self.claims_on.get(&name).into_iter().flatten().cloned().collect();
        claims.extend(self.assumed_volumes.get(&name).cloned());
        if let Some(old) = self.volumes.remove(&name) {
            remove_from(
                &mut self.available,
                &VolumePool::of(&old),
                &(old.terms.size, name.clone()),
            );
            if let Some((claim, _)) = old.claim {
                remove_from(&mut self.volumes_for, &claim, &name);
                claims.push(claim);
            }
        }
        if let Some(new) = facts {
            if let Some((claim, _)) = &new.claim {
                self.volumes_for.entry(claim.clone()).or_default().insert(name.clone());
                claims.push(claim.clone());
            } else if new.is_available {
                let pool = self.available.entry(VolumePool::of(&new)).or_default();
                pool.insert((new.terms.size, name.clone()));
            }
            self.volumes.insert(name, new);
        }
        Some(claims)
    }

    /// Checks the indexes against a copy that has been given the same objects and pods afresh.
    pub(super) fn audit<'a>(
        &self,
        pods: impl Iterator<Item = (PodId, &'a PodFacts)>,
    ) -> Result<(), String> {
        let mut recount = Self::default();
        pods.for_each(|(id, pod)| recount.add_user(id, pod));
        for (key, claim) in &self.claims {
            recount.set_claim(key.clone(), Some(claim.clone()));
        }
        for (name, volume) in &self.volumes {
            recount.set_volume(name.clone(), Some(volume.clone()));
        }
        for (key, attached) in &self.attached {
            recount.set(key.clone(), StorageFact::Attached(Some(attached.clone())));
        }
        for (claim, (choice, pod)) in &self.assumed {
            recount.assume(claim.clone(), choice.clone(), *pod);
        }
        check_index("claims' users", &self.users, &recount.users)?;
        check_index("claims by volume", &self.claims_on, &recount.claims_on)?;
        check_index("volumes by claim", &self.volumes_for, &recount.volumes_for)?;
        check_index("available volumes", &self.available, &recount.available)?;
        check_index("attachments by node", &self.attached_by_node, &recount.attached_by_node)?;
        check_index("assumed volumes", &self.assumed_volumes, &recount.assumed_volumes)
    }
}
