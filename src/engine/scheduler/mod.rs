//! [`Engine`] owns the state of all the other folders, and runs one scheduling pass over it.
//!
//! `inputs.rs` takes in facts, this file is the pass, `attempt.rs` tries one workload and commits the
//! outcome. After every step that changes the cluster, [`Engine::deliver_events`] passes its events on, so
//! the scheduling queue and the earmarks never lag behind it.

mod attempt;
mod inputs;
mod maintenance;
mod turns;
mod victims;

use std::collections::BTreeSet;
use std::mem::{replace, take};

use itertools::Itertools;

use self::turns::Turns;
use crate::engine::backfill::{
    Backfill, Earmarking, Earmarks, NextUse, SLOT_KEPT_FOR, must_worker_end, node_to_keep_slot_on,
    successors_of,
};
use crate::engine::budget::SearchBudget;
use crate::engine::cluster::{Cluster, ClusterEvent};
use crate::engine::fairness::ages_by_critical_path;
use crate::engine::gangs::{
    MemberAssigner, break_group_deadlock, drop_lost_bundles, evict_if_faulty, give_up_on_volumes,
    offer_to_returning_members, refresh_bundle_profiles, review_expiry, review_unassigned_members,
    review_volumes,
};
use crate::engine::model::{
    Decision, Fingerprint, MaxPreemptionGrace, Name, PodClassId, PodId, Rank, SlotId, Tier, Time,
    Urgency, UsageHalfLife, Workload,
};
use crate::engine::pending::{
    Contention, Entry, Listed, PendingQueue, Prospects, SubtreeSummary, Wake, Workloads,
    is_crowded_behind_earmarks,
};
use crate::engine::placement::BackfillLimit;
use crate::engine::preemption::{parked_preemptors, should_seek_victims};
use crate::engine::timers::{Timer, Timers};

#[derive(Clone, Default)]
pub struct Engine {
    cluster: Cluster,
    pending: PendingQueue,
    contention: Contention,
    earmarks: Earmarks,
    members: MemberAssigner,
    budget: SearchBudget,
    timers: Timers,
    /// Since deadlocks were last looked for, a group has failed to get the bundles that it lacks, or more
    /// capacity has come within reach.
    may_have_deadlock: bool,
    /// The ledger's version when parked workloads were last re-examined.
    reexamined_at: u64,
    /// Some workloads may be behind an earmark only because the budget had no search left to move it.
    has_postponed_moves: bool,
    /// The queues whose status may have changed.
    changed_queues: BTreeSet<Name>,
}

impl Engine {
    /// The nodes that share a value of `rack_label` are a rack.
    pub fn new(
        rack_label: Name,
        max_preemption_grace: MaxPreemptionGrace,
        half_life: UsageHalfLife,
    ) -> Self {
        Self {
            cluster: Cluster::new(rack_label, max_preemption_grace, half_life),
            ..Self::default()
        }
    }

    /// One scheduling pass, of bounded length. Call it again for as long as [`Self::is_busy`].
    pub fn decide(&mut self, now: Time) {
        self.cluster.set_now(now);
        self.budget.begin_pass();
        // 1. Work out what the new facts mean for pods and groups.
        self.refresh_profiles();
        self.reroute();
        self.change(drop_lost_bundles);
        self.earmarking().follow_nodes();
        self.earmarking().resume();
        // 2. Act on the time.
        self.fire_timers();
        if self.cluster.age_borrowings() {
            self.pending.forget_positions();
        }
        // 3. Let jobs hand their ended tasks' slots to their next tasks.
        self.pass_on_slots();
        // 4. Take one step after another, until nothing is left to do or the pass is over.
        while !self.budget.is_pass_over() && self.step() {}
        if !self.pending.is_busy() {
            self.budget.pay_what_is_owed(now);
            self.earmarks.settle();
            self.count_borrowing();
        }
        self.timers.set(Timer::PostponedSearch, self.budget.next_due());
        self.schedule_earmark_move();
        self.timers.set(
            Timer::Maintenance,
            maintenance::next_window_change(&self.cluster, &self.earmarks),
        );
    }

