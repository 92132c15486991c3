//! The numbers behind a wait for a share.

use std::time::Duration;

use crate::engine::fairness::{
    outranks, patience_ends, rebalancing_times, turn_before_rebalancing, usable_partitions,
    weighted_share,
};
use crate::engine::model::{Name, Subject, Time, share_as_fraction};
use crate::engine::scheduler::Engine;

/// One of two sibling queues, in the partition that they compete for.
pub struct Share {
    pub queue: Name,
    pub weight: u32,
    /// Its dominant share now, as a fraction.
    pub held: f64,
    /// For how long it would have had to borrow the whole partition, to have borrowed what counts against it.
    pub borrowed: Duration,
}

/// A workload's branch, and a sibling with waiting work that goes first by its share alone.
pub struct ShareComparison {
    pub partition: Name,
    pub own: Share,
    pub ahead: Share,
}

pub fn share_ahead_of(engine: &Engine, subject: Subject) -> Option<ShareComparison> {
    let (cluster, workloads) = (engine.cluster(), engine.workloads());
    let (info, tree) = (workloads.info(cluster.workload_of(subject)?)?, cluster.queues().tree());
    let partition = usable_partitions(cluster, info).next()?;
    let share = |queue: &Name| weighted_share(cluster, queue, Some(&partition));
    let ahead = workloads.queues().filter_map(|queue| {
        let (own, theirs) =
            (tree.branch(&info.queue, queue).last()?, tree.branch(queue, &info.queue).last()?);
        let mut rivals = workloads.entries_in(queue).map(|(_, entry)| entry).filter(|entry| {
            let last = entry.last_attempt();
            !(last.is_ineligible || last.is_at_limit)
                && entry.info().could_run_in(&partition, cluster.nodes())
        });
        let is_ahead = share(theirs) < share(own)
            && rivals.any(|rival| {
                !outranks(cluster, info, rival.info()) && !outranks(cluster, rival.info(), info)
            });
        is_ahead.then_some((theirs, own))
    });
    let (theirs, own) = ahead.min_by_key(|&(theirs, _)| (share(theirs), theirs))?;
    let describe = |queue: &Name| {
        let (used, capacity) = (
            cluster.ledger().used(queue, Some(&partition)),
            cluster.nodes().capacity_of(&partition),
        );
        Share {
            queue: queue.clone(),
            weight: cluster.queues().weight(queue),
            held: share_as_fraction(used.dominant_share_of(capacity)),
            borrowed: Duration::from_secs(
                cluster.borrowings().share_seconds(queue, &partition) as u64
            ),
        }
    };
    Some(ShareComparison {
        own: describe(own),
        ahead: describe(theirs),
        partition: partition.clone(),
    })
}

/// The nearest queue whose `rebalanceAfter` applies to a workload.
pub struct Rebalancing {
    pub queue: Name,
    pub from: Time,
    /// How long it lets work run that started while the workload waited.
    pub turn: Duration,
}

pub fn rebalancing_for(engine: &Engine, subject: Subject) -> Option<Rebalancing> {
    let cluster = engine.cluster();
    let info =
        engine.workloads().info(cluster.workload_of(subject)?).filter(|info| info.may_preempt)?;
    let (created, _) = match subject {
        Subject::Pod(pod) => cluster[pod].rank(pod).age,
        Subject::Group(_) => info.rank.age,
    };
    let (queue, from) = rebalancing_times(cluster, &info.queue, created).next()?;
    Some(Rebalancing { queue: queue.clone(), from, turn: turn_before_rebalancing(cluster, queue) })
}

/// Until when smaller work may pass a workload's earmark, or take it.
pub fn earmark_yields_until(engine: &Engine, subject: Subject) -> Option<Time> {
    let cluster = engine.cluster();
    let holder =
        cluster.workload_of(subject).filter(|&own| engine.earmarks().get(own).is_some())?;
    let info = engine.workloads().info(holder)?;
    patience_ends(cluster, &info.queue, info.rank.age.0).filter(|&end| end > cluster.now())
}
