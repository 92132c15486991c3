//! Who has the capacity or the quota that a pod or group waits for.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::engine::cluster::{Account, Cluster, Hold, Holder};
use crate::engine::explain::obstructions::{Obstructions, Rights};
use crate::engine::fairness::usable_partitions;
use crate::engine::model::{
    Ending, GroupId, Key, Measure, Name, Obstruction, QueuedInfo, Reason, Shortage, Subject, Time,
    Workload, by_importance,
};
use crate::engine::scheduler::Engine;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Occupant {
    Group(Key),
    /// A group that Berth has made for pods.
    Gang(Key),
    Pod(Key),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub occupant: Occupant,
    /// None for another scheduler's pod.
    pub queue: Option<Name>,
    /// None if the occupant has an earmark, and holds nothing yet.
    pub amount: Option<Measure>,
    pub ends_by: Option<Time>,
    pub obstruction: Option<Obstruction>,
    /// The disruption budget that is the obstruction.
    pub budget: Option<Key>,
}

/// The holdings that cause this reason for waiting: the obstructed ones first, and then the largest.
pub fn holdings_against(engine: &Engine, subject: Subject, reason: &Reason) -> Vec<Holding> {
    let (cluster, ledger) = (engine.cluster(), engine.cluster().ledger());
    let holdings = match reason.cause() {
        Reason::OverLimit { limit, asked, .. } if asked > limit => None,
        Reason::OverLimit { queue, partition, resource, .. } => {
            let account = Account::queue(queue, partition.as_ref());
            let holds =
                ledger.holds().filter(|(_, hold)| ledger.accounts_of(hold).contains(&account));
            Some(sum_up(cluster, holds, resource, |_, _| None))
        }
        Reason::Preempting(_) => {
            cluster.workload_of(subject).and_then(|own| victims_of(engine, own))
        }
        Reason::Earmarked(..) => {
            cluster.workload_of(subject).map(|own| earmarks_ahead_of(engine, own))
        }
        cause if cause.code() == "NoRoom" => (cluster.workload_of(subject))
            .and_then(|own| on_suitable_nodes(engine, own, reason.shortage())),
        _ => None,
    };
    holdings.unwrap_or_default()
}

/// What is leaving a preemptor's queue, or the nodes that it is nominated for.
fn victims_of(engine: &Engine, workload: Workload) -> Option<Vec<Holding>> {
    let (cluster, info) = (engine.cluster(), engine.workloads().info(workload)?);
    let nodes = cluster.nominations().book_of(workload)?.nodes().collect_vec();
    let leaving = cluster.ledger().holds().filter(|(_, hold)| {
        hold.ending == Ending::Leaving
            && (hold.queue.as_ref() == Some(&info.queue)
                || hold.node.is_some_and(|node| nodes.contains(&node)))
    });
    Some(sum_up(cluster, leaving, main_resource(info)?, |_, _| None))
}

fn earmarks_ahead_of(engine: &Engine, workload: Workload) -> Vec<Holding> {
    let holdings = engine.backfill().holders_ahead_of(workload).filter_map(|holder| {
        let occupant = Occupant::waiting(engine.cluster(), holder)?;
        let queue = engine.workloads().info(holder).map(|info| info.queue.clone());
        Some(Holding {
            occupant,
            queue,
            amount: None,
            ends_by: None,
            obstruction: None,
            budget: None,
        })
    });
    holdings.collect()
}

/// The holdings of the scarce resource, on the nodes that could take the workload.
fn on_suitable_nodes(
    engine: &Engine,
    workload: Workload,
    shortage: Option<&Shortage>,
) -> Option<Vec<Holding>> {
    let (cluster, nodes, info) =
        (engine.cluster(), engine.cluster().nodes(), engine.workloads().info(workload)?);
    let partitions = usable_partitions(cluster, info).collect_vec();
    let suitable = nodes.live().filter(|&(id, _, facts)| {
        partitions.contains(&facts.partition)
            && info
                .shapes()
                .any(|shape| shape.allows(id, nodes) && shape.size().fits_in(&facts.allocatable))
    });
    let holders = suitable.flat_map(|node| cluster.ledger().holders_on(node.0));
    let holds = holders.filter_map(|holder| Some((holder, cluster.ledger().hold(holder)?)));
    let Some(Shortage { resource, standing, obstructions: named, .. }) = shortage else {
        return Some(sum_up(cluster, holds, main_resource(info)?, |_, _| None));
    };
    let (obstructions, rights) = (Obstructions::of(cluster), Rights::new(cluster, info, standing));
    Some(sum_up(cluster, holds, resource, |holder, hold| {
        let own = obstructions.classify(cluster, holder, hold)?;
        let is_budget = own.by == Obstruction::DisruptionBudget;
        (rights.is_hindered_by(&own) && named.contains_key(&own.by))
            .then(|| (own.by, obstructions.budget_of(cluster, holder).filter(|_| is_budget)))
    }))
}