    /// Returns false if there was nothing to do.
    fn step(&mut self) -> bool {
        self.budget.spend(1);
        // 4a. Follow up on what the last step changed.
        self.change(review_unassigned_members);
        self.change(Cluster::review_nominations);
        self.order_tasks();
        self.turns().follow_users();
        self.pass_on_freed();
        if let Some(group) = self.cluster.dirty().groups.pop_first() {
            // 4b. A group that has changed comes first, since its members may need only to be bound.
            self.cluster.review_settings_of(group);
            self.cluster.review_expected_profile(group);
            review_expiry(&mut self.cluster, &mut self.timers, group);
            self.budget.spend(self.members.assign(&mut self.cluster, group));
        } else {
            // 4c. Try the next active workload. With none left, look again at the parked ones.
            let has_more = self.try_next_workload()
                || self.cluster.dirty().has_claims()
                || self.reexamine_parked()
                || self.members.make_way_for_ready_tasks(&mut self.cluster, &mut self.timers);
            if !has_more {
                return false;
            }
        }
        self.review_volumes();
        true
    }

    pub fn is_busy(&self) -> bool {
        self.cluster.is_dirty()
            || self.pending.is_busy()
            || (self.cluster.queues().has_user_limits() && self.workloads().has_changed_standings())
            || self.earmarks.is_dirty()
            || self.may_have_deadlock
            || self.reexamined_at != self.cluster.ledger().version()
    }

    /// When time alone gives the engine something to decide.
    pub fn next_wake(&self) -> Option<Time> {
        self.timers.next()
    }

    /// Decides all that there is to decide, as if every write were answered at once.
    pub fn settle(&mut self, now: Time) {
        while !self.settle_for_one_pass(now) {}
    }

    /// One pass of [`Self::settle`]. Returns whether the engine has settled.
    pub fn settle_for_one_pass(&mut self, now: Time) -> bool {
        self.decide(now);
        for decision in self.take_decisions() {
            if let Decision::GroupChanged(group) = decision {
                self.status_recorded(group);
            }
        }
        self.renew_promises();
        self.budget.refill();
        self.budget.next_due().is_none() && !self.is_busy()
    }

    /// Brings every pod's profile up to date with other pods' rules and with its claims.
    pub fn refresh_profiles(&mut self) {
        self.cluster.refresh_inventory();
        refresh_bundle_profiles(&mut self.cluster);
        self.cluster.refresh_all_profiles();
        self.review_volumes();
    }

    fn review_volumes(&mut self) {
        review_volumes(&mut self.cluster, &mut self.timers);
        self.deliver_events();
    }

    /// Follows up on changes to queues, namespaces and priority classes.
    fn reroute(&mut self) {
        if self.change(Cluster::reroute) {
            self.earmarking().review_after_queues_changed();
            self.turns().review_all();
            self.wake_everything();
        }
    }

    pub(super) fn wake_everything(&mut self) {
        self.wake(Wake::Queues);
        self.members.note_queues_changed(&mut self.cluster);
        self.cluster.retry_returning_members(|_, _| true);
    }

