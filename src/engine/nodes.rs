//! The nodes and their free room, indexed so that a search skips those that are too full.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::resources::{Bulk, PODS};
use super::shelf::Shelf;
use super::{Name, NodeFacts, Resources, accelerators};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

#[derive(Clone, Debug)]
pub struct Node {
    pub name: Name,
    /// None while it is lost, deleted, or known only from what is bound to it.
    pub facts: Option<NodeFacts>,
    /// Negative where it is overbooked.
    pub free: Resources,
    /// The kinds that it has.
    pub accelerators: SmallVec<[Name; 1]>,
    changed_at: u64,
}

impl Node {
    pub fn partition(&self) -> Option<Name> {
        self.facts.as_ref().map(|facts| facts.partition)
    }

    /// Whether [`Nodes::roomier_than`] includes it.
    pub fn is_roomier_than(&self, bulk: Bulk) -> bool {
        self.free.get(*PODS) > 0 && self.free.bulk().covers(bulk)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub nodes: BTreeSet<NodeId>,
    pub capacity: Resources,
    /// The nodes with a free pod slot.
    open: Shelf,
}

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    slots: Slab<Node>,
    /// By text, since the extender is asked about thousands of names that are not interned.
    by_name: FxHashMap<&'static str, NodeId>,
    partitions: BTreeMap<Name, Partition>,
    version: u64,
    /// Each node under the version at which it last changed.
    changes: BTreeMap<u64, NodeId>,
    /// The partition that each lost node was last seen in.
    lost: BTreeMap<NodeId, Name>,
}

impl Nodes {
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// The node of this name, which need not have been seen yet.
    pub fn id(&mut self, name: Name) -> NodeId {
        *self.by_name.entry(name.as_str()).or_insert_with(|| {
            let (free, accelerators) = Default::default();
            NodeId(self.slots.insert(Node { name, facts: None, free, accelerators, changed_at: 0 }))
        })
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.slots.get(id.0)
    }

    pub fn forget(&mut self, id: NodeId) {
        let node = self.slots.remove(id.0);
        self.by_name.remove(node.name.as_str());
        self.changes.remove(&node.changed_at);
        self.lost.remove(&id);
    }

    /// Where its pods are charged: its partition or, while it is lost, its last.
    pub fn last_partition(&self, id: NodeId) -> Option<Name> {
        self[id].partition().or_else(|| self.lost.get(&id).copied())
    }

    /// Those that have nodes, lost ones included. One may come several times.
    pub fn charged_partitions(&self) -> impl Iterator<Item = Name> {
        self.partitions.keys().chain(self.lost.values()).copied()
    }

    /// Rises whenever a node's facts change.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn changed_since(&self, version: u64) -> impl Iterator<Item = (NodeId, &Node)> {
        self.changes.range(version + 1..).map(|(_, &id)| (id, &self[id]))
    }

    pub fn all(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.slots.iter().map(|(slot, node)| (NodeId(slot), node))
    }

    pub fn live(&self) -> impl Iterator<Item = (NodeId, &Node, &NodeFacts)> {
        self.all().filter_map(|(id, node)| Some((id, node, node.facts.as_ref()?)))
    }

    /// The partitions that have nodes.
    pub fn partitions(&self) -> &BTreeMap<Name, Partition> {
        &self.partitions
    }

    /// The nodes of a partition that may have room for something of this bulk, fullest first.
    pub fn roomier_than(
        &self,
        partition: Name,
        bulk: Bulk,
    ) -> impl DoubleEndedIterator<Item = NodeId> {
        self.partitions.get(&partition).into_iter().flat_map(move |own| own.open.covering(bulk))
    }

    pub fn set_facts(&mut self, id: NodeId, facts: Option<NodeFacts>) {
        self.version += 1;
        let node = &mut self.slots[id.0];
        self.changes.remove(&node.changed_at);
        self.changes.insert(self.version, id);
        node.changed_at = self.version;
        if let Some(old) = node.facts.take() {
            let partition = self.partitions.entry(old.partition).or_default();
            partition.open.remove((node.free.bulk(), id));
            partition.nodes.remove(&id);
            partition.capacity -= &old.allocatable;
            if partition.nodes.is_empty() {
                self.partitions.remove(&old.partition);
            }
            node.free -= &old.allocatable;
            self.lost.insert(id, old.partition);
        }
        if let Some(new) = facts {
            self.lost.remove(&id);
            let partition = self.partitions.entry(new.partition).or_default();
            partition.nodes.insert(id);
            partition.capacity += &new.allocatable;
            let allocatable = new.allocatable.clone();
            node.accelerators = accelerators::among(&allocatable);
            node.facts = Some(new);
            self.change_free(id, |free| *free += &allocatable);
        }
    }

    pub fn change_free(&mut self, id: NodeId, change: impl FnOnce(&mut Resources)) {
        let node = &mut self.slots[id.0];
        let before = node.free.bulk();
        change(&mut node.free);
        if let Some(partition) = node.partition().and_then(|name| self.partitions.get_mut(&name)) {
            partition.open.remove((before, id));
            if node.free.get(*PODS) > 0 {
                partition.open.insert((node.free.bulk(), id));
            }
        }
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.slots[id.0]
    }
}
