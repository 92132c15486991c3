//! A Queue's facts and its status.

use std::time::Duration;

use itertools::Itertools;
use kube::core::Selector;

use super::conditions::{Conditions, count, promised, timestamp};
use super::objects::{Kind, Parsed};
use super::quantity::{checked_limit, resource_list};
use super::{duration, positive};
use crate::api::names::condition;
use crate::api::{Borrowed, Earmark, PartitionUsage, QueueSpec, QueueState, QueueStatus};
use crate::engine::report::{EarmarkReport, QueueReport};
use crate::engine::{
    Amount, Borrowing, EarmarkScope, GROUPS, Name, QueueFacts, Quota, WHOLE_SHARE, sentence,
    share_as_fraction,
};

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
    let default_runtime = run_time(spec.default_runtime.as_deref(), "spec.defaultRuntime")?;
    let max_runtime = run_time(spec.max_runtime.as_deref(), "spec.maxRuntime")?;
    if max_runtime.is_some() && default_runtime > max_runtime {
        return Err("spec.defaultRuntime: it is longer than spec.maxRuntime".into());
    }
    let per_user = spec.per_user.map(|own| checked_limit(&own.limit, "spec.perUser.limit"));
    Ok(QueueFacts {
        default_runtime,
        max_runtime,
        rebalance_after: duration(spec.rebalance_after.as_deref(), "spec.rebalanceAfter")?,
        per_user: per_user.transpose()?,
        order: spec.order,
        patience: duration(spec.patience.as_deref(), "spec.patience")?,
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

/// In whole seconds, and no more than a pod's activeDeadlineSeconds can be.
fn run_time(text: Option<&str>, path: &str) -> Result<Option<Duration>, String> {
    let seconds = positive(text, path)?.map(|time| time.as_millis().div_ceil(1000));
    Ok(seconds.map(|own| Duration::from_secs(own.min(i32::MAX as u128) as u64)))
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
    let overcommitted = report.overcommitted.as_ref().map(|(partition, all)| {
        let message = format!(
            "Queues are guaranteed {all} in partition {partition}, and its nodes have less."
        );
        conditions.make(condition::GUARANTEES_FIT, false, "GuaranteesExceedCluster", &message)
    });
    let stranded = (report.stranded > 0).then(|| {
        let message = "Work waits in this queue, but only queues without children take work. Submit it to a child.";
        conditions.make(condition::ADMITS_ITS_WORK, false, "WorkStranded", message)
    });
    let has_nodes = conditions.make(condition::PARTITIONS_HAVE_NODES, has_nodes, reason, &message);
    QueueStatus {
        borrowed: report.borrowed.iter().map(borrowed).collect(),
        observed_generation: conditions.generation,
        usage: usage.collect(),
        waiting: count(report.waiting),
        running: count(report.running),
        children: report.children.iter().map(Name::to_string).collect(),
        earmarks: report.earmarks.iter().map(earmark).collect(),
        conditions: [ready, has_nodes].into_iter().chain(stranded).chain(overcommitted).collect(),
    }
}

fn borrowed((partition, own): &(Name, Borrowing)) -> Borrowed {
    // With so few digits, a number comes back from the API server as it was written.
    let rounded = |number: f64| (number * 1e6).round() / 1e6;
    Borrowed {
        partition: partition.to_string(),
        as_of: timestamp(own.as_of),
        share: share_as_fraction(own.share),
        share_seconds: rounded(own.share_seconds),
        seconds: rounded(own.seconds),
    }
}

/// What a status records of one partition.
pub fn borrowing(recorded: &Borrowed) -> Borrowing {
    let sum = |number: f64| number.clamp(0., 1e12);
    Borrowing {
        as_of: recorded.as_of.0.into(),
        share: (sum(recorded.share) * WHOLE_SHARE as f64).round() as Amount,
        share_seconds: sum(recorded.share_seconds),
        seconds: sum(recorded.seconds),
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
