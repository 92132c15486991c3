//! Keeps the order in step with what moves it besides arrivals: past borrowing and long waits.

use itertools::Itertools;

use super::Engine;
use crate::engine::fairness::{patience_ends, rebalancing_times, turn_of};
use crate::engine::model::Workload;
use crate::engine::preemption::creation_of_next;
use crate::engine::timers::Timer;

impl Engine {
    /// Gives a workload its turn, and sets the timer for when its wait will next matter.
    pub(super) fn review_turn(&mut self, workload: Workload) {
        let (cluster, Some(info)) = (&self.cluster, self.pending.workloads().info(workload)) else {
            return;
        };
        let (created, next) = (info.rank.age.0, creation_of_next(cluster, workload, info, 0));
        let times = rebalancing_times(cluster, &info.queue, next).map(|(_, time)| time);
        let times = times.chain(patience_ends(cluster, &info.queue, created));
        self.timers
            .set(Timer::LongWait(workload), times.filter(|&time| time > cluster.now()).min());
        let turn = turn_of(cluster, info, created);
        if turn != info.rank.turn {
            self.pending.rerank(workload, |rank| rank.turn = turn);
        }
    }

    pub(super) fn review_all_turns(&mut self) {
        let all = self.workloads().queues().flat_map(|queue| self.workloads().entries_in(queue));
        for workload in all.map(|(workload, _)| workload).collect_vec() {
            self.review_turn(workload);
        }
        self.review_all_users();
    }

    /// For when a workload may cease or begin to wait for capacity.
    pub(super) fn note_contention_of(&mut self, workload: Workload) {
        if let Some(info) = self.pending.workloads().info(workload) {
            self.contention.note_changed(&info.queue);
        }
    }

    /// From now on, counts what each queue borrows while a sibling waits. Call it once every workload has had
    /// its attempt, since only those that are left wait.
    pub(super) fn count_borrowing(&mut self) {
        if !self.cluster.borrowings().are_counted() {
            return;
        }
        self.deliver_events();
        for (queue, partition, share) in
            self.contention.review(&self.cluster, self.pending.workloads())
        {
            if self.cluster.count_borrowed_share(&queue, &partition, share) {
                self.changed_queues.insert(queue);
            }
        }
    }
}
