//! Who may pass, take or move whose earmark. Nothing here changes anything.

use itertools::Itertools;

use super::earmarks::{Earmark, Earmarks};
use crate::engine::budget::SearchBudget;
use crate::engine::cluster::Cluster;
use crate::engine::fairness::{is_within_guarantee, outranks, precedence, usable_partitions};
use crate::engine::model::{EarmarkScope, Ending, Name, QueuedInfo, Tier, Urgency, Workload};
use crate::engine::pending::{Entry, SubtreeSummary, Workloads};
use crate::engine::placement::{BackfillLimit, Snapshot};

/// With more active workloads than this in a queue, one of them is taken to be shorter.
const MOST_RIVALS_SEEN: usize = 32;

#[derive(Clone, Copy)]
pub struct Backfill<'a> {
    cluster: &'a Cluster,
    workloads: &'a Workloads,
    earmarks: &'a Earmarks,
    budget: &'a SearchBudget,
}

impl<'a> Backfill<'a> {
    pub fn new(
        cluster: &'a Cluster,
        workloads: &'a Workloads,
        earmarks: &'a Earmarks,
        budget: &'a SearchBudget,
    ) -> Self {
        Self { cluster, workloads, earmarks, budget }
    }

    /// The holders of other earmarks on nodes or quota that this workload might take.
    pub fn holders_near(self, workload: Workload) -> impl Iterator<Item = Workload> {
        let info = self.workloads.info(workload).filter(|_| !self.earmarks.is_empty());
        info.into_iter().flat_map(move |info| {
            let lineage = self.cluster.queues().lineage(&info.queue);
            let partitions =
                usable_partitions(self.cluster, info).map(EarmarkScope::Partition).collect_vec();
            let near = self.earmarks.iter().filter(move |(holder, earmark)| {
                *holder != workload
                    && (partitions.iter().any(|scope| earmark.scopes().contains(scope))
                        || earmark.queues().iter().any(|queue| lineage.contains(queue)))
            });
            near.map(|(holder, _)| holder)
        })
    }

    /// The holders of the earmarks near a workload that it may not pass.
    pub fn holders_ahead_of(self, workload: Workload) -> impl Iterator<Item = Workload> {
        self.holders_near(workload).filter(move |&holder| !self.may_pass(workload, holder))
    }

    /// Whether a workload may delay the holder's start. An earmark never blocks what running pods need
    /// in order to end: overflowing members, repairs, and the tasks that early tasks wait for.
    pub fn may_pass(self, workload: Workload, holder: Workload) -> bool {
        let (both, jobs) =
            (self.workloads.info(workload).zip(self.workloads.info(holder)), self.cluster.jobs());
        workload.is_overflow()
            || both.is_none_or(|(own, other)| {
                own.rank.urgency == Urgency::Repair
                    || (jobs.is_awaited(own) && !jobs.is_awaited(other))
                    || outranks(self.cluster, own, other)
            })
    }

    /// Whether a workload may preempt in spite of an earmark in its own queue. A queue does not lose its
    /// guarantee because its earmarked workload waits to borrow.
    pub fn reclaims_past(self, workload: Workload, holder: Workload) -> bool {
        self.workloads.info(workload).zip(self.workloads.info(holder)).is_some_and(
            |(own, other)| {
                let is_guaranteed = |info| is_within_guarantee(self.cluster, &own.queue, info);
                own.queue == other.queue && is_guaranteed(own) && !is_guaranteed(other)
            },
        )
    }

    /// Whether a scope is open, or the workload outranks its holder.
    pub fn may_take(self, workload: Workload, scope: &EarmarkScope) -> bool {
        let Some(holder) = self.earmarks.holder_of(scope) else { return true };
        // A workload behind an earmark wakes whenever one changes hands, so it could start a circle.
        self.workloads.get(workload).zip(self.workloads.info(holder)).is_some_and(|(own, other)| {
            !own.last_attempt().is_behind_earmark && outranks(self.cluster, own.info(), other)
        })
    }

    /// A quick test of whether a workload could get an earmark that nobody has.
    pub fn sees_open_earmark(self, entry: &Entry) -> bool {
        let is_open = |partition: &Name| self.earmarks.holder_in(partition).is_none();
        let mut quotas =
            self.cluster.queues().limiting(&entry.info().queue).cloned().map(EarmarkScope::Quota);
        !entry.last_attempt().is_hopeless
            && ((self.cluster.nodes().partitions().keys().any(is_open)
                && usable_partitions(self.cluster, entry.info()).any(|own| is_open(&own)))
                || quotas.any(|scope| self.earmarks.holder_of(&scope).is_none()))
    }

