//! What a Queue's status and the metrics show. A parent's figures include its descendants'.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::api::names::DEFAULT_QUEUE;
use crate::engine::cluster::{Account, CountedAs, Holder};
use crate::engine::model::{
    Borrowing, EarmarkScope, GROUPS, Measure, Name, QueueFacts, QueueProblem, Resources, Text,
    Time, Workload, by_importance,
};
use crate::engine::scheduler::Engine;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueReport {
    pub usage: BTreeMap<Name, Resources>,
    pub waiting: usize,
    pub running: usize,
    /// A deleted child stays in this list while its pods run.
    pub children: Vec<Name>,
    pub earmarks: Vec<EarmarkReport>,
    /// The partitions that the queue lists and that have no nodes.
    pub empty_partitions: Vec<Name>,
    pub problem: Option<QueueProblem>,
    /// By partition.
    pub borrowed: Vec<(Name, Borrowing)>,
    /// A partition that lacks some of what the queue is guaranteed there, with all queues' guarantees of that.
    pub overcommitted: Option<(Name, Measure)>,
    /// How many lone pods and groups wait in the queue itself, although it has children.
    pub stranded: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EarmarkReport {
    pub scope: EarmarkScope,
    pub uid: Text,
    pub is_group: bool,
    pub start: Option<Time>,
}

pub fn queue_report(engine: &Engine, queue: &Name) -> QueueReport {
    let (cluster, queues) = (engine.cluster(), engine.cluster().queues());
    let (mut waiting, mut running, mut stranded) = (0, 0, 0);
    for (own, kind, count) in
        cluster.counts().iter().filter(|(own, ..)| queues.lineage(own).contains(queue))
    {
        *if kind == CountedAs::Waiting { &mut waiting } else { &mut running } += count;
        if own == queue && kind == CountedAs::Waiting && queues.has_children(queue) {
            stranded += count;
        }
    }
    let matters =
        |child: &&Name| queues.exists(child) || !cluster.ledger().used(child, None).is_empty();
    let listed = queues.get(queue).quotas.iter().map(|quota| &quota.partition);
    QueueReport {
        usage: queue_usage(engine, queue),
        waiting,
        running,
        children: queues.all_children(queue).filter(matters).cloned().sorted().collect(),
        earmarks: earmarks_of(engine, queue),
        empty_partitions: listed
            .filter(|name| !cluster.nodes().partitions().contains_key(name))
            .cloned()
            .collect(),
        problem: queues.problem(queue).or_else(|| queues.overpromise(queue)),
        borrowed: cluster.borrowings().of(queue).map(|(name, own)| (name.clone(), own)).collect(),
        overcommitted: queues.guarantees(queue).find_map(|(partition, own)| {
            let exceeding = cluster.overcommitted_in(partition).iter();
            let (name, all) = exceeding
                .filter(|(name, _)| own.get(name) > 0)
                .min_by_key(|own| by_importance(own.0))?;
            Some((partition.clone(), Measure(name.clone(), all)))
        }),
        stranded,
    }
}

fn earmarks_of(engine: &Engine, queue: &Name) -> Vec<EarmarkReport> {
    let cluster = engine.cluster();
    let is_own = |holder| engine.workloads().info(holder).is_some_and(|info| info.queue == *queue);
    let own = engine.earmarks().holders().filter(|&(_, holder)| is_own(holder));
    let reports = own.sorted().filter_map(|(scope, holder)| {
        let (uid, is_group) = match holder {
            Workload::Pods(class) => {
                (cluster[cluster.first_pod_of(class)?].facts().uid.clone(), false)
            }
            Workload::Group(group) => (cluster.group(group)?.facts().uid.clone(), true),
        };
        Some(EarmarkReport {
            scope: scope.clone(),
            uid,
            is_group,
            start: engine.backfill().promised_start(holder),
        })
    });
    reports.collect()
}

/// A queue's usage in each partition that it lists or uses, of every resource that it names or uses.
pub fn queue_usage(engine: &Engine, queue: &Name) -> BTreeMap<Name, Resources> {
    let cluster = engine.cluster();
    let (facts, books) = (cluster.queues().get(queue), cluster.ledger().books());
    let listed = facts.quotas.iter().map(|quota| &quota.partition);
    let usage =
        listed.chain(cluster.nodes().charged_partitions()).unique().filter_map(|partition| {
            let account = Account::queue(queue, Some(partition));
            let used = books.all.get(&account).beyond(books.nominated.get(&account));
            let mut shown = used.without_pod_slots();
            let named = [
                facts.limit_in(Some(partition)),
                cluster.queues().guarantee(queue, partition),
                &facts.limit,
            ];
            for name in
                named.into_iter().flat_map(Resources::names).filter(|&name| *name != *GROUPS)
            {
                *shown.entry(name) = used.get(name);
            }
            (facts.quota(partition).is_some() || !used.is_empty())
                .then(|| (partition.clone(), shown))
        });
    usage.collect()
}

/// None for a queue that does not exist.
pub fn queue_facts<'a>(engine: &'a Engine, queue: &Name) -> Option<&'a QueueFacts> {
    let queues = engine.cluster().queues();
    queues.exists(queue).then(|| queues.get(queue))
}

pub fn queue_names(engine: &Engine) -> BTreeSet<Name> {
    engine.cluster().queues().names().cloned().chain([DEFAULT_QUEUE.into()]).collect()
}

/// What each bundle holds and its members do not use, with its queue and its partition.
pub fn idle_reserved(engine: &Engine) -> impl Iterator<Item = (&Name, &Name, &Resources)> {
    let ledger = engine.cluster().ledger();
    ledger.holds().filter_map(|(holder, hold)| {
        let node = hold.node.filter(|_| matches!(holder, Holder::Bundle(..)))?;
        Some((hold.queue.as_ref()?, ledger.nodes()[node].partition()?, &*hold.resources))
    })
}