fn main_resource(info: &QueuedInfo) -> Option<&Name> {
    info.size.names().min_by_key(|name| by_importance(name))
}

/// One holding for each occupant. `obstruction_of` gives a hold's obstruction, with its budget.
fn sum_up<'a>(
    cluster: &Cluster,
    holds: impl Iterator<Item = (Holder, &'a Hold)>,
    resource: &Name,
    obstruction_of: impl Fn(Holder, &Hold) -> Option<(Obstruction, Option<Key>)>,
) -> Vec<Holding> {
    let holds = holds.filter(|(_, hold)| hold.resources.get(resource) > 0);
    let by_occupant = holds.filter_map(|own| Some((Occupant::holding(cluster, own.0)?, own)));
    let holdings = by_occupant.into_grouping_map().collect::<Vec<_>>().into_iter();
    let holdings = holdings.map(|(occupant, holds)| {
        let amount = holds.iter().map(|(_, hold)| hold.resources.get(resource)).sum();
        let ends = holds.iter().map(|&(holder, hold)| end_of(cluster, holder, hold));
        let worst = holds.iter().filter_map(|&(holder, hold)| obstruction_of(holder, hold)).min();
        let (obstruction, budget) = worst.unzip();
        Holding {
            occupant,
            queue: holds.iter().find_map(|(_, hold)| hold.queue.clone()),
            amount: Some(Measure(resource.clone(), amount)),
            ends_by: ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max()),
            obstruction,
            budget: budget.flatten(),
        }
    });
    let in_order = holdings.sorted_by_cached_key(|own| {
        let amount = Reverse(own.amount.as_ref().map(|amount| amount.1));
        (
            own.obstruction.is_none(),
            amount,
            own.ends_by.is_none(),
            own.ends_by,
            own.occupant.clone(),
        )
    });
    in_order.collect()
}

fn end_of(cluster: &Cluster, holder: Holder, hold: &Hold) -> Option<Time> {
    match (hold.ending, holder) {
        (Ending::At(time), _) => Some(time),
        (Ending::Leaving, Holder::Pod(pod)) => cluster.pod(pod)?.facts().gone_by,
        _ => None,
    }
}

impl Occupant {
    fn group(cluster: &Cluster, id: GroupId) -> Option<Self> {
        let facts = cluster.group(id)?.facts();
        let kind = if facts.ends_with_members() { Self::Gang } else { Self::Group };
        Some(kind(facts.key.clone()))
    }

    /// A member is shown as its group.
    pub fn holding(cluster: &Cluster, holder: Holder) -> Option<Self> {
        match holder {
            Holder::Bundle(group, _) | Holder::Admission(group) => Self::group(cluster, group),
            Holder::Pod(pod) => {
                let pod = cluster.pod(pod)?;
                let group = pod.state().group.as_ref().and_then(|key| cluster.group_id(key));
                group
                    .map_or(Some(Self::Pod(pod.facts().key.clone())), |id| Self::group(cluster, id))
            }
            Holder::Claim(_) => Self::holding(cluster, Holder::Pod(cluster.payer_of(holder)?)),
            _ => None,
        }
    }

    /// A class of pods is shown as its first pod.
    pub fn waiting(cluster: &Cluster, workload: Workload) -> Option<Self> {
        match workload {
            Workload::Group(id) => Self::group(cluster, id),
            Workload::Pods(_) => cluster.key_of(workload, 0).cloned().map(Self::Pod),
        }
    }

    pub fn key(&self) -> &Key {
        let (Self::Group(key) | Self::Gang(key) | Self::Pod(key)) = self;
        key
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self::Group(_) => "group",
            Self::Gang(_) => "gang",
            Self::Pod(_) => "pod",
        }
    }
}
