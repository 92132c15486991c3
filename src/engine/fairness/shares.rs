//! A queue's share of a partition: what it holds now, and what it has borrowed in the past.

use std::time::Duration;

use crate::engine::cluster::Cluster;
use crate::engine::model::{Amount, NOTHING, Name, QueuedInfo, Resources, Time, WHOLE_SHARE};

/// Beside the past, what a queue holds now counts as if it lasted this long. With much less, one queue would
/// get all that comes free in a moment. With much more, queues of long and of short jobs would take turns.
const PRESENT_COUNTS_FOR: Duration = Duration::from_mins(10);

/// What orders sibling queues: their dominant share with their past borrowing, divided by their weight.
pub fn weighted_share(cluster: &Cluster, queue: &Name, partition: Option<&Name>) -> Amount {
    partition.map_or(0, |name| {
        let present = weighted(cluster, queue, name, cluster.ledger().used(queue, partition));
        present + weighted_past(cluster, queue, name)
    })
}

/// The dominant share of these amounts, divided by a queue's weight.
pub fn weighted(cluster: &Cluster, queue: &Name, partition: &Name, amounts: &Resources) -> Amount {
    amounts.dominant_share_of(cluster.nodes().capacity_of(partition))
        / Amount::from(cluster.queues().weight(queue))
}

fn weighted_past(cluster: &Cluster, queue: &Name, partition: &Name) -> Amount {
    match cluster.borrowings().share_seconds(queue, partition) {
        0. => 0,
        past => {
            (past / PRESENT_COUNTS_FOR.as_secs_f64() * WHOLE_SHARE as f64) as Amount
                / Amount::from(cluster.queues().weight(queue))
        }
    }
}

/// Whether one workload's branch has borrowed more than the other's, and borrows nothing now. Its past then
/// fades while the other's grows, so its turn comes by itself.
pub fn is_paying_back(cluster: &Cluster, one: &QueuedInfo, other: &QueuedInfo) -> bool {
    let tree = cluster.queues().tree();
    let own = tree.branch(&one.queue, &other.queue).last();
    own.zip(tree.branch(&other.queue, &one.queue).last()).is_some_and(|(own, theirs)| {
        cluster.borrowings().of(own).any(|(partition, borrowing)| {
            borrowing.share == 0
                && other.could_run_in(partition, cluster.nodes())
                && weighted_past(cluster, own, partition)
                    > weighted_past(cluster, theirs, partition)
        })
    })
}

/// The queues in a lineage that have `rebalanceAfter`, each with the time from which work of this age may
/// evict the borrowers of that queue's siblings.
pub fn rebalancing_times<'a>(
    cluster: &'a Cluster,
    queue: &'a Name,
    created: Time,
) -> impl Iterator<Item = (&'a Name, Time)> {
    let (queues, lineage) = (cluster.queues(), cluster.queues().lineage(queue).iter());
    lineage.filter_map(move |own| Some((own, created + queues.get(own).rebalance_after?)))
}

/// Those of these queues whose time has come.
pub fn rebalancing_queues<'a>(
    cluster: &'a Cluster,
    queue: &'a Name,
    created: Time,
) -> impl Iterator<Item = &'a Name> {
    let due = rebalancing_times(cluster, queue, created).filter(|&(_, time)| time <= cluster.now());
    due.map(|(queue, _)| queue)
}

/// How long a queue's rebalancing lets work run that started while the preemptor waited.
pub fn turn_before_rebalancing(cluster: &Cluster, queue: &Name) -> Duration {
    const SHORTEST: Duration = Duration::from_mins(1);
    cluster.queues().get(queue).rebalance_after.unwrap_or_default().max(SHORTEST)
}

/// A queue's weighted share of what stays in a partition, once it has got this much more.
pub fn share_with(cluster: &Cluster, queue: &Name, partition: &Name, more: &Resources) -> Amount {
    let mut held = cluster.staying(queue, partition);
    held += more;
    weighted(cluster, queue, partition, &held)
}

/// Whether a queue would, with this much more, still have a smaller share than the sibling that `other` lies
/// under. Weights say nothing against a sibling of higher priority.
pub fn stays_below(
    cluster: &Cluster,
    queue: &Name,
    other: &Name,
    partition: &Name,
    more: &Resources,
) -> bool {
    let queues = cluster.queues();
    queues.tree().branch(other, queue).last().is_some_and(|sibling| {
        queues.get(sibling).priority <= queues.get(queue).priority
            && share_with(cluster, queue, partition, more)
                < share_with(cluster, sibling, partition, &NOTHING)
    })
}
