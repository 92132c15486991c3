//! Devices, through Dynamic Resource Allocation.
//!
//! Each device, and each set of counters, is an account in the ledger. An allocated claim holds its devices
//! there, and so does a bundle for as long as no member uses them.
//!
//! Each class is also a resource of nodes, pods and queues, which counts devices. Quotas go by those counts,
//! and so do the quick tests of whether a node has room. They never rule out a node on which the devices
//! could be allocated; `placement/constraints/allocator.rs` has the last word.
//!
//! | file | job |
//! |---|---|
//! | `inventory.rs` | the devices that the slices publish, as accounts |
//! | `suitable.rs` | which devices suit a request, and what they would be charged |
//! | `selector.rs` | evaluates selectors in CEL |
//! | `needs.rs` | turns a pod's claims, and a bundle's templates, into part of a profile |
//! | `claims.rs` | each claim's hold, and what is to be written on it |
//! | `bundles.rs` | the devices that bundles hold |

mod bundles;
mod claims;
mod inventory;
mod needs;
mod selector;
mod suitable;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

pub use bundles::BundleDevices;
use claims::Claim;
pub use claims::ClaimUpdate;
use inventory::Published;
pub use inventory::{Device, Inventory};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Cluster, Holder};
use crate::engine::model::{
    AllocatedDevice, BundleId, ClaimId, ClaimSpec, DeviceFact, GroupId, Key, NOTHING, Name,
    NodeFacts, PodId, Resources, Text, set_entry,
};

#[derive(Clone, Default)]
pub struct Devices {
    published: Published,
    /// Made from `published` at the start of a pass, so that a burst of changes costs one look at the devices.
    inventory: Rc<Inventory>,
    /// For each live node that reaches any devices.
    by_node: FxHashMap<Name, NodeDevices>,
    templates: FxHashMap<Key, Arc<ClaimSpec>>,
    claims: FxHashMap<ClaimId, Claim>,
    by_pod: FxHashMap<PodId, SmallVec<[ClaimId; 1]>>,
    bundles: BTreeMap<(GroupId, BundleId), BundleDevices>,
    /// The devices of the placeholder claims, by their groups' UIDs and their bundles.
    placeholders: FxHashMap<(Text, BundleId), BTreeMap<Key, Vec<AllocatedDevice>>>,
    /// For each placeholder claim, its entry there.
    placeholder_sites: FxHashMap<Key, (Text, BundleId)>,
    /// The bound pods that lack devices of their own.
    faulty_pods: BTreeSet<PodId>,
}

#[derive(Clone)]
struct NodeDevices {
    /// Positions in the inventory, in order.
    devices: Rc<[usize]>,
    /// What they add to the node's allocatable resources.
    served: Resources,
}

impl Devices {
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// The positions in the inventory of the devices that a node reaches.
    pub fn on(&self, node: &Name) -> &[usize] {
        self.by_node.get(node).map_or(&[], |own| &own.devices)
    }

    /// Whether a node has a resource through a class, and not from a device plugin.
    pub fn serves(&self, node: &Name, resource: &Name) -> bool {
        self.served_on(node).named(resource).is_some()
    }

    /// What a node's devices add to its allocatable resources.
    pub fn served_on(&self, node: &Name) -> &Resources {
        self.by_node.get(node).map_or(&NOTHING, |own| &own.served)
    }

    pub fn claims_of(&self, pod: PodId) -> &[ClaimId] {
        self.by_pod.get(&pod).map_or(&[], |claims| claims)
    }

    /// A node's facts as its own object gives them.
    fn without_devices(&self, name: &Name, facts: &NodeFacts) -> NodeFacts {
        let allocatable = facts.allocatable.filter(|resource, _| !self.serves(name, resource));
        NodeFacts { allocatable, ..facts.clone() }
    }
}

impl Cluster {
    pub fn set_device_fact(&mut self, key: Key, fact: DeviceFact) {
        let Devices { published, templates, .. } = &mut self.devices;
        let is_changed = match fact {
            DeviceFact::Claim(facts) => return self.set_device_claim(key, facts),
            DeviceFact::Template(spec) => {
                let is_changed = set_entry(templates, key.clone(), spec);
                return self.note_template(&key, is_changed);
            }
            DeviceFact::Class(facts) => {
                set_entry(&mut published.classes, Name::from(&key.name), facts)
            }
            DeviceFact::Slice(facts) => set_entry(&mut published.slices, key.name, facts),
            DeviceFact::TaintRule(facts) => set_entry(&mut published.taint_rules, key, facts),
        };
        self.dirty.inventory |= is_changed;
    }

    fn note_template(&mut self, key: &Key, is_changed: bool) {
        if is_changed {
            let users = self.devices.users_of(ClaimId::of(&needs::template_key(key)));
            self.dirty.pods_with_claims.extend(users);
            self.dirty.bundle_profiles = true;
        }
    }

    /// Adds to a node's allocatable resources the devices that it reaches. Its own resources come first.
    pub(super) fn with_devices(
        &mut self,
        name: &Name,
        facts: Option<NodeFacts>,
    ) -> Option<NodeFacts> {
        self.devices.by_node.remove(name);
        // The hold of a claim without pods is on the node of its devices, for as long as that is live.
        if facts.is_some() != self.is_live(name) && self.inventory().has_devices_on(name) {
            let claims = self.devices.claims.iter().filter(|(_, own)| own.allocation().is_some());
            let unused = claims
                .map(|(&id, _)| id)
                .filter(|&id| self.payer_of(Holder::Claim(id)).is_none())
                .collect_vec();
            self.dirty.device_claims.extend(unused);
        }
        let (mut facts, inventory) = (facts?, &self.devices.inventory);
        let devices = inventory.reached_from(name, &facts);
        if !devices.is_empty() {
            let served = inventory.count(&devices).filter(|own, _| facts.allocatable.get(own) == 0);
            facts.allocatable += &served;
            // A selector's failure counts only on the nodes that its pod may use.
            self.dirty.profiles |=
                inventory.has_failed_selectors() && self.nodes().facts_of(name) != Some(&facts);
            self.devices
                .by_node
                .insert(name.clone(), NodeDevices { devices: devices.into(), served });
        }
        Some(facts)
    }

    /// Follows up on changes to slices, classes and taint rules.
    pub fn refresh_inventory(&mut self) {
        if !take(&mut self.dirty.inventory) {
            return;
        }
        let devices = &mut self.devices;
        devices.inventory = Rc::new(Inventory::new(&devices.published, &devices.inventory));
        let nodes = self.nodes().live().map(|(_, node, facts)| {
            (node.name().clone(), self.devices.without_devices(node.name(), facts))
        });
        for (name, facts) in nodes.collect_vec() {
            self.set_node(&name, Some(facts));
        }
        self.dirty.device_claims.extend(self.devices.claims.keys());
        self.dirty.bundle_devices.extend(self.devices.bundles.keys());
        (self.dirty.profiles, self.dirty.bundle_profiles) = (true, true);
        self.ledger.note_storage_change();
        self.ledger.bump_version();
    }
}
