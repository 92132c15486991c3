//! Equal pods and bundles share a shape, which remembers the nodes that its rules allow.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::locality::Vicinity;
use super::nodes::{Node, NodeId, Nodes};
use super::peers::{Mark, Profile, Reluctance};
use super::rules::Mismatch;
use super::{Name, NodeFacts, NodeRules, PeerRules, Resources};

/// A size and rules, with the profile that the engine gives a pod. Shapes of one [`Shapes`] are
/// compared by identity.
#[derive(Clone, Debug)]
pub struct Shape(Rc<Shared>, Option<Profile>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeId {
    serial: u64,
    profile: Mark,
}

impl ShapeId {
    pub fn without_profile(self) -> Self {
        Self { profile: Mark::default(), ..self }
    }
}

#[derive(Debug)]
struct Shared {
    serial: u64,
    size: Rc<Resources>,
    sieve: Rc<Sieve>,
    peer_rules: PeerRules,
    /// With the version of the nodes for which they hold.
    partitions: RefCell<(u64, SmallVec<[Name; 2]>)>,
}

/// Shapes that differ only in size share one.
#[derive(Debug)]
struct Sieve {
    rules: NodeRules,
    allowed: RefCell<Allowed>,
}

#[derive(Debug, Default)]
struct Allowed {
    nodes: FixedBitSet,
    as_of: u64,
}

impl Shape {
    /// What it takes on a node, its pod slot included.
    pub fn size(&self) -> &Resources {
        &self.0.size
    }

    pub(super) fn shared_size(&self) -> Rc<Resources> {
        self.0.size.clone()
    }

    pub(super) fn id(&self) -> ShapeId {
        let profile = self.profile().map(Profile::fingerprint).unwrap_or_default();
        ShapeId { serial: self.0.serial, profile }
    }

    pub(super) fn profile(&self) -> Option<&Profile> {
        self.1.as_ref()
    }

    pub(super) fn with(&self, profile: Option<Profile>) -> Self {
        Self(self.0.clone(), profile)
    }

    pub(super) fn peer_rules(&self) -> &PeerRules {
        &self.0.peer_rules
    }

    pub fn rules(&self) -> &NodeRules {
        &self.0.sieve.rules
    }

    pub(super) fn mismatch(&self, name: Name, node: &NodeFacts) -> Option<Mismatch> {
        self.rules().mismatch(name, node).into_iter().chain(self.data_mismatch(name, node)).min()
    }

    pub(super) fn lasting_mismatch(&self, name: Name, node: &NodeFacts) -> Option<Mismatch> {
        self.data_mismatch(name, node).or_else(|| self.rules().lasting_mismatch(name, node))
    }

    pub(super) fn data_mismatch(&self, name: Name, node: &NodeFacts) -> Option<Mismatch> {
        let profile = self.profile()?;
        if profile.sites.iter().any(|site| !site.includes(name, node)) {
            return Some(Mismatch::Volume);
        }
        profile.vicinity.as_ref().filter(|near| !near.includes(name, node)).map(|_| Mismatch::Far)
    }

    pub(super) fn vicinity(&self) -> Option<&Vicinity> {
        self.profile()?.vicinity.as_ref()
    }

    /// By the node's labels and taints.
    pub(super) fn reluctance(&self, node: &Node) -> Reluctance {
        let facts = node.facts.as_ref();
        facts.map(|facts| self.rules().reluctance(node.name, facts)).unwrap_or_default()
    }

    pub(super) fn allows(&self, node: NodeId, nodes: &Nodes) -> bool {
        let mut allowed = self.0.sieve.allowed.borrow_mut();
        if allowed.as_of != nodes.version() {
            for (id, node) in nodes.changed_since(allowed.as_of) {
                let facts = node.facts.as_ref();
                let passes = facts.is_some_and(|f| self.rules().mismatch(node.name, f).is_none());
                allowed.nodes.grow(id.0 + 1);
                allowed.nodes.set(id.0, passes);
            }
            allowed.as_of = nodes.version();
        }
        allowed.nodes.contains(node.0)
            && nodes.get(node).is_some_and(|node| {
                node.facts
                    .as_ref()
                    .is_some_and(|facts| self.data_mismatch(node.name, facts).is_none())
            })
    }

    /// Those with a node that could take it if it were empty.
    pub(super) fn partitions(&self, nodes: &Nodes) -> SmallVec<[Name; 2]> {
        let mut known = self.0.partitions.borrow_mut();
        if known.0 != nodes.version() {
            let bare = self.with(None);
            let could_take = |&id: &NodeId| {
                nodes[id].facts.as_ref().is_some_and(|node| self.size().fits_in(&node.allocatable))
                    && bare.allows(id, nodes)
            };
            let suitable =
                nodes.partitions().iter().filter(|(_, p)| p.nodes.iter().any(could_take));
            *known = (nodes.version(), suitable.map(|(&name, _)| name).collect());
        }
        known.1.clone()
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Shape {}

/// Hands out the same shape for the same size and rules, for as long as anything uses it.
#[derive(Default)]
pub struct Shapes {
    known: FxHashMap<(Resources, NodeRules, PeerRules), Weak<Shared>>,
    sieves: FxHashMap<NodeRules, Weak<Sieve>>,
    made: u64,
    sweep_at: usize,
}

impl Shapes {
    pub fn get(&mut self, request: &Resources, rules: NodeRules, peer_rules: PeerRules) -> Shape {
        self.intern((request.with_pod_slot(), rules, peer_rules))
    }

    /// The same shape, kept off these nodes in place of those that it avoided so far.
    pub fn avoiding(&mut self, shape: &Shape, nodes: Vec<Name>) -> Shape {
        let rules = NodeRules { lost: nodes, ..shape.rules().clone() };
        self.intern((shape.size().clone(), rules, shape.peer_rules().clone()))
    }

    fn intern(&mut self, key: (Resources, NodeRules, PeerRules)) -> Shape {
        if let Some(shared) = self.known.get(&key).and_then(Weak::upgrade) {
            return Shape(shared, None);
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, shape| shape.strong_count() > 0);
            self.sieves.retain(|_, sieve| sieve.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        self.made += 1;
        let (size, rules, peer_rules) = key.clone();
        let known = self.sieves.entry(rules.clone()).or_default();
        let sieve = known
            .upgrade()
            .unwrap_or_else(|| Rc::new(Sieve { rules, allowed: RefCell::default() }));
        *known = Rc::downgrade(&sieve);
        let (size, partitions) = (Rc::new(size), RefCell::default());
        let shared = Rc::new(Shared { serial: self.made, size, sieve, peer_rules, partitions });
        self.known.insert(key, Rc::downgrade(&shared));
        Shape(shared, None)
    }
}
