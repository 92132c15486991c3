//! Keeps each workload's turn in step with what moves it besides arrivals: long waits, and what its user holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::engine::backfill::{Earmarking, Earmarks};
use crate::engine::budget::SearchBudget;
use crate::engine::cluster::{Cluster, UserEarmark};
use crate::engine::fairness::{could_ever_fit, patience_ends, rebalancing_times, turn_of};
use crate::engine::model::{Age, Bulk, Name, QueuedInfo, Tier, Urgency, User, Workload};
use crate::engine::pending::{Entry, PendingQueue, Wake, Workloads};
use crate::engine::placement::{StartOptions, admitting_queue};
use crate::engine::preemption::creation_of_next;
use crate::engine::timers::{Timer, Timers};

pub(super) struct Turns<'a> {
    cluster: &'a mut Cluster,
    pending: &'a mut PendingQueue,
    earmarks: &'a mut Earmarks,
    timers: &'a mut Timers,
    budget: &'a mut SearchBudget,
}

impl<'a> Turns<'a> {
    pub(super) fn new(
        cluster: &'a mut Cluster,
        pending: &'a mut PendingQueue,
        earmarks: &'a mut Earmarks,
        timers: &'a mut Timers,
        budget: &'a mut SearchBudget,
    ) -> Self {
        Self { cluster, pending, earmarks, timers, budget }
    }

    fn workloads(&self) -> &Workloads {
        self.pending.workloads()
    }

    /// Gives a workload its turn, and sets the timer for when its wait will next matter.
    pub(super) fn review(&mut self, workload: Workload) {
        let (cluster, Some(info)) = (&*self.cluster, self.pending.workloads().info(workload))
        else {
            return;
        };
        let (created, next) = (info.rank.age.0, creation_of_next(cluster, workload, info, 0));
        let times = rebalancing_times(cluster, &info.queue, next).map(|(_, time)| time);
        let times = times.chain(patience_ends(cluster, &info.queue, created));
        self.timers
            .set(Timer::LongWait(workload), times.filter(|&time| time > cluster.now()).min());
        let (old, turn) = (info.rank.turn, turn_of(cluster, info, created));
        if turn != old {
            self.pending.rerank(workload, |rank| rank.turn = turn);
        }
        if turn.demand != old.demand {
            self.earmarks.note_new_demand(workload);
        }
        if turn.demand < old.demand {
            // It may now outrank the holder of the earmark that it was behind.
            self.pending.record(workload, |last| last.is_behind_earmark = false);
            self.pending.wake(cluster, Wake::Challenger(workload));
        }
    }

    pub(super) fn review_all(&mut self) {
        let all = self.workloads().queues().flat_map(|queue| self.workloads().entries_in(queue));
        for workload in all.map(|(workload, _)| workload).collect_vec() {
            self.review(workload);
        }
        self.review_all_users();
    }

    /// Follows up on the users whose holds have changed, or whose first workload may have.
    pub(super) fn follow_users(&mut self) {
        let (mut users, changed) =
            (self.cluster.take_changed_users(), self.pending.take_changed_standings());
        if self.cluster.queues().has_user_limits() {
            let moving = changed
                .into_iter()
                .filter(|(workload, user)| self.may_move_a_user_earmark(*workload, user));
            users.extend(moving.map(|(_, user)| user));
            users.iter().for_each(|user| self.review_user(user));
        }
    }

    /// For after queues have changed.
    fn review_all_users(&mut self) {
        let (workloads, queues) = (self.workloads(), self.cluster.queues());
        let limited = workloads.queues().filter(|queue| queues.user_limits(queue).next().is_some());
        let waiting =
            limited.flat_map(|queue| workloads.entries_in(queue)).map(|(_, own)| &own.info().user);
        let users: BTreeSet<_> =
            waiting.chain(self.cluster.users_with_earmarks()).cloned().collect();
        users.iter().for_each(|user| self.review_user(user));
    }

