//! Who has which earmark.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::aging::Aging;
use super::promise::{Promise, Wanted};
use crate::engine::cluster::{Account, Cluster, Queues};
use crate::engine::model::{
    EarmarkScope, Ending, Fingerprint, Name, Subject, Time, Workload, check_index, remove_from,
};
use crate::engine::pending::Workloads;
use crate::engine::placement::{BackfillLimit, PlacementRequest};

/// How often a workload may lose an earmark, and still take another's, before the scheduling queue is idle.
const MOST_LOSSES: usize = 4;

#[derive(Clone)]
pub struct Earmark {
    /// The request as its workload made it.
    asked: PlacementRequest,
    /// The same request, confined to partitions.
    request: PlacementRequest,
    scopes: BTreeSet<EarmarkScope>,
    /// Stands for the nodes that the workload could use.
    node_set: Fingerprint,
    queues: Vec<Name>,
    /// Rises in the order in which earmarks are granted.
    serial: u64,
    granted_at: Time,
    promise: Option<Promise>,
    /// At this version of the ledger, nobody searches again for a way to move the earmark.
    stuck_at: Option<u64>,
}

/// An earmark that a workload may have.
pub struct EarmarkGrant {
    pub asked: PlacementRequest,
    /// The same request, confined to partitions.
    pub request: PlacementRequest,
    pub scopes: Vec<EarmarkScope>,
}

#[derive(Clone, Default)]
pub struct Earmarks {
    by_workload: BTreeMap<Workload, Earmark>,
    holders: FxHashMap<EarmarkScope, BTreeSet<Workload>>,
    /// The holders of earmarks on nodes, by their queue.
    by_queue: FxHashMap<Name, BTreeSet<Workload>>,
    granted: u64,
    aging: Aging,
    /// The holders whose new earmark an older workload may take, until the pass is over.
    yielding: BTreeSet<Workload>,
    /// The version of the nodes from which the earmarks' node sets were worked out.
    nodes_version: u64,
    /// The ledger's version when parked workloads were last compared with the holders.
    challenged_at: u64,
    /// The workloads that have been woken by a takeover since the scheduling queue was last idle.
    challengers: BTreeSet<Workload>,
    /// How often each workload has been displaced in that time.
    losses: BTreeMap<Workload, usize>,
    /// What the last leader's earmarks were on, until the next pass grants them again.
    to_resume: BTreeMap<Subject, Vec<EarmarkScope>>,

    /// The accounts in which promises kept capacity back before they moved or ended.
    lifted: Vec<Account>,
    /// One of those promises kept pods away from its own.
    has_lifted_clearance: bool,
    /// An earmark has begun, ended, moved or lost its turn.
    has_changed: bool,
    /// The scopes whose earmark has been given up.
    opened: BTreeSet<EarmarkScope>,
    /// The queues whose earmarks or promised starts have changed.
    changed_queues: BTreeSet<Name>,
}

impl Earmark {
    pub fn asked(&self) -> &PlacementRequest {
        &self.asked
    }

    pub fn request(&self) -> &PlacementRequest {
        &self.request
    }

    pub fn scopes(&self) -> &BTreeSet<EarmarkScope> {
        &self.scopes
    }

    /// The queues whose quota the earmark keeps back.
    pub fn queues(&self) -> &[Name] {
        &self.queues
    }

    pub(super) fn wanted(&self) -> Wanted<'_> {
        Wanted { request: &self.request, has_nodes: self.has_nodes(), queues: &self.queues }
    }

    pub fn granted_at(&self) -> Time {
        self.granted_at
    }

    /// None until the promise is first needed.
    pub fn promise(&self) -> Option<&Promise> {
        self.promise.as_ref()
    }

    /// Whether the earmark is on a partition's nodes, and not only on quota.
    pub fn has_nodes(&self) -> bool {
        matches!(self.scopes.first(), Some(EarmarkScope::Partition(_)))
    }

    /// Whether a search might find the earmark other nodes.
    pub fn is_movable_in(&self, cluster: &Cluster) -> bool {
        // A forecast does not say when other pods' rules will allow a start, so a move could put that off.
        self.has_nodes()
            && !self.request.is_constrained()
            && cluster.nodes().count() > 1
            && self.stuck_at != Some(cluster.ledger().version())
    }

    /// What the earmark keeps from a workload with this ending. None if that would end in time.
    pub fn limit(&self, ending: Ending, binds_quota: bool) -> Option<BackfillLimit<'_>> {
        let promise = self.promise()?;
        let (needs, clearance, until) =
            (promise.needs(), promise.clearance(), promise.forecast().until());
        (ending > Ending::At(until)).then_some(BackfillLimit {
            needs,
            clearance,
            until,
            binds_quota,
        })
    }

    /// Where two earmarks need the same capacity or quota, the lower has it first.
    pub fn turn(&self) -> (bool, u64) {
        (!self.has_nodes(), self.serial)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Name> {
        self.scopes.iter().filter_map(|scope| {
            if let EarmarkScope::Partition(own) = scope { Some(own) } else { None }
        })
    }

    fn has_clearance(&self) -> bool {
        self.promise().is_some_and(|own| !own.clearance().is_empty())
    }

    fn accounts(&self) -> impl Iterator<Item = Account> {
        self.promise.iter().flat_map(|own| own.needs().iter()).map(|(account, _)| account.clone())
    }
}

