//! Claims, volumes and their classes, and what they mean for the pods that use them.

pub mod facts;
mod supply;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

pub use supply::Supply;
pub use waits::VolumeWait;

use super::ledger::ClaimId;
use super::peers::{Badge, Clash, Reach, Traits};
use super::resources::Amount;
use super::{Engine, Key, Name, PodFacts, PodId, Text, remove_from, replace};
use facts::*;
use supply::Stock;

#[derive(Clone, Default)]
pub struct Storage {
    claims: FxHashMap<Key, ClaimFacts>,
    volumes: FxHashMap<Text, VolumeFacts>,
    classes: FxHashMap<Name, ClassFacts>,
    drivers_with_capacity: FxHashSet<Name>,
    capacities: FxHashMap<Key, CapacityFacts>,
    attach_limits: FxHashMap<Name, Vec<(Name, usize)>>,
    attached: FxHashMap<Key, (Name, Text)>,
    attached_by_node: FxHashMap<Name, BTreeSet<Key>>,
    /// The volumes that no claim has, the smallest first.
    available: FxHashMap<Stock, BTreeSet<(Amount, Text)>>,
    /// For each claim, the volumes that name it.
    volumes_for: FxHashMap<Key, BTreeSet<Text>>,
    /// For each volume, the claims that are bound to it.
    claims_on: FxHashMap<Text, BTreeSet<Key>>,
    users: FxHashMap<Key, BTreeSet<PodId>>,
    /// What is chosen for a planned pod's claim, until the watch shows it.
    assumed: BTreeMap<Key, (Supply, PodId)>,
    assumed_volumes: FxHashMap<Text, Key>,
    /// The static volumes that preemptors count on, and for which claims.
    pub counted_on: FxHashMap<Text, (ClaimId, Key)>,
}

/// What is the matter with a claim. The gravest is least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hitch {
    Missing,
    Deleted,
    OwnedByAnother,
    VolumeMissing,
    ClassMissing(Name),
    Unbound,
    /// A node or a volume has been chosen for it.
    Binding,
}

impl fmt::Display for Hitch {
    /// With the claim as its subject.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "does not exist",
            Self::Deleted => "is being deleted",
            Self::OwnedByAnother => "was not made for this pod",
            Self::VolumeMissing => "is bound to a volume that does not exist",
            Self::ClassMissing(class) => {
                return write!(f, "is not bound, and its StorageClass {class} does not exist");
            }
            Self::Unbound => "is not bound",
            Self::Binding => "waits for its volume to be provisioned or bound",
        })
    }
}

impl Storage {
    pub fn attach_limit(&self, node: Name, driver: Name) -> Option<usize> {
        self.attach_limits.get(&node)?.iter().find(|limit| limit.0 == driver).map(|limit| limit.1)
    }

    pub fn attached_to(&self, node: Name) -> impl Iterator<Item = &Attachment> {
        let keys = self.attached_by_node.get(&node).into_iter().flatten();
        keys.filter_map(|key| self.volumes.get(&self.attached[key].1)?.attachment.as_ref())
    }

    pub fn add_user(&mut self, id: PodId, pod: &PodFacts) {
        for claim in &pod.claims {
            self.users.entry(claim.key.clone()).or_default().insert(id);
        }
    }

    pub fn remove_user(&mut self, id: PodId, pod: &PodFacts) {
        pod.claims.iter().for_each(|claim| remove_from(&mut self.users, &claim.key, &id));
    }

    /// Adds what a pod's claims ask of its node.
    pub fn describe_claims(&self, pod: &PodFacts, traits: &mut Traits) {
        let hitches = pod.claims.iter().filter_map(|claim| {
            Some((self.describe_claim(claim, pod, traits).err()?, claim.key.name.clone()))
        });
        traits.hitch = hitches.min();
        traits.open_claims.sort_by_key(|key| self.claims[key].terms.size);
    }

