//! Items that wait by namespace. The namespaces take turns, so that one's flood delays no other.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::engine::Name;

/// Within a namespace the lowest key goes first.
pub struct FairQueue<K, T> {
    turns: VecDeque<Name>,
    waiting: FxHashMap<Name, BTreeMap<K, T>>,
}

impl<K, T> Default for FairQueue<K, T> {
    fn default() -> Self {
        Self { turns: VecDeque::new(), waiting: FxHashMap::default() }
    }
}

impl<K: Ord, T> FairQueue<K, T> {
    pub fn push(&mut self, namespace: Name, key: K, item: T) {
        let own = self.waiting.entry(namespace.clone()).or_default();
        if own.is_empty() {
            self.turns.push_back(namespace);
        }
        own.insert(key, item);
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// Pops from the namespace with the least load, taking equals in turn. A namespace whose load
    /// is None is skipped, and keeps its turn.
    pub fn pop(&mut self, load: impl Fn(&Name) -> Option<usize>) -> Option<(Name, T)> {
        let loads =
            self.turns.iter().enumerate().filter_map(|(turn, own)| Some((load(own)?, turn)));
        let (_, turn) = loads.take_while_inclusive(|&(load, _)| load > 0).min()?;
        let namespace = self.turns.remove(turn)?;
        let own = self.waiting.get_mut(&namespace)?;
        let (_, item) = own.pop_first()?;
        if own.is_empty() {
            self.waiting.remove(&namespace);
        } else {
            self.turns.push_back(namespace.clone());
        }
        Some((namespace, item))
    }
}
