//! The nodes and their free capacity, indexed so that a search skips those that are too full.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::book::Book;
use super::free_capacity_index::FreeCapacityIndex;
use crate::engine::model::{
    Bulk, Fingerprint, MaintenanceWindow, NOTHING, Name, NodeFacts, NodeId, NodesVersion, PODS,
    Resources, Time, check_index, is_accelerator,
};

#[derive(Clone, Debug)]
pub struct Node {
    name: Name,
    facts: Option<NodeFacts>,
    free: Resources,
    accelerators: SmallVec<[Name; 1]>,
    /// The version of [`Nodes`] at which the node's facts last changed.
    changed_at: u64,
}

impl Node {
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// None while the node is lost, deleted, or known only from what is bound to it.
    pub fn facts(&self) -> Option<&NodeFacts> {
        self.facts.as_ref()
    }

    /// The free capacity, which is negative where the node is overbooked.
    pub fn free(&self) -> &Resources {
        &self.free
    }

    /// The node's resources that are GPUs or the like.
    pub fn accelerators(&self) -> &[Name] {
        &self.accelerators
    }

    pub fn partition(&self) -> Option<&Name> {
        self.facts.as_ref().map(|facts| &facts.partition)
    }

    pub fn label(&self, key: &Name) -> Option<&Name> {
        self.facts.as_ref()?.label(key)
    }

    /// Whether [`Nodes::with_free`] includes this node.
    pub fn has_free(&self, bulk: Bulk) -> bool {
        self.free.get(&PODS) > 0 && self.free.bulk().covers(bulk)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    nodes: BTreeSet<NodeId>,
    capacity: Resources,
    /// The nodes that have a free pod slot.
    open: FreeCapacityIndex,
}

impl Partition {
    pub fn nodes(&self) -> &BTreeSet<NodeId> {
        &self.nodes
    }
}

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    table: Slab<Node>,
    /// Keyed by plain text, since the extender is asked about thousands of names that are not interned.
    by_name: FxHashMap<Box<str>, NodeId>,
    partitions: BTreeMap<Name, Partition>,
    version: NodesVersion,
    /// Each node, under the version at which it last changed.
    changes: BTreeMap<u64, NodeId>,
    /// The partition that each lost node was last seen in.
    lost: BTreeMap<NodeId, Name>,
    /// The live nodes that have each maintenance window.
    windows: BTreeMap<MaintenanceWindow, BTreeSet<NodeId>>,
}

impl Nodes {
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub fn facts_of(&self, name: &str) -> Option<&NodeFacts> {
        self[self.find(name)?].facts()
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.table.get(id.0)
    }

    /// The partition in which a node's pods are charged: its own or, while it is lost, its last.
    pub fn last_partition(&self, id: NodeId) -> Option<&Name> {
        self[id].partition().or_else(|| self.lost.get(&id))
    }

    /// The partitions that have nodes, lost ones included. A partition may come several times.
    pub fn charged_partitions(&self) -> impl Iterator<Item = &Name> {
        self.partitions.keys().chain(self.lost.values())
    }

    pub fn window_on(&self, id: NodeId) -> Option<MaintenanceWindow> {
        self.get(id)?.facts()?.maintenance
    }

    /// The maintenance windows that are not over at this time, each once, the first to begin first.
    pub fn windows_after(&self, time: Time) -> impl Iterator<Item = MaintenanceWindow> + Clone {
        self.windows.keys().copied().filter(move |window| !window.is_over_at(time))
    }

    pub(super) fn with_windows(&self) -> impl Iterator<Item = NodeId> {
        self.windows.values().flatten().copied()
    }

    pub fn version(&self) -> NodesVersion {
        self.version
    }

    pub fn changed_since(&self, version: u64) -> impl Iterator<Item = (NodeId, &Node)> {
        self.changes.range(version + 1..).map(|(_, &id)| (id, &self[id]))
    }

    pub fn live(&self) -> impl Iterator<Item = (NodeId, &Node, &NodeFacts)> {
        self.table.iter().filter_map(|(id, node)| Some((NodeId(id), node, node.facts()?)))
    }

    /// The partitions that have live nodes.
    pub fn partitions(&self) -> &BTreeMap<Name, Partition> {
        &self.partitions
    }

    /// The allocatable resources of a partition's nodes together.
    pub fn capacity_of(&self, partition: &Name) -> &Resources {
        self.partitions.get(partition).map_or(&NOTHING, |own| &own.capacity)
    }

