//! What each queue holds, in the order in which its guarantee covers it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::ledger::{Hold, Holder};
use crate::engine::model::{Age, Ending, Name, Resources, Seniority};

/// The holds that stay, by their own queue and their partition, and then by priority.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SeniorityIndex(FxHashMap<(Name, Name), BTreeMap<Reverse<i32>, OnePriority>>);

#[derive(Clone, Debug, Default, PartialEq)]
struct OnePriority {
    total: Resources,
    holds: BTreeMap<(Age, Holder), Rc<Resources>>,
}

impl SeniorityIndex {
    pub fn insert(&mut self, holder: Holder, hold: &Hold, partition: Option<&Name>) {
        let Some((key, (priority, age))) = place_of(hold, partition) else { return };
        let level = self.0.entry(key).or_default().entry(priority).or_default();
        level.total += &*hold.resources;
        level.holds.insert((age, holder), hold.resources.clone());
    }

    pub fn remove(&mut self, holder: Holder, hold: &Hold, partition: Option<&Name>) {
        let Some((key, (priority, age))) = place_of(hold, partition) else { return };
        let Some(levels) = self.0.get_mut(&key) else { return };
        let Some(level) = levels.get_mut(&priority) else { return };
        level.total -= &*hold.resources;
        level.holds.remove(&(age, holder));
        if level.holds.is_empty() {
            levels.remove(&priority);
        }
        if levels.is_empty() {
            self.0.remove(&key);
        }
    }

    /// What a queue's own workloads hold in a partition that have a lower priority, or are younger.
    pub fn held_by_juniors(&self, queue: &Name, partition: &Name, (priority, age): Seniority) -> Resources {
        let Some(levels) = self.0.get(&(queue.clone(), partition.clone())) else {
            return Resources::default();
        };
        let mut held = levels.get(&priority).map(|level| level.held_by_younger(age)).unwrap_or_default();
        levels.range((Excluded(priority), Unbounded)).for_each(|(_, lower)| held += &lower.total);
        held
    }
}

impl OnePriority {
    /// Sums from both ends at once, since usually either the older holds or the younger are few.
    fn held_by_younger(&self, age: Age) -> Resources {
        let (mut all_but_older, mut younger) = (self.total.clone(), Resources::default());
        for (oldest, youngest) in self.holds.iter().zip(self.holds.iter().rev()) {
            if youngest.0.0 <= age {
                break;
            } else if oldest.0.0 > age {
                return all_but_older;
            }
            all_but_older -= &**oldest.1;
            younger += &**youngest.1;
        }
        younger
    }
}

fn place_of(hold: &Hold, partition: Option<&Name>) -> Option<((Name, Name), Seniority)> {
    let seniority = hold.seniority.filter(|_| hold.ending != Ending::Leaving)?;
    Some(((hold.queue.clone()?, partition?.clone()), seniority))
}
