//! A Queue's facts and its status.

use itertools::Itertools;
use kube::core::Selector;

use super::conditions::{Conditions, count};
use super::objects::Parsed;
use super::quantity::{checked, resource_list};
use crate::api::names::condition;
use crate::api::{PartitionUsage, QueueSpec, QueueState, QueueStatus};
use crate::engine::{QueueFacts, QueueReport, Quota};

pub fn facts(spec: Parsed<QueueSpec>) -> QueueFacts {
    let facts = spec.at("spec").and_then(valid_facts);
    facts.unwrap_or_else(|problem| QueueFacts { problem: Some(problem), ..QueueFacts::default() })
}

fn valid_facts(spec: QueueSpec) -> Result<QueueFacts, String> {
    let namespaces = Selector::try_from(spec.namespace_selector.unwrap_or_default());
    let quotas = spec.quotas.iter().enumerate().map(|(index, quota)| {
        let limit = checked(&quota.limit, &format!("spec.quotas[{index}].limit"))?;
        Ok(Quota { partition: quota.partition.as_str().into(), limit })
    });
    Ok(QueueFacts {
        priority: spec.priority,
        namespaces: namespaces.map_err(|error| format!("spec.namespaceSelector: {}", error.0))?,
        limit: checked(&spec.limit, "spec.limit")?,
        quotas: quotas.collect::<Result<_, String>>()?,
        stopped: spec.state == QueueState::Stopped,
        problem: None,
    })
}

pub fn status(report: &QueueReport, conditions: &Conditions) -> QueueStatus {
    let ready = match &report.problem {
        Some(problem) => {
            conditions.make(condition::READY, false, "InvalidSpec", &format!("Invalid {problem}."))
        }
        None => conditions.make(condition::READY, true, "Valid", "The spec is valid."),
    };
    let (has_nodes, reason, message) = match report.empty_partitions.as_slice() {
        [] => (true, "NodesFound", "Every listed partition has nodes.".into()),
        empty => {
            (false, "NoNodes", format!("No node is in partition {}.", empty.iter().join(" or ")))
        }
    };
    let usage = report.usage.iter().map(|(partition, used)| PartitionUsage {
        partition: partition.to_string(),
        resources: resource_list(used),
    });
    QueueStatus {
        observed_generation: conditions.generation,
        usage: usage.collect(),
        waiting: count(report.waiting),
        running: count(report.running),
        conditions: vec![
            ready,
            conditions.make(condition::PARTITIONS_HAVE_NODES, has_nodes, reason, &message),
        ],
    }
}
