//! Whether a job keeps an ended task's slot for its next task, and to whom the slot yields.

use std::time::Duration;

use itertools::Itertools;

use super::earmarks::Earmarks;
use crate::engine::cluster::{Cluster, Slot};
use crate::engine::fairness::is_within_guarantee;
use crate::engine::model::{Name, NodeId, PodClassId, QueuedInfo, SlotId, Workload};
use crate::engine::pending::Workloads;

/// How long a slot is kept for a task whose pod is about to be made.
pub const SLOT_KEPT_FOR: Duration = Duration::from_secs(1);

/// The node on which a slot may be kept. A slot yields to an earmark that could use it, and to a workload
/// of `queues_with_rights` or of its own queue that goes before it.
pub fn node_to_keep_slot_on(
    slot: &Slot,
    cluster: &Cluster,
    workloads: &Workloads,
    earmarks: &Earmarks,
    queues_with_rights: &[Name],
) -> Option<NodeId> {
    let (nodes, lineage) = (cluster.nodes(), cluster.queues().lineage(&slot.queue));
    let node = nodes.find(&slot.node).filter(|&node| slot.size.fits_in(nodes[node].free()))?;
    let is_earmarked = earmarks.iter().any(|(holder, earmark)| {
        let mut pod_sets = earmark.request().pod_sets.iter();
        workloads.info(holder).is_some_and(|info| !slot.is_for(info))
            && (earmark.queues().iter().any(|queue| lineage.contains(queue))
                || (earmark.has_nodes() && pod_sets.any(|own| own.allows(node, nodes))))
    });
    let queues =
        queues_with_rights.iter().filter(|&queue| *queue != slot.queue).chain([&slot.queue]);
    let mut rivals = queues.flat_map(|queue| workloads.entries_in(queue));
    let is_wanted = is_earmarked
        || rivals.any(|(_, rival)| {
            !rival.last_attempt().is_hopeless && goes_before(cluster, rival.info(), slot)
        });
    (!is_wanted).then_some(node)
}

/// The kept slots that yield to a workload which could not start. Nobody is evicted while a slot is empty.
pub fn slots_yielding_to(cluster: &Cluster, info: &QueuedInfo, would_preempt: bool) -> Vec<SlotId> {
    let yields =
        |slot: &Slot| goes_before(cluster, info, slot) || (would_preempt && !slot.is_for(info));
    cluster.slots().kept().iter().filter(|(_, (slot, _))| yields(slot)).map(|(&id, _)| id).collect()
}

/// The classes whose first pod may take a slot, in order. A task is passed over if one with the longer
/// critical path `upcoming` is about to be made.
pub fn successors_of(
    slot: &Slot,
    cluster: &Cluster,
    workloads: &Workloads,
    upcoming: Option<Duration>,
) -> Vec<PodClassId> {
    let successors = cluster.jobs().classes_of(slot.stage.job).filter_map(|class| {
        let info = workloads.info(Workload::Pods(class)).filter(|info| slot.is_for(info))?;
        (Some(cluster.jobs().stage(info.stage.as_ref()?)?.path) >= upcoming)
            .then_some((info.rank, class))
    });
    successors.sorted_unstable().map(|(_, class)| class).collect()
}

/// Whether a workload has a higher priority in the slot's queue, or a guarantee in another.
fn goes_before(cluster: &Cluster, info: &QueuedInfo, slot: &Slot) -> bool {
    if info.queue == slot.queue {
        return info.priority() > slot.priority;
    }
    let branch = cluster.queues().tree().branch(&info.queue, &slot.queue);
    branch.iter().any(|queue| is_within_guarantee(cluster, queue, info))
}
