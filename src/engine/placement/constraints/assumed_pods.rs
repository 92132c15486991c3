//! The pods that a search has put on nodes so far. Each later pod is filtered as if they were there.

use rustc_hash::FxHashMap;

use super::pod_filter::PodFilter;
use crate::engine::model::{Domain, Key, NodeId, Profile, TermId, VolumeChoice};
use crate::engine::placement::snapshot::Snapshot;

#[derive(Clone, Default)]
pub struct AssumedPods {
    /// In order of arrival, each with the number of volume choices that were made before it.
    pods: Vec<(Profile, NodeId, usize)>,
    counts: FxHashMap<(TermId, Domain), i32>,
    volumes: Vec<(Key, VolumeChoice)>,
}

impl AssumedPods {
    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn count(&self, term: TermId, domain: Domain) -> i32 {
        self.counts.get(&(term, domain)).copied().unwrap_or(0)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Profile> {
        self.pods.iter().filter(move |pod| pod.1 == node).map(|pod| &pod.0)
    }

    /// What has been chosen for these pods' claims.
    pub fn volumes(&self) -> &[(Key, VolumeChoice)] {
        &self.volumes
    }

    /// Adds a pod if its rules allow it on the node. Returns whether they did.
    pub fn admit(&mut self, snapshot: &Snapshot, profile: &Profile, node: NodeId) -> bool {
        if !PodFilter::new(snapshot, profile, self).passes(node) {
            return false;
        }
        self.pods.push((profile.clone(), node, self.volumes.len()));
        let volumes =
            snapshot.storage().choose(&profile.open_claims, &snapshot.nodes()[node], &self.volumes);
        self.volumes.extend(volumes.unwrap_or_default());
        self.shift(snapshot, profile, node, 1);
        true
    }

    /// Adds all of these pods, each as soon as its rules allow, or else none. Returns whether it did.
    pub fn admit_all(&mut self, snapshot: &Snapshot, mut pods: Vec<(&Profile, NodeId)>) -> bool {
        let before = self.len();
        while !pods.is_empty() {
            let waiting = pods.len();
            pods.retain(|&(profile, node)| !self.admit(snapshot, profile, node));
            if pods.len() == waiting {
                self.truncate(snapshot, before);
                return false;
            }
        }
        true
    }

    /// Keeps only the first `length` pods.
    pub fn truncate(&mut self, snapshot: &Snapshot, length: usize) {
        for (profile, node, volumes) in self.pods.split_off(length) {
            self.volumes.truncate(volumes);
            self.shift(snapshot, &profile, node, -1);
        }
    }

    fn shift(&mut self, snapshot: &Snapshot, profile: &Profile, node: NodeId, by: i32) {
        for place in profile.matches.iter().flat_map(|term| term.counts(node, snapshot.nodes())) {
            *self.counts.entry(place).or_default() += by;
        }
    }
}
