//! Pods and bundles with the same size and rules share a shape, so that what is worked out for one
//! holds for all.

use std::cell::{RefCell, RefMut};
use std::hash::Hash;
use std::mem::replace;
use std::rc::{Rc, Weak};

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::facts::NodeFacts;
use super::job_facts::LocalityScope;
use super::name::{Fingerprint, Name};
use super::node_rules::{Mismatch, NodeRules, selects_node};
use super::pod_rules::PodRules;
use super::profile::Profile;
use super::resources::Resources;

/// A size and rules, with the [`Profile`] that the engine gives a pod. Shapes from one [`Shapes`] are
/// compared by identity.
#[derive(Clone, Debug)]
pub struct Shape {
    shared: Rc<Shared>,
    profile: Option<Profile>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeId {
    serial: u64,
    profile: Fingerprint,
}

impl ShapeId {
    pub fn without_profile(self) -> Self {
        Self { profile: Fingerprint::default(), ..self }
    }
}

#[derive(Debug)]
struct Shared {
    serial: u64,
    size: Rc<Resources>,
    feasible_nodes: Rc<FeasibleNodes>,
    pod_rules: PodRules,
    partitions: NodeCache<SmallVec<[Name; 2]>>,
    node_set: NodeCache<(Fingerprint, FixedBitSet)>,
}

/// The nodes that some node rules allow. Shapes that differ only in size share one.
#[derive(Debug)]
struct FeasibleNodes {
    rules: NodeRules,
    allowed: NodeCache<FixedBitSet>,
}

/// Identifies one state of the nodes. Copies of an engine share their shapes, and so their caches.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodesVersion {
    /// Differs in a copy whose nodes have been changed.
    pub branch: Fingerprint,
    /// Rises whenever a node's facts change.
    pub changes: u64,
}

/// A value that is worked out from the nodes, and kept until a node changes.
#[derive(Clone, Debug, Default)]
pub struct NodeCache<T>(RefCell<(NodesVersion, T)>);

impl<T: Default> NodeCache<T> {
    /// The value for this version of the nodes. `update` gets an outdated value, and the number of changes
    /// that it has seen.
    pub fn get(&self, version: NodesVersion, update: impl FnOnce(&mut T, u64)) -> RefMut<'_, T> {
        RefMut::map(self.0.borrow_mut(), |(known, value)| {
            if *known != version {
                if known.branch != version.branch || known.changes > version.changes {
                    (known.changes, *value) = Default::default();
                }
                update(value, replace(known, version).changes);
            }
            value
        })
    }
}

impl Shape {
    /// What a pod or bundle of this shape takes on a node, its pod slot and its claims' devices included.
    pub fn size(&self) -> &Resources {
        self.shared_size()
    }

    pub fn shared_size(&self) -> &Rc<Resources> {
        self.profile().and_then(|own| own.size_with_devices.as_ref()).unwrap_or(&self.shared.size)
    }

    /// The size as the spec gives it, without the devices of claims.
    pub fn requested(&self) -> &Resources {
        &self.shared.size
    }

    pub fn needs_devices(&self) -> bool {
        self.profile().is_some_and(|own| own.needs_devices())
    }

    /// The most that a pod of this shape could be charged.
    pub fn most_charged(&self) -> Resources {
        let mut charge = self.size().clone();
        let needs = self.profile().into_iter().flat_map(|own| &own.device_needs);
        needs.for_each(|need| charge += &need.surcharge);
        charge
    }

    pub fn id(&self) -> ShapeId {
        let profile = self.profile().map(Profile::fingerprint).unwrap_or_default();
        ShapeId { serial: self.shared.serial, profile }
    }