    fn fire_timers(&mut self) {
        let (now, mut locality_waits) = (self.cluster.now(), Vec::new());
        let mut overdue = Vec::new();
        self.end_postponed_attempts();
        for group in self.budget.take_due_groups(now) {
            self.wake(Wake::Workload(Workload::Group(group)));
        }
        for timer in self.timers.take_due(now) {
            match timer {
                Timer::Retry(workload) => self.wake(Wake::Workload(workload)),
                Timer::LongWait(workload) => {
                    self.turns().review(workload);
                    self.wake(Wake::Workload(workload));
                }
                Timer::VolumeWait(pod) => self.change(|cluster| give_up_on_volumes(cluster, pod)),
                Timer::DeviceFault(pod) => self.change(|cluster| evict_if_faulty(cluster, pod)),
                Timer::GroupExpiry(group) => _ = self.cluster.dirty().groups.insert(group),
                Timer::VictimSearch(_) => _ = self.wake_preemptors(),
                Timer::EarmarkMove => self.retry_behind_earmarks(),
                Timer::LocalityWait(pod) => locality_waits.push(pod),
                Timer::Overdue(pod) => overdue.push(pod),
                Timer::Maintenance => self.cluster.offer_nodes_with_windows(),
                // Every pass looks at these, so the timer has only to start one.
                Timer::PostponedSearch
                | Timer::SlotExpiry(_)
                | Timer::Spared(_)
                | Timer::MinRuntime(_) => {}
            }
        }
        self.cluster.review_terminating_pods(overdue, &mut self.timers);
        self.cluster.refresh_locality(locality_waits, &mut self.timers);
        self.deliver_events();
    }

    fn end_postponed_attempts(&mut self) {
        self.budget.end_finished_attempts(|group| {
            self.pending.workloads().is_active(Workload::Group(group))
        });
    }

    fn pass_on_slots(&mut self) {
        let now = self.cluster.now();
        for slot in self.cluster.take_left_slots() {
            let rivals = self.queues_with_rights();
            if let Some(node) = node_to_keep_slot_on(
                &slot,
                &self.cluster,
                self.workloads(),
                &self.earmarks,
                &rivals,
            ) {
                let id = self.cluster.keep_slot(slot, node, now + SLOT_KEPT_FOR);
                self.timers.set(Timer::SlotExpiry(id), Some(now + SLOT_KEPT_FOR));
            }
        }
        for (id, (slot, until)) in self.cluster.slots().kept().clone() {
            self.order_tasks();
            let upcoming = self.cluster.jobs().upcoming(&slot.stage).filter(|_| now < until);
            let successors = successors_of(&slot, &self.cluster, self.workloads(), upcoming);
            if !successors.is_empty() || upcoming.is_none() {
                self.release_slot(id);
                successors.into_iter().any(|class| self.start_in_slot(class, &slot.node));
            }
        }
    }

    fn release_slot(&mut self, id: SlotId) {
        self.cluster.release_slot(id);
        self.timers.set(Timer::SlotExpiry(id), None);
    }

    fn order_tasks(&mut self) {
        for job in self.cluster.take_unordered_jobs() {
            let has_hope = |&class: &PodClassId| {
                self.workloads()
                    .get(Workload::Pods(class))
                    .is_some_and(|own| !own.last_attempt().is_hopeless)
            };
            let ages = ages_by_critical_path(
                &self.cluster,
                self.cluster.jobs().classes_of(job).filter(has_hope),
            );
            self.budget.spend(ages.len() as u64);
            for (class, age) in ages.into_iter().filter_map(|(class, age)| Some((class, age?))) {
                self.change(|cluster| cluster.set_age_of_first(class, age));
            }
        }
    }

    /// Wakes the workloads that freed capacity, freed quota and ended earmarks may concern.
    fn pass_on_freed(&mut self) {
        let (mut freed, lifted) = (self.cluster.take_freed(), self.earmarks.take_lifted());
        if !lifted.is_empty() {
            self.wake(Wake::EarmarkMoved);
        }
        let may_search_again =
            self.earmarks.take_changed() && self.pending.forget_searches_near_earmarks();
        // A clearance reaches beyond the nodes that are offered again below.
        if self.earmarks.take_lifted_clearance() {
            self.wake(Wake::AllBehindEarmarks);
        }
        lifted.into_iter().for_each(|account| freed.add(account));
        if self.earmarks.is_empty() {
            self.pending.note_no_earmarks();
        }
        if !freed.is_empty() {
            self.change(|cluster| offer_to_returning_members(cluster, &freed));
            self.wake(Wake::Freed(&freed));
            self.members.note_freed(&mut self.cluster, &freed);
        }
        if may_search_again || !(freed.nodes.is_empty() && freed.queues.is_empty()) {
            let queues_with_rights = self.wake_preemptors();
            self.wake_challengers(&queues_with_rights);
        }
        // A full node that opens wakes no repair, but one group's bundles on it may now complete another.
        self.may_have_deadlock |= freed.lasting;
        let scopes = self.earmarks.take_opened();
        self.wake(Wake::EarmarksOpen { scopes: &scopes, has_new_hope: freed.lasting });
    }

