//! Who has the capacity or the quota that a pod or group waits for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use crate::engine::cluster::{Account, Cluster, Hold, Holder};
use crate::engine::fairness::usable_partitions;
use crate::engine::model::{
    Amount, Ending, Key, Measure, Name, PODS, QueuedInfo, Reason, Subject, Time, Workload,
};
use crate::engine::scheduler::Engine;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occupant {
    Group(Key),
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
}

/// The holdings that cause this reason for waiting, the largest first.
pub fn holdings_against(engine: &Engine, subject: Subject, reason: &Reason) -> Vec<Holding> {
    let (cluster, ledger) = (engine.cluster(), engine.cluster().ledger());
    let holdings = match reason.cause() {
        Reason::OverLimit { limit, asked, .. } if asked > limit => None,
        Reason::OverLimit { queue, partition, resource, .. } => {
            let account = Account::queue(queue, partition.as_ref());
            let holds =
                ledger.holds().filter(|(_, hold)| ledger.accounts_of(hold).contains(&account));
            Some(sum_up(cluster, holds, resource))
        }
        Reason::Preempting => cluster.workload_of(subject).and_then(|own| victims_of(engine, own)),
        Reason::Earmarked(_) => {
            cluster.workload_of(subject).map(|own| earmarks_ahead_of(engine, own))
        }
        cause if cause.code() == "NoRoom" => {
            cluster.workload_of(subject).and_then(|own| on_suitable_nodes(engine, own))
        }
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
    Some(sum_up(cluster, leaving, main_resource(info)?))
}

fn earmarks_ahead_of(engine: &Engine, workload: Workload) -> Vec<Holding> {
    let holdings = engine.backfill().holders_ahead_of(workload).filter_map(|holder| {
        let kind =
            if matches!(holder, Workload::Group(_)) { Occupant::Group } else { Occupant::Pod };
        let occupant = kind(engine.cluster().key_of(holder, 0)?.clone());
        let queue = engine.workloads().info(holder).map(|info| info.queue.clone());
        Some(Holding { occupant, queue, amount: None, ends_by: None })
    });
    holdings.collect()
}

/// The holdings on the nodes that could take the workload, of the resource that most of them are short of.
fn on_suitable_nodes(engine: &Engine, workload: Workload) -> Option<Vec<Holding>> {
    let (cluster, nodes, info) =
        (engine.cluster(), engine.cluster().nodes(), engine.workloads().info(workload)?);
    let partitions = usable_partitions(cluster, info).collect_vec();
    let suitable = nodes.live().filter(|&(id, _, facts)| {
        partitions.contains(&facts.partition)
            && info
                .shapes()
                .any(|shape| shape.allows(id, nodes) && shape.size().fits_in(&facts.allocatable))
    });
    let suitable = suitable.collect_vec();
    let shortages = suitable.iter().flat_map(|(_, node, _)| {
        info.shapes().filter_map(|shape| shape.size().short_in(node.free()))
    });
    let scarcest = shortages.counts().into_iter().max_by_key(|&(name, count)| (count, name));
    let resource = scarcest.map(|(name, _)| name).or_else(|| main_resource(info))?;
    let holders = suitable.iter().flat_map(|node| cluster.ledger().holders_on(node.0));
    Some(sum_up(
        cluster,
        holders.filter_map(|holder| Some((holder, cluster.ledger().hold(holder)?))),
        resource,
    ))
}

fn main_resource(info: &QueuedInfo) -> Option<&Name> {
    info.size.names().find(|&name| *name != *PODS)
}

fn sum_up<'a>(
    cluster: &Cluster,
    holds: impl Iterator<Item = (Holder, &'a Hold)>,
    resource: &Name,
) -> Vec<Holding> {
    let mut sums: BTreeMap<Occupant, (Option<&Name>, Amount, Ending)> = BTreeMap::new();
    for (holder, hold) in holds.filter(|(_, hold)| hold.resources.get(resource) > 0) {
        let Some(occupant) = occupant(cluster, holder) else { continue };
        let (queue, amount, ending) = sums.entry(occupant).or_insert((None, 0, hold.ending));
        *queue = hold.queue.as_ref().max(*queue);
        (*amount, *ending) = (*amount + hold.resources.get(resource), hold.ending.max(*ending));
    }
    let largest_first =
        sums.into_iter().sorted_by_key(|(_, (_, amount, ending))| (Reverse(*amount), *ending));
    let holdings = largest_first.map(|(occupant, (queue, amount, ending))| {
        let ends_by = if let Ending::At(time) = ending { Some(time) } else { None };
        Holding {
            occupant,
            queue: queue.cloned(),
            amount: Some(Measure(resource.clone(), amount)),
            ends_by,
        }
    });
    holdings.collect()
}

/// A member is shown as its group.
fn occupant(cluster: &Cluster, holder: Holder) -> Option<Occupant> {
    match holder {
        Holder::Bundle(group, _) | Holder::Admission(group) => {
            Some(Occupant::Group(cluster.group(group)?.facts().key.clone()))
        }
        Holder::Pod(pod) => {
            let pod = cluster.pod(pod)?;
            let group = pod.state().group.clone().filter(|key| cluster.group_id(key).is_some());
            Some(group.map_or_else(|| Occupant::Pod(pod.facts().key.clone()), Occupant::Group))
        }
        _ => None,
    }
}
