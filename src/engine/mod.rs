//! Who goes next, where, and at whose cost. Facts come in through `set_*` in any order,
//! [`Engine::decide`] acts on them, and [`Decision`]s come out.

mod accelerators;
mod advice;
mod allowance;
mod arrange;
mod audit;
mod book;
mod census;
mod choice;
mod clearing;
mod confinement;
mod crowding;
mod demand;
mod digest;
mod earmarks;
mod expiry;
mod explain;
mod facts;
mod flaw;
mod group;
mod groups;
mod id_map;
mod idle;
mod late;
mod ledger;
mod lines;
mod locality;
mod lone;
mod matching;
mod name;
mod news;
mod nodes;
mod order;
mod pace;
mod peers;
mod places;
mod pods;
mod position;
mod preempt;
mod promise;
mod queues;
mod ranks;
mod ration;
mod reason;
mod removal;
mod repair;
mod report;
mod reserve;
pub mod resources;
mod resume;
mod roster;
mod rules;
mod search;
mod seating;
mod setback;
mod shape;
mod shelf;
mod spare;
mod standing;
mod storage;
mod strangers;
mod strays;
mod survey;
mod tallies;
mod tasks;
mod time;
mod tree;
mod trial;
mod turn;
mod vacated;
mod verdicts;
mod waiting;
mod want;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::mem::take;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use advice::{Advisor, Change, Holding, Occupant, Remedy, Subject};
pub use census::Objection;
pub use confinement::Confinement;
pub use earmarks::{EarmarkReport, Venue};
pub use explain::Explainer;
pub use facts::*;
pub use flaw::Flaw;
pub use idle::{IdleBundle, Shortfall};
pub use locality::{Locality, MOST_INPUT_NODES};
pub use name::Name;
pub use peers::{Badge, Clash, CountedNodes, PeerRules, PodSelector, Reach, Role, Term};
pub use places::{Place, ToldPlace};
pub use reason::Reason;
pub use removal::{Removal, Surrender};
pub use repair::Loss;
pub use report::QueueReport;
pub use resources::Resources;
pub use rules::{CORDON, HOSTNAME, Mismatch, NodeRules, ZONE};
pub use shape::{Shape, Shapes};
pub use storage::{Supply, facts::*};
pub use strangers::{Arrival, Closure, Gate, Stranger};
pub use survey::{NodeSurvey, Siting};
pub use tasks::{JobFacts, JobId, StageFacts, StageId};
pub use time::{Ending, Lifetime, Time, doubled};
pub use wording::sentence;

use book::Account;
use earmarks::Earmarks;
use group::Group;
use id_map::IdMap;
use ledger::{Holder, Ledger};
use lines::{Line, LineId};
use locality::LocalityClocks;
use news::News;
use nodes::NodeId;
use order::Branch;
use pace::Pace;
use peers::Terms;
use pods::Pod;
use preempt::{Budgets, Claims};
use queues::Queues;
use ration::Ration;
use roster::Roster;
use storage::{Storage, VolumeWait};
use strangers::Nominees;
use tallies::Tallies;
use tasks::{Jobs, Slots};
use waiting::{Trait, Urgency, Waiting, Work};

/// The work after which a pass yields, so that events and writes are not kept waiting.
const STEPS_PER_PASS: u64 = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The pod holds room. [`Engine::planned_binding`] says where, unless that is withdrawn.
    Bind(PodId),
    /// The pod must go, for as long as [`Engine::removal`] says so.
    Remove(PodId),
    /// A volume or a node is chosen for the claim. [`Engine::supply`] says which.
    Supply(Key),
    GaveUp(GroupId, Surrender),
    /// The group's reservation, or its reason for waiting, may have changed.
    GroupChanged(GroupId),
    BundlesLost {
        group: GroupId,
        node: Name,
        count: usize,
        loss: Loss,
    },
}

#[derive(Clone, Default)]
pub struct Engine {
    /// As of the last pass.
    now: Time,
    ledger: Ledger,
    queues: Queues,
    tallies: Tallies,
    priority_classes: BTreeMap<Name, PriorityFacts>,
    budgets: Budgets,
    pods: IdMap<PodId, Box<Pod>>,
    roster: Roster,
    terms: Terms,
    storage: Storage,
    awaiting_volumes: BTreeMap<PodId, VolumeWait>,
    lines: FxHashMap<LineId, Line>,
    groups: BTreeMap<GroupId, Group>,
    group_ids: FxHashMap<Key, GroupId>,
    /// Groups whose deletion is under way, each with how many bundles it has vacated.
    retired: FxHashMap<GroupId, usize>,
    /// The members of vacated bundles, each with its bundle's hold.
    vacating: FxHashMap<PodId, Holder>,
    expiries: BTreeSet<(Time, GroupId)>,
    jobs: Jobs,
    slots: Slots,
    locality: LocalityClocks,
    waiting: Waiting,
    order: Branch,
    news: News,
    earmarks: Earmarks,
    claims: Claims,
    nominees: Nominees,
    chores: Chores,
    /// The steps of this pass.
    spent: u64,
    /// For the searches of this turn.
    steps_left: u64,
    /// Until when each namespace gets only short searches, after a long one that failed.
    resting: FxHashMap<Name, Time>,
    /// For each namespace that has had heavy groups.
    rations: FxHashMap<Name, Ration>,
    /// For victims and promises: roughly a tenth of a core.
    pace: Pace<500>,
    decisions: Vec<Decision>,
}