    fn describe_claim(
        &self,
        used: &ClaimRef,
        pod: &PodFacts,
        traits: &mut Traits,
    ) -> Result<(), Hitch> {
        let (key, claim) = self.claims.get_key_value(&used.key).ok_or(Hitch::Missing)?;
        if used.is_ephemeral && claim.owner.as_ref() != Some(&pod.uid) {
            return Err(Hitch::OwnedByAnother);
        }
        if claim.terms.allows("ReadWriteOncePod") {
            let badge = Badge::new(key, Reach::Cluster);
            traits.wears.push(badge.clone());
            traits.shuns.push((badge, Clash::ClaimInUse));
        }
        let class = self.classes.get(&claim.terms.class);
        match &claim.state {
            ClaimState::Bound(volume) => {
                let volume = self.volumes.get(volume).ok_or(Hitch::VolumeMissing)?;
                traits.attachments.extend(volume.attachment);
                traits.sites.extend(Some(&volume.site).filter(|s| **s != Site::default()).cloned());
                return Ok(());
            }
            ClaimState::Lost => return Err(Hitch::VolumeMissing),
            ClaimState::Deleted => return Err(Hitch::Deleted),
            ClaimState::Unbound | ClaimState::Binding => {}
        }
        let driver = class.and_then(|class| class.provisioner);
        traits.attachments.extend(driver.map(|driver| Attachment::new(driver, key)));
        match class {
            _ if self.is_under_way(key) || self.assumed.contains_key(key) => Err(Hitch::Binding),
            None if !claim.terms.class.is_empty() => Err(Hitch::ClassMissing(claim.terms.class)),
            Some(class) if class.waits_for_consumer => {
                traits.open_claims.push(key.clone());
                Ok(())
            }
            _ => Err(Hitch::Unbound),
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

    /// Returns the claims whose meaning may have changed, or None if nothing has.
    fn set(&mut self, key: Key, fact: StorageFact) -> Option<Vec<Key>> {
        let name = || Name::from(&key.name);
        let is_changed = match fact {
            StorageFact::Claim(facts) => return self.set_claim(key, facts),
            StorageFact::Volume(facts) => return self.set_volume(key.name, facts),
            StorageFact::Class(facts) => {
                let of_class = self.claims.iter().filter(|(_, claim)| claim.terms.class == name());
                let claims = of_class.map(|(key, _)| key.clone()).collect();
                return replace(&mut self.classes, name(), facts).then_some(claims);
            }
            StorageFact::Driver(true) => self.drivers_with_capacity.insert(name()),
            StorageFact::Driver(false) => self.drivers_with_capacity.remove(&name()),
            StorageFact::Capacity(facts) => replace(&mut self.capacities, key, facts),
            StorageFact::AttachLimits(limits) => replace(&mut self.attach_limits, name(), limits),
            StorageFact::Attached(facts) => {
                if let Some((node, _)) = self.attached.get(&key) {
                    remove_from(&mut self.attached_by_node, node, &key);
                }
                if let Some((node, _)) = facts {
                    self.attached_by_node.entry(node).or_default().insert(key.clone());
                }
                replace(&mut self.attached, key, facts)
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
        replace(&mut self.claims, key.clone(), facts).then(|| vec![key])
    }

    fn set_volume(&mut self, name: Text, facts: Option<VolumeFacts>) -> Option<Vec<Key>> {
        if self.volumes.get(&name) == facts.as_ref() {
            return None;
        }
        let mut claims: Vec<Key> =
            self.claims_on.get(&name).into_iter().flatten().cloned().collect();
        claims.extend(self.assumed_volumes.get(&name).cloned());
        if let Some(old) = self.volumes.remove(&name) {
            remove_from(&mut self.available, &Stock::of(&old), &(old.terms.size, name.clone()));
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
                self.available
                    .entry(Stock::of(&new))
                    .or_default()
                    .insert((new.terms.size, name.clone()));
            }
            self.volumes.insert(name, new);
        }
        Some(claims)
    }
}

impl Engine {
    pub fn set_storage(&mut self, key: Key, fact: StorageFact) {
        let Some(claims) = self.storage.set(key, fact) else { return };
        self.ledger.freed.stir.storage = true;
        for claim in claims {
            if !self.storage.is_still_assumed(&claim) {
                self.storage.drop_assumption(&claim);
            }
            self.review_users_of(&claim);
        }
    }

    /// For a pod that comes, goes or moves.
    pub(super) fn note_claims(&mut self, id: PodId, pod: &PodFacts) {
        if !pod.claims.is_empty() {
            self.chores.pods_with_claims.insert(id);
        }
    }

    fn review_users_of(&mut self, claim: &Key) {
        self.chores.pods_with_claims.extend(self.storage.users.get(claim).into_iter().flatten());
    }
}
