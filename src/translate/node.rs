//! A node's facts.

use super::maintenance;
use super::objects::{self, Node, parse_time};
use super::quantity::{in_thousandths, round_up};
use crate::api::names::DEFAULT_PARTITION;
use crate::engine::{CORDON, NodeFacts, Taint, Time};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// The guard's taint. It is meant for other schedulers, so the engine is not told of it.
pub const HANDOVER: &str = "berth.dev/handover";

/// The taints that Kubernetes sets for a node's conditions are marked as passing.
pub fn facts(node: &Node, partition_label: &str) -> NodeFacts {
    let listed = node
        .spec
        .taints
        .iter()
        .filter(|taint| taint.key != HANDOVER)
        .map(|taint| (taint.key.as_str(), taint.value.as_str(), taint.effect.as_str()));
    // The node controller adds these too, but only after a while.
    let is_unready = matches!(readiness(node), Readiness::NotReady(_));
    let implied = [(CORDON, node.spec.unschedulable), (NOT_READY, is_unready)];
    let implied =
        implied.into_iter().filter(|(_, holds)| *holds).map(|(key, _)| (key, "", "NoSchedule"));
    let taints = implied.chain(listed).map(|(key, value, effect)| Taint {
        key: key.into(),
        value: value.into(),
        effect: effect.into(),
        lasting: key == CORDON || !key.starts_with("node.kubernetes.io/"),
    });
    let (soft_taints, taints) = taints.partition(|taint| taint.effect == "PreferNoSchedule");
    let labels = node.metadata.labels.iter();
    NodeFacts {
        partition: node.metadata.label(partition_label).unwrap_or(DEFAULT_PARTITION).into(),
        labels: labels.map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect(),
        taints,
        soft_taints,
        maintenance: maintenance::window(&node.metadata).unwrap_or_default(),
        allocatable: round_up(&in_thousandths(&node.status.allocatable)).positive(),
    }
}

/// Whether a node is Ready, and since when.
pub enum Readiness {
    /// A node without a Ready condition counts as Ready.
    Ready(Time),
    /// The time is the far future if the condition has none.
    NotReady(Time),
}

pub fn readiness(node: &Node) -> Readiness {
    let condition = node.status.conditions.iter().find(|condition| condition.kind == "Ready");
    let since = condition.and_then(|own| parse_time(own.last_transition_time.as_deref()?));
    match condition.is_none_or(|condition| condition.status == "True") {
        true => Readiness::Ready(since.unwrap_or_default()),
        false => Readiness::NotReady(since.unwrap_or(Time(i64::MAX))),
    }
}

pub fn is_handing_over(taints: &[objects::Taint]) -> bool {
    taints.iter().any(|taint| taint.key == HANDOVER)
}

pub fn taints_with_handover(taints: &[objects::Taint], is_on: bool) -> Vec<objects::Taint> {
    let own =
        objects::Taint { key: HANDOVER.into(), effect: "NoSchedule".into(), ..Default::default() };
    taints
        .iter()
        .filter(|taint| taint.key != HANDOVER)
        .cloned()
        .chain(is_on.then_some(own))
        .collect()
}
