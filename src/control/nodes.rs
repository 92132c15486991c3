//! Nodes as time changes them: one that stays unready is lost, and a taint that stays is lasting.
//! During an outage that time stands still, since silence then says little about any one node.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::events::Severity;
use super::{Control, Target};
use crate::engine::{Name, NodeFacts, Time, set_entry};
use crate::translate::node::{self, Readiness};
use crate::translate::objects::{Kind, Node};
use crate::translate::{maintenance, suspicion};

#[derive(Default)]
pub struct Nodes {
    /// Since when each Ready node has been Ready.
    ready: FxHashMap<Name, Time>,
    /// Since when each other node has not been Ready.
    unready: FxHashMap<Name, Time>,
    /// The nodes that may yet become lost, or whose taints may become lasting.
    unhealthy: FxHashMap<Name, Unhealthy>,
    timers: BTreeSet<(Time, Name)>,
    clock: Clock,
    /// For each node whose maintenance annotation is malformed, the problem that its event has told of.
    window_problems: FxHashMap<Name, String>,
}

/// The clock by which nodes are lost.
#[derive(Clone, Copy, Default, PartialEq)]
enum Clock {
    /// Not all nodes have been seen yet.
    #[default]
    Unstarted,
    /// Silence before this time does not count.
    RunningSince(Time),
    StoppedByOutage,
}

struct Unhealthy {
    /// The node's facts, in which the taints that have become lasting are marked so.
    facts: NodeFacts,
    /// When each passing taint was first seen.
    tainted_since: FxHashMap<Name, Time>,
    is_lost: bool,
}

/// More than half of the nodes, and more than one, are not Ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outage {
    pub unready: usize,
    pub nodes: usize,
}

impl Nodes {
    pub fn next_wake(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0)
    }

    pub fn is_unready(&self, node: &Name) -> bool {
        self.unready.contains_key(node)
    }

    pub fn count(&self) -> usize {
        self.ready.len() + self.unready.len()
    }

    /// How many more nodes would have to be not Ready for an outage.
    fn short_of_outage(&self) -> usize {
        (self.count() / 2 + 1).max(2).saturating_sub(self.unready.len())
    }

    /// When the last outage ended, going by when the nodes that are Ready became so.
    fn end_of_last_outage(&self) -> Option<Time> {
        let mut latest_first = self.ready.values().copied().sorted().rev();
        latest_first.nth(self.short_of_outage().checked_sub(1)?)
    }

    /// Stops the clock when an outage begins, and starts it afresh when one ends.
    fn review_clock(&mut self, now: Time) {
        let since = match self.clock {
            _ if self.short_of_outage() == 0 => return self.clock = Clock::StoppedByOutage,
            Clock::RunningSince(_) => return,
            Clock::Unstarted => self.end_of_last_outage().unwrap_or_default(),
            Clock::StoppedByOutage => now,
        };
        self.clock = Clock::RunningSince(since);
        self.timers.extend(self.unhealthy.keys().map(|name| (now, name.clone())));
    }
}

impl Control {
    pub fn outage(&self) -> Option<Outage> {
        let (unready, nodes) = (self.nodes.unready.len(), self.nodes.count());
        (self.nodes.clock == Clock::StoppedByOutage).then_some(Outage { unready, nodes })
    }

