//! Among a job's pending tasks, the longest critical path goes first. The tasks trade their ages to
//! that end, so the job as a whole keeps its places among other workloads.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::engine::cluster::Cluster;
use crate::engine::model::{Age, PodClassId};

/// The age that the first pod of each of these classes should have, or None where it has that already.
/// It is enough to order the first pods, each time that one of them changes.
pub fn ages_by_critical_path(
    cluster: &Cluster,
    classes: impl Iterator<Item = PodClassId>,
) -> Vec<(PodClassId, Option<Age>)> {
    let firsts = classes.filter_map(|id| {
        let class = cluster.class(id)?;
        Some((Reverse(cluster.jobs().stage(class.stage()?)?.path), class.first()?.age, id))
    });
    let firsts = firsts.sorted_unstable().collect_vec();
    let ages = firsts.iter().map(|&(_, age, _)| age).sorted_unstable();
    firsts.iter().zip(ages).map(|(&(_, own, id), age)| (id, (own != age).then_some(age))).collect()
}
