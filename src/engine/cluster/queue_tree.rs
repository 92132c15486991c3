//! Which queue lies under which. Any set of parents makes a tree: a lineage ends where it would
//! repeat itself or grow too long.

use rustc_hash::FxHashMap;

use crate::engine::model::{MOST_QUEUE_DEPTH, Name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueTree {
    /// The lineage of each queue that has a parent.
    lineages: FxHashMap<Name, Box<[Name]>>,
}

impl QueueTree {
    pub fn new(parents: &FxHashMap<Name, Name>) -> Self {
        let lineages = parents.keys().map(|queue| {
            let mut lineage = vec![queue.clone()];
            while let Some(parent) = lineage.last().and_then(|last| parents.get(last))
                && !lineage.contains(parent)
                && lineage.len() <= MOST_QUEUE_DEPTH
            {
                lineage.push(parent.clone());
            }
            (queue.clone(), lineage.into())
        });
        Self { lineages: lineages.collect() }
    }

    /// The queue, then its parent, and so on upwards.
    pub fn lineage<'a>(&'a self, queue: &'a Name) -> &'a [Name] {
        self.lineages.get(queue).map_or(std::slice::from_ref(queue), Box::as_ref)
    }

    /// The part of a queue's lineage below its common ancestor with `other`.
    pub fn branch<'a>(&'a self, queue: &'a Name, other: &Name) -> &'a [Name] {
        let (own, others) = (self.lineage(queue), self.lineage(other));
        &own[..own.iter().take_while(|queue| !others.contains(queue)).count()]
    }
}