    pub(super) fn apply_node(&mut self, object: &Node, now: Time) {
        let name = Name::from(&object.metadata.name);
        let mut facts = node::facts(object, &self.settings.partition_label);
        self.guard_node(object);
        self.note_node_marks(object);
        self.suspects.note_stored(&name, suspicion::read(&object.metadata));
        self.check_window(object, now);
        let nodes = &mut self.nodes;
        nodes.ready.remove(&name);
        let earlier = nodes.unready.remove(&name);
        match node::readiness(object) {
            Readiness::Ready(since) => nodes.ready.insert(name.clone(), since.min(now)),
            // Going from False to Unknown is a transition, but no recovery.
            Readiness::NotReady(since) => {
                nodes.unready.insert(name.clone(), earlier.unwrap_or(since.min(now)))
            }
        };
        let is_unready = nodes.is_unready(&name);
        if earlier.is_some() != is_unready {
            self.jobs.note_node(&name);
        }
        if is_unready && earlier.is_none() {
            self.excuse_peers_of(&name, now);
        }
        let nodes = &mut self.nodes;
        let before = nodes.unhealthy.remove(&name);
        let mut tainted_since = FxHashMap::default();
        for taint in facts.taints.iter_mut().filter(|taint| !taint.lasting) {
            let seen = before.as_ref().and_then(|before| before.tainted_since.get(&taint.key));
            tainted_since.insert(taint.key.clone(), seen.copied().unwrap_or(now));
            let mut old_taints = before.iter().flat_map(|before| &before.facts.taints);
            taint.lasting = old_taints.any(|old| old.key == taint.key && old.lasting);
        }
        let is_lost = before.is_some_and(|own| own.is_lost) && nodes.unready.contains_key(&name);
        if !tainted_since.is_empty() {
            nodes
                .unhealthy
                .insert(name.clone(), Unhealthy { facts: facts.clone(), tainted_since, is_lost });
            // Whether this is an outage shows only once the rest of the batch has been seen.
            nodes.timers.insert((now, name.clone()));
        }
        self.set_node(&name, (!is_lost).then_some(facts));
    }

    fn check_window(&mut self, Node { metadata, .. }: &Node, now: Time) {
        let problem = maintenance::window(metadata).err();
        let is_new =
            set_entry(&mut self.nodes.window_problems, Name::from(&metadata.name), problem.clone());
        if let Some(problem) = problem.filter(|_| is_new) {
            let message = format!("Invalid {problem}. The node has no maintenance window.");
            self.record_event(
                Target::new(Kind::Node, metadata),
                Severity::Warning,
                "InvalidAnnotation",
                message,
                now,
            );
        }
    }

    pub(super) fn forget_node(&mut self, name: &Name) {
        self.nodes.ready.remove(name);
        self.nodes.unready.remove(name);
        self.nodes.unhealthy.remove(name);
        self.guard.forget_node(name);
        self.kept_nodes.forget_node(name);
        self.suspects.forget_node(name);
        self.nodes.window_problems.remove(name);
        self.set_node(name, None);
    }

    pub(super) fn age_nodes(&mut self, now: Time) {
        self.nodes.review_clock(now);
        let Clock::RunningSince(start) = self.nodes.clock else {
            return self.nodes.timers.clear();
        };
        while self.nodes.timers.first().is_some_and(|&(time, _)| time <= now)
            && let Some((_, name)) = self.nodes.timers.pop_first()
        {
            self.age_node(&name, start, now);
        }
    }

    fn age_node(&mut self, name: &Name, clock_start: Time, now: Time) {
        let Nodes { unhealthy, unready, timers, .. } = &mut self.nodes;
        let Some(Unhealthy { facts, tainted_since, is_lost }) = unhealthy.get_mut(name) else {
            return;
        };
        let deadline = |since: &Time| clock_start.max(*since) + self.settings.node_lost_after;
        let is_overdue = |since: &Time| deadline(since) <= now;
        for taint in &mut facts.taints {
            taint.lasting |= tainted_since.get(&taint.key).is_some_and(is_overdue);
        }
        *is_lost |= unready.get(name).is_some_and(is_overdue);
        let deadlines = tainted_since.values().chain(unready.get(name)).map(deadline);
        timers.extend(deadlines.filter(|&time| time > now).map(|time| (time, name.clone())));
        let facts = (!*is_lost).then(|| facts.clone());
        self.set_node(name, facts);
        self.reasons.note_change(now);
    }

    fn set_node(&mut self, name: &Name, facts: Option<NodeFacts>) {
        if self.engine.cluster().is_live(name) != facts.is_some() {
            self.jobs.note_node(name);
        }
        let before = self.engine.cluster().nodes().version();
        self.engine.set_node(name, facts);
        if self.engine.cluster().nodes().version() != before {
            self.gangs.guess_again();
        }
    }
}