    /// The nodes of a partition that have a free pod slot and at least this much free, fullest first.
    pub fn with_free<'a>(
        &'a self,
        partition: &Name,
        bulk: Bulk,
    ) -> impl DoubleEndedIterator<Item = NodeId> + use<'a> {
        self.partitions.get(partition).into_iter().flat_map(move |own| own.open.covering(bulk))
    }

    /// The id of the node of this name, which need not have been seen yet.
    pub(super) fn id(&mut self, name: &Name) -> NodeId {
        self.find(name).unwrap_or_else(|| {
            let (free, accelerators) = Default::default();
            let node = Node { name: name.clone(), facts: None, free, accelerators, changed_at: 0 };
            let id = NodeId(self.table.insert(node));
            self.by_name.insert(name.as_str().into(), id);
            id
        })
    }

    pub(super) fn branch(&mut self, branch: Fingerprint) {
        self.version.branch = branch.with(self.version.changes);
    }

    pub(super) fn forget(&mut self, id: NodeId) {
        let node = self.table.remove(id.0);
        debug_assert!(node.free.is_empty(), "node {} is forgotten with a hold on it", node.name);
        self.by_name.remove(node.name.as_str());
        self.changes.remove(&node.changed_at);
        self.lost.remove(&id);
    }

    pub(super) fn set_facts(&mut self, id: NodeId, facts: Option<NodeFacts>) {
        self.version.changes += 1;
        let node = &mut self.table[id.0];
        self.changes.remove(&node.changed_at);
        self.changes.insert(self.version.changes, id);
        node.changed_at = self.version.changes;
        if let Some(old) = node.facts.take() {
            let partition = self.partitions.entry(old.partition.clone()).or_default();
            partition.open.remove((node.free.bulk(), id));
            partition.nodes.remove(&id);
            partition.capacity -= &old.allocatable;
            if partition.nodes.is_empty() {
                self.partitions.remove(&old.partition);
            }
            node.free -= &old.allocatable;
            if let Some(window) = old.maintenance
                && self
                    .windows
                    .get_mut(&window)
                    .is_some_and(|nodes| nodes.remove(&id) && nodes.is_empty())
            {
                self.windows.remove(&window);
            }
            self.lost.insert(id, old.partition);
        }
        if let Some(new) = facts {
            self.lost.remove(&id);
            let partition = self.partitions.entry(new.partition.clone()).or_default();
            partition.nodes.insert(id);
            partition.capacity += &new.allocatable;
            if let Some(window) = new.maintenance {
                self.windows.entry(window).or_default().insert(id);
            }
            let allocatable = new.allocatable.clone();
            node.accelerators =
                allocatable.names().filter(|own| is_accelerator(own)).cloned().collect();
            node.facts = Some(new);
            self.change_free(id, |free| *free += &allocatable);
        }
    }

    pub(super) fn change_free(&mut self, id: NodeId, change: impl FnOnce(&mut Resources)) {
        let node = &mut self.table[id.0];
        let before = node.free.bulk();
        change(&mut node.free);
        if let Some(partition) = node.partition().and_then(|name| self.partitions.get_mut(name)) {
            partition.open.remove((before, id));
            if node.free.get(&PODS) > 0 {
                partition.open.insert((node.free.bulk(), id));
            }
        }
    }

    /// Checks each node's free capacity against what is `held`, and the indexes against the nodes.
    pub(super) fn audit(&self, held: &Book) -> Result<(), String> {
        for (id, node) in self.table.iter().map(|(id, node)| (NodeId(id), node)) {
            let mut free = node.facts().map(|facts| facts.allocatable.clone()).unwrap_or_default();
            free -= held.on(id);
            check_index("free capacity", &node.free, &free)?;
            check_index("nodes by name", &self.find(&node.name), &Some(id))?;
        }
        check_index("node names", &self.by_name.len(), &self.count())?;
        let with_windows = self.live().filter_map(|(id, _, facts)| Some((facts.maintenance?, id)));
        let with_windows = with_windows.sorted().map(|(_, id)| id).collect_vec();
        check_index("nodes by window", &self.with_windows().collect_vec(), &with_windows)?;
        let recount = self.live().into_group_map_by(|(.., facts)| &facts.partition);
        let names = recount.keys().copied().sorted().collect_vec();
        check_index("partitions", &self.partitions.keys().collect_vec(), &names)?;
        recount.into_iter().try_for_each(|(name, nodes)| {
            let partition = &self.partitions[name];
            let mut capacity = Resources::default();
            nodes.iter().for_each(|(.., facts)| capacity += &facts.allocatable);
            let open = nodes.iter().filter(|(_, node, _)| node.has_free(Bulk::default()));
            let open = open.sorted_by_key(|(id, node, _)| (node.free.bulk(), *id)).map(|own| own.0);
            let indexed = self.with_free(name, Bulk::default()).collect_vec();
            check_index("open nodes", &indexed, &open.collect())?;
            check_index("capacity", &partition.capacity, &capacity)?;
            check_index(
                "nodes by partition",
                &partition.nodes,
                &nodes.iter().map(|own| own.0).collect(),
            )
        })
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.table[id.0]
    }
}
