//! Which queue lies under which. Any set of parents makes a tree: a lineage ends where it would
//! repeat itself or grow too long.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Name;

pub const MOST_DEPTH: usize = 16;

/// A queue, then its ancestors from the nearest.
pub type Lineage = SmallVec<[Name; 4]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(FxHashMap<Name, Lineage>);

impl Tree {
    pub fn new(parents: &FxHashMap<Name, Name>) -> Self {
        let lineages = parents.keys().map(|&queue| {
            let mut lineage: Lineage = smallvec![queue];
            while let Some(parent) = lineage.last().and_then(|last| parents.get(last))
                && !lineage.contains(parent)
                && lineage.len() <= MOST_DEPTH
            {
                lineage.push(*parent);
            }
            (queue, lineage)
        });
        Self(lineages.collect())
    }

    pub fn lineage(&self, queue: Name) -> Lineage {
        self.0.get(&queue).cloned().unwrap_or_else(|| smallvec![queue])
    }

    /// The part of a queue's lineage that it does not share with the other. It ends where they part.
    pub fn branch(&self, queue: Name, other: Name) -> Lineage {
        let others = self.lineage(other);
        self.lineage(queue).into_iter().take_while(|queue| !others.contains(queue)).collect()
    }
}
