//! How much work waits in each queue, and how much runs there at each priority.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Name;

/// What a lone pod or a group counts as in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tally {
    Running { priority: i32 },
    Waiting,
}

#[derive(Clone, Default)]
pub struct Tallies {
    pub counts: FxHashMap<Name, BTreeMap<Tally, usize>>,
    /// Queues whose report may have changed, until the order has taken note.
    pub changed: BTreeSet<Name>,
    /// The same from then, until they are reported.
    pub unreported: BTreeSet<Name>,
}

impl Tallies {
    /// Moves one piece of work from one count to another.
    pub fn shift(&mut self, from: Option<(Name, Tally)>, to: Option<(Name, Tally)>) {
        if from == to {
            return;
        }
        if let Some((queue, tally)) = from {
            self.changed.insert(queue);
            let counts = self.counts.entry(queue).or_default();
            match counts.get_mut(&tally) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(counts.remove(&tally)),
            }
        }
        if let Some((queue, tally)) = to {
            self.changed.insert(queue);
            *self.counts.entry(queue).or_default().entry(tally).or_default() += 1;
        }
    }

    pub fn runs_work_below(&self, queue: Name, priority: i32) -> bool {
        let lowest = self.counts.get(&queue).and_then(|counts| counts.keys().next());
        lowest.is_some_and(|lowest| *lowest < Tally::Running { priority })
    }
}