    /// Wakes the parked workloads that may find victims now. Returns the queues that it looked in.
    fn wake_preemptors(&mut self) -> Vec<Name> {
        let queues = self.queues_with_rights();
        for workload in parked_preemptors(&self.cluster, self.workloads(), &queues) {
            self.wake(Wake::Preemptor(workload));
        }
        queues
    }

    /// Wakes the workloads of these queues that have come to outrank the holder of an earmark.
    fn wake_challengers(&mut self, queues: &[Name]) {
        if self.earmarks.begin_challenge(self.cluster.ledger().version()) {
            let entries = queues.iter().flat_map(|queue| self.workloads().entries_in(queue));
            let risen = entries.filter(|&(workload, entry)| {
                self.backfill().has_risen_above_an_earmark(workload, entry)
            });
            for workload in risen.map(|(workload, _)| workload).collect_vec() {
                self.wake(Wake::Challenger(workload));
            }
        }
    }

    /// Re-examines parked workloads after a change that frees no capacity, but may move a promise or allow
    /// a preemption. Returns false if nothing has changed.
    fn reexamine_parked(&mut self) -> bool {
        let version = self.cluster.ledger().version();
        if replace(&mut self.reexamined_at, version) == version {
            return false;
        }
        if self.is_any_behind_an_earmark() {
            self.renew_promises();
            self.retry_behind_earmarks();
        }
        let queues_with_rights = self.wake_preemptors();
        self.wake_challengers(&queues_with_rights);
        true
    }

    /// Wakes the workloads that are behind an earmark, since they may now pass it or have it moved. A
    /// crowd is woken only for a move, and only while the budget allows one.
    fn retry_behind_earmarks(&mut self) {
        const STEPS_PER_WORKLOAD: u64 = 100;
        self.wake(Wake::EarmarkMoved);
        self.budget.pay_what_is_owed(self.cluster.now());
        self.note_if_moves_are_postponed();
        if !self.earmarks.iter().any(|(holder, _)| self.backfill().might_move(holder)) {
            return;
        }
        if self.pending.has_skipped_earmarked_capacity() {
            self.earmarks.lift_all();
        }
        if is_crowded_behind_earmarks(self.workloads()) {
            let size = self.workloads().listed(Listed::BehindEarmark).len();
            self.budget.owe_in_background(STEPS_PER_WORKLOAD * size as u64);
            self.wake(Wake::AllBehindEarmarks);
        }
    }

    fn note_if_moves_are_postponed(&mut self) {
        self.has_postponed_moves |= !self.budget.allows_background_search(self.cluster.now());
    }

    /// Sets the time at which postponed moves are tried. The retries end, since a failed search that
    /// uses up the budget leaves its earmark stuck until the ledger changes.
    fn schedule_earmark_move(&mut self) {
        if take(&mut self.has_postponed_moves)
            && self.is_any_behind_an_earmark()
            && self.earmarks.iter().any(|(_, earmark)| earmark.is_movable_in(&self.cluster))
        {
            self.timers.set(Timer::EarmarkMove, Some(self.budget.next_background_search()));
        }
    }

