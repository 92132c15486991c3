//! How many lone pods and groups wait in each queue, and how many run there at each priority.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::engine::model::{Name, check_index};

/// What a lone pod or a group counts as in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CountedAs {
    Running { priority: i32 },
    Waiting,
}

#[derive(Clone, Default)]
pub struct WorkloadCounts {
    by_queue: FxHashMap<Name, BTreeMap<CountedAs, usize>>,
    changed: BTreeSet<Name>,
}

impl WorkloadCounts {
    /// Moves one pod or group from one count to another.
    pub(super) fn shift(
        &mut self,
        from: Option<(&Name, CountedAs)>,
        to: Option<(&Name, CountedAs)>,
    ) {
        if from == to {
            return;
        }
        if let Some((queue, kind)) = from {
            self.note_changed(queue);
            let counts = self.by_queue.entry(queue.clone()).or_default();
            debug_assert!(counts.contains_key(&kind), "queue {queue} counts nothing as {kind:?}");
            match counts.get_mut(&kind) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = counts.remove(&kind),
            }
            if counts.is_empty() {
                self.by_queue.remove(queue);
            }
        }
        if let Some((queue, kind)) = to {
            self.note_changed(queue);
            *self.by_queue.entry(queue.clone()).or_default().entry(kind).or_default() += 1;
        }
    }

    pub(super) fn note_changed(&mut self, queue: &Name) {
        self.changed.insert(queue.clone());
    }

    pub(super) fn pop_changed_queue(&mut self) -> Option<Name> {
        self.changed.pop_first()
    }

    /// Each queue's own counts, without its descendants', in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, CountedAs, usize)> + Clone {
        let queues = self.by_queue.iter();
        queues.flat_map(|(queue, counts)| counts.iter().map(move |(&kind, &n)| (queue, kind, n)))
    }

    /// Whether something of a lower priority than this runs in the queue.
    pub fn runs_any_below(&self, queue: &Name, priority: i32) -> bool {
        let lowest = self.by_queue.get(queue).and_then(|counts| counts.keys().next());
        lowest.is_some_and(|lowest| *lowest < CountedAs::Running { priority })
    }

    pub(super) fn audit(&self, recount: &Self) -> Result<(), String> {
        check_index("workloads by queue", &self.by_queue, &recount.by_queue)
    }
}
