//! The labels by which controllers tell a pod its place among its peers.

use super::limits::MOST_BUNDLES;
use super::objects::Pod;
use crate::engine::Replica;

const KUBEFLOW_ROLE: &str = "training.kubeflow.org/replica-type";
const STATEFUL_NAME: &str = "statefulset.kubernetes.io/pod-name";
/// Where a pod has several of these, the first counts.
const ROLES: [&str; 3] =
    [KUBEFLOW_ROLE, "leaderworkerset.sigs.k8s.io/group-key", "batch.kubernetes.io/job-name"];
const INDEXES: [&str; 5] = [
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "volcano.sh/task-index",
    "apps.kubernetes.io/pod-index",
];

pub fn read(Pod { metadata, spec, .. }: &Pod) -> Replica {
    let is_valid = |&index: &u32| (index as usize) < MOST_BUNDLES;
    // A PyTorchJob's master has rank 0, so its worker 0 has rank 1.
    let is_ranked = matches!(metadata.label(KUBEFLOW_ROLE), Some("master" | "worker"));
    if let Some(rank) =
        spec.containers.iter().find_map(|own| own.rank).filter(|own| is_ranked && is_valid(own))
    {
        return Replica { role: Some("worker".into()), index: Some(rank), is_rank: true };
    }
    let index = INDEXES
        .into_iter()
        .find_map(|key| metadata.label(key).or_else(|| metadata.annotation(key))?.parse().ok());
    let stateful_set = || Some(metadata.label(STATEFUL_NAME)?.rsplit_once('-')?.0);
    let role = ROLES.into_iter().find_map(|key| metadata.label(key)).or_else(stateful_set);
    Replica { role: role.map(Into::into), index: index.filter(is_valid), is_rank: false }
}
