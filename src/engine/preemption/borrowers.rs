//! Which of other queues' running workloads borrow, and which their guarantees cover.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::victim::{Unit, Victim};
use crate::engine::cluster::Cluster;
use crate::engine::fairness::{Coverage, coverage};
use crate::engine::model::{Charges, Name, Resources};

/// For each victim, how far the guarantees in its branch of the tree cover it, and what it takes beyond
/// their implied share. The victims must include all that runs in those branches.
pub fn coverage_of(
    cluster: &Cluster,
    victims: &[Victim],
    preemptor_queue: &Name,
) -> Vec<(Coverage, Resources)> {
    let queues = cluster.queues();
    // The deepest queue comes first, since a parent's guarantee first covers what its children's do.
    let mut under: BTreeMap<(Reverse<usize>, &Name), Vec<usize>> = BTreeMap::new();
    for (index, victim) in victims.iter().enumerate() {
        for queue in queues
            .tree()
            .branch(&victim.queue, preemptor_queue)
            .iter()
            .filter(|own| queues.has_guarantee(own))
        {
            under.entry((Reverse(queues.lineage(queue).len()), queue)).or_default().push(index);
        }
    }
    let mut found = vec![<(Coverage, Resources)>::default(); victims.len()];
    for ((_, queue), mut indexes) in under {
        indexes.sort_unstable_by_key(|&index| {
            let Victim { seniority, unit, .. } = &victims[index];
            (Reverse(found[index].0), *seniority, matches!(unit, Unit::Surplus(..)), *unit)
        });
        let mut ahead = Charges::new();
        for index in indexes {
            let charges = victims[index].charges.iter().collect_vec();
            if found[index].0 < Coverage::Full {
                let here = coverage(cluster, queue, &charges, |partition| {
                    ahead.get(partition).cloned().unwrap_or_default()
                });
                if here.0 > found[index].0 {
                    found[index] = here;
                }
            }
            let borrowed = &found[index].1;
            for (partition, size) in charges {
                *ahead.entry(partition.clone()).or_default() += &size.beyond(borrowed);
            }
        }
    }
    found
}
