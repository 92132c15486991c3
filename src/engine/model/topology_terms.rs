//! One mechanism for every rule that depends on other pods: affinity, topology spread, host ports and
//! shared disks.
//!
//! Each rule becomes a [`TopologyTerm`]. A pod on a node *matches* some terms, and the ledger counts
//! the matching pods in each [`Domain`]. A rule is then a test of those counts. For example, a pod with
//! host port 80 matches the term "port 80, on this node" and needs that count to be 0.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::facts::NodeFacts;
use super::ids::NodeId;
use super::name::{Fingerprint, Name};
use super::node_rules::{Mismatch, NodeRules};
use super::shape::NodeCache;

/// Identifies something that pods have in common, such as a port or an affinity term that selects them.
pub type TermId = Fingerprint;

/// Over which nodes the pods that match a term are counted together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopologyScope {
    Node,
    /// The nodes that share the value of this label.
    Label(Name),
    Cluster,
}

/// One set of nodes in a [`TopologyScope`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    Node(NodeId),
    /// The nodes whose label has the value with this fingerprint.
    Value(Fingerprint),
    Cluster,
}

/// Terms are compared by their ids alone.
#[derive(Clone, Debug)]
pub struct TopologyTerm {
    pub id: TermId,
    pub scope: TopologyScope,
    /// The nodes on which matching pods count. None for all nodes.
    pub counted: Option<Rc<CountedNodes>>,
}

impl TopologyTerm {
    pub fn new(what: impl Hash, scope: TopologyScope) -> Self {
        Self { id: TermId::of(what), scope, counted: None }
    }
}

impl PartialEq for TopologyTerm {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for TopologyTerm {}

impl Hash for TopologyTerm {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// The nodes that a spread constraint looks at.
#[derive(Clone, Debug, Default)]
pub struct CountedNodes {
    keys: Vec<Name>,
    rules: NodeRules,
    honours_taints: bool,
    domains: NodeCache<Rc<[Domain]>>,
}

impl CountedNodes {
    /// The nodes that have all of these labels, and that the rules allow.
    pub fn new(keys: Vec<Name>, rules: NodeRules, honours_taints: bool) -> Self {
        Self { keys, rules, honours_taints, domains: NodeCache::default() }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of((&self.keys, &self.rules, self.honours_taints))
    }

    pub fn domains_cache(&self) -> &NodeCache<Rc<[Domain]>> {
        &self.domains
    }

    pub fn includes(&self, name: &Name, node: &NodeFacts) -> bool {
        let excludes = |mismatch| self.honours_taints || mismatch == Mismatch::Labels;
        self.keys.iter().all(|key| node.label(key).is_some())
            && !self.rules.mismatch(name, node).is_some_and(excludes)
    }
}

/// How other pods, or its own volumes, keep a pod off a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Conflict {
    HostPort,
    DiskInUse,
    ClaimInUse,
    AntiAffinity,
    OthersAntiAffinity,
    Affinity,
    Spread,
    /// The node lacks the label of this topology key.
    Unlabelled(Name),
    AttachLimit,
    NoVolume,
    /// The node's free devices do not satisfy the pod's claims.
    DevicesInUse,
    /// They would not even if all were free.
    NoSuchDevices,
}

/// What has changed that rules about other pods and volumes depend on.
#[derive(Clone, Debug, Default)]
pub struct TermChanges {
    /// The terms that a pod has ceased to match somewhere.
    pub gone: FxHashSet<TermId>,
    /// The terms that a pod has begun to match somewhere.
    pub come: FxHashSet<TermId>,
    pub nodes: bool,
    /// Volumes have changed, or devices that are not local to a node.
    pub storage: bool,
}

impl TermChanges {
    pub fn is_empty(&self) -> bool {
        self.gone.is_empty() && self.come.is_empty() && !self.nodes && !self.storage
    }
}