    /// Whether a workload has come within its guarantee while it was parked, and now outranks the holder
    /// of an earmark. One that needs quota is woken anyway.
    pub fn has_risen_above_an_earmark(self, entry: &Entry) -> bool {
        let (info, last) = (entry.info(), entry.last_attempt());
        let is_outranked = |partition: Name| {
            let holder =
                self.earmarks.holder_in(&partition).and_then(|own| self.workloads.info(own));
            holder.is_some_and(|holder| outranks(self.cluster, info, holder))
        };
        !(last.needs_quota || last.is_hopeless)
            && info.rank.tier != Tier::Earmarked
            && usable_partitions(self.cluster, info).any(is_outranked)
    }

    /// When a workload would end if it started now.
    pub fn ending_of(self, workload: Workload) -> Ending {
        self.workloads
            .info(workload)
            .map_or(Ending::Unknown, |info| info.lifetime.ending(self.cluster.now()))
    }

    /// What these holders' earmarks keep from a workload with this ending.
    pub fn limits(
        self,
        workload: Workload,
        holders: &[Workload],
        ending: Ending,
    ) -> Vec<BackfillLimit<'a>> {
        let own = self.earmarks.get(workload).map(Earmark::seniority);
        let binds_quota = |earmark: &Earmark| own.is_none_or(|own| earmark.seniority() < own);
        let earmarks = holders.iter().filter_map(|&holder| self.earmarks.get(holder));
        earmarks.filter_map(|earmark| earmark.limit(ending, binds_quota(earmark))).collect()
    }

    /// The capacity that a workload may take now without delaying these holders.
    pub fn snapshot_for_start(self, workload: Workload, holders: &[Workload]) -> Snapshot<'a> {
        let limits = self.limits(workload, holders, self.ending_of(workload));
        Snapshot::now(self.cluster).for_workload(workload).with_limits(limits)
    }

    /// Whether a workload that would backfill should first let a shorter one of its queue do so.
    pub fn should_defer(self, workload: Workload) -> bool {
        let Some(own) = self.workloads.info(workload) else { return false };
        // Of two that end together, the older counts as shorter.
        let length = |info: &QueuedInfo| (info.lifetime.ending(self.cluster.now()), info.rank.age);
        let mut active = self.workloads.active_in(&own.queue).enumerate();
        own.rank.tier == Tier::ByAge
            && !self.cluster.nominations().has_any(workload)
            && self.holders_ahead_of(workload).next().is_some()
            && active.any(|(seen, (_, other))| {
                seen == MOST_RIVALS_SEEN || length(other.info()) < length(own)
            })
    }

    /// Whether all the capacity that a workload's earmark keeps is free.
    pub fn is_promise_due(self, workload: Workload) -> bool {
        let promise =
            self.earmarks.get(workload).filter(|own| own.has_nodes()).and_then(Earmark::promise);
        promise.is_some_and(|promise| Snapshot::now(self.cluster).covers(promise.needs()))
    }

    /// Whether it is worth searching other nodes for an earmark now.
    pub fn could_move(self, earmark: &Earmark) -> bool {
        earmark.has_nodes()
            && self.cluster.nodes().count() > 1
            && self.budget.allows_background_search(self.cluster.now())
    }

    /// Whether an attempt of another workload might move the holder's earmark out of the way.
    fn might_move(self, holder: Workload) -> bool {
        let version = self.cluster.ledger().version();
        self.earmarks
            .get(holder)
            .is_some_and(|own| self.could_move(own) && !own.is_stuck_at(version))
    }

    /// Whether all the capacity that a workload sees is kept for earmarks that it cannot pass or move.
    pub fn sees_only_earmarked(self, workload: Workload, entry: &Entry) -> bool {
        let firm = self.holders_ahead_of(workload).filter(|&holder| !self.might_move(holder));
        !entry.sees_capacity(&self.snapshot_for_start(workload, &firm.collect_vec()))
    }

    /// The limits on nodes that no workload of a leaf queue outranks, for workloads whose end is not
    /// known. None if an earmark in their partitions might be moved.
    pub fn firm_limits(
        self,
        queue: &Name,
        summary: &SubtreeSummary,
    ) -> Option<Vec<BackfillLimit<'a>>> {
        let mut near =
            summary.partitions().filter_map(|partition| self.earmarks.holder_in(partition));
        if near.any(|holder| self.might_move(holder)) {
            return None;
        }
        let on_nodes = self.earmarks.holders().take_while(|(scope, _)| scope.queue().is_none());
        let limits = on_nodes.map(|(_, holder)| holder).unique().filter_map(|holder| {
            let (info, tree) = (self.workloads.info(holder)?, self.cluster.queues().tree());
            let own =
                summary.best_precedence(self.cluster, tree.branch(queue, &info.queue).last()?);
            let theirs = precedence(self.cluster, tree.branch(&info.queue, queue).last()?, info);
            self.earmarks.get(holder)?.limit(Ending::Unknown, false).filter(|_| theirs <= own)
        });
        Some(limits.collect())
    }
}
