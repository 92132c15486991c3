//! Who may pass, take or move whose earmark. Nothing here changes anything.

use itertools::Itertools;

use super::aging::Waiter;
use super::earmarks::{Earmark, Earmarks};
use crate::engine::budget::SearchBudget;
use crate::engine::cluster::{Cluster, Holder};
use crate::engine::fairness::{
    is_paying_back, is_within_guarantee, outranks, precedence, rebalancing_queues, stays_below,
    usable_partitions,
};
use crate::engine::model::{
    Bulk, EarmarkScope, Ending, Fingerprint, Name, QueuedInfo, Tier, Time, Urgency, Workload,
};
use crate::engine::pending::{Entry, SubtreeSummary, Workloads};
use crate::engine::placement::{BackfillLimit, Snapshot};

/// With more active workloads than this in a queue, one of them is taken to be shorter.
const MOST_RIVALS_SEEN: usize = 32;
/// Every attempt nearby has an earmark's promise to keep up to date, so a queue gets only so many.
const MOST_EARMARKS_ON_NODES: usize = 16;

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
            let partitions = usable_partitions(self.cluster, info).collect_vec();
            let near = self.earmarks.iter().filter(move |(holder, earmark)| {
                *holder != workload
                    && ((earmark.partitions().any(|own| partitions.contains(own))
                        && self.may_meet(info, earmark))
                        || earmark.queues().iter().any(|queue| lineage.contains(queue)))
            });
            near.map(|(holder, _)| holder)
        })
    }

    /// Whether a workload could take one of the nodes that an earmark wants, or come too close to it.
    fn may_meet(self, info: &QueuedInfo, earmark: &Earmark) -> bool {
        let theirs = earmark.request().pod_sets.iter().filter_map(|pod_set| pod_set.shapes.first());
        earmark.request().is_constrained()
            || theirs.into_iter().any(|other| {
                info.shapes().any(|own| own.shares_nodes_with(other, self.cluster.nodes()))
            })
    }

    pub fn node_set_of(self, workload: Workload) -> Option<Fingerprint> {
        Some(self.cluster.node_set_of(workload, self.workloads.info(workload)?))
    }

    fn outranks(self, info: &QueuedInfo, holder: Workload) -> bool {
        self.workloads.info(holder).is_some_and(|other| outranks(self.cluster, info, other))
    }

    /// The holders of the earmarks on nodes near a workload that it outranks, the earliest first.
    pub fn outranked_by(self, workload: Workload) -> Vec<Workload> {
        let outranked = self.holders_near(workload).filter_map(|holder| {
            let earmark = self.earmarks.get(holder).filter(|earmark| earmark.has_nodes())?;
            self.outranks(self.workloads.info(workload)?, holder)
                .then_some((earmark.turn(), holder))
        });
        outranked.sorted().map(|(_, holder)| holder).collect()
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
        let earmarks = self.earmarks.get(workload).zip(self.earmarks.get(holder));
        workload.is_overflow()
            || earmarks.is_some_and(|(own, other)| own.has_nodes() && own.turn() < other.turn())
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

    /// Whether a workload may preempt in spite of an earmark, since that is for a queue with a larger share
    /// whose own work is still in its way.
    pub fn rebalances_past(self, workload: Workload, holder: Workload) -> bool {
        let (cluster, tree) = (self.cluster, self.cluster.queues().tree());
        self.workloads.info(workload).zip(self.workloads.info(holder)).is_some_and(
            |(own, other)| {
                let mut due = rebalancing_queues(cluster, &own.queue, own.rank.age.0);
                tree.branch(&own.queue, &other.queue).last().is_some_and(|queue| {
                    due.contains(queue)
                        && !outranks(cluster, other, own)
                        && usable_partitions(cluster, own).any(|partition| {
                            stays_below(cluster, queue, &other.queue, &partition, &own.size)
                        })
                        && tree
                            .branch(&other.queue, queue)
                            .last()
                            .is_some_and(|sibling| self.awaits_work_of(holder, sibling))
                })
            },
        )
    }

    /// Whether work of a queue that is older than the holder's earmark runs where that needs room. Such work
    /// ends, so a stream of rebalancing cannot put the earmark off for ever.
    fn awaits_work_of(self, holder: Workload, queue: &Name) -> bool {
        let (cluster, ledger) = (self.cluster, self.cluster.ledger());
        let Some((earmark, info)) = self.earmarks.get(holder).zip(self.workloads.info(holder))
        else {
            return false;
        };
        // Creation times go by the API server's clock, which may be ahead.
        let since = earmark.granted_at().max(info.rank.age.0);
        let is_awaited = |other: Holder| {
            let created = match other {
                Holder::Pod(pod) => cluster[pod].facts().work.as_ref().map(|work| work.created),
                Holder::Bundle(group, _) => Some(cluster[group].facts().created),
                _ => None,
            };
            let ending = ledger.hold(other).filter(|hold| hold.ending != Ending::Never);
            let owner = ending.and_then(|hold| hold.queue.as_ref());
            created.is_some_and(|time| time <= since)
                && owner.is_some_and(|own| cluster.queues().lineage(own).contains(queue))
        };
        if !earmark.has_nodes() {
            return ledger.holds().any(|(other, _)| is_awaited(other));
        }
        let nodes = earmark.promise().into_iter().flat_map(|own| own.needs().nodes());
        nodes.flat_map(|node| ledger.holders_on(node)).any(is_awaited)
    }

    /// The start that users are told. There is none while smaller work may still take the earmark.
    pub fn promised_start(self, holder: Workload) -> Option<Time> {
        let is_firm = self.workloads.info(holder)?.rank.turn.demand == Bulk::default();
        self.earmarks.promised_start(holder).filter(|_| is_firm)
    }

    /// Whether a scope is open, or the workload outranks its holder.
    pub fn may_take(self, workload: Workload, scope: &EarmarkScope) -> bool {
        let Some(entry) = self.workloads.get(workload) else { return false };
        self.may_take_for(workload, entry, scope, self.cluster.node_set_of(workload, entry.info()))
    }

    fn may_take_for(
        self,
        workload: Workload,
        entry: &Entry,
        scope: &EarmarkScope,
        node_set: Fingerprint,
    ) -> bool {
        match self.earmarks.holder_of(scope, node_set) {
            Some(_) if self.earmarks.keeps_losing(workload) => false,
            Some(holder)
                if scope.queue().is_none()
                    && self.earmarks.yields_to_older(holder)
                    && self.is_older_equal(entry.info(), holder) =>
            {
                true
            }
            // A workload behind an earmark wakes whenever one changes hands, so it could start a circle.
            Some(holder) => {
                !entry.last_attempt().is_behind_earmark && self.outranks(entry.info(), holder)
            }
            None => {
                scope.queue().is_some()
                    || self.has_earmarks_left(workload)
                    || self.outranked_in_own_queue(workload).is_some()
            }
        }
    }

    /// Whether a workload's queue may have one more earmark on nodes.
    pub fn has_earmarks_left(self, workload: Workload) -> bool {
        self.workloads.info(workload).is_some_and(|info| {
            self.earmarks.on_nodes_in(&info.queue).count() < MOST_EARMARKS_ON_NODES
        })
    }

    /// The holder in a workload's own queue that goes last, if the workload outranks it.
    pub fn outranked_in_own_queue(self, workload: Workload) -> Option<Workload> {
        let own = self.workloads.info(workload)?;
        let holders = self
            .earmarks
            .on_nodes_in(&own.queue)
            .filter_map(|holder| Some((self.workloads.info(holder)?, holder)));
        let (other, holder) = holders.max_by_key(|(info, _)| info.rank)?;
        outranks(self.cluster, own, other).then_some(holder)
    }

    /// The parked workloads of a holder's own queue that could take its earmark.
    pub fn challengers_beside(self, holder: Workload) -> Vec<Workload> {
        let Some(own) = self.workloads.info(holder) else { return Vec::new() };
        let seniors = self.workloads.entries_in(&own.queue).filter(|(_, other)| {
            other.is_parked()
                && !other.last_attempt().is_hopeless
                && outranks(self.cluster, other.info(), own)
        });
        seniors.map(|(workload, _)| workload).collect()
    }

    /// A quick test of whether a workload could get an earmark.
    pub fn sees_open_earmark(self, workload: Workload, entry: &Entry) -> bool {
        let info = entry.info();
        !entry.last_attempt().is_hopeless && {
            let node_set = self.cluster.node_set_of(workload, info);
            let may_take = |scope| self.may_take_for(workload, entry, &scope, node_set);
            let mut partitions = self.cluster.nodes().partitions().keys();
            partitions.any(|own| {
                may_take(EarmarkScope::Partition(own.clone()))
                    && usable_partitions(self.cluster, info).contains(own)
            }) || self
                .cluster
                .queues()
                .limiting(&info.queue)
                .cloned()
                .map(EarmarkScope::Quota)
                .any(may_take)
        }
    }

    /// Whether a workload is older than a holder, and is neither outranked by it nor behind it for past borrowing.
    fn is_older_equal(self, info: &QueuedInfo, holder: Workload) -> bool {
        self.workloads.info(holder).is_some_and(|other| {
            info.rank.age < other.rank.age
                && !outranks(self.cluster, other, info)
                && !is_paying_back(self.cluster, info, other)
        })
    }

    /// The few oldest workloads that could take a holder's earmark by age.
    pub fn oldest_rivals_of(self, holder: Workload) -> Vec<Waiter> {
        const MOST_RIVALS: usize = 4;
        let Some(earmark) = self.earmarks.get(holder) else { return Vec::new() };
        let node_set = self.node_set_of(holder);
        let entries = self.workloads.queues().flat_map(|queue| self.workloads.entries_in(queue));
        let holder_age = self.workloads.info(holder).map(|info| info.rank.age);
        let hopeful = entries.filter(|(_, own)| {
            let last = own.last_attempt();
            Some(own.info().rank.age) < holder_age
                && !(last.is_hopeless || last.is_at_limit || last.is_ineligible)
        });
        let rivals = hopeful
            .sorted_by_key(|(workload, own)| (own.info().rank.age, *workload))
            .filter(|&(workload, own)| {
                !self.earmarks.get(workload).is_some_and(Earmark::has_nodes)
                    && self.is_older_equal(own.info(), holder)
                    && self.node_set_of(workload) == node_set
                    && usable_partitions(self.cluster, own.info())
                        .any(|partition| earmark.partitions().contains(&partition))
            });
        rivals.take(MOST_RIVALS).map(|(workload, own)| (workload, own.info().rank.id)).collect()
    }

    /// For a group whose kinds may need several partitions at once, the holders that it competes with in each.
    pub fn holders_in_the_way_of_split(self, workload: Workload) -> Vec<Workload> {
        let Some(info) = self.workloads.info(workload).filter(|info| info.needs.len() > 1) else {
            return Vec::new();
        };
        let node_set = self.cluster.node_set_of(workload, info);
        let partitions = usable_partitions(self.cluster, info);
        partitions.filter_map(|own| self.earmarks.holder_in(&own, node_set)).collect()
    }

    /// Whether a workload has come within its guarantee while it was parked, and now outranks the holder
    /// of an earmark. One that needs quota is woken anyway.
    pub fn has_risen_above_an_earmark(self, workload: Workload, entry: &Entry) -> bool {
        let (info, last) = (entry.info(), entry.last_attempt());
        !(last.needs_quota || last.is_hopeless)
            && self.holders_near(workload).any(|holder| self.outranks(info, holder))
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
        let own = self.earmarks.get(workload).map(Earmark::turn);
        let binds_quota = |earmark: &Earmark| own.is_none_or(|own| earmark.turn() < own);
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

    /// Whether an attempt of another workload might move the holder's earmark out of the way now.
    pub fn might_move(self, holder: Workload) -> bool {
        self.earmarks.get(holder).is_some_and(|earmark| earmark.is_movable_in(self.cluster))
            && self.budget.allows_background_search(self.cluster.now())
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
            summary.partitions().flat_map(|partition| self.earmarks.holders_in(partition));
        if near.any(|holder| self.might_move(holder)) {
            return None;
        }
        let on_nodes =
            summary.partitions().flat_map(|partition| self.earmarks.holders_in(partition));
        let limits = on_nodes.unique().filter_map(|holder| {
            let (info, tree) = (self.workloads.info(holder)?, self.cluster.queues().tree());
            let branch = tree.branch(queue, &info.queue);
            let mut own = summary.best_precedence(self.cluster, branch.last()?);
            own.borrows &=
                branch.iter().all(|queue| summary.best_precedence(self.cluster, queue).borrows);
            let theirs = precedence(self.cluster, tree.branch(&info.queue, queue).last()?, info);
            self.earmarks.get(holder)?.limit(Ending::Unknown, false).filter(|_| theirs <= own)
        });
        Some(limits.collect())
    }
}
