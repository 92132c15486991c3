//! Nodes in order of their free capacity, in runs that a search skips whole when none has enough.

use crate::engine::model::{Bulk, NodeId};

const LONGEST_RUN: usize = 128;

type Item = (Bulk, NodeId);

#[derive(Clone, Debug, Default)]
pub struct FreeCapacityIndex(Vec<Run>);

/// A run is never empty.
#[derive(Clone, Debug)]
struct Run {
    items: Vec<Item>,
    /// A copy of the first item, so that finding a run touches no other memory.
    first: Item,
    /// The most devices, CPU and memory that any node of the run has.
    most: Bulk,
}

impl Run {
    fn new(items: Vec<Item>) -> Self {
        let most = items.iter().fold(Bulk::default(), |most, own| most.combine(own.0, u64::max));
        Self { first: items[0], items, most }
    }
}

impl FreeCapacityIndex {
    /// The nodes that have at least this much free, the fullest first.
    pub fn covering(&self, bulk: Bulk) -> impl DoubleEndedIterator<Item = NodeId> {
        let runs = self.0[self.run_for((bulk, NodeId(0)))..].iter();
        let items = runs.filter(move |run| run.most.covers(bulk)).flat_map(|run| &run.items);
        items.filter(move |item| item.0.covers(bulk)).map(|item| item.1)
    }

    pub fn insert(&mut self, item: Item) {
        let index = self.run_for(item);
        let Some(run) = self.0.get_mut(index) else { return self.0.push(Run::new(vec![item])) };
        run.items.insert(run.items.partition_point(|own| *own < item), item);
        (run.first, run.most) = (run.items[0], run.most.combine(item.0, u64::max));
        if run.items.len() > LONGEST_RUN {
            let halves = [&run.items[..LONGEST_RUN / 2], &run.items[LONGEST_RUN / 2..]];
            let halves = halves.map(|half| Run::new(half.to_vec()));
            self.0.splice(index..=index, halves);
        }
    }

    pub fn remove(&mut self, item: Item) {
        let index = self.run_for(item);
        let Some(run) = self.0.get_mut(index) else { return };
        let Ok(position) = run.items.binary_search(&item) else { return };
        run.items.remove(position);
        if run.items.is_empty() {
            self.0.remove(index);
        } else {
            *run = Run::new(std::mem::take(&mut run.items));
        }
    }

    /// The last run that starts no later than the item, or else the first run.
    fn run_for(&self, item: Item) -> usize {
        self.0.partition_point(|run| run.first <= item).saturating_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::engine::model::{CPU, MEMORY, Resources};

    #[test]
    fn index_finds_what_a_plain_set_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bulk =
            || Resources::from_iter([(&*CPU, rng.i128(0..9)), (&*MEMORY, rng.i128(0..9))]).bulk();
        let (mut index, mut plain) = (FreeCapacityIndex::default(), BTreeSet::new());
        for step in 0..4000 {
            let item = (bulk(), NodeId(step % 20));
            if plain.remove(&item) || step > 2000 {
                index.remove(item);
            } else {
                plain.insert(item);
                index.insert(item);
            }
            let wanted = bulk();
            let expected = plain.iter().filter(|own| own.0.covers(wanted)).map(|own| own.1);
            assert!(index.covering(wanted).eq(expected), "at step {step}");
        }
    }
}
