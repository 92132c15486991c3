//! The static filters: whether a node's labels and taints allow a pod or bundle.

use std::hash::Hash;
use std::ops::Add;

use super::MaintenanceWindow;
use super::facts::{Labels, NodeFacts, Taint};
use super::name::Name;
use crate::api::{
    NodeOperator, NodeRequirement, NodeSelector, NodeSelectorTerm, PreferredNodes, Toleration,
};

/// The taint that stands for a cordon.
pub const CORDON: &str = "node.kubernetes.io/unschedulable";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    pub selector: Labels,
    pub affinity: Option<NodeSelector>,
    pub preferred: Vec<PreferredNodes>,
    pub tolerations: Vec<Toleration>,
    /// The nodes that the pod's DagJob treats as lost.
    pub lost: Vec<Name>,
}

/// The rule that keeps a pod or bundle off a node, whatever else runs there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    Labels,
    /// One of the pod's volumes cannot be reached from the node.
    Volume,
    /// The devices of one of the pod's claims cannot be reached from the node.
    Devices,
    /// The pod's DagJob treats the node as lost.
    Lost,
    /// The pod waits for a node that is nearer to its inputs.
    Far,
    Cordon,
    Taint(Name),
    /// The pod could still run when this window begins.
    Maintenance(MaintenanceWindow),
}

/// How far a node goes against a pod's soft rules. Lower is better, and the first field weighs most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Penalty {
    /// How many PreferNoSchedule taints the pod does not tolerate.
    pub taints: usize,
    /// The weights of preferred affinity that the node does not meet, to nodes and to pods.
    pub dislike: i64,
    /// The skew under spread constraints with ScheduleAnyway.
    pub skew: i64,
}

impl Add for Penalty {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            taints: self.taints + other.taints,
            dislike: self.dislike + other.dislike,
            skew: self.skew + other.skew,
        }
    }
}

impl NodeRules {
    pub fn mismatch(&self, name: &Name, node: &NodeFacts) -> Option<Mismatch> {
        self.mismatch_among(name, node, node.taints.iter())
    }

    /// Like [`Self::mismatch`], but ignores the taints that are likely to pass.
    pub fn lasting_mismatch(&self, name: &Name, node: &NodeFacts) -> Option<Mismatch> {
        self.mismatch_among(name, node, node.taints.iter().filter(|taint| taint.lasting))
    }

    fn mismatch_among<'a>(
        &self,
        name: &Name,
        node: &NodeFacts,
        mut taints: impl Iterator<Item = &'a Taint>,
    ) -> Option<Mismatch> {
        if self.lost.contains(name) {
            return Some(Mismatch::Lost);
        }
        let selected = self.selector.iter().all(|(key, value)| label(node, key) == Some(value));
        let affine = self.affinity.as_ref().is_none_or(|own| selects_node(own, name, node));
        if !(selected && affine) {
            return Some(Mismatch::Labels);
        }
        let taint = taints.find(|taint| !self.tolerates(taint))?;
        Some(if taint.key == CORDON {
            Mismatch::Cordon
        } else {
            Mismatch::Taint(taint.key.clone())
        })
    }

    pub fn penalty(&self, name: &Name, node: &NodeFacts) -> Penalty {
        let unmet =
            self.preferred.iter().filter(|term| !term_matches(&term.preference, name, node));
        Penalty {
            taints: node.soft_taints.iter().filter(|taint| !self.tolerates(taint)).count(),
            dislike: unmet.map(|term| i64::from(term.weight.max(0))).sum(),
            skew: 0,
        }
    }

    pub fn tolerates_cordon(&self) -> bool {
        self.tolerates(&Taint {
            key: CORDON.into(),
            value: Name::default(),
            effect: "NoSchedule".into(),
            lasting: true,
        })
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        taint.is_tolerated_by(&self.tolerations)
    }
}

pub fn selects_node(selector: &NodeSelector, name: &Name, node: &NodeFacts) -> bool {
    selector.node_selector_terms.iter().any(|term| term_matches(term, name, node))
}

fn label<'n>(node: &'n NodeFacts, key: &str) -> Option<&'n str> {
    node.labels.iter().find(|label| label.0 == key).map(|label| label.1.as_str())
}

fn term_matches(term: &NodeSelectorTerm, name: &Name, node: &NodeFacts) -> bool {
    let field = |key: &str| (key == "metadata.name").then_some(name.as_str());
    let is_empty = term.match_expressions.is_empty() && term.match_fields.is_empty();
    !is_empty
        && term.match_expressions.iter().all(|test| holds(test, label(node, &test.key)))
        && term.match_fields.iter().all(|test| holds(test, field(&test.key)))
}

fn holds(test: &NodeRequirement, value: Option<&str>) -> bool {
    let listed = value.is_some_and(|value| test.values.iter().any(|listed| listed == value));
    let numbers = || Some((value?.parse::<i64>().ok()?, test.values.first()?.parse::<i64>().ok()?));
    match test.operator {
        NodeOperator::In => listed,
        NodeOperator::NotIn => !listed,
        NodeOperator::Exists => value.is_some(),
        NodeOperator::DoesNotExist => value.is_none(),
        NodeOperator::Gt => numbers().is_some_and(|(own, bound)| own > bound),
        NodeOperator::Lt => numbers().is_some_and(|(own, bound)| own < bound),
    }
}