    fn is_any_behind_an_earmark(&self) -> bool {
        !self.workloads().listed(Listed::BehindEarmark).is_empty()
            || self.pending.has_skipped_earmarked_capacity()
    }

    /// Returns false if no workload was active. A deadlock among groups is broken once every repair has
    /// had its attempt.
    fn try_next_workload(&mut self) -> bool {
        let was_busy = self.pending.is_busy();
        let next = self.next_workload();
        if was_busy {
            self.note_if_moves_are_postponed();
        }
        let info = next.and_then(|workload| self.pending.workloads().info(workload));
        if info.is_none_or(|info| info.rank.urgency != Urgency::Repair)
            && take(&mut self.may_have_deadlock)
        {
            let steps = self.change(break_group_deadlock);
            self.budget.spend(steps);
            return true;
        }
        let Some(workload) = next else { return false };
        self.try_workload(workload);
        self.note_if_moves_are_postponed();
        true
    }

    fn next_workload(&mut self) -> Option<Workload> {
        self.deliver_events();
        let Self { cluster, pending, earmarks, budget, .. } = self;
        pending.next(cluster, &Outlook { cluster, earmarks, budget })
    }

    /// For when a workload may cease or begin to wait for capacity.
    fn note_contention_of(&mut self, workload: Workload) {
        if let Some(info) = self.pending.workloads().info(workload) {
            self.contention.note_changed(&info.queue);
        }
    }

    /// From now on, counts what each queue borrows while a sibling waits. Call it once every workload has had
    /// its attempt, since only those that are left wait.
    fn count_borrowing(&mut self) {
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

    /// Changes the cluster, and delivers the events that follow.
    fn change<T>(&mut self, change: impl FnOnce(&mut Cluster) -> T) -> T {
        let result = change(&mut self.cluster);
        self.deliver_events();
        result
    }

    fn deliver_events(&mut self) {
        for event in self.cluster.take_events() {
            self.deliver(event);
        }
        while let Some(queue) =
            self.cluster.pop_changed_queue().or_else(|| self.earmarks.pop_changed_queue())
        {
            self.changed_queues.insert(queue.clone());
            self.contention.note_changed(&queue);
            self.pending.note_usage_changed(queue);
        }
    }

    fn deliver(&mut self, event: ClusterEvent) {
        match event {
            ClusterEvent::StillQueued(workload, info)
                if self
                    .workloads()
                    .info(workload)
                    .is_some_and(|old| old.priority() == info.priority()) => {}
            ClusterEvent::Queued(workload, mut info)
            | ClusterEvent::StillQueued(workload, mut info) => {
                if self.earmarks.get(workload).is_some() {
                    info.rank.tier = Tier::Earmarked;
                }
                self.timers.set(Timer::Retry(workload), None);
                self.note_contention_of(workload);
                self.pending.insert(workload, *info);
                self.turns().review(workload);
            }
            ClusterEvent::Dequeued(workload) => {
                self.earmarking().give_up(workload);
                self.timers.set(Timer::Retry(workload), None);
                self.timers.set(Timer::LongWait(workload), None);
                self.note_contention_of(workload);
                self.pending.remove(workload);
            }
            ClusterEvent::Changed(workload) => self.wake(Wake::Workload(workload)),
            ClusterEvent::LostPlace(workload) => self.earmarking().give_up(workload),
            ClusterEvent::FirstPodChanged(class, first) => {
                self.pending.rerank(Workload::Pods(class), |rank| {
                    *rank = Rank { tier: rank.tier, turn: rank.turn, ..first }
                });
                self.turns().review(Workload::Pods(class));
            }
            ClusterEvent::FirstPodLeft(class, first) => {
                // The earmark was that pod's, and the next pod may not be the first in the partition.
                self.earmarking().give_up(Workload::Pods(class));
                self.pending.rerank(Workload::Pods(class), |rank| {
                    *rank = Rank { turn: rank.turn, ..first }
                });
                self.turns().review(Workload::Pods(class));
            }
            ClusterEvent::PreemptorGrew(class) => self.wake(Wake::Preemptor(Workload::Pods(class))),
            ClusterEvent::GroupRemoved(group) => {
                self.members.forget(group);
                self.budget.forget_group(group);
                self.timers.set(Timer::GroupExpiry(group), None);
                self.timers.set(Timer::MinRuntime(group), None);
            }
            ClusterEvent::NodeChanged => {
                self.pending.forget_positions();
                self.contention.note_nodes_changed();
            }
            ClusterEvent::NamespaceChanged(name) => self.wake(Wake::Namespace(&name)),
            ClusterEvent::NamespaceDeleted(name) => self.budget.forget_namespace(&name),
            ClusterEvent::JobGraphChanged => {
                self.earmarks.lift_all();
                self.pending.forget_positions();
            }
        }
    }

    pub(super) fn wake(&mut self, cause: Wake) {
        self.pending.wake(&self.cluster, cause);
    }

    fn queues_with_rights(&mut self) -> Vec<Name> {
        self.deliver_events();
        self.pending.queues_with_rights(&self.cluster)
    }

    fn earmarking(&mut self) -> Earmarking<'_> {
        Earmarking::new(&self.cluster, &mut self.pending, &mut self.earmarks, &mut self.budget)
    }

