//! Marks, and the domains in which they are counted.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use itertools::Itertools;

use crate::engine::nodes::{NodeId, Nodes};
use crate::engine::rules::Mismatch;
use crate::engine::{Name, NodeFacts, NodeRules};

/// A fingerprint of something about a pod, such as a port that it uses or a term that selects it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mark(pub u64);

/// How far from its pod a mark is felt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Node,
    /// On the nodes that share the value of this label.
    Label(Name),
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    Node(NodeId),
    Value(Name),
    Cluster,
}

#[derive(Clone, Debug)]
pub struct Badge {
    pub mark: Mark,
    pub reach: Reach,
    /// None for all nodes.
    pub counted: Option<Rc<CountedNodes>>,
}

/// The nodes that a spread constraint looks at.
#[derive(Clone, Debug, Default)]
pub struct CountedNodes {
    keys: Vec<Name>,
    rules: NodeRules,
    honours_taints: bool,
    /// With the version of the nodes for which they hold.
    domains: RefCell<(u64, Rc<[Domain]>)>,
}

impl Mark {
    pub fn of(what: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl Reach {
    /// None for a node that lacks the label.
    pub fn domain(self, node: NodeId, nodes: &Nodes) -> Option<Domain> {
        match self {
            Self::Node => Some(Domain::Node(node)),
            Self::Label(key) => nodes.get(node)?.facts.as_ref()?.label(key).map(Domain::Value),
            Self::Cluster => Some(Domain::Cluster),
        }
    }
}

impl Badge {
    pub fn new(what: impl Hash, reach: Reach) -> Self {
        Self { mark: Mark::of(what), reach, counted: None }
    }

    /// Where it is counted when it is worn on a node. What a label's domains count, the cluster does.
    pub fn counts(
        &self,
        id: NodeId,
        nodes: &Nodes,
    ) -> impl Iterator<Item = (Mark, Domain)> + use<> {
        let node = &nodes[id];
        let is_counted = self.counted.as_ref().is_none_or(|counted| {
            node.facts.as_ref().is_some_and(|facts| counted.includes(node.name, facts))
        });
        let (mark, own) = (self.mark, self.reach.domain(id, nodes).filter(|_| is_counted));
        let total = matches!(own, Some(Domain::Value(_))).then_some(Domain::Cluster);
        own.into_iter().chain(total).map(move |domain| (mark, domain))
    }

    /// Those that a spread constraint compares.
    pub fn domains(&self, nodes: &Nodes) -> Rc<[Domain]> {
        let Some(counted) = &self.counted else { return Rc::default() };
        let mut known = counted.domains.borrow_mut();
        if known.0 != nodes.version() {
            let included =
                nodes.live().filter(|(_, node, facts)| counted.includes(node.name, facts));
            let domains = included.filter_map(|(id, ..)| self.reach.domain(id, nodes));
            *known = (nodes.version(), domains.unique().collect());
        }
        known.1.clone()
    }
}

impl PartialEq for Badge {
    fn eq(&self, other: &Self) -> bool {
        self.mark == other.mark
    }
}

impl Eq for Badge {}

impl Hash for Badge {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.mark.hash(state);
    }
}

impl CountedNodes {
    /// Those that have all of these labels, and that the rules allow.
    pub fn new(keys: Vec<Name>, rules: NodeRules, honours_taints: bool) -> Self {
        Self { keys, rules, honours_taints, domains: RefCell::default() }
    }

    pub fn fingerprint(&self) -> Mark {
        Mark::of((&self.keys, &self.rules, self.honours_taints))
    }

    fn includes(&self, name: Name, node: &NodeFacts) -> bool {
        let excludes = |mismatch| self.honours_taints || mismatch == Mismatch::Labels;
        self.keys.iter().all(|&key| node.label(key).is_some())
            && !self.rules.mismatch(name, node).is_some_and(excludes)
    }
}
