//! What each queue has borrowed in the past. `pending/contention.rs` says when borrowing counts.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Cluster;
use super::book::Account;
use super::ledger::Holder;
use crate::engine::model::{Amount, Borrowing, Name, PodId, Time, UsageHalfLife};

/// Every change to the order of queues costs a new sort, so the order follows the time in such steps.
const ORDER_STEP: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Borrowings {
    half_life: UsageHalfLife,
    /// By queue, and then by partition.
    by_queue: FxHashMap<Name, BTreeMap<Name, Entry>>,
    ordered_at: Time,
    /// The pods that are being evicted, each with the queue of its preemptor.
    victims: FxHashMap<PodId, Name>,
}

#[derive(Clone, Default)]
struct Entry {
    borrowing: Borrowing,
    /// The share-seconds as of `ordered_at`.
    in_order: f64,
}

impl Borrowings {
    pub(super) fn new(half_life: UsageHalfLife) -> Self {
        Self { half_life, ..Self::default() }
    }

    pub fn half_life(&self) -> UsageHalfLife {
        self.half_life
    }

    pub fn are_counted(&self) -> bool {
        !self.half_life.0.is_zero()
    }

    /// A queue's borrowing in each partition, as of its last change.
    pub fn of(&self, queue: &Name) -> impl Iterator<Item = (&Name, Borrowing)> {
        let entries = self.by_queue.get(queue).into_iter().flatten();
        entries.map(|(partition, entry)| (partition, entry.borrowing))
    }

    /// The share-seconds by which a queue is ordered.
    pub fn share_seconds(&self, queue: &Name, partition: &Name) -> f64 {
        self.entry(queue, partition).map_or(0., |entry| entry.in_order)
    }

    /// The share that counts against a queue now.
    pub fn share(&self, queue: &Name, partition: &Name) -> Amount {
        self.entry(queue, partition).map_or(0, |entry| entry.borrowing.share)
    }

    fn entry(&self, queue: &Name, partition: &Name) -> Option<&Entry> {
        self.by_queue.get(queue)?.get(partition)
    }

    fn borrowing_mut(&mut self, queue: &Name, partition: &Name) -> &mut Borrowing {
        let of_queue = self.by_queue.entry(queue.clone()).or_default();
        &mut of_queue.entry(partition.clone()).or_default().borrowing
    }

    pub(super) fn forget_queue(&mut self, queue: &Name) {
        self.by_queue.remove(queue);
    }

    pub(super) fn note_spared(&mut self, pod: PodId) {
        self.victims.remove(&pod);
    }
}

impl Cluster {
    /// The dominant share of what a queue uses in a partition beyond its guarantee.
    pub fn borrowed_share(&self, queue: &Name, partition: &Name) -> Amount {
        let (books, account) = (self.ledger.books(), Account::queue(queue, Some(partition)));
        let mut used = books.all.get(&account).beyond(books.nominated.get(&account));
        if self.queues.has_guarantee(queue) {
            used = used.beyond(self.queues.guarantee(queue, partition));
            used = used.beyond(&self.implied_share(queue, partition));
        }
        used.dominant_share_of(self.nodes().capacity_of(partition))
    }

    /// Counts this share against a queue from now on. Returns whether that is a change.
    pub fn count_borrowed_share(&mut self, queue: &Name, partition: &Name, share: Amount) -> bool {
        let is_change = self.borrowings.share(queue, partition) != share;
        if is_change {
            let half_life = self.borrowings.half_life;
            let borrowing = self.borrowings.borrowing_mut(queue, partition);
            *borrowing = Borrowing { share, ..borrowing.at(self.now, half_life) };
        }
        is_change
    }

    /// Takes up what a queue's status records.
    pub fn restore_borrowing(&mut self, queue: &Name, partition: &Name, recorded: Borrowing) {
        if self.borrowings.are_counted() {
            *self.borrowings.borrowing_mut(queue, partition) = recorded;
        }
    }

    /// Brings the figures that order the queues up to date. Returns whether any may have changed.
    pub fn age_borrowings(&mut self) -> bool {
        let (now, Borrowings { half_life, by_queue, ordered_at, .. }) =
            (self.now, &mut self.borrowings);
        if by_queue.is_empty() || now.since(*ordered_at) < ORDER_STEP {
            return false;
        }
        *ordered_at = now;
        by_queue.retain(|_, entries| {
            entries.retain(|_, entry| {
                let present = entry.borrowing.at(now, *half_life);
                entry.in_order = present.share_seconds;
                !present.has_faded()
            });
            !entries.is_empty()
        });
        true
    }

    /// Notes that a pod is to be evicted for a workload of this queue.
    pub fn note_victim(&mut self, pod: PodId, preemptor_queue: &Name) {
        self.borrowings.victims.insert(pod, preemptor_queue.clone());
    }

    /// For a pod that is about to leave the ledger. If another queue has preempted it, none of its run counts
    /// against its own. Checkpoints are ignored, or a queue would get less back for stating them.
    pub(super) fn refund_if_preempted(&mut self, pod: PodId) {
        let Some(preemptor_queue) = self.borrowings.victims.remove(&pod) else { return };
        let Some((hold, started)) = self
            .ledger
            .hold(Holder::Pod(pod))
            .zip(self.pod(pod).and_then(|own| own.facts().started))
            // A worker's run has gone into tasks that are not lost.
            .filter(|_| self[pod].facts().worker().is_none())
        else {
            return;
        };
        let partition = hold.node.and_then(|node| self.ledger.nodes()[node].partition());
        let Some((own_queue, partition)) = hold.queue.as_ref().zip(partition) else { return };
        let share = hold.resources.dominant_share_of(self.nodes().capacity_of(partition));
        let half_life = self.borrowings.half_life;
        for queue in self.queues.tree().branch(own_queue, &preemptor_queue) {
            if self.borrowings.entry(queue, partition).is_some() {
                let borrowing = self.borrowings.borrowing_mut(queue, partition);
                let present = borrowing.at(self.now, half_life);
                *borrowing = present.without(share, self.now.since(started), half_life);
            }
        }
    }
}
