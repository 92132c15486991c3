//! Checks victims together against what protects them: disruption budgets, and their queues' guarantees
//! and shares.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::victim::{Cause, Source, Victim};
use crate::engine::cluster::{Cluster, Holder};
use crate::engine::fairness::{Coverage, coverage, share_with, weighted};
use crate::engine::model::{Charges, Ending, Key, Name, PodId, Resources};

/// What the victims so far come to.
#[derive(Clone)]
pub struct DisruptionTracker<'a> {
    cluster: &'a Cluster,
    preemptor_queue: &'a Name,
    /// What the preemptor asks for.
    asked: &'a Charges,
    /// What rebalancing takes, by the sibling that loses it and the partition.
    rebalanced: FxHashMap<(Name, Name), Resources>,
    /// Borrowers may be taken in spite of their disruption budgets.
    overrides_budgets: bool,
    /// What the victims free, by queue and partition.
    freed: FxHashMap<(Name, Name), Resources>,
    /// The queues that lose a workload which their guarantee covers.
    losing_covered: FxHashSet<Name>,
    /// The queues that lose a workload for exceeding the share that their guarantee implies.
    losing_beyond_share: FxHashSet<Name>,
    /// How many pods are evicted, by disruption budget.
    evictions: FxHashMap<Key, u32>,
}

impl<'a> DisruptionTracker<'a> {
    /// It begins with the evictions that are decided, but that no budget's status shows yet.
    pub fn new(
        cluster: &'a Cluster,
        preemptor_queue: &'a Name,
        asked: &'a Charges,
        overrides_budgets: bool,
    ) -> Self {
        let ((freed, losing_covered, losing_beyond_share, evictions), ledger) =
            (Default::default(), cluster.ledger());
        let mut tracker = Self {
            cluster,
            preemptor_queue,
            asked,
            rebalanced: FxHashMap::default(),
            overrides_budgets,
            freed,
            losing_covered,
            losing_beyond_share,
            evictions,
        };
        let is_leaving = |holder: &Holder| {
            ledger.hold(*holder).is_some_and(|hold| hold.ending == Ending::Leaving)
        };
        for holder in ledger.timed_holders().take_while(is_leaving) {
            if let Holder::Pod(pod) = holder {
                tracker.count_eviction(pod);
            }
        }
        tracker
    }

    /// Adds a victim, and returns whether that is allowed. If it is not, the tracker must be dropped. A
    /// victim that `goes_along` with another needs no cause of its own.
    pub fn add(&mut self, victim: &Victim, goes_along: bool) -> bool {
        victim.pods.iter().for_each(|&pod| self.count_eviction(pod));
        let may_override = self.overrides_budgets
            && matches!(victim.cause, Cause::Guarantee(_))
            && (goes_along || victim.is_borrower());
        (may_override || victim.pods.iter().all(|&pod| self.is_within_budget(pod)))
            && self.leaves_guarantees_whole(victim, goes_along)
            && self.leaves_the_larger_share(victim)
    }

    /// Rebalancing must leave the victim's branch at least the share that the preemptor's will have, so that
    /// the victim cannot take the capacity back. That share allows for none of the preemptor's own victims, so
    /// the rule still holds when unneeded victims are handed back.
    fn leaves_the_larger_share(&mut self, victim: &Victim) -> bool {
        let (cluster, Cause::Share(own)) = (self.cluster, &victim.cause) else { return true };
        let Some(sibling) = cluster.queues().tree().branch(&victim.queue, own).last() else {
            return false;
        };
        self.asked.iter().all(|(partition, asked)| {
            let Some(size) = victim.charges.get(partition) else { return true };
            let taken = self.rebalanced.entry((sibling.clone(), partition.clone())).or_default();
            *taken += size;
            let left = cluster.staying(sibling, partition).beyond(taken);
            share_with(cluster, own, partition, asked)
                <= weighted(cluster, sibling, partition, &left)
        })
    }

    /// The pods of these victims that could not all be evicted, and so must be deleted.
    pub fn overridden<'v>(
        mut self,
        victims: impl Iterator<Item = &'v Victim> + Clone,
    ) -> Vec<PodId> {
        let pods =
            victims.flat_map(|victim| victim.pods.iter().map(move |&pod| (pod, victim.is_spared)));
        pods.clone().for_each(|(pod, _)| self.count_eviction(pod));
        let overridden = pods.filter(|&(pod, is_spared)| {
            !self.is_within_budget(pod) || (is_spared && self.cluster.spared_until(pod).is_some())
        });
        overridden.map(|(pod, _)| pod).collect()
    }

    /// A borrower is safe once other victims have left enough of a guarantee for it. A queue may lose a
    /// covered workload only if those that stay still fill its guarantee.
    fn leaves_guarantees_whole(&mut self, victim: &Victim, goes_along: bool) -> bool {
        let (cluster, queues) = (self.cluster, self.cluster.queues());
        let branch = queues.tree().branch(&victim.queue, self.preemptor_queue);
        branch.iter().filter(|queue| queues.has_guarantee(queue)).all(|queue| {
            for (partition, size) in &victim.charges {
                *self.freed.entry((queue.clone(), partition.clone())).or_default() += size;
            }
            let staying = |partition: &Name| {
                cluster
                    .staying(queue, partition)
                    .beyond(&self.freed[&(queue.clone(), partition.clone())])
            };
            if victim.cost.grade.is_covered && !goes_along {
                self.losing_covered.insert(queue.clone());
            }
            let stays_full = |(partition, size): (&Name, &Resources)| {
                let (guaranteed, staying) =
                    (queues.guarantee(queue, partition), staying(partition));
                let used = guaranteed.filter(|name, amount| size.get(name) > 0 && amount > 0);
                guaranteed.is_empty() || (!used.is_empty() && used.fits_in(&staying))
            };
            if self.losing_covered.contains(queue) {
                return victim.charges.iter().all(stays_full);
            }
            if victim.cost.grade.source == Source::ImpliedShare {
                self.losing_beyond_share.insert(queue.clone());
            }
            // A borrower that takes such a victim's place in the guarantee is safe only within the share.
            let may_have = if self.losing_beyond_share.contains(queue) {
                Coverage::Named
            } else {
                Coverage::None
            };
            goes_along
                || !(victim.is_borrower() || matches!(victim.cause, Cause::Share(_)))
                || coverage(cluster, queue, &victim.charges.iter().collect_vec(), staying).0
                    <= may_have
        })
    }

    fn budgets_of(&self, pod: PodId) -> impl Iterator<Item = (Key, u32)> + use<'a> {
        let facts = self.cluster[pod].facts();
        self.cluster.disruption_budgets().of(facts).filter(|_| !facts.is_terminating())
    }

    fn count_eviction(&mut self, pod: PodId) {
        if let Some((budget, _)) = self.budgets_of(pod).next() {
            *self.evictions.entry(budget).or_default() += 1;
        }
    }

    /// Whether a pod's budget allows all the evictions that have been counted.
    fn is_within_budget(&self, pod: PodId) -> bool {
        let mut budgets = self.budgets_of(pod);
        let Some((budget, allowed)) = budgets.next() else { return true };
        // The API server evicts no pod that has two budgets.
        self.evictions.get(&budget).is_none_or(|&count| count <= allowed)
            && budgets.next().is_none()
    }
}
