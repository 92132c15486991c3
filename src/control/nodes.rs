//! Nodes as time changes them: one that stays unready is lost, and a taint that stays is lasting.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Control;
use crate::engine::{Name, NodeFacts, Time};
use crate::translate::node;
use crate::translate::objects::Node;

/// Only the nodes that time may yet change.
#[derive(Default)]
pub struct Nodes {
    ailing: FxHashMap<Name, Ailing>,
    timers: BTreeSet<(Time, Name)>,
}

struct Ailing {
    facts: NodeFacts,
    unready_since: Option<Time>,
    /// When each passing taint was first seen.
    tainted_since: FxHashMap<Name, Time>,
}

impl Nodes {
    pub fn next_wake(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0)
    }
}

impl Control {
    pub(super) fn apply_node(&mut self, object: &Node, now: Time) {
        let name = Name::from(&object.metadata.name);
        let facts = node::facts(object, &self.settings.partition_label);
        self.guard_node(object);
        let before = self.nodes.ailing.remove(&name);
        // Going from False to Unknown is a transition, but no recovery.
        let earlier = before.as_ref().and_then(|before| before.unready_since);
        let unready_since =
            node::unready_since(object).map(|since| earlier.unwrap_or(since.min(now)));
        let first_seen =
            |key| before.as_ref().and_then(|b| b.tainted_since.get(&key).copied()).unwrap_or(now);
        let passing = facts.taints.iter().filter(|taint| !taint.lasting);
        let tainted_since: FxHashMap<_, _> =
            passing.map(|taint| (taint.key, first_seen(taint.key))).collect();
        if tainted_since.is_empty() {
            return self.set_node(name, Some(facts));
        }
        let deadlines = tainted_since
            .values()
            .chain(&unready_since)
            .map(|&since| since + self.settings.node_lost_after);
        self.nodes
            .timers
            .extend(deadlines.filter(|&deadline| deadline > now).map(|deadline| (deadline, name)));
        self.nodes.ailing.insert(name, Ailing { facts, unready_since, tainted_since });
        self.age_node(name, now);
    }

    pub(super) fn forget_node(&mut self, name: Name) {
        self.nodes.ailing.remove(&name);
        self.guard.forget_node(name);
        self.set_node(name, None);
    }

    pub(super) fn age_nodes(&mut self, now: Time) {
        while let Some(&(time, name)) = self.nodes.timers.first()
            && time <= now
        {
            self.nodes.timers.pop_first();
            self.age_node(name, now);
        }
    }

    fn age_node(&mut self, name: Name, now: Time) {
        let Some(Ailing { facts, unready_since, tainted_since }) = self.nodes.ailing.get(&name)
        else {
            return;
        };
        let is_overdue = |since: &Time| *since + self.settings.node_lost_after <= now;
        let mut facts = facts.clone();
        for taint in &mut facts.taints {
            taint.lasting |= tainted_since.get(&taint.key).is_some_and(is_overdue);
        }
        let is_lost = unready_since.as_ref().is_some_and(is_overdue);
        self.set_node(name, (!is_lost).then_some(facts));
        self.notices.note_change(now);
    }

    fn set_node(&mut self, name: Name, facts: Option<NodeFacts>) {
        if self.engine.is_live(name) != facts.is_some() {
            self.jobs.note_node(name);
        }
        self.engine.set_node(name, facts);
    }
}
