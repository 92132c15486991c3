//! The queue tree, with each queue's usage beside its guarantees and limits.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;

use super::Figure;
use crate::api::{QueueState, QueueStatus};
use crate::engine::{GROUPS, Name, QueueFacts, Queues, Quota, Resources, Text};
use crate::translate::objects::Queue;
use crate::translate::quantity::{in_thousandths, round_up};
use crate::translate::queue;

#[derive(Serialize)]
pub struct QueueView {
    pub name: Text,
    pub parent: Option<Name>,
    /// 0 at a root.
    pub depth: usize,
    pub state: QueueState,
    pub priority: i32,
    pub weight: u32,
    pub running: i32,
    pub waiting: i32,
    pub usage: Vec<Usage>,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct Usage {
    /// None for all partitions together.
    pub partition: Option<Name>,
    pub resource: Name,
    pub used: Figure,
    pub guaranteed: Option<Figure>,
    pub limit: Option<Figure>,
}

/// Each queue after its parent. One whose parent is missing, or that is in a cycle, is shown as a root.
pub fn queue_tree<'a>(queues: impl IntoIterator<Item = &'a Queue>) -> Vec<QueueView> {
    let mut left: BTreeMap<_, _> = queues
        .into_iter()
        .map(|own| (Name::from(&own.metadata.name), (own, queue::facts(own.spec.clone()))))
        .collect();
    let children = left
        .iter()
        .filter_map(|(name, (_, facts))| Some((facts.parent.clone()?, name.clone())))
        .into_group_map();
    let mut guarantees = Queues::default();
    left.iter().for_each(|(name, (_, facts))| _ = guarantees.set(name, Some(facts.clone())));
    let has_parent =
        |name: &Name| left[name].1.parent.as_ref().is_some_and(|parent| left.contains_key(parent));
    let roots_last = left.keys().rev().sorted_by_key(|name| !has_parent(name));
    let mut stack = roots_last.map(|name| (name.clone(), 0)).collect_vec();
    let mut tree = Vec::new();
    while let Some((name, depth)) = stack.pop() {
        let Some((object, mut facts)) = left.remove(&name) else { continue };
        let below = children.get(&name).into_iter().flatten().rev();
        stack.extend(below.map(|child| (child.clone(), depth + 1)));
        // A parent shows the guarantee that it has from its children.
        for (partition, guaranteed) in guarantees.guarantees(&name) {
            let limit = facts.limit_in(Some(partition)).clone();
            facts.quotas.retain(|quota| quota.partition != *partition);
            facts.quotas.push(Quota {
                partition: partition.clone(),
                guaranteed: guaranteed.clone(),
                limit,
            });
        }
        tree.push(view(object, &facts, depth));
    }
    tree
}

fn view(object: &Queue, facts: &QueueFacts, depth: usize) -> QueueView {
    let status = object.status.clone().ok().unwrap_or_default();
    let problems = status.conditions.iter().filter(|condition| condition.status == "False");
    QueueView {
        name: object.metadata.name.clone(),
        parent: facts.parent.clone(),
        depth,
        state: if facts.stopped { QueueState::Stopped } else { QueueState::Open },
        priority: facts.priority,
        weight: facts.weight,
        running: status.running,
        waiting: status.waiting,
        usage: usage(facts, &status),
        problems: problems.map(|condition| condition.message.clone()).collect(),
    }
}

fn usage(facts: &QueueFacts, status: &QueueStatus) -> Vec<Usage> {
    let by_partition = status
        .usage
        .iter()
        .map(|own| (Name::from(&own.partition), round_up(&in_thousandths(&own.resources))));
    let mut by_partition: BTreeMap<_, _> = by_partition.collect();
    facts
        .quotas
        .iter()
        .for_each(|quota| _ = by_partition.entry(quota.partition.clone()).or_default());
    let row = |partition: Option<&Name>, resource: &Name, used: &Resources| {
        let figure = |amount| Figure::new(resource, amount);
        let guaranteed = partition
            .and_then(|partition| facts.guaranteed_in(partition).named(resource))
            .map(figure);
        let (used, limit) =
            (figure(used.get(resource)), facts.limit_in(partition).named(resource).map(figure));
        let (partition, resource) = (partition.cloned(), resource.clone());
        Usage { partition, resource, used, guaranteed, limit }
    };
    let total: Resources = by_partition.values().flat_map(Resources::iter).collect();
    let overall = facts.limit.iter().map(|entry| entry.0).filter(|&name| *name != *GROUPS);
    let mut rows = overall.map(|resource| row(None, resource, &total)).collect_vec();
    for (partition, used) in &by_partition {
        let named =
            facts.guaranteed_in(partition).iter().chain(facts.limit_in(Some(partition)).iter());
        // With one partition, the overall row has said it.
        let is_news = |name| by_partition.len() > 1 || facts.limit.named(name).is_none();
        let in_use = used.iter().filter(|&(name, amount)| amount > 0 && is_news(name));
        let resources: BTreeSet<_> = named.chain(in_use).map(|entry| entry.0).collect();
        rows.extend(resources.into_iter().map(|resource| row(Some(partition), resource, used)));
    }
    rows
}