/// What the facts and decisions so far call for.
#[derive(Clone, Default)]
struct Chores {
    /// Something changed that bears on where all waiting work belongs.
    reroute: bool,
    /// Terms may select other pods than before.
    reprofile: bool,
    pods_with_claims: BTreeSet<PodId>,
    nodes_to_check: BTreeSet<NodeId>,
    /// Members on a live node that have no seat there.
    strays: BTreeSet<PodId>,
    /// Those whose bundle no longer fits beside other work.
    strays_short_of_room: BTreeSet<PodId>,
    groups_to_tend: BTreeSet<GroupId>,
    a_repair_failed: bool,
    /// Groups to seat again when their queue uses less.
    short_of_quota: BTreeSet<GroupId>,
    /// Groups to seat again when other pods or volumes change.
    with_clashes: BTreeSet<GroupId>,
    /// Work that had an earmark under the last leader.
    earmarks_to_resume: BTreeMap<Subject, Vec<Venue>>,
    /// Earmarks that have been given up.
    vacant_venues: BTreeSet<Venue>,
    /// The queues whose facts have changed.
    queues_changed: FxHashSet<Name>,
    /// What fences kept back before they last moved.
    old_fences: Vec<Account>,
    /// The ledger's version when sleepers were last looked over.
    looked_over: u64,
    /// When the pace lets some work look for victims again.
    preemptors_due: BTreeSet<Time>,
}

impl Engine {
    /// The nodes that share a value of this label are a rack.
    pub fn new(rack_label: Name) -> Self {
        let mut engine = Self::default();
        engine.locality.rack_label = rack_label;
        engine
    }

    /// Decides for a bounded while. Call it again for as long as [`Self::is_busy`].
    pub fn decide(&mut self, now: Time) {
        (self.now, self.spent) = (now, 0);
        self.reprofile_all();
        self.review_volumes();
        self.reroute_waiting_work();
        self.drop_lost_bundles();
        self.resume_earmarks();
        self.ring_alarms();
        self.review_vicinities();
        self.pass_on_slots();
        while self.spent < STEPS_PER_PASS {
            self.spent += 1;
            self.settle_strays();
            self.order_tasks();
            self.wake_sleepers();
            if let Some(group) = self.chores.groups_to_tend.pop_first() {
                self.keep_time(group);
                self.seat_members(group);
            } else if !self.take_next_turn()
                && self.chores.pods_with_claims.is_empty()
                && !self.look_over_sleepers()
            {
                break;
            }
            self.review_volumes();
        }
    }

    pub fn is_busy(&self) -> bool {
        let Chores { nodes_to_check, strays, groups_to_tend, .. } = &self.chores;
        let Chores { reroute, reprofile, a_repair_failed, .. } = self.chores;
        [reroute, reprofile, a_repair_failed].contains(&true)
            || !self.chores.old_fences.is_empty()
            || !(self.chores.queues_changed.is_empty() && self.chores.vacant_venues.is_empty())
            || !(nodes_to_check.is_empty() && strays.is_empty() && groups_to_tend.is_empty())
            || self.chores.looked_over != self.ledger.version
            || self.waiting.has_awake()
            || !self.news.is_empty()
            || !self.chores.pods_with_claims.is_empty()
            || !self.ledger.freed.is_empty()
    }