    /// None for a pod that has nothing to do with other pods, volumes or inputs.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    pub fn with_profile(&self, profile: Option<Profile>) -> Self {
        Self { shared: self.shared.clone(), profile }
    }

    pub fn pod_rules(&self) -> &PodRules {
        &self.shared.pod_rules
    }

    pub fn rules(&self) -> &NodeRules {
        &self.shared.feasible_nodes.rules
    }

    pub fn feasible_nodes_cache(&self) -> &NodeCache<FixedBitSet> {
        &self.shared.feasible_nodes.allowed
    }

    pub fn partitions_cache(&self) -> &NodeCache<SmallVec<[Name; 2]>> {
        &self.shared.partitions
    }

    pub fn node_set_cache(&self) -> &NodeCache<(Fingerprint, FixedBitSet)> {
        &self.shared.node_set
    }

    pub fn mismatch(&self, name: &Name, node: &NodeFacts) -> Option<Mismatch> {
        self.rules().mismatch(name, node).into_iter().chain(self.data_mismatch(name, node)).min()
    }

    /// Like [`Self::mismatch`], but ignores the taints that are likely to pass.
    pub fn lasting_mismatch(&self, name: &Name, node: &NodeFacts) -> Option<Mismatch> {
        self.data_mismatch(name, node).or_else(|| self.rules().lasting_mismatch(name, node))
    }

    /// How the pod's volumes, allocated devices or inputs keep it off a node.
    pub fn data_mismatch(&self, name: &Name, node: &NodeFacts) -> Option<Mismatch> {
        let profile = self.profile()?;
        if profile.volume_topologies.iter().any(|topology| !topology.includes(name, node)) {
            return Some(Mismatch::Volume);
        }
        if profile.device_topologies.iter().any(|own| !selects_node(own, name, node)) {
            return Some(Mismatch::Devices);
        }
        self.locality_scope().filter(|near| !near.includes(name, node)).map(|_| Mismatch::Far)
    }

    pub fn locality_scope(&self) -> Option<&LocalityScope> {
        self.profile()?.locality_scope.as_ref()
    }

    /// Whether the pod waits near its inputs for now, and will accept more nodes later.
    pub fn will_widen_locality(&self) -> bool {
        self.locality_scope().is_some_and(|near| near.will_widen)
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Shape {}

type ShapeKey = (Resources, NodeRules, PodRules);

/// Hands out the same shape for the same size and rules, for as long as anything uses it.
#[derive(Default)]
pub struct Shapes {
    known: FxHashMap<ShapeKey, Weak<Shared>>,
    feasible_nodes: FxHashMap<NodeRules, Weak<FeasibleNodes>>,
    made: u64,
    /// Unused shapes are forgotten when there are this many.
    sweep_at: usize,
}

impl Shapes {
    pub fn get(&mut self, request: &Resources, rules: NodeRules, pod_rules: PodRules) -> Shape {
        self.intern((request.with_pod_slot(), rules, pod_rules))
    }

    /// A shape like this one, kept off `nodes` in place of the nodes that it avoided so far.
    pub fn avoiding(&mut self, shape: &Shape, nodes: Vec<Name>) -> Shape {
        let rules = NodeRules { lost: nodes, ..shape.rules().clone() };
        self.intern((shape.requested().clone(), rules, shape.pod_rules().clone()))
    }

    fn intern(&mut self, key: ShapeKey) -> Shape {
        if let Some(shared) = self.known.get(&key).and_then(Weak::upgrade) {
            return Shape { shared, profile: None };
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, shape| shape.strong_count() > 0);
            self.feasible_nodes.retain(|_, nodes| nodes.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        self.made += 1;
        let (size, rules, pod_rules) = key.clone();
        let known = self.feasible_nodes.entry(rules.clone()).or_default();
        let feasible_nodes = known
            .upgrade()
            .unwrap_or_else(|| Rc::new(FeasibleNodes { rules, allowed: NodeCache::default() }));
        *known = Rc::downgrade(&feasible_nodes);
        let (size, (partitions, node_set)) = (Rc::new(size), Default::default());
        let shared = Rc::new(Shared {
            serial: self.made,
            size,
            feasible_nodes,
            pod_rules,
            partitions,
            node_set,
        });
        self.known.insert(key, Rc::downgrade(&shared));
        Shape { shared, profile: None }
    }
}
