//! Capacity that is held for other schedulers' pods. Berth keeps off what such a pod is nominated for,
//! unless its own workload has a higher priority.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Cluster;
use super::ledger::{Hold, Holder};
use crate::engine::model::{Arrival, ForeignPod, Name, PodId};

/// The priorities of the foreign pods that their scheduler has nominated for a node.
#[derive(Clone, Default)]
pub struct ForeignNominations {
    priorities: FxHashMap<PodId, i32>,
    lowest_first: BTreeSet<(i32, PodId)>,
}

impl ForeignNominations {
    pub fn is_empty(&self) -> bool {
        self.priorities.is_empty()
    }

    pub fn priority_of(&self, id: PodId) -> Option<i32> {
        self.priorities.get(&id).copied()
    }

    pub fn has_any_below(&self, priority: i32) -> bool {
        self.lowest_first.first().is_some_and(|lowest| lowest.0 < priority)
    }

    fn set(&mut self, id: PodId, priority: Option<i32>) {
        if let Some(old) = self.priorities.remove(&id) {
            self.lowest_first.remove(&(old, id));
        }
        self.priorities.extend(priority.map(|priority| (id, priority)));
        self.lowest_first.extend(priority.map(|priority| (priority, id)));
    }
}

impl Cluster {
    /// Holds capacity on a node for a foreign pod that is about to come there. None releases it.
    pub fn hold_for_foreign_pod(
        &mut self,
        id: PodId,
        place: Option<(&Name, &ForeignPod, Arrival)>,
    ) {
        let priority = match place {
            Some((.., Arrival::Nominated { priority })) => Some(priority),
            Some((.., Arrival::Binding)) | None => None,
        };
        self.foreign_nominations.set(id, priority);
        let Some((node, pod, _)) = place else {
            return self.release_and_recheck(Holder::Foreign(id));
        };
        let (node, ending) = (self.ledger.node_id(node), pod.lifetime.ending(self.now));
        self.ledger.take(
            Holder::Foreign(id),
            Hold::new(Some(node), pod.shape.shared_size().clone(), None, ending),
        );
    }
}
