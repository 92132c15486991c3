//! Slots: when a task ends, its job may keep the capacity for a moment, for its next task of the same
//! size. `backfill/slots.rs` decides whether it does.

use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;

use super::Cluster;
use super::ledger::{Hold, Holder};
use super::pod_state::PodPhase;
use super::pods::Pod;
use crate::engine::model::{Ending, Name, NodeId, QueuedInfo, Resources, SlotId, StageId, Time};

#[derive(Clone, Default)]
pub struct Slots {
    /// The slots of the tasks that have ended since the last pass.
    left: Vec<Slot>,
    /// The slots that are held, each with the time until which it is kept.
    kept: BTreeMap<SlotId, (Slot, Time)>,
    made: u64,
}

/// What an ended task was, and where it ran.
#[derive(Clone)]
pub struct Slot {
    pub stage: StageId,
    pub queue: Name,
    pub priority: i32,
    pub node: Name,
    pub size: Rc<Resources>,
}

impl Slot {
    /// Whether a workload is tasks of the same job, queue and size.
    pub fn is_for(&self, info: &QueuedInfo) -> bool {
        info.stage.as_ref().is_some_and(|stage| stage.job == self.stage.job)
            && (&info.queue, &info.size) == (&self.queue, &*self.size)
    }
}

impl Slots {
    pub fn kept(&self) -> &BTreeMap<SlotId, (Slot, Time)> {
        &self.kept
    }

    /// Notes the slot of a pod that has ended or is gone, if it was a task that ran to its end.
    pub(super) fn note_end(&mut self, pod: &Pod) {
        let (facts, state) = (pod.facts(), pod.state());
        if let PodPhase::OnNode { node, bundle: None, ending, .. } = &state.phase
            && let (Some((stage, _)), Some(queue), Some(work)) =
                (facts.task(), &state.queue, &facts.work)
            && *ending != Ending::Leaving
            && facts.node.is_some()
            && state.group.is_none()
        {
            self.left.push(Slot {
                stage: stage.clone(),
                queue: queue.clone(),
                priority: work.priority().value,
                node: node.clone(),
                size: facts.shape.shared_size().clone(),
            });
        }
    }
}

impl Cluster {
    /// The slots of the tasks that have ended since the last call.
    pub fn take_left_slots(&mut self) -> Vec<Slot> {
        take(&mut self.slots.left)
    }

    pub fn keep_slot(&mut self, slot: Slot, node: NodeId, until: Time) -> SlotId {
        self.slots.made += 1;
        let id = SlotId(self.slots.made);
        let hold =
            Hold::new(Some(node), slot.size.clone(), Some(slot.queue.clone()), Ending::Unknown);
        self.ledger.take(Holder::Slot(id), hold);
        self.slots.kept.insert(id, (slot, until));
        id
    }

    pub fn release_slot(&mut self, id: SlotId) {
        self.slots.kept.remove(&id);
        self.release_and_recheck(Holder::Slot(id));
    }
}
