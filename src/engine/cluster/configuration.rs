//! Takes in the objects that administrators own: nodes, queues, namespaces, priority classes and
//! disruption budgets.

use std::mem::take;
use std::rc::Rc;

use itertools::Itertools;

use super::Cluster;
use super::book::Account;
use super::events::ClusterEvent;
use crate::engine::model::{
    BudgetFacts, Key, Labels, Name, NodeFacts, NodeId, PriorityFacts, QueueFacts, Resources,
};

impl Cluster {
    /// None for a node that is deleted or lost.
    pub fn set_node(&mut self, name: &Name, facts: Option<NodeFacts>) {
        let facts = self.with_devices(name, facts);
        let node = self.ledger.node_id(name);
        self.dirty.nodes.insert(node);
        if self.nodes()[node].facts() == facts.as_ref() {
            return;
        }
        let partitions = self.nodes().partitions().keys().cloned().collect_vec();
        self.revoke_nominations_on(node);
        self.ledger.set_node(node, facts);
        self.events.push(ClusterEvent::NodeChanged);
        self.locality.mark_all_stale();
        if !self.nodes().partitions().keys().eq(&partitions) {
            self.note_all_queues_changed();
        }
        for pod in self.ledger.pods_on(node).collect_vec() {
            self.withdraw_if_unsent(pod);
            self.refresh(pod);
        }
    }

    pub fn is_live(&self, node: &Name) -> bool {
        self.nodes().facts_of(node).is_some()
    }

    /// Forgets a node that is gone and holds nothing.
    pub fn forget_node_if_unused(&mut self, node: NodeId) {
        self.ledger.forget_if_unused(node);
    }

    pub fn set_queue(&mut self, name: &Name, facts: Option<QueueFacts>) {
        self.counts.note_changed(name);
        if facts.is_none() {
            self.borrowings.forget_queue(name);
        }
        if self.queues.set(name, facts) {
            self.implied_cuts = Default::default();
            self.follow_tree();
            self.dirty.queues.insert(name.clone());
            self.dirty.routing = true;
            self.locality.mark_all_stale();
        }
    }

    /// Takes up the children that a queue's status records. What a deleted child still runs is charged
    /// to that queue.
    pub fn adopt_children(&mut self, parent: &Name, children: impl Iterator<Item = Name>) {
        if self.queues.adopt(parent, children) {
            self.follow_tree();
            self.dirty.queues.insert(parent.clone());
        }
    }

    fn follow_tree(&mut self) {
        if !Rc::ptr_eq(self.queues.tree(), self.ledger.tree()) {
            self.revoke_all_nominations();
            self.ledger.set_tree(self.queues.tree().clone());
        }
    }

    /// None for a namespace that is deleted. Returns whether anything changed.
    pub fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) -> bool {
        if labels.is_none() {
            self.events.push(ClusterEvent::NamespaceDeleted(name.clone()));
        }
        let is_changed = self.queues.set_namespace(name, labels);
        if is_changed {
            self.dirty.routing = true;
            self.dirty.profiles |= self.terms.any_selects_by_namespace_labels();
            self.locality.mark_all_stale();
            self.events.push(ClusterEvent::NamespaceChanged(name.clone()));
        }
        is_changed
    }

    pub fn set_priority_class(&mut self, name: Name, facts: Option<PriorityFacts>) {
        let before = match facts {
            Some(facts) => self.priority_classes.insert(name.clone(), facts),
            None => self.priority_classes.remove(&name),
        };
        if before != facts {
            self.dirty.routing = true;
            self.refresh_pods_bumped_to(&name);
        }
    }

    /// None for a disruption budget that is deleted, or selects nothing.
    pub fn set_disruption_budget(&mut self, key: Key, facts: Option<BudgetFacts>) {
        if self.disruption_budgets.set(key, facts) {
            // Preemptors that found no victims look again when the version has changed.
            self.ledger.bump_version();
        }
    }

    /// Moves pending pods and groups to where the present queues, namespaces and priority classes put
    /// them. Returns whether a queue's spec has changed.
    pub fn reroute(&mut self) -> bool {
        let changed = take(&mut self.dirty.queues);
        for pod in self.unsent_pods_under(&changed) {
            self.withdraw_if_unsent(pod);
        }
        if take(&mut self.dirty.routing) {
            for pod in self.pod_index.unrecorded().collect_vec() {
                self.refresh_settings(pod);
                self.refresh(pod);
            }
            for group in self.groups.keys().copied().collect_vec() {
                self.review_group(group);
            }
        }
        if !changed.is_empty() {
            self.revoke_nominations_in_closed_partitions();
        }
        if self.review_overcommitment(!changed.is_empty()) || !changed.is_empty() {
            self.note_all_queues_changed();
        }
        !changed.is_empty()
    }

    fn note_all_queues_changed(&mut self) {
        self.queues.names().for_each(|queue| self.counts.note_changed(queue));
    }

    /// What a queue uses in a partition, less what is leaving.
    pub fn staying(&self, queue: &Name, partition: &Name) -> Resources {
        let (books, account) = (self.ledger.books(), Account::queue(queue, Some(partition)));
        books.all.get(&account).beyond(books.leaving.get(&account))
    }
}