impl Earmarks {
    pub fn is_empty(&self) -> bool {
        self.by_workload.is_empty()
    }

    pub fn get(&self, workload: Workload) -> Option<&Earmark> {
        self.by_workload.get(&workload)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Workload, &Earmark)> {
        self.by_workload.iter().map(|(&holder, earmark)| (holder, earmark))
    }

    /// Each scope of each earmark, with the holder, in no particular order.
    pub fn holders(&self) -> impl Iterator<Item = (&EarmarkScope, Workload)> {
        self.holders
            .iter()
            .flat_map(|(scope, holders)| holders.iter().map(move |&holder| (scope, holder)))
    }

    /// The holder with whom a workload that could use this set of nodes competes for a scope.
    pub fn holder_of(&self, scope: &EarmarkScope, node_set: Fingerprint) -> Option<Workload> {
        let mut holders = self.holders.get(scope)?.iter().copied();
        holders
            .find(|holder| scope.queue().is_some() || self.by_workload[holder].node_set == node_set)
    }

    pub fn holder_in(&self, partition: &Name, node_set: Fingerprint) -> Option<Workload> {
        self.holder_of(&EarmarkScope::Partition(partition.clone()), node_set)
    }

    /// The holders of all earmarks on a partition's nodes.
    pub fn holders_in(&self, partition: &Name) -> impl Iterator<Item = Workload> + use<'_> {
        self.holders.get(&EarmarkScope::Partition(partition.clone())).into_iter().flatten().copied()
    }

    /// The earmarks on nodes that come before this one.
    pub fn earlier_than<'a>(&'a self, own: &'a Earmark) -> impl Iterator<Item = &'a Earmark> {
        let holders = own.partitions().flat_map(|partition| self.holders_in(partition)).unique();
        holders.map(|holder| &self.by_workload[&holder]).filter(|other| other.turn() < own.turn())
    }

    /// The holders of earmarks on nodes among a queue's own workloads.
    pub fn on_nodes_in(&self, queue: &Name) -> impl Iterator<Item = Workload> + use<'_> {
        self.by_queue.get(queue).into_iter().flatten().copied()
    }

    /// The backfill limits for a pod with this ending that has no place in any queue.
    pub fn limits_on_nodes(&self, ending: Ending) -> Vec<BackfillLimit<'_>> {
        self.by_workload.values().filter_map(|earmark| earmark.limit(ending, false)).collect()
    }

    /// A start is promised only for an earmark on nodes that shares no quota and no node with an earlier one, and
    /// whose workload needs nothing but capacity.
    pub fn promised_start(&self, workload: Workload) -> Option<Time> {
        let own = self.get(workload).filter(|earmark| earmark.has_nodes())?;
        let is_behind_another = self.by_workload.values().any(|other| {
            other.turn() < own.turn() && other.queues.iter().any(|queue| own.queues.contains(queue))
        });
        let promise = own.promise()?;
        let mut earlier_nodes = self
            .earlier_than(own)
            .filter_map(Earmark::promise)
            .flat_map(|other| other.needs().nodes());
        let is_behind_another =
            is_behind_another || earlier_nodes.any(|node| !promise.needs().on(node).is_empty());
        let has_rules = own.request.members().any(|member| member.has_rules_beyond_accounts());
        promise.forecast().start().filter(|_| !is_behind_another && !has_rules)
    }

    /// Whether parked workloads have yet to be woken for a change here.
    pub fn is_dirty(&self) -> bool {
        self.has_changed || !(self.lifted.is_empty() && self.opened.is_empty())
    }

    pub fn take_lifted(&mut self) -> Vec<Account> {
        take(&mut self.lifted)
    }

    pub fn take_lifted_clearance(&mut self) -> bool {
        take(&mut self.has_lifted_clearance)
    }

    pub fn take_changed(&mut self) -> bool {
        take(&mut self.has_changed)
    }

    pub(super) fn has_just_opened(&self, scope: &EarmarkScope) -> bool {
        self.opened.contains(scope)
    }

    pub fn take_opened(&mut self) -> BTreeSet<EarmarkScope> {
        take(&mut self.opened)
    }

    pub fn pop_changed_queue(&mut self) -> Option<Name> {
        self.changed_queues.pop_first()
    }

    /// For a change to who may pass earmarks: all that they keep back is offered again.
    pub fn lift_all(&mut self) {
        self.lifted.extend(self.by_workload.values().flat_map(Earmark::accounts));
        self.has_lifted_clearance |= self.by_workload.values().any(Earmark::has_clearance);
    }

    /// For when a workload's demand has changed. If it is a holder, that decides who may pass it, and whether
    /// its start is promised.
    pub fn note_new_demand(&mut self, workload: Workload) {
        if let Some(earmark) = self.by_workload.get(&workload) {
            self.changed_queues.insert(earmark.request.queue.clone());
            self.has_changed = true;
            self.lift_all();
        }
    }

    /// Who has an earmark depends on the past, so a new engine is told what the last one published.
    /// Without a scope, the subject just seeks an earmark before any other workload does.
    pub fn remind(&mut self, subject: Subject, scope: Option<EarmarkScope>) {
        self.to_resume.entry(subject).or_default().extend(scope);
    }

    /// Whether parked workloads have not been compared with the holders at this version of the ledger.
    /// Once for each version is a bound, since in a tree of queues outranking can go round in a circle.
    pub fn begin_challenge(&mut self, version: u64) -> bool {
        replace(&mut self.challenged_at, version) != version
    }

    /// Notes that a takeover wakes this workload. Returns whether that is the first time
    /// since [`Self::settle`], which keeps workloads from displacing each other in a circle.
    pub(super) fn note_challenger(&mut self, workload: Workload) -> bool {
        self.challengers.insert(workload)
    }

    pub(super) fn note_loss(&mut self, holder: Workload) {
        *self.losses.entry(holder).or_default() += 1;
    }

    /// Outranking can go round in a circle, and more than a takeover can wake those in it.
    pub(super) fn keeps_losing(&self, workload: Workload) -> bool {
        self.losses.get(&workload).is_some_and(|&count| count >= MOST_LOSSES)
    }

    pub(super) fn take_reminders(&mut self) -> BTreeMap<Subject, Vec<EarmarkScope>> {
        take(&mut self.to_resume)
    }

    /// Adds the grant's scopes, which must be open, to any that the workload has.
    pub(super) fn insert(
        &mut self,
        workload: Workload,
        grant: EarmarkGrant,
        node_set: Fingerprint,
        cluster: &Cluster,
    ) {
        let (EarmarkGrant { asked, request, scopes }, queues) = (grant, cluster.queues());
        for scope in &scopes {
            // A change to the nodes can give two holders one node set, and a takeover displaces only one.
            let may_be_shared = scope.queue().is_none();
            debug_assert!(
                may_be_shared || self.holder_of(scope, node_set).is_none(),
                "{scope:?} has two holders"
            );
            self.holders.entry(scope.clone()).or_default().insert(workload);
        }
        self.granted += 1;
        self.has_changed = true;
        self.changed_queues.insert(request.queue.clone());
        let mut earmark = Earmark {
            asked,
            request,
            scopes: scopes.into_iter().collect(),
            node_set,
            queues: Vec::new(),
            serial: self.granted,
            granted_at: cluster.now(),
            promise: None,
            stuck_at: None,
        };
        if let Some(earlier) = self.by_workload.remove(&workload) {
            earmark.serial = if earmark.has_nodes() { earmark.serial } else { earlier.serial };
            earmark.scopes.extend(earlier.scopes);
        }
        let is_needed = |queue: &Name| {
            earmark.has_nodes() || earmark.scopes.iter().any(|scope| scope.queue() == Some(queue))
        };
        earmark.queues =
            queues.limiting(&earmark.request.queue).filter(|own| is_needed(own)).cloned().collect();
        if earmark.has_nodes() {
            self.by_queue.entry(earmark.request.queue.clone()).or_default().insert(workload);
        }
        self.by_workload.insert(workload, earmark);
    }

    pub(super) fn aging(&mut self) -> &mut Aging {
        &mut self.aging
    }

    pub(super) fn set_yielding(&mut self, holder: Workload) {
        self.yielding.insert(holder);
    }

    pub fn yields_to_older(&self, holder: Workload) -> bool {
        self.yielding.contains(&holder)
    }

    /// For when no workload is active. A promised start may now be published, so no earmark yields any more.
    pub fn settle(&mut self) {
        self.challengers.clear();
        self.losses.clear();
        self.yielding.clear();
    }

    /// Puts these holders' earmarks after all others.
    pub(super) fn send_to_back(&mut self, holders: &[Workload]) {
        for &holder in holders {
            self.granted += 1;
            self.by_workload.entry(holder).and_modify(|own| own.serial = self.granted);
        }
        if !holders.is_empty() {
            self.has_changed = true;
            self.lift_all();
        }
    }

    /// Takes the earmarks' node sets anew if the nodes have changed. Workloads whose node set was a
    /// holder's may then differ from it, so they are woken to seek an earmark.
    pub(super) fn follow_nodes(
        &mut self,
        version: u64,
        node_set_of: impl Fn(Workload) -> Option<Fingerprint>,
    ) {
        if replace(&mut self.nodes_version, version) == version {
            return;
        }
        for (&holder, earmark) in self.by_workload.iter_mut().filter(|(_, own)| own.has_nodes()) {
            earmark.node_set = node_set_of(holder).unwrap_or(earmark.node_set);
            self.opened.extend(earmark.partitions().cloned().map(EarmarkScope::Partition));
        }
    }

    /// Ends a workload's earmark. With `reopens`, other workloads are then woken to seek its scopes.
    /// Returns whether it had one.
    pub(super) fn remove(&mut self, workload: Workload, reopens: bool) -> bool {
        let Some(earmark) = self.by_workload.remove(&workload) else { return false };
        for scope in &earmark.scopes {
            remove_from(&mut self.holders, scope, &workload);
        }
        self.yielding.remove(&workload);
        self.has_changed = true;
        remove_from(&mut self.by_queue, &earmark.request.queue, &workload);
        self.has_lifted_clearance |= earmark.has_clearance();
        self.changed_queues.insert(earmark.request.queue.clone());
        self.lifted.extend(earmark.accounts());
        self.opened.extend(earmark.scopes.into_iter().filter(|_| reopens));
        true
    }

    /// After a change to the queues, has an earmark's promise worked out again.
    pub(super) fn reset_promise(&mut self, workload: Workload, queues: &Queues) {
        let Some(earmark) = self.by_workload.get_mut(&workload) else { return };
        earmark.promise = None;
        if earmark.has_nodes() {
            earmark.queues = queues.limiting(&earmark.request.queue).cloned().collect();
        }
    }

    pub(super) fn set_promise(&mut self, workload: Workload, new: Promise) {
        let Some(earmark) = self.by_workload.get_mut(&workload) else { return };
        let old = earmark.promise();
        if old.is_some_and(|old| {
            old.forecast().until() < new.forecast().until()
                || old.needs() != new.needs()
                || old.clearance() != new.clearance()
        }) {
            self.has_changed = true;
            self.has_lifted_clearance |= earmark.has_clearance();
            self.lifted.extend(earmark.accounts());
        }
        if old.map(|old| old.forecast().start()) != Some(new.forecast().start()) {
            self.changed_queues.insert(earmark.request.queue.clone());
        }
        earmark.promise = Some(new);
    }

    pub(super) fn set_stuck(&mut self, workload: Workload, version: u64) {
        self.by_workload.entry(workload).and_modify(|own| own.stuck_at = Some(version));
    }

    pub fn audit(&self, workloads: &Workloads) -> Result<(), String> {
        let scopes = self
            .iter()
            .flat_map(|(holder, own)| own.scopes.iter().map(move |scope| (scope, holder)));
        check_index(
            "earmarks by scope",
            &self.holders().sorted().collect_vec(),
            &scopes.sorted().collect(),
        )?;
        let on_nodes = self.iter().filter(|(_, own)| own.has_nodes());
        check_index(
            "earmarks by queue",
            &self.by_queue.values().map(BTreeSet::len).sum(),
            &on_nodes.count(),
        )?;
        let absent = self.by_workload.keys().filter(|&&holder| workloads.get(holder).is_none());
        check_index("earmarks without a workload", &Vec::new(), &absent.collect())
    }
}
