//! Who has which earmark.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};

use itertools::Itertools;

use super::promise::Promise;
use crate::engine::cluster::{Account, Queues};
use crate::engine::model::{EarmarkScope, Ending, Name, Subject, Time, Workload, check_index};
use crate::engine::pending::Workloads;
use crate::engine::placement::{BackfillLimit, PlacementRequest};

#[derive(Clone)]
pub struct Earmark {
    /// The request as its workload made it.
    asked: PlacementRequest,
    /// The same request, confined to partitions.
    request: PlacementRequest,
    scopes: BTreeSet<EarmarkScope>,
    queues: Vec<Name>,
    /// Rises in the order in which earmarks are granted.
    serial: u64,
    promise: Option<Promise>,
    /// The ledger's version when the earmark last could not move out of another workload's way.
    stuck_at: Option<u64>,
}

/// An earmark that a workload may have.
pub struct EarmarkGrant {
    pub asked: PlacementRequest,
    /// One of the requests that [`PlacementRequest::per_partition`] makes of `asked`.
    pub request: PlacementRequest,
    pub scopes: Vec<EarmarkScope>,
}

#[derive(Clone, Default)]
pub struct Earmarks {
    by_workload: BTreeMap<Workload, Earmark>,
    holders: BTreeMap<EarmarkScope, Workload>,
    granted: u64,
    /// The ledger's version when parked workloads were last compared with the holders.
    challenged_at: u64,
    /// What the last leader's earmarks were on, until the next pass grants them again.
    to_resume: BTreeMap<Subject, Vec<EarmarkScope>>,

    /// The accounts in which promises kept capacity back before they moved or ended.
    lifted: Vec<Account>,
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

    /// None until the promise is first needed.
    pub fn promise(&self) -> Option<&Promise> {
        self.promise.as_ref()
    }

    /// Whether the earmark is on a partition's nodes, and not only on quota.
    pub fn has_nodes(&self) -> bool {
        matches!(self.scopes.first(), Some(EarmarkScope::Partition(_)))
    }

    pub fn is_stuck_at(&self, version: u64) -> bool {
        self.stuck_at == Some(version)
    }

    /// What the earmark keeps from a workload with this ending. None if that would end in time.
    pub fn limit(&self, ending: Ending, binds_quota: bool) -> Option<BackfillLimit<'_>> {
        let (needs, until) = self.promise().map(|own| (own.needs(), own.forecast().until()))?;
        (ending > Ending::At(until)).then_some(BackfillLimit { needs, until, binds_quota })
    }

    /// Where two earmarks need the same quota, the lower has it first, so they never wait for each other.
    pub fn seniority(&self) -> (bool, u64) {
        (!self.has_nodes(), self.serial)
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

    /// Each scope that has an earmark, with its holder. Partitions come first.
    pub fn holders(&self) -> impl Iterator<Item = (&EarmarkScope, Workload)> {
        self.holders.iter().map(|(scope, &holder)| (scope, holder))
    }

    pub fn holder_of(&self, scope: &EarmarkScope) -> Option<Workload> {
        self.holders.get(scope).copied()
    }

    pub fn holder_in(&self, partition: &Name) -> Option<Workload> {
        self.holder_of(&EarmarkScope::Partition(partition.clone()))
    }

    /// The backfill limits for a pod with this ending that has no place in any queue.
    pub fn limits_on_nodes(&self, ending: Ending) -> Vec<BackfillLimit<'_>> {
        self.by_workload.values().filter_map(|earmark| earmark.limit(ending, false)).collect()
    }

    /// A start is promised only for an earmark on nodes that shares no quota with an earlier one, and
    /// whose workload needs nothing but capacity.
    pub fn promised_start(&self, workload: Workload) -> Option<Time> {
        let own = self.get(workload).filter(|earmark| earmark.has_nodes())?;
        let is_behind_another = self.by_workload.values().any(|other| {
            other.seniority() < own.seniority()
                && other.queues.iter().any(|queue| own.queues.contains(queue))
        });
        own.promise()?
            .forecast()
            .start()
            .filter(|_| !is_behind_another && !own.request.is_constrained())
    }

    /// Whether parked workloads have yet to be woken for a change here.
    pub fn is_dirty(&self) -> bool {
        !(self.lifted.is_empty() && self.opened.is_empty())
    }

    pub fn take_lifted(&mut self) -> Vec<Account> {
        take(&mut self.lifted)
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

    pub(super) fn take_reminders(&mut self) -> BTreeMap<Subject, Vec<EarmarkScope>> {
        take(&mut self.to_resume)
    }

    /// Adds the grant's scopes, which must be open, to any that the workload has.
    pub(super) fn insert(&mut self, workload: Workload, grant: EarmarkGrant, queues: &Queues) {
        let EarmarkGrant { asked, request, scopes } = grant;
        for scope in &scopes {
            let earlier = self.holders.insert(scope.clone(), workload);
            debug_assert!(earlier.is_none(), "{scope:?} has two holders");
        }
        self.granted += 1;
        self.changed_queues.insert(request.queue.clone());
        let mut earmark = Earmark {
            asked,
            request,
            scopes: scopes.into_iter().collect(),
            queues: Vec::new(),
            serial: self.granted,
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
        self.by_workload.insert(workload, earmark);
    }

    /// Ends a workload's earmark. With `reopens`, other workloads are then woken to seek its scopes.
    /// Returns whether it had one.
    pub(super) fn remove(&mut self, workload: Workload, reopens: bool) -> bool {
        let Some(earmark) = self.by_workload.remove(&workload) else { return false };
        self.holders.retain(|_, holder| *holder != workload);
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
            old.forecast().until() < new.forecast().until() || old.needs() != new.needs()
        }) {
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
            &self.holders().collect_vec(),
            &scopes.sorted().collect(),
        )?;
        let absent = self.by_workload.keys().filter(|&&holder| workloads.get(holder).is_none());
        check_index("earmarks without a workload", &Vec::new(), &absent.collect())
    }
}