    fn turns(&mut self) -> Turns<'_> {
        let Self { cluster, pending, earmarks, timers, budget, .. } = self;
        Turns::new(cluster, pending, earmarks, timers, budget)
    }

    /// Whether any workload waits that an idle worker could make way for.
    pub fn has_pending_workloads(&self) -> bool {
        self.workloads().count() > 0
    }

    /// Ask after a pass, and after [`Self::renew_promises`].
    pub fn must_worker_end(&self, id: PodId, next: NextUse) -> bool {
        must_worker_end(&self.cluster, self.workloads(), &self.earmarks, id, next)
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(super) fn pending(&self) -> &PendingQueue {
        &self.pending
    }

    pub(super) fn workloads(&self) -> &Workloads {
        self.pending.workloads()
    }

    pub(super) fn earmarks(&self) -> &Earmarks {
        &self.earmarks
    }

    pub(super) fn budget(&self) -> &SearchBudget {
        &self.budget
    }

    pub(super) fn backfill(&self) -> Backfill<'_> {
        Backfill::new(&self.cluster, self.workloads(), &self.earmarks, &self.budget)
    }
}

/// Answers the scheduling queue's questions about earmarks and preemption.
struct Outlook<'a> {
    cluster: &'a Cluster,
    earmarks: &'a Earmarks,
    budget: &'a SearchBudget,
}

impl Outlook<'_> {
    fn backfill<'a>(&'a self, workloads: &'a Workloads) -> Backfill<'a> {
        Backfill::new(self.cluster, workloads, self.earmarks, self.budget)
    }
}

impl Prospects for Outlook<'_> {
    fn is_earmark_open(&self, partition: &Name, node_set: Fingerprint) -> bool {
        self.earmarks.holder_in(partition, node_set).is_none()
    }

    fn may_earmark_or_preempt(
        &self,
        workloads: &Workloads,
        workload: Workload,
        entry: &Entry,
    ) -> bool {
        self.backfill(workloads).sees_open_earmark(workload, entry)
            || should_seek_victims(self.cluster, workload, entry)
    }

    fn sees_only_earmarked(
        &self,
        workloads: &Workloads,
        workload: Workload,
        entry: &Entry,
    ) -> bool {
        self.backfill(workloads).sees_only_earmarked(workload, entry)
    }

    fn firm_limits<'a>(
        &'a self,
        workloads: &'a Workloads,
        queue: &Name,
        summary: &SubtreeSummary,
    ) -> Option<Vec<BackfillLimit<'a>>> {
        self.backfill(workloads).firm_limits(queue, summary)
    }
}
