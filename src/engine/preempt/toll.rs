//! Checks victims together against what protects them: their queues' guarantees, and disruption
//! budgets.

use rustc_hash::FxHashMap;

use super::Cause;
use super::victims::Victim;
use crate::engine::ledger::Holder;
use crate::engine::{Ending, Engine, Key, Name, PodId, Resources};

/// What the victims so far come to.
#[derive(Clone)]
pub struct Toll<'a> {
    engine: &'a Engine,
    preemptor: Name,
    /// By queue and partition.
    freed: FxHashMap<(Name, Name), Resources>,
    /// By budget.
    evictions: FxHashMap<Key, u32>,
}

impl<'a> Toll<'a> {
    /// It begins with the evictions that are decided but that no budget's status shows yet.
    pub fn new(engine: &'a Engine, preemptor: Name) -> Self {
        let (freed, evictions) = Default::default();
        let mut toll = Self { engine, preemptor, freed, evictions };
        let ledger = &engine.ledger;
        let is_leaving =
            |holder: &Holder| ledger.hold(*holder).is_some_and(|h| h.ending == Ending::Leaving);
        for holder in ledger.timed_holders().take_while(is_leaving) {
            if let Holder::Pod(pod) = holder {
                toll.evict(pod);
            }
        }
        toll
    }

    /// Adds a victim, and returns whether that is allowed. If it is not, the toll is of no more use.
    /// One that goes along with its gang needs no cause of its own.
    pub fn add(&mut self, victim: &Victim, goes_along: bool) -> bool {
        let Engine { queues, .. } = self.engine;
        let branch = queues.tree().branch(victim.queue, self.preemptor);
        let mut is_protected = false;
        for queue in branch.into_iter().filter(|&queue| !queues.get(queue).quotas.is_empty()) {
            for (&partition, size) in &victim.charges {
                *self.freed.entry((queue, partition)).or_default() += size;
            }
            is_protected |= queues.get(queue).guarantees(&victim.charges, |partition| {
                self.engine.staying(queue, partition).beyond(&self.freed[&(queue, partition)])
            });
        }
        let has_cause = goes_along || !matches!(victim.cause, Cause::Guarantee(_)) || !is_protected;
        has_cause && victim.pods.iter().all(|&pod| self.evict(pod))
    }

    fn evict(&mut self, pod: PodId) -> bool {
        let facts = &self.engine.pods[&pod].facts;
        let mut budgets = self.engine.budgets.of(facts).filter(|_| !facts.terminating);
        let Some((budget, allowed)) = budgets.next() else { return true };
        let evictions = self.evictions.entry(budget).or_default();
        *evictions += 1;
        // The API server evicts no pod that has two budgets.
        *evictions <= allowed && budgets.next().is_none()
    }
}
