//! Confines a request to partitions. Guarantees and earmarks are by partition, and a group may have each
//! kind of bundle in a different one.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::request::PlacementRequest;
use super::snapshot::{Horizon, Snapshot};
use crate::engine::cluster::Cluster;
use crate::engine::model::Name;

/// So many ways to split a request are listed. Beyond those, only one that a search finds is tried.
const MOST_SPLITS: usize = 16;

/// A partition for each kind of bundle.
type Choice = BTreeMap<usize, Name>;

impl PlacementRequest {
    /// The request confined in one way for each partition that it could use. A kind that cannot go
    /// there takes the first partition that it can.
    pub fn per_partition(&self, cluster: &Cluster) -> Vec<Self> {
        together(&self.options(cluster)).iter().map(|choice| self.confined(choice)).collect()
    }

    /// The request confined in other ways than those of [`Self::per_partition`], with its kinds in
    /// different partitions.
    pub fn across_partitions(&self, cluster: &Cluster, spent: &mut u64) -> Vec<Self> {
        let options = self.options(cluster);
        if options.values().filter(|partitions| partitions.len() > 1).count() < 2 {
            return Vec::new();
        }
        let of_each = options
            .iter()
            .map(|(&kind, partitions)| partitions.iter().map(move |own| (kind, own.clone())));
        let together = together(&options);
        let all = of_each.multi_cartesian_product().map(Choice::from_iter);
        let mut splits =
            all.filter(|choice| !together.contains(choice)).take(MOST_SPLITS).collect_vec();
        if splits.len() == MOST_SPLITS {
            let found = [Horizon::Eventually, Horizon::Empty]
                .into_iter()
                .find_map(|horizon| Snapshot::new(cluster, horizon).try_placing(self, spent));
            splits.extend(found.map(|placement| {
                let placed = placement.iter().filter_map(|at| {
                    Some((
                        self.pod_sets[at.pod_set].kind,
                        cluster.nodes()[at.node].partition()?.clone(),
                    ))
                });
                placed.collect()
            }));
        }
        splits.iter().map(|choice| self.confined(choice)).collect()
    }

    /// Whether `confined` is this request in partitions that it may use.
    pub fn may_be_confined_as(&self, confined: &Self, cluster: &Cluster) -> bool {
        let options = self.options(cluster);
        confined.pod_sets.iter().all(|pod_set| {
            options
                .get(&pod_set.kind)
                .zip(pod_set.partition.as_ref())
                .is_some_and(|(all, own)| all.contains(own))
        })
    }

    /// For each kind of bundle, the partitions in which it could run, the preferred one first.
    fn options(&self, cluster: &Cluster) -> BTreeMap<usize, Vec<Name>> {
        let nodes = cluster.nodes();
        let allowed = cluster.queues().partitions(&self.queue, nodes).names;
        let kinds = self.pod_sets.iter().into_group_map_by(|pod_set| pod_set.kind);
        let options = kinds.into_iter().map(|(kind, pod_sets)| {
            let shapes = || pod_sets.iter().flat_map(|pod_set| &pod_set.shapes);
            let suits = |name: &&Name| shapes().all(|shape| shape.could_run_in(name, nodes));
            let fixed = pod_sets.iter().find_map(|pod_set| pod_set.partition.clone());
            (
                kind,
                fixed.map_or_else(
                    || allowed.iter().filter(suits).cloned().collect(),
                    |own| vec![own],
                ),
            )
        });
        options.collect()
    }

    fn confined(&self, choice: &Choice) -> Self {
        let mut confined = self.clone();
        for pod_set in &mut confined.pod_sets {
            pod_set.partition = choice.get(&pod_set.kind).cloned();
        }
        confined
    }
}

/// For each partition, the choice that puts as many kinds there as can go there.
fn together(options: &BTreeMap<usize, Vec<Name>>) -> Vec<Choice> {
    let choices = options.values().flatten().unique().filter_map(|wanted| {
        let choose = |(&kind, partitions): (&usize, &Vec<Name>)| {
            Some((
                kind,
                partitions.iter().find(|&own| own == wanted).or(partitions.first())?.clone(),
            ))
        };
        options.iter().map(choose).collect::<Option<Choice>>()
    });
    choices.unique().collect()
}