    fn may_move_a_user_earmark(&self, workload: Workload, user: &User) -> bool {
        let cluster = &*self.cluster;
        let is_before_holder = |info: &QueuedInfo, queue| {
            let holder =
                cluster.user_earmark(queue, user).and_then(|own| self.workloads().info(own.holder));
            holder.is_none_or(|other| seniority(info) < seniority(other))
        };
        cluster.has_user_earmark(workload, user)
            || self.workloads().get(workload).is_some_and(|entry| {
                limits_to_earmark(cluster, workload, entry)
                    .any(|queue| is_before_holder(entry.info(), queue))
            })
    }

    fn review_user(&mut self, user: &User) {
        let (cluster, mut earmarks) = (&*self.cluster, BTreeMap::new());
        let own = self.pending.workloads().of_user(user);
        let own = own.filter(|(_, entry)| {
            cluster.queues().user_limits(&entry.info().queue).next().is_some()
        });
        let own = own.sorted_by_key(|(_, entry)| seniority(entry.info())).collect_vec();
        for &(holder, entry) in &own {
            let mut limits = cluster.queues().user_limits(&entry.info().queue);
            if limits.any(|(queue, limit)| !limit.is_empty() && !earmarks.contains_key(queue)) {
                for queue in limits_to_earmark(cluster, holder, entry) {
                    earmarks
                        .entry(queue.clone())
                        .or_insert_with(|| UserEarmark { holder, size: entry.info().size.clone() });
                }
            }
        }
        let own = own.into_iter().map(|(workload, _)| workload).collect_vec();
        self.budget.spend(own.len() as u64);
        self.cluster.set_user_earmarks(user, earmarks);
        for workload in own {
            self.review(workload);
            let (cluster, Some(entry)) = (&*self.cluster, self.pending.workloads().get(workload))
            else {
                continue;
            };
            let info = entry.info();
            let fits = || info.size.within(&cluster.left_for_workload(workload, info));
            if entry.last_attempt().is_ineligible && (cluster.is_growth(workload) || fits()) {
                self.pending.wake(cluster, Wake::Workload(workload));
            } else if info.rank.tier == Tier::Earmarked
                && !fits()
                && StartOptions::of(cluster, workload, info).is_none()
            {
                // Its user's limit would keep it from using the earmark.
                Earmarking::new(cluster, self.pending, self.earmarks, self.budget)
                    .give_up(workload);
                self.pending.wake(cluster, Wake::Workload(workload));
            }
        }
    }
}

/// Whether a workload that could not start is kept back by nothing but its user's limits.
pub(super) fn is_at_user_limit(
    cluster: &Cluster,
    workloads: &Workloads,
    workload: Workload,
) -> bool {
    workloads.info(workload).is_some_and(|info| {
        !info.size.within(&cluster.left_for_workload(workload, info))
            && match workload {
                Workload::Pods(_) => {
                    cluster.queues().refusal(&info.queue, &info.namespace).is_none()
                }
                Workload::Group(id) => admitting_queue(cluster, id).is_ok(),
            }
    })
}

/// The order among one user's workloads, in whichever queues they are. Lower goes first.
fn seniority(QueuedInfo { rank, .. }: &QueuedInfo) -> (Reverse<i32>, Bulk, Age) {
    (rank.priority, rank.turn.demand, rank.age)
}

/// The queues in whose limit for its user a workload may have the earmark. One that will not start by waiting
/// gets none, or it would hold up the user's other work for ever.
fn limits_to_earmark<'a>(
    cluster: &'a Cluster,
    workload: Workload,
    entry: &'a Entry,
) -> impl Iterator<Item = &'a Name> {
    let (info, last) = (entry.info(), entry.last_attempt());
    let may_wait = !(last.was_hopeless || workload.is_overflow() || info.is_early)
        && (last.is_at_user_limit || !last.is_ineligible)
        && info.rank.urgency == Urgency::New
        && !cluster.is_growth(workload)
        && !cluster.is_fully_nominated(workload);
    let limits = cluster
        .queues()
        .user_limits(&info.queue)
        .filter(move |(_, limit)| may_wait && !limit.is_empty());
    limits.map(|(queue, _)| queue).filter(move |_| {
        could_ever_fit(cluster, info)
            && cluster.queues().user_limits(&info.queue).all(|(queue, limit)| {
                info.size.within(&limit.left_after(&cluster.lasting_of_user(queue, &info.user)))
            })
    })
}
