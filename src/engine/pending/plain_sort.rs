//! Who goes next, worked out with no cache. Debug builds check `order.rs` against this.

use itertools::Itertools;

use super::workloads::{Entry, Workloads};
use crate::engine::cluster::Cluster;
use crate::engine::fairness::Position;
use crate::engine::model::{Name, Workload};

/// A queue's first active workload, and the queue's lineage, which ends with its root.
type Candidate<'a> = (Workload, &'a Entry, &'a [Name]);

pub fn first_by_plain_sort(cluster: &Cluster, workloads: &Workloads) -> Option<Workload> {
    let firsts = workloads.queues().filter_map(|queue| {
        let (workload, entry) = workloads.active_in(queue).next()?;
        Some((workload, entry, cluster.queues().lineage(queue)))
    });
    first_of(cluster, firsts.collect(), 0).map(|(workload, ..)| workload)
}

/// The candidates share their `depth` topmost queues. The own workloads of the last of those go first.
/// Otherwise each child offers its first workload, and the child with the lowest position wins.
fn first_of<'a>(
    cluster: &Cluster,
    candidates: Vec<Candidate<'a>>,
    depth: usize,
) -> Option<Candidate<'a>> {
    let mut by_child =
        candidates.into_iter().into_group_map_by(|&(.., lineage)| lineage.iter().nth_back(depth));
    if let Some(own) = by_child.remove(&None) {
        return own.into_iter().next();
    }
    let offers = by_child.into_iter().filter_map(|(child, candidates)| {
        let first @ (_, entry, _) = first_of(cluster, candidates, depth + 1)?;
        let offered = entry.partition_offered(cluster.nodes());
        Some((Position::of(cluster, child?, entry.info(), offered), first))
    });
    offers.min_by_key(|&(position, _)| position).map(|(_, first)| first)
}
