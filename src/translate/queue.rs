//! A Queue's facts and its status.

use itertools::Itertools;
use kube::core::Selector;

use super::conditions::{Conditions, count, promised};
use super::duration;
use super::objects::{Kind, Parsed};
use super::quantity::{checked_limit, resource_list};
use crate::api::names::condition;
use crate::api::{Earmark, PartitionUsage, QueueSpec, QueueState, QueueStatus};
use crate::engine::report::{EarmarkReport, QueueReport};
use crate::engine::{EarmarkScope, GROUPS, Name, QueueFacts, Quota, sentence};

pub fn facts(spec: Parsed<QueueSpec>) -> QueueFacts {
    let spec = spec.at("spec");
    // An invalid queue's running work is still charged to its parent.
    let parent = spec.as_ref().ok().and_then(|spec| spec.parent.as_deref().map(Name::from));
    let invalid = |problem| QueueFacts { problem: Some(problem), ..QueueFacts::default() };
    QueueFacts { parent, ..spec.and_then(valid_facts).unwrap_or_else(invalid) }
}

fn valid_facts(spec: QueueSpec) -> Result<QueueFacts, String> {
    let namespaces = Selector::try_from(spec.namespace_selector.unwrap_or_default());
    let quotas = spec.quotas.iter().enumerate().map(|(index, quota)| {
        let path = format!("spec.quotas[{index}]");
        Ok(Quota {
            partition: quota.partition.as_str().into(),
            guaranteed: checked_limit(&quota.guaranteed, &format!("{path}.guaranteed"))?,
            limit: checked_limit(&quota.limit, &format!("{path}.limit"))?,
        })
    });
    let mut limit = checked_limit(&spec.limit, "spec.limit")?;
    if let Some(most) = spec.max_groups {
        *limit.entry(&GROUPS) = most.into();
    }
    Ok(QueueFacts {
        parent: None,
        priority: spec.priority,
        weight: spec.weight.try_into().map_err(|_| "spec.weight: it is negative")?,
        namespaces: namespaces.map_err(|error| format!("spec.namespaceSelector: {}", error.0))?,
        limit,
        min_runtime: duration(spec.min_runtime.as_deref(), "spec.minRuntime")?.unwrap_or_default(),
        quotas: quotas.collect::<Result<_, String>>()?,
        stopped: spec.state == QueueState::Stopped,
        problem: None,
    })
}

pub fn status(report: &QueueReport, conditions: &Conditions) -> QueueStatus {
    let ready = match &report.problem {
        Some(problem) => {
            conditions.make(condition::READY, false, problem.code(), &sentence(problem))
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
        children: report.children.iter().map(Name::to_string).collect(),
        earmarks: report.earmarks.iter().map(earmark).collect(),
        conditions: vec![
            ready,
            conditions.make(condition::PARTITIONS_HAVE_NODES, has_nodes, reason, &message),
        ],
    }
}

fn earmark(EarmarkReport { scope, uid, is_group, start }: &EarmarkReport) -> Earmark {
    let (partition, limit_of) = match scope {
        EarmarkScope::Partition(partition) => (Some(partition.to_string()), None),
        EarmarkScope::Quota(queue) => (None, Some(queue.to_string())),
    };
    Earmark {
        kind: if *is_group { Kind::PlacementGroup } else { Kind::Pod }.name(),
        uid: uid.to_string(),
        partition,
        limit_of,
        promised_start: start.map(promised),
    }
}

pub fn scope_of(earmark: &Earmark) -> Option<EarmarkScope> {
    let room = earmark.partition.as_ref().map(|name| EarmarkScope::Partition(name.into()));
    room.or(earmark.limit_of.as_ref().map(|name| EarmarkScope::Quota(name.into())))
}
