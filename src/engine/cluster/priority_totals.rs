//! What each queue holds at each priority. A guarantee covers the higher priorities first.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::ledger::Hold;
use crate::engine::model::{Ending, Name, Resources};

/// The sums of the holds that stay, by their own queue and their partition, and then by priority.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PriorityTotals(FxHashMap<(Name, Name), BTreeMap<i32, Resources>>);

impl PriorityTotals {
    pub fn add(&mut self, hold: &Hold, partition: Option<&Name>) {
        self.change(hold, partition, |total| *total += &*hold.resources);
    }

    pub fn subtract(&mut self, hold: &Hold, partition: Option<&Name>) {
        self.change(hold, partition, |total| *total -= &*hold.resources);
    }

    /// What a queue's own workloads of a lower priority hold in a partition.
    pub fn below(&self, queue: &Name, partition: &Name, priority: i32) -> Resources {
        let totals = self.0.get(&(queue.clone(), partition.clone())).into_iter();
        totals
            .flat_map(|totals| totals.range(..priority))
            .flat_map(|(_, total)| total.iter())
            .collect()
    }

    fn change(
        &mut self,
        hold: &Hold,
        partition: Option<&Name>,
        change: impl FnOnce(&mut Resources),
    ) {
        let priority = hold.priority.filter(|_| hold.ending != Ending::Leaving);
        let Some((key, priority)) = hold.queue.clone().zip(partition.cloned()).zip(priority) else {
            return;
        };
        let totals = self.0.entry(key.clone()).or_default();
        let total = totals.entry(priority).or_default();
        change(total);
        if total.is_empty() {
            totals.remove(&priority);
        }
        if totals.is_empty() {
            self.0.remove(&key);
        }
    }
}
