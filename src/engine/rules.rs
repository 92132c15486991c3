//! The static filters: whether a node's labels and taints allow a pod or bundle.

use super::peers::Reluctance;
use super::{Labels, Name, NodeFacts, Taint};
use crate::api::{
    NodeOperator, NodeRequirement, NodeSelector, NodeSelectorTerm, PreferredNodes, Toleration,
    TolerationOperator,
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
    /// Nodes that its job treats as lost.
    pub lost: Vec<Name>,
}

/// The rule that keeps work off a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    Labels,
    /// One of its volumes cannot be reached from there.
    Volume,
    /// Its job treats the node as lost.
    Lost,
    /// It waits for a node that is nearer to its inputs.
    Far,
    Cordon,
    Taint(Name),
}

impl NodeRules {
    pub fn mismatch(&self, name: Name, node: &NodeFacts) -> Option<Mismatch> {
        self.mismatch_among(name, node, node.taints.iter())
    }

    pub fn lasting_mismatch(&self, name: Name, node: &NodeFacts) -> Option<Mismatch> {
        self.mismatch_among(name, node, node.taints.iter().filter(|taint| taint.lasting))
    }

    fn mismatch_among<'a>(
        &self,
        name: Name,
        node: &NodeFacts,
        mut taints: impl Iterator<Item = &'a Taint>,
    ) -> Option<Mismatch> {
        if self.lost.contains(&name) {
            return Some(Mismatch::Lost);
        }
        let selected = self.selector.iter().all(|(key, value)| label(node, key) == Some(value));
        let affine = self.affinity.as_ref().is_none_or(|affinity| selects(affinity, name, node));
        if !(selected && affine) {
            return Some(Mismatch::Labels);
        }
        let taint = taints.find(|taint| self.minds(taint))?;
        Some(if taint.key == CORDON { Mismatch::Cordon } else { Mismatch::Taint(taint.key) })
    }

    pub(super) fn reluctance(&self, name: Name, node: &NodeFacts) -> Reluctance {
        let unmet =
            self.preferred.iter().filter(|term| !term_matches(&term.preference, name, node));
        Reluctance {
            taints: node.soft_taints.iter().filter(|taint| self.minds(taint)).count(),
            dislike: unmet.map(|term| i64::from(term.weight.max(0))).sum(),
            skew: 0,
        }
    }

    fn minds(&self, taint: &Taint) -> bool {
        !self.tolerations.iter().any(|toleration| tolerates(toleration, taint))
    }
}

pub fn selects(selector: &NodeSelector, name: Name, node: &NodeFacts) -> bool {
    selector.node_selector_terms.iter().any(|term| term_matches(term, name, node))
}

fn label(node: &NodeFacts, key: &str) -> Option<&'static str> {
    node.labels.iter().find(|label| label.0 == key).map(|label| label.1.as_str())
}

fn term_matches(term: &NodeSelectorTerm, name: Name, node: &NodeFacts) -> bool {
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

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let value_matches = match toleration.operator {
        None | Some(TolerationOperator::Equal) => taint.value == toleration.value,
        Some(TolerationOperator::Exists) => true,
        Some(TolerationOperator::Unknown) => false,
    };
    value_matches
        && (toleration.key.is_empty() || taint.key == toleration.key)
        && (toleration.effect.is_empty() || taint.effect == toleration.effect)
}
