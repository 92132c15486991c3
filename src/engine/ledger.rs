//! Who holds which room. Nodes' free room and queues' usage change only through the ledger.
//!
//! A pod holds its whole size, member or not, and a bundle holds what its members leave idle. So
//! nothing is counted twice, and a member is still charged when its group is gone.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::nodes::{NodeId, Nodes};
use super::{BundleId, GroupId, Name, NodeFacts, PodId, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// Bound, or with its binding on the way.
    Pod(PodId),
    Bundle(GroupId, BundleId),
    /// A bundle that its group has given up, while the group's stored status still claims it.
    Vacated(GroupId, usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub node: NodeId,
    pub room: Resources,
    /// Charged in the node's partition, unless the node is lost.
    pub queue: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub total: Resources,
    pub by_partition: BTreeMap<Name, Resources>,
}

/// Where room and quota came free since this was last taken.
#[derive(Debug, Default)]
pub struct Freed {
    pub nodes: BTreeSet<NodeId>,
    pub queues: BTreeSet<Name>,
}

/// Holds that a trial took out, until it puts them back.
#[must_use]
pub struct Lifted(Vec<(Holder, Hold)>);

#[derive(Debug, Default)]
pub struct Ledger {
    nodes: Nodes,
    holds: FxHashMap<Holder, Hold>,
    on_node: FxHashMap<NodeId, BTreeSet<Holder>>,
    usage: FxHashMap<Name, Usage>,
    nothing: Resources,
    pub freed: Freed,
    /// Queues whose usage changed since this was last taken.
    pub charged: BTreeSet<Name>,
}

impl Ledger {
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn node_id(&mut self, name: Name) -> NodeId {
        self.nodes.id(name)
    }

    pub fn usage(&self, queue: Name) -> Option<&Usage> {
        self.usage.get(&queue)
    }

    pub fn all_usage(&self) -> impl Iterator<Item = (Name, &Usage)> {
        self.usage.iter().map(|(&queue, usage)| (queue, usage))
    }

    /// What a queue uses in one partition, or in all.
    pub fn used(&self, queue: Name, partition: Option<Name>) -> &Resources {
        let used = self.usage(queue).and_then(|usage| match partition {
            Some(partition) => usage.by_partition.get(&partition),
            None => Some(&usage.total),
        });
        used.unwrap_or(&self.nothing)
    }

    pub fn hold(&self, holder: Holder) -> Option<&Hold> {
        self.holds.get(&holder)
    }

    pub fn holders_on(&self, node: NodeId) -> impl Iterator<Item = Holder> + '_ {
        self.on_node.get(&node).into_iter().flatten().copied()
    }

    /// Changes a node. Its charges follow it to its new partition, or lapse while it is lost.
    pub fn set_node(&mut self, node: NodeId, facts: Option<NodeFacts>) {
        let lifted = self.lift(self.holders_on(node).collect::<Vec<_>>());
        for queue in lifted.0.iter().filter_map(|(_, hold)| hold.queue) {
            self.freed.queues.insert(queue);
            self.charged.insert(queue);
        }
        self.nodes.set_facts(node, facts);
        self.restore(lifted);
        self.freed.nodes.insert(node);
    }

    /// Drops a node that is gone and holds nothing, so that its id can be used again.
    pub fn forget_if_unused(&mut self, node: NodeId) {
        let is_gone = self.nodes.get(node).is_some_and(|node| node.facts.is_none());
        if is_gone && !self.on_node.contains_key(&node) {
            self.nodes.forget(node);
        }
    }

    pub fn take(&mut self, holder: Holder, hold: Hold) {
        if let Some(old) = self.remove(holder) {
            let only_grows =
                (old.node, old.queue) == (hold.node, hold.queue) && old.room.fits_in(&hold.room);
            if !only_grows {
                self.note_freed(&old);
            }
        }
        self.charged.extend(hold.queue);
        self.insert(holder, hold);
    }

    pub fn release(&mut self, holder: Holder) {
        if let Some(old) = self.remove(holder) {
            self.note_freed(&old);
        }
    }

    /// Starts a trial without these holders. It wakes nothing, and [`Self::restore`] undoes it.
    pub fn lift(&mut self, holders: impl IntoIterator<Item = Holder>) -> Lifted {
        let lifted = holders.into_iter().filter_map(|holder| Some((holder, self.remove(holder)?)));
        Lifted(lifted.collect())
    }

    pub fn restore(&mut self, lifted: Lifted) {
        for (holder, hold) in lifted.0 {
            self.insert(holder, hold);
        }
    }

    fn note_freed(&mut self, hold: &Hold) {
        self.freed.nodes.insert(hold.node);
        self.freed.queues.extend(hold.queue);
        self.charged.extend(hold.queue);
    }

    fn insert(&mut self, holder: Holder, hold: Hold) {
        self.nodes.change_free(hold.node, |free| *free -= &hold.room);
        self.change_usage(&hold, |used| *used += &hold.room);
        self.on_node.entry(hold.node).or_default().insert(holder);
        self.holds.insert(holder, hold);
    }

    fn remove(&mut self, holder: Holder) -> Option<Hold> {
        let hold = self.holds.remove(&holder)?;
        self.nodes.change_free(hold.node, |free| *free += &hold.room);
        self.change_usage(&hold, |used| *used -= &hold.room);
        super::remove_from(&mut self.on_node, &hold.node, &holder);
        Some(hold)
    }

    fn change_usage(&mut self, hold: &Hold, change: impl Fn(&mut Resources)) {
        let (Some(queue), Some(partition)) = (hold.queue, self.nodes[hold.node].partition()) else {
            return;
        };
        let usage = self.usage.entry(queue).or_default();
        change(&mut usage.total);
        change(usage.by_partition.entry(partition).or_default());
        usage.by_partition.retain(|_, used| !used.is_empty());
        if usage.total.is_empty() {
            self.usage.remove(&queue);
        }
    }
}
