//! Gives a placement's nodes to a request's bundles, so that neighbours by index are neighbours in the network.

use itertools::Itertools;

use super::request::{Allocation, PlacementRequest};
use crate::engine::cluster::Cluster;
use crate::engine::model::{BundleId, Name};

impl PlacementRequest {
    /// Each bundle, with the position of its allocation in the placement.
    pub fn bundles_at(
        &self,
        placement: &[Allocation],
        cluster: &Cluster,
    ) -> Vec<(BundleId, usize)> {
        let label =
            |position: usize, key: &Name| cluster.nodes()[placement[position].node].label(key);
        let levels = self
            .topology
            .required
            .iter()
            .chain(&self.topology.preferred)
            .chain([cluster.rack_label()]);
        let path = |position: usize| levels.clone().map(|key| label(position, key)).collect_vec();
        let domain = |position: usize| label(position, &self.topology.segment.as_ref()?.key);

        // A segment's domain stays in one piece, even where a preferred level cuts through it.
        let first_paths =
            (0..placement.len()).map(|own| (domain(own), path(own))).into_grouping_map().min();
        let in_order = (0..placement.len())
            .sorted_by_cached_key(|&own| (&first_paths[&domain(own)], domain(own), path(own)));

        let mut indexes = self.pod_sets.iter().map(|pod_set| pod_set.indexes.iter()).collect_vec();
        let mut bundles = Vec::new();
        for position in in_order {
            let Allocation { pod_set, count, .. } = placement[position];
            let (kind, own) =
                (self.pod_sets[pod_set].kind, indexes[pod_set].by_ref().take(count as usize));
            bundles.extend(own.map(|&index| (BundleId { kind, index }, position)));
        }
        bundles
    }
}
