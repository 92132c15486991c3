//! The labels by which controllers tell a pod its place among its peers.

use super::limits::MOST_BUNDLES;
use super::objects::Meta;
use crate::engine::Replica;

/// Where a pod has several of these, the first counts.
const ROLES: [&str; 2] = ["training.kubeflow.org/replica-type", "batch.kubernetes.io/job-name"];
const INDEXES: [&str; 5] = [
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "volcano.sh/task-index",
    "apps.kubernetes.io/pod-index",
];

pub fn read(pod: &Meta) -> Replica {
    let index = INDEXES
        .into_iter()
        .find_map(|key| pod.label(key).or_else(|| pod.annotation(key))?.parse().ok());
    Replica {
        role: ROLES.into_iter().find_map(|key| pod.label(key)).map(Into::into),
        index: index.filter(|&index: &u32| (index as usize) < MOST_BUNDLES),
    }
}
