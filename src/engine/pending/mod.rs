//! The scheduling queue: which workload is tried next, and when one that failed is tried again.
//!
//! A workload is *active* or *parked*. [`PendingQueue::next`] gives the first active one. After a failed
//! attempt it is [parked](PendingQueue::park) with what it was [blocked on](LastAttempt), and only
//! [`PendingQueue::wake`] makes it active again.
//!
//! What must hold:
//!
//! - No parked workload could start. Every test here that skips a workload errs in its favour.
//! - The next workload is the one that a plain sort of the active ones gives. The caches only make that
//!   quick.

mod contention;
mod freed_log;
mod order;
mod plain_sort;
mod summary;
mod wake;
mod workloads;

pub use contention::Contention;
use freed_log::FreedLog;
pub use order::{Prospects, is_crowded_behind_earmarks};
use order::{Subtree, Traversal};
use plain_sort::first_by_plain_sort;
pub use summary::SubtreeSummary;
pub use wake::Wake;
use workloads::LastAttempt;
pub use workloads::{Entry, Listed, Workloads};

use crate::engine::cluster::Cluster;
use crate::engine::model::{Name, QueuedInfo, Rank, User, Workload};

/// With more pending queues than this, checking every choice would make a debug build crawl.
const MOST_QUEUES_CHECKED: usize = 200;

#[derive(Clone, Default)]
pub struct PendingQueue {
    workloads: Workloads,
    root: Subtree,
    log: FreedLog,
}

impl PendingQueue {
    pub fn workloads(&self) -> &Workloads {
        &self.workloads
    }

    /// Whether [`Self::next`] may have a workload.
    pub fn is_busy(&self) -> bool {
        self.workloads.has_active() || !self.log.is_empty()
    }

    /// Whether some workloads were not woken for free capacity because that is earmarked.
    pub fn has_skipped_earmarked_capacity(&self) -> bool {
        self.log.has_skipped()
    }

    /// Enters a workload, active, in place of any earlier entry.
    pub fn insert(&mut self, workload: Workload, info: QueuedInfo) {
        self.workloads.insert(workload, info);
    }

    pub fn remove(&mut self, workload: Workload) {
        self.workloads.remove(workload);
    }

    pub fn rerank(&mut self, workload: Workload, change: impl FnOnce(&mut Rank)) {
        self.workloads.rerank(workload, change);
    }

    /// Notes what an attempt has found out, which decides what wakes the workload.
    pub fn record(&mut self, workload: Workload, change: impl FnOnce(&mut LastAttempt)) {
        self.workloads.record(workload, change);
    }

    pub fn park(&mut self, workload: Workload) {
        self.workloads.park(workload);
    }

    /// The workloads that may have become their user's first, or ceased to be, since the last call.
    pub fn take_changed_standings(&mut self) -> Vec<(Workload, User)> {
        self.workloads.take_changed_standings()
    }

    /// For when a queue's usage has changed, and with it the queue's position.
    pub fn note_usage_changed(&mut self, queue: Name) {
        self.workloads.note_changed(queue);
    }

    /// For when nodes or jobs have changed, which may move any queue's position.
    pub fn forget_positions(&mut self) {
        self.root.forget();
    }

    /// The first active workload. Those that are active for capacity which has been taken since are
    /// parked on the way.
    pub fn next(&mut self, cluster: &Cluster, prospects: &impl Prospects) -> Option<Workload> {
        self.update_tree(cluster);
        let Self { workloads, root, log } = self;
        let next = Traversal::new(cluster, prospects, workloads, log).first(root);
        if cfg!(debug_assertions) && workloads.queues().count() <= MOST_QUEUES_CHECKED {
            assert_eq!(next, first_by_plain_sort(cluster, workloads), "a cached order is stale");
        }
        next
    }

    /// The queues whose pending workloads may be entitled to capacity that others hold.
    pub fn queues_with_rights(&mut self, cluster: &Cluster) -> Vec<Name> {
        self.update_tree(cluster);
        self.root.queues_with_rights(cluster, &self.workloads)
    }

    fn update_tree(&mut self, cluster: &Cluster) {
        while let Some(queue) = self.workloads.pop_changed_queue() {
            let has_workloads = self.workloads.has_any_in(&queue);
            let lineage = cluster.queues().lineage(&queue);
            self.root.update(lineage, has_workloads, self.log.latest());
            // Queues in a cycle of parents lie on several paths of the tree.
            if lineage.last().is_some_and(|top| cluster.queues().lineage(top).len() > 1) {
                self.root.forget();
            }
        }
    }
}
