//! Checks victims together against what protects them: their queues' guarantees, and disruption budgets.

use rustc_hash::FxHashMap;

use super::victim::{Cause, Victim};
use crate::engine::cluster::{Cluster, Holder};
use crate::engine::model::{Ending, Key, Name, PodId, Resources};

/// What the victims so far come to.
#[derive(Clone)]
pub struct DisruptionTracker<'a> {
    cluster: &'a Cluster,
    preemptor_queue: &'a Name,
    /// What the victims free, by queue and partition.
    freed: FxHashMap<(Name, Name), Resources>,
    /// How many pods are evicted, by disruption budget.
    evictions: FxHashMap<Key, u32>,
}

impl<'a> DisruptionTracker<'a> {
    /// It begins with the evictions that are decided, but that no budget's status shows yet.
    pub fn new(cluster: &'a Cluster, preemptor_queue: &'a Name) -> Self {
        let ((freed, evictions), ledger) = (Default::default(), cluster.ledger());
        let mut tracker = Self { cluster, preemptor_queue, freed, evictions };
        let is_leaving = |holder: &Holder| {
            ledger.hold(*holder).is_some_and(|hold| hold.ending == Ending::Leaving)
        };
        for holder in ledger.timed_holders().take_while(is_leaving) {
            if let Holder::Pod(pod) = holder {
                tracker.evict(pod);
            }
        }
        tracker
    }

    /// Adds a victim, and returns whether that is allowed. If it is not, the tracker must be dropped. A
    /// victim that `goes_along` with its gang needs no cause of its own.
    pub fn add(&mut self, victim: &Victim, goes_along: bool) -> bool {
        let queues = self.cluster.queues();
        let branch = queues.tree().branch(&victim.queue, self.preemptor_queue);
        let mut is_protected = false;
        for queue in branch.iter().filter(|queue| !queues.get(queue).quotas.is_empty()) {
            let key = |partition: &Name| (queue.clone(), partition.clone());
            for (partition, size) in &victim.charges {
                *self.freed.entry(key(partition)).or_default() += size;
            }
            is_protected |= queues.get(queue).guarantees(&victim.charges, |partition| {
                self.cluster.staying(queue, partition).beyond(&self.freed[&key(partition)])
            });
        }
        let has_cause = goes_along || !matches!(victim.cause, Cause::Guarantee(_)) || !is_protected;
        has_cause && victim.pods.iter().all(|&pod| self.evict(pod))
    }

    /// Counts an eviction, and returns whether the pod's disruption budget allows it.
    fn evict(&mut self, pod: PodId) -> bool {
        let facts = self.cluster[pod].facts();
        let mut budgets =
            self.cluster.disruption_budgets().of(facts).filter(|_| !facts.terminating);
        let Some((budget, allowed)) = budgets.next() else { return true };
        let evictions = self.evictions.entry(budget).or_default();
        *evictions += 1;
        // The API server evicts no pod that has two budgets.
        *evictions <= allowed && budgets.next().is_none()
    }
}
