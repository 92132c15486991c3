//! Who goes next, and where. Facts come in through `set_*` in any order, [`Engine::decide`] acts on
//! them, and [`Decision`]s come out.

mod audit;
mod census;
mod explain;
mod facts;
mod group;
mod ledger;
mod lines;
mod lone;
mod matching;
mod nodes;
mod pods;
mod queues;
mod reason;
mod repair;
mod repulsions;
mod reserve;
pub mod resources;
mod roster;
mod rules;
mod search;
mod seating;
mod shape;
mod standing;
mod time;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::mem::take;

use rustc_hash::FxHashMap;

pub use explain::Explainer;
pub use facts::*;
pub use queues::QueueReport;
pub use reason::{Reason, UnjudgedRule};
pub use repair::{Loss, Removal};
pub use resources::Resources;
pub use rules::{CORDON, NodeRules};
pub use shape::{Shape, Shapes};
pub use time::Time;

use group::Group;
use ledger::{Holder, Ledger};
use lines::{Line, LineId};
use nodes::NodeId;
use pods::Pod;
use queues::Queues;
use repulsions::Repulsions;
use roster::Roster;
use waiting::{Waiting, Work};

/// Interned text, for names of which a cluster has few.
pub type Name = ustr::Ustr;

/// The work after which a pass yields, so that events and writes are not kept waiting.
const STEPS_PER_PASS: u64 = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The pod holds room. [`Engine::planned_binding`] says where, unless that is withdrawn.
    Bind(PodId),
    /// The pod must go, for as long as [`Engine::removal`] says so.
    Remove(PodId),
    /// The group's reservation, or its reason for waiting, may have changed.
    GroupChanged(GroupId),
    BundlesLost {
        group: GroupId,
        node: Name,
        count: usize,
        loss: Loss,
    },
}

#[derive(Default)]
pub struct Engine {
    ledger: Ledger,
    queues: Queues,
    priority_classes: BTreeMap<Name, PriorityFacts>,
    pods: FxHashMap<PodId, Pod>,
    roster: Roster,
    repulsions: Repulsions,
    lines: FxHashMap<LineId, Line>,
    groups: BTreeMap<GroupId, Group>,
    group_ids: FxHashMap<Key, GroupId>,
    waiting: Waiting,
    chores: Chores,
    decisions: Vec<Decision>,
}

/// What the facts since the last pass call for.
#[derive(Default)]
struct Chores {
    /// Something changed that bears on where all waiting work belongs.
    reroute: bool,
    nodes_to_check: BTreeSet<NodeId>,
    /// Members on a live node whose bundle is not there.
    strays: BTreeSet<PodId>,
    groups_to_seat: BTreeSet<GroupId>,
    a_repair_failed: bool,
    /// Groups to seat again when their queue uses less.
    short_of_quota: BTreeSet<GroupId>,
}

impl Engine {
    /// Decides for a bounded while. Call it again for as long as [`Self::is_busy`].
    pub fn decide(&mut self, now: Time) {
        self.reroute_waiting_work();
        self.drop_lost_bundles();
        self.settle_strays();
        self.waiting.wake_rested(now);

        let mut steps = 0;
        while steps < STEPS_PER_PASS {
            self.wake_for_freed_room();
            steps += if let Some(group) = self.chores.groups_to_seat.pop_first() {
                self.seat_members(group)
            } else if !self.waiting.has_repair_awake() && take(&mut self.chores.a_repair_failed) {
                self.break_standoff()
            } else {
                match self.waiting.next(&self.queues, self.ledger.nodes()) {
                    Some(Work::Line(line)) => self.place_first_of(line),
                    Some(Work::Group(group)) => self.reserve(group, now),
                    None => break,
                }
            };
        }
    }

    pub fn is_busy(&self) -> bool {
        let Chores { reroute, nodes_to_check, strays, groups_to_seat, a_repair_failed, .. } =
            &self.chores;
        *reroute
            || *a_repair_failed
            || !(nodes_to_check.is_empty() && strays.is_empty() && groups_to_seat.is_empty())
            || !self.ledger.freed.nodes.is_empty()
            || self.waiting.has_awake()
    }

    /// When time alone gives it something to decide.
    pub fn next_wake(&self) -> Option<Time> {
        self.waiting.next_wake()
    }

    pub fn take_decisions(&mut self) -> Vec<Decision> {
        take(&mut self.decisions)
    }

    /// None for a node that is deleted or lost.
    pub fn set_node(&mut self, name: Name, facts: Option<NodeFacts>) {
        let node = self.ledger.node_id(name);
        self.chores.nodes_to_check.insert(node);
        if self.ledger.nodes()[node].facts == facts {
            return;
        }
        let partitions = self.ledger.nodes().partitions().keys().copied().collect::<Vec<_>>();
        self.ledger.set_node(node, facts);
        if !self.ledger.nodes().partitions().keys().eq(&partitions) {
            self.queues.mark_all_changed();
        }
        for holder in self.ledger.holders_on(node).collect::<Vec<_>>() {
            if let Holder::Pod(pod) = holder {
                self.withdraw_if_unsent(pod);
                self.refresh(pod);
            }
        }
    }

    pub fn is_live(&self, node: Name) -> bool {
        let nodes = self.ledger.nodes();
        nodes.find(node).is_some_and(|id| nodes[id].facts.is_some())
    }

    pub fn set_queue(&mut self, name: Name, facts: Option<QueueFacts>) {
        if self.queues.set(name, facts) {
            for pod in self.unsent_pods_of(name) {
                self.withdraw_if_unsent(pod);
            }
            self.waiting.wake_queue(name);
            self.ledger.freed.queues.insert(name);
        }
    }

    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) {
        if self.queues.set_namespace(name, labels) {
            self.chores.reroute = true;
            self.waiting.wake_all_in(name);
        }
    }

    pub fn set_priority_class(&mut self, name: Name, facts: Option<PriorityFacts>) {
        let before = match facts {
            Some(facts) => self.priority_classes.insert(name, facts),
            None => self.priority_classes.remove(&name),
        };
        self.chores.reroute |= before != facts;
    }

    pub fn queue_report(&self, name: Name) -> QueueReport {
        self.queues.report(name, &self.ledger)
    }

    /// The queues whose report may have changed since this was last called.
    pub fn take_changed_queues(&mut self) -> BTreeSet<Name> {
        let mut changed = take(&mut self.queues.changed);
        changed.append(&mut self.ledger.charged);
        changed
    }

    fn reroute_waiting_work(&mut self) {
        if take(&mut self.chores.reroute) {
            for pod in self.roster.unrecorded.clone() {
                self.refresh(pod);
            }
            let pending = self.groups.iter().filter(|(_, group)| !group.is_whole());
            for group in pending.map(|(&id, _)| id).collect::<Vec<_>>() {
                self.review_group(group);
            }
        }
    }

    fn wake_for_freed_room(&mut self) {
        let freed = take(&mut self.ledger.freed);
        if !(freed.nodes.is_empty() && freed.queues.is_empty()) {
            self.waiting.wake_for(&freed, self.ledger.nodes());
            self.reseat_for(&freed);
        }
    }
}

/// Removes an item from one of a map's sets, and the set with its last item.
pub fn remove_from<K: Eq + Hash, T: Ord>(map: &mut FxHashMap<K, BTreeSet<T>>, key: &K, item: &T) {
    if map.get_mut(key).is_some_and(|set| set.remove(item) && set.is_empty()) {
        map.remove(key);
    }
}