    /// When time alone gives it something to decide.
    pub fn next_wake(&self) -> Option<Time> {
        let expiry = self.expiries.first().map(|expiry| expiry.0);
        let preemption = self.chores.preemptors_due.first().copied();
        let for_tasks = [self.slots.next_wake(), self.locality.next_wake()];
        [self.waiting.next_wake(), expiry, preemption, self.next_volume_deadline()]
            .into_iter()
            .chain(for_tasks)
            .chain(self.rations.values().map(Ration::next_wake))
            .flatten()
            .min()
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
        self.revoke_claims(Some(node));
        self.ledger.set_node(node, facts);
        self.order.forget();
        self.locality.is_stale = true;
        if !self.ledger.nodes().partitions().keys().eq(&partitions) {
            self.report_all_queues();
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
        nodes.find(&node).is_some_and(|id| nodes[id].facts.is_some())
    }

    pub fn set_queue(&mut self, name: Name, facts: Option<QueueFacts>) {
        self.tallies.changed.insert(name);
        if self.queues.set(name, facts) {
            self.follow_tree();
            self.chores.queues_changed.insert(name);
            (self.chores.reroute, self.locality.is_stale) = (true, true);
        }
    }

    /// Takes up the children that a queue's status records. The work of those that have been deleted
    /// is still charged to it.
    pub fn adopt_children(&mut self, parent: Name, children: impl Iterator<Item = Name>) {
        if self.queues.adopt(parent, children) {
            self.follow_tree();
            self.chores.queues_changed.insert(parent);
        }
    }

    fn follow_tree(&mut self) {
        if !Rc::ptr_eq(self.queues.tree(), self.ledger.tree()) {
            self.revoke_claims(None);
            self.ledger.set_tree(self.queues.tree().clone());
        }
    }

    /// Returns whether anything changed.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) -> bool {
        if labels.is_none() {
            self.rations.remove(&name);
        }
        let is_changed = self.queues.set_namespace(name, labels);
        if is_changed {
            (self.chores.reroute, self.locality.is_stale) = (true, true);
            self.chores.reprofile |= self.terms.any_selects_namespaces;
            self.waiting.wake_namespace(name);
        }
        is_changed
    }

    pub fn set_priority_class(&mut self, name: Name, facts: Option<PriorityFacts>) {
        let before = match facts {
            Some(facts) => self.priority_classes.insert(name, facts),
            None => self.priority_classes.remove(&name),
        };
        self.chores.reroute |= before != facts;
    }

    fn reroute_waiting_work(&mut self) {
        let changed = take(&mut self.chores.queues_changed);
        for pod in self.unsent_pods_under(&changed) {
            self.withdraw_if_unsent(pod);
        }
        if take(&mut self.chores.reroute) {
            for pod in self.roster.unrecorded.clone() {
                self.refresh(pod);
            }
            for group in self.groups.keys().copied().collect::<Vec<_>>() {
                self.review_group(group);
            }
        }
        if !changed.is_empty() {
            self.order = Branch::default();
            self.review_earmarks();
            self.report_all_queues();
            self.waiting.wake_all();
            self.chores.groups_to_tend.append(&mut self.chores.short_of_quota);
            self.chores.strays.append(&mut self.chores.strays_short_of_room);
        }
    }

    fn ring_alarms(&mut self) {
        self.waiting.ring_alarms(self.now);
        self.call_postponed();
        self.end_overdue_volume_waits();
        let expired = self.expiries.iter().take_while(|expiry| expiry.0 <= self.now);
        self.chores.groups_to_tend.extend(expired.map(|expiry| expiry.1));
        if self.chores.preemptors_due.extract_if(..=self.now, |_| true).count() > 0 {
            self.call_preemptors();
        }
    }

    /// A standoff is broken once every repair has had its turn. Returns false if nothing was due.
    fn take_next_turn(&mut self) -> bool {
        let next = self.next_work();
        let is_repair = |work: Work| {
            self.waiting.ticket(work).is_some_and(|own| own.rank.urgency == Urgency::Repair)
        };
        if !next.is_some_and(is_repair) && take(&mut self.chores.a_repair_failed) {
            self.break_standoff();
            return true;
        }
        let Some(work) = next else { return false };
        self.take_turn(work);
        true
    }

    /// For what a change can do other than free room. Returns false if nothing has changed.
    fn look_over_sleepers(&mut self) -> bool {
        if self.chores.looked_over == self.ledger.version {
            return false;
        }
        self.chores.looked_over = self.ledger.version;
        if self.waiting.count(Trait::Fenced) > 0 {
            self.renew_promises();
        }
        self.call_preemptors();
        true
    }

    /// Counts a search that is subject to the pace. Returns when the next is due.
    fn spend_on_search(&mut self, steps: u64) -> Time {
        self.spent += steps;
        self.pace.spend(steps, self.now)
    }
}

/// Removes an item from one of a map's sets, and the set with its last item.
pub fn remove_from<K: Eq + Hash, T: Ord>(map: &mut FxHashMap<K, BTreeSet<T>>, key: &K, item: &T) {
    if map.get_mut(key).is_some_and(|set| set.remove(item) && set.is_empty()) {
        map.remove(key);
    }
}

/// Sets or removes an entry. Returns whether that changed anything.
fn replace<K: Eq + Hash, T: PartialEq>(
    map: &mut FxHashMap<K, T>,
    key: K,
    value: Option<T>,
) -> bool {
    let is_changed = map.remove(&key) != value;
    map.extend(value.map(|value| (key, value)));
    is_changed
}
