//! Where a workload stands among those of sibling queues.

use std::cmp::Reverse;

use super::guarantees::is_within_guarantee;
use super::shares::weighted_share;
use super::turns::goes_first_by_demand;
use crate::engine::cluster::Cluster;
use crate::engine::model::{Age, Amount, Name, QueuedInfo, Tier, Urgency};

/// What lets a workload of one queue pass the earmark of a sibling's. Lower wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    /// The workload is not within the queue's guarantee.
    pub borrows: bool,
    pub priority: Reverse<i32>,
}

/// The order among sibling queues, by the first workload of each. Lower goes first, and the first field
/// weighs most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub urgency: Urgency,
    pub precedence: Precedence,
    pub lacks_earmark: bool,
    pub weighted_share: Amount,
    pub age: Age,
}

impl Position {
    /// The position of `queue`, which is the workload's own or an ancestor of it. The share counts in the
    /// partition where capacity is `offered`, or else in the first one that the workload could use.
    pub fn of(cluster: &Cluster, queue: &Name, info: &QueuedInfo, offered: Option<&Name>) -> Self {
        let partition = offered.cloned().or_else(|| usable_partitions(cluster, info).next());
        Self {
            urgency: info.rank.urgency,
            precedence: precedence(cluster, queue, info),
            lacks_earmark: info.rank.tier != Tier::Earmarked,
            weighted_share: weighted_share(cluster, queue, partition.as_ref()),
            age: info.rank.age,
        }
    }
}

/// The partitions that a workload's queue allows, and in which some part of the workload could run.
pub fn usable_partitions(cluster: &Cluster, info: &QueuedInfo) -> impl Iterator<Item = Name> {
    let allowed = cluster.queues().partitions(&info.queue, cluster.nodes()).names;
    allowed.into_iter().filter(|name| info.could_run_in(name, cluster.nodes()))
}

/// A quick test: each part of a workload would fit some partition.
pub fn could_ever_fit(cluster: &Cluster, info: &QueuedInfo) -> bool {
    let (nodes, usable) = (cluster.nodes(), usable_partitions(cluster, info).collect::<Vec<_>>());
    info.needs.iter().all(|need| {
        let size = need.shape.size().times(need.count);
        usable
            .iter()
            .any(|own| need.shape.could_run_in(own, nodes) && size.fits_in(nodes.capacity_of(own)))
    })
}

pub fn precedence(cluster: &Cluster, queue: &Name, info: &QueuedInfo) -> Precedence {
    let priority = Reverse(cluster.queues().get(queue).priority);
    Precedence { borrows: !is_within_guarantee(cluster, queue, info), priority }
}

/// Whether a repair, a guarantee, a higher priority or `SmallestFirst` puts one workload before the other.
/// Shares and age do not count. For workloads of different queues, it compares the two branches just below
/// their common ancestor: for `org/a/x` and `org/b/y`, those are `a` and `b`.
pub fn outranks(cluster: &Cluster, one: &QueuedInfo, other: &QueuedInfo) -> bool {
    if one.rank.urgency != other.rank.urgency {
        return one.rank.urgency < other.rank.urgency;
    }
    if one.queue == other.queue {
        return one.priority() > other.priority()
            || (one.priority() == other.priority() && goes_first_by_demand(cluster, one, other));
    }
    let of_branch = |own: &QueuedInfo, rival: &QueuedInfo| {
        let branch = cluster.queues().tree().branch(&own.queue, &rival.queue);
        branch.last().map(|queue| precedence(cluster, queue, own))
    };
    of_branch(one, other).zip(of_branch(other, one)).is_some_and(|(a, b)| a < b)
}
