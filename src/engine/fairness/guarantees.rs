//! What a guarantee covers.
//!
//! A guarantee covers its queue's workloads in order of [`Seniority`]. It also implies a share of the
//! resources that it does not name. Pending and running workloads get the same test, beside all that
//! their seniors hold. So whatever may reclaim capacity is covered once it runs, and capacity never goes
//! back and forth.

use itertools::Itertools;

use super::position::usable_partitions;
use crate::engine::cluster::Cluster;
use crate::engine::model::{Amount, Charges, Name, QueuedInfo, Resources, Seniority};

/// How far a guarantee covers a workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// The workload borrows.
    #[default]
    None,
    /// The workload is within what the guarantee names, and borrows other resources.
    Named,
    Full,
}

/// What one queue's guarantee entitles a pending workload to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entitlement {
    pub coverage: Coverage,
    /// The workload fits in the part of the guarantee that nobody uses, and so makes no other a borrower.
    pub fits_in_unused: bool,
    /// The queue uses less than its guarantee, of all that the workload asks for.
    pub has_unused: bool,
}

/// How far a queue's guarantee covers these charges beside what `others` hold in each partition, and
/// what they take beyond the implied share.
pub fn coverage(
    cluster: &Cluster,
    queue: &Name,
    charges: &[(&Name, &Resources)],
    others: impl Fn(&Name) -> Resources,
) -> (Coverage, Resources) {
    let (mut has_guarantee, mut asks_for_named, mut borrowed) = (false, false, Resources::default());
    for &(partition, size) in charges {
        let named = cluster.queues().guarantee(queue, partition);
        if named.is_empty() {
            continue;
        }
        let others = others(partition);
        if !size.within(&named.left_after(&others)) {
            return Default::default();
        }
        (has_guarantee, asks_for_named) = (true, asks_for_named || size.asks_for_any_of(named));
        let left = implied_share(named, cluster.nodes().capacity_of(partition)).left_after(&others);
        borrowed += &size.filter(|name, _| left.named(name).is_some()).beyond(&left.positive());
    }
    match (has_guarantee && borrowed.is_empty(), asks_for_named) {
        (true, _) => (Coverage::Full, borrowed),
        (false, true) => (Coverage::Named, borrowed),
        (false, false) => Default::default(),
    }
}

/// As large a fraction of a partition's other resources as the largest that a guarantee names, rounded up.
fn implied_share(named: &Resources, capacity: &Resources) -> Resources {
    let present = capacity.iter().filter(|&(_, all)| all > 0);
    let fractions = present.clone().map(|(name, all)| (named.get(name).min(all), all));
    let (part, whole) = fractions.max_by_key(|(part, all)| part * 1_000_000_000 / all).unwrap_or((0, 1));
    let others = present.filter(|(name, _)| named.named(name).is_none());
    others.map(|(name, all): (_, Amount)| (name, all.saturating_mul(part).saturating_add(whole - 1) / whole)).collect()
}

/// What the guarantee of a workload's queue, and then that of each ancestor, entitles it to.
pub fn entitlements<'a>(
    cluster: &'a Cluster,
    own_queue: &'a Name,
    seniority: Seniority,
    charges: &'a [(&'a Name, &'a Resources)],
) -> impl Iterator<Item = (&'a Name, Entitlement)> {
    let queues = cluster.queues();
    // A junior that a guarantee further down covers does not make way, so it must be counted.
    let (mut below, mut juniors_make_way) = (Coverage::None, true);
    queues.lineage(own_queue).iter().map(move |queue| {
        if !queues.has_guarantee(queue) {
            return (queue, Entitlement::default());
        }
        let (beside_all, _) = coverage(cluster, queue, charges, |partition| cluster.staying(queue, partition));
        let mut best = beside_all;
        if charges.iter().all(|(partition, _)| queues.backs_children(queue, partition)) {
            best = best.max(below);
        }
        if best < Coverage::Full && juniors_make_way {
            let (beside_seniors, _) = coverage(cluster, queue, charges, |partition| {
                let juniors = cluster.ledger().held_by_juniors(own_queue, partition, seniority);
                cluster.staying(queue, partition).beyond(&juniors)
            });
            best = best.max(beside_seniors);
        }
        (below, juniors_make_way) = (best, juniors_make_way && best > Coverage::None);
        let has_unused = charges.iter().all(|(partition, size)| {
            let left = queues.guarantee(queue, partition).left_after(&cluster.staying(queue, partition));
            left.iter().all(|(name, amount)| amount > 0 || size.get(name) == 0)
        });
        (queue, Entitlement { coverage: best, fits_in_unused: beside_all > Coverage::None, has_unused })
    })
}

/// Whether a pending workload is within the guarantee of `queue`, which is its own or an ancestor of it.
pub fn is_within_guarantee(cluster: &Cluster, queue: &Name, info: &QueuedInfo) -> bool {
    if !cluster.queues().has_guarantee(queue) {
        return false;
    }
    let covers = |charges: &[(&Name, &Resources)]| {
        let mut all = entitlements(cluster, &info.queue, info.rank.seniority(), charges);
        all.find(|(own, _)| *own == queue).is_some_and(|(_, own)| own.coverage > Coverage::None)
    };
    usable_partitions(cluster, info).any(|partition| covers(&[(&partition, &info.size)]))
        || (info.needs.len() > 1 && is_covered_across_partitions(cluster, queue, info, covers))
}

/// Puts each kind of a group's bundles in the first partition whose guarantee has enough left, or else
/// in one without a guarantee.
fn is_covered_across_partitions(
    cluster: &Cluster,
    queue: &Name,
    info: &QueuedInfo,
    covers: impl Fn(&[(&Name, &Resources)]) -> bool,
) -> bool {
    let (usable, mut charges) = (usable_partitions(cluster, info).collect_vec(), Charges::new());
    let is_placed = usable.len() > 1
        && info.needs.iter().all(|need| {
            let options = usable.iter().filter(|own| need.shape.could_run_in(own, cluster.nodes()));
            let mut totals = options.map(|partition| {
                let mut total = need.shape.size().times(need.count);
                charges.get(partition).into_iter().for_each(|before| total += before);
                (partition.clone(), total)
            });
            let chosen = (totals.clone().find(|(partition, total)| covers(&[(partition, total)])))
                .or_else(|| totals.find(|(partition, _)| cluster.queues().guarantee(queue, partition).is_empty()));
            chosen.map(|(partition, total)| charges.insert(partition, total)).is_some()
        });
    is_placed && covers(&charges.iter().collect_vec())
}
