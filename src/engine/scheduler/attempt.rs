//! One attempt to schedule a workload. [`Engine::attempt`] finds an [`Outcome`], and [`Engine::commit`]
//! makes it so. Only a commit gives or takes capacity.

use itertools::Itertools;

use super::Engine;
use super::turns::is_at_user_limit;
use super::victims::evict_and_nominate;
use crate::engine::backfill::{Earmark, EarmarkGrant, slots_yielding_to};
use crate::engine::budget::Backoff;
use crate::engine::gangs::{WiderRepair, loses_bundles_until, plan_pod, reserve};
use crate::engine::model::{
    BindingRecord, CrashLoop, Decision, Ending, GroupFacts, GroupId, Name, NodeId, PodClassId,
    SlotId, Tier, Time, Workload,
};
use crate::engine::pending::{Entry, Wake};
use crate::engine::placement::{
    Allocation, DevicePlan, Failure, Goal, Placement, PlacementRequest, SHORT_STEPS, Snapshot,
    StartOptions, Steps, is_as_good_as_any, place_pod, steps_for,
};
use crate::engine::preemption::{
    PreemptionPlan, VictimSearch, awaits_members_until, crashes_until, has_lost_members,
    may_find_victims, nomination_over_limit, should_seek_victims, waits_in_vain,
};
use crate::engine::timers::Timer;

enum Outcome {
    /// The request at this position in the options fits now.
    Start(StartOptions, usize, Placement, DevicePlan),
    /// The workload fits past an earmark, but a shorter one of its queue may backfill first.
    Defer,
    /// These slots yield to the workload, which is then tried again.
    TakeSlots(Vec<SlotId>),
    /// The bundles that a group has lost do not fit beside its others.
    WidenRepair(GroupId, WiderRepair),
    Preempt(PreemptionPlan),
    Earmark(EarmarkGrant),
    /// The workload waits, and keeps its nominations and its earmark.
    Blocked,
    /// The workload could not start however much capacity were free.
    Ineligible,
}

impl Outcome {
    fn name(&self) -> &'static str {
        match self {
            Self::Start(..) => "start",
            Self::Defer => "defer",
            Self::TakeSlots(_) => "take slots",
            Self::WidenRepair(..) => "widen repair",
            Self::Preempt(_) => "preempt",
            Self::Earmark(_) => "earmark",
            Self::Blocked => "blocked",
            Self::Ineligible => "ineligible",
        }
    }
}

/// Why a search for free capacity failed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Miss {
    Search(Failure),
    /// The workload would fit but for an earmark.
    Earmarked,
}

impl Engine {
    pub(super) fn try_workload(&mut self, workload: Workload) {
        match workload {
            Workload::Group(group) if self.is_throttled(group) => self.try_heavy_group(group),
            _ => {
                let outcome = self.attempt(workload);
                self.commit(workload, outcome);
            }
        }
    }

    fn attempt(&mut self, workload: Workload) -> Outcome {
        self.earmarking().confirm_hope(workload);
        // 1. What does the workload ask for?
        let Some(options) = self.options_of(workload) else { return Outcome::Ineligible };
        self.begin_attempt(workload, &options);
        // 2. Does that fit in the free capacity, without delaying an earmark?
        let snapshot = Snapshot::now(&self.cluster);
        let sees_capacity =
            self.workloads().get(workload).is_some_and(|entry| entry.sees_capacity(&snapshot));
        if sees_capacity || self.cluster.nominations().has_any(workload) {
            match self.find_capacity_for_any(workload, &options.requests) {
                Ok(_) if self.backfill().should_defer(workload) => return Outcome::Defer,
                Ok((chosen, (placement, devices))) => {
                    return Outcome::Start(options, chosen, placement, devices);
                }
                Err(miss) => self.record_miss(workload, miss),
            }
        }
        // 3. Does a job keep empty slots that yield to it?
        if let Some(slots) = self.find_slots(workload) {
            return Outcome::TakeSlots(slots);
        }
        // 4. Could a repair succeed if more of the group moved?
        if let Workload::Group(id) = workload {
            let mut spent = 0;
            let wider = WiderRepair::find(&self.cluster, id, options.least(), &mut spent);
            self.budget.spend(spent);
            if let Some(wider) = wider {
                return Outcome::WidenRepair(id, wider);
            }
        }

        // 5. Is it entitled to capacity that others hold?
        if let Some(plan) = self.find_victims(workload, &options) {
            return Outcome::Preempt(plan);
        }
        // 6. May it have an earmark on what comes free?
        self.earmarking().seek(workload, options.least()).map_or(Outcome::Blocked, Outcome::Earmark)
    }

    fn commit(&mut self, workload: Workload, outcome: Outcome) {
        tracing::trace!(
            workload = self
                .cluster
                .key_of(workload, 0)
                .map(|key| format!("{}/{}", key.namespace, key.name)),
            kind = if matches!(workload, Workload::Group(_)) { "group" } else { "pod" },
            queue = self.workloads().info(workload).map(|info| info.queue.as_str()),
            outcome = outcome.name(),
            "attempt"
        );
        self.note_contention_of(workload);
        let is_ineligible = matches!(outcome, Outcome::Ineligible);
        let standing = (
            is_ineligible,
            is_ineligible && is_at_user_limit(&self.cluster, self.workloads(), workload),
        );
        let last = self.workloads().get(workload).map(Entry::last_attempt);
        if last.is_some_and(|last| (last.is_ineligible, last.is_at_user_limit) != standing) {
            self.pending
                .record(workload, |last| (last.is_ineligible, last.is_at_user_limit) = standing);
        }
        match outcome {
            Outcome::Start(options, chosen, placement, devices) => {
                self.start(workload, options, chosen, &placement, &devices)
            }
            Outcome::Defer => {
                let tier = Tier::Backfill(self.backfill().ending_of(workload));
                self.pending.rerank(workload, |rank| rank.tier = tier);
            }
            Outcome::TakeSlots(slots) => {
                slots.into_iter().for_each(|slot| self.release_slot(slot));
                self.wake(Wake::Workload(workload));
            }
            Outcome::WidenRepair(id, wider) => wider.carry_out(&mut self.cluster, id),
            // The workload stays active, since the next pod of a class may need victims of its own.
            Outcome::Preempt(plan) => self.preempt(workload, plan),
            Outcome::Earmark(grant) => {
                self.earmarking().grant(workload, grant);
                self.pending.park(workload);
            }
            Outcome::Blocked => {
                self.may_have_deadlock |= self.is_raised_in_vain(workload);
                self.pending.park(workload);
            }
            Outcome::Ineligible => self.disqualify(workload),
        }
        self.deliver_events();
    }

    /// Whether this is a raised group for which too little will come free by itself.
    fn is_raised_in_vain(&self, workload: Workload) -> bool {
        matches!(workload, Workload::Group(id) if self.cluster[id].is_short())
            && self.workloads().get(workload).is_some_and(|entry| entry.last_attempt().is_hopeless)
    }

    /// Whether a group's attempts are paid for by its namespace. Capacity that is nominated, promised or
    /// half held must not lie idle, so the groups that it is for are never throttled.
    fn is_throttled(&self, id: GroupId) -> bool {
        let (group, workload) = (&self.cluster[id], Workload::Group(id));
        self.budget.is_heavy(id, group.facts().kinds.len(), self.cluster.nodes().count())
            && !group.is_under_repair()
            && !self.cluster.nominations().has_any(workload)
            && !self.backfill().is_promise_due(workload)
    }

    fn try_heavy_group(&mut self, id: GroupId) {
        let (workload, now) = (Workload::Group(id), self.cluster.now());
        let GroupFacts { key, kinds, .. } = self.cluster[id].facts();
        let (namespace, kinds) = (key.namespace.clone(), kinds.len());
        let backs_off_until = self.budget.backs_off_until(id, now);
        if let Some(time) = backs_off_until {
            self.timers.set_no_later_than(Timer::Retry(workload), time);
        }
        if backs_off_until.is_some() || !self.budget.admit_heavy(id, &namespace, now) {
            let outcome =
                self.attempt_without_search(id).map_or(Outcome::Blocked, Outcome::Earmark);
            return self.commit(workload, outcome);
        }
        if !self.budget.has_tried(id) {
            // The group's reason may have been that it awaits this search.
            self.cluster.decide(Decision::GroupChanged(id));
        }
        let before = self.budget.spent_in_pass();
        let outcome = self.attempt(workload);
        self.commit(workload, outcome);
        self.end_postponed_attempts();
        if self.workloads().get(workload).is_some_and(Entry::is_parked)
            && self.budget.spent_in_pass() > before
        {
            self.budget.spend(self.budget.weight(id, kinds, self.cluster.nodes().count()));
            self.budget.charge_heavy_failure(&namespace, self.budget.spent_in_pass() - before, now);
        }
    }

    /// A throttled group that has been tried once still gets an earmark that comes free. Matching its
    /// members is costly, so an earmark on nodes that it has already is not revised.
    fn attempt_without_search(&mut self, id: GroupId) -> Option<EarmarkGrant> {
        let workload = Workload::Group(id);
        let may_seek = self.budget.has_tried(id)
            && !self.earmarks.get(workload).is_some_and(Earmark::has_nodes)
            && self.backfill().sees_open_earmark(workload, self.workloads().get(workload)?);
        let options = may_seek.then(|| self.options_of(workload))??;
        self.budget.spend(u64::from(options.least().count()));
        self.earmarking().seek(workload, options.least())
    }

    fn options_of(&self, workload: Workload) -> Option<StartOptions> {
        let entry = self.workloads().get(workload)?;
        if let Workload::Group(group) = workload
            && self.budget.backoff(group) == Some(Backoff::PlacementsTooLarge)
            && !entry.sees_capacity(&Snapshot::now(&self.cluster))
        {
            return None;
        }
        StartOptions::of(&self.cluster, workload, entry.info())
    }

    fn begin_attempt(&mut self, workload: Workload, options: &StartOptions) {
        let Some(entry) = self.pending.workloads().get(workload) else { return };
        let most = &options.requests[0];
        self.budget.spend(options.assignments.len() as u64);
        self.budget.begin_attempt(&entry.info().namespace, options.steps(), self.cluster.now());
        if let Workload::Group(group) = workload {
            self.budget.note_pod_sets_tried(group, most.pod_sets.len());
        }
        let constraints =
            most.members().filter(|member| member.is_constrained()).cloned().collect_vec();
        if entry.last_attempt().constraints != constraints {
            self.pending.record(workload, |last| last.constraints = constraints);
        }
    }

    /// The first of the requests that fits, with its position.
    fn find_capacity_for_any(
        &mut self,
        workload: Workload,
        requests: &[PlacementRequest],
    ) -> Result<(usize, (Placement, DevicePlan)), Miss> {
        let mut miss = Miss::Search(Failure::Impossible);
        for (position, request) in requests.iter().enumerate() {
            match self.find_capacity(workload, request) {
                Ok(placement) => return Ok((position, placement)),
                Err(_) if miss == Miss::Earmarked => {}
                Err(latest) => miss = latest,
            }
        }
        Err(miss)
    }

    /// A placement that delays no promised start, or only one that the workload has a right to delay.
    fn find_capacity(
        &mut self,
        workload: Workload,
        request: &PlacementRequest,
    ) -> Result<(Placement, DevicePlan), Miss> {
        let best = self.search(workload, request, &[]).map_err(Miss::Search)?;
        let near = self.earmarking().renewed_holders_near(workload);
        if near.is_empty() {
            return Ok(best);
        }
        let mut needs = request.needs(&best.0, self.cluster.ledger());
        best.1.add_to(&mut needs);
        let is_clear_of = |engine: &Self, holders: &[Workload]| {
            let snapshot = engine.backfill().snapshot_for_start(workload, holders);
            snapshot.covers(&needs)
                && (snapshot.clearances().next().is_none() || snapshot.upholds(request, &best.0))
        };
        if is_clear_of(self, &near) {
            return Ok(best);
        }
        if let Ok(clear_of_all) = self.search(workload, request, &near) {
            return Ok(clear_of_all);
        }
        let ahead = near
            .iter()
            .copied()
            .filter(|&holder| !self.backfill().may_pass(workload, holder))
            .collect_vec();
        if ahead.len() < near.len()
            && let Ok(clear_of_those_ahead) = self.search(workload, request, &ahead)
        {
            return Ok(clear_of_those_ahead);
        }
        let (others, in_the_way): (Vec<_>, Vec<_>) =
            ahead.into_iter().partition(|&holder| is_clear_of(self, &[holder]));
        // Earmarks that each leave enough quota may not do so together.
        if !in_the_way.is_empty()
            && is_clear_of(self, &others)
            && self.earmarking().move_aside(&needs, &in_the_way)
        {
            Ok(best)
        } else {
            Err(Miss::Earmarked)
        }
    }

    /// Searches the capacity that is free now, within the backfill limits of these holders.
    fn search(
        &mut self,
        workload: Workload,
        request: &PlacementRequest,
        holders: &[Workload],
    ) -> Result<(Placement, DevicePlan), Failure> {
        let snapshot = self.backfill().snapshot_for_start(workload, holders);
        let mut steps = Steps::new(
            self.budget.left_in_attempt().clamp(SHORT_STEPS, steps_for(request.count())),
        );
        let found = match workload {
            Workload::Pods(class) => {
                let only_on =
                    self.workloads().get(workload).and_then(|entry| entry.scope()?.nodes());
                let node = place_pod(&snapshot, class, &request.queue, only_on, &mut steps);
                node.map(|node| vec![Allocation { pod_set: 0, node, count: 1 }])
                    .ok_or(Failure::Impossible)
            }
            Workload::Group(group)
                if self.budget.backs_off_until(group, self.cluster.now()).is_some() =>
            {
                Err(Failure::OutOfSteps)
            }
            Workload::Group(_) => snapshot.place(request, Goal::Best, &mut steps),
        };
        let found = found.map(|placement| {
            let devices = snapshot.devices_for(request, &placement);
            (placement, devices)
        });
        self.budget.spend_in_attempt(steps.spent);
        found
    }

    /// Notes what the workload is blocked on, so that the right events wake it.
    fn record_miss(&mut self, workload: Workload, miss: Miss) {
        let Some(entry) = self.workloads().get(workload) else { return };
        let (info, is_earmarked) = (entry.info(), miss == Miss::Earmarked);
        let (needs_quota, is_at_limit) = match workload {
            _ if self.cluster.queues().limiting(&info.queue).next().is_none() => (false, false),
            Workload::Pods(_) if !is_earmarked => {
                let quota = Snapshot::now(&self.cluster)
                    .for_workload(workload)
                    .remaining_quota(&info.queue);
                let open = quota.partitions_for(&info.size).count();
                let needs_quota = open < quota.partitions.len();
                (needs_quota, needs_quota && open == 0)
            }
            _ => (true, false),
        };
        let looked_everywhere = entry.scope().is_some_and(|scope| scope.nodes().is_none());
        self.pending.record(workload, |last| {
            (last.needs_quota, last.is_at_limit) = (needs_quota, is_at_limit);
            last.is_behind_earmark = is_earmarked || (last.is_behind_earmark && !looked_everywhere);
        });
        if let Workload::Group(group) = workload {
            self.record_miss_of_group(group, miss);
        }
    }

    fn record_miss_of_group(&mut self, id: GroupId, miss: Miss) {
        let (now, retry) = (self.cluster.now(), Timer::Retry(Workload::Group(id)));
        // A group that is woken during its back-off must not miss the capacity that woke it.
        if let Some(time) = self.budget.backs_off_until(id, now) {
            return self.timers.set_no_later_than(retry, time);
        }
        let mut backoff = None;
        if miss == Miss::Search(Failure::OutOfSteps) {
            let (own, retry_at) =
                self.budget.run_out_of_steps(id, &self.cluster[id].facts().key.namespace, now);
            retry_at.into_iter().for_each(|time| self.timers.set_no_later_than(retry, time));
            backoff = Some(own);
        }
        self.set_backoff(id, backoff);
        self.may_have_deadlock |= self.cluster[id].is_under_repair();
    }

    fn set_backoff(&mut self, id: GroupId, backoff: Option<Backoff>) {
        if self.budget.set_backoff(id, backoff) {
            self.cluster.decide(Decision::GroupChanged(id));
        }
    }

    fn find_slots(&self, workload: Workload) -> Option<Vec<SlotId>> {
        let entry =
            self.workloads().get(workload).filter(|_| !self.cluster.slots().kept().is_empty())?;
        let would_preempt = should_seek_victims(&self.cluster, workload, entry);
        Some(slots_yielding_to(&self.cluster, entry.info(), would_preempt))
            .filter(|slots| !slots.is_empty())
    }

    /// A plan for a group, or for some more pods of a class.
    fn find_victims(
        &mut self,
        workload: Workload,
        options: &StartOptions,
    ) -> Option<PreemptionPlan> {
        while let Some(nomination) =
            nomination_over_limit(&self.cluster, workload, &options.least().queue)
        {
            self.change(|cluster| cluster.revoke_nomination(nomination));
        }
        if waits_in_vain(&self.cluster, workload, options.least()) {
            self.change(|cluster| cluster.trim_nominations(workload, 0));
        }
        if !may_find_victims(&self.cluster, self.workloads().get(workload)?)
            || self.cluster.is_fully_nominated(workload)
            || has_lost_members(&self.cluster, options.least())
        {
            return None;
        }
        if let Some(due) = self.budget.preemption_paused_until(self.cluster.now()) {
            self.postpone_victim_search(workload, None, due);
            return None;
        }
        let (cluster, least) = (&self.cluster, options.least());
        let pauses = [
            awaits_members_until(cluster, least),
            crashes_until(cluster, least),
            least.group.and_then(|id| loses_bundles_until(cluster, id)),
        ];
        if let Some(time) = pauses.into_iter().flatten().max() {
            self.timers.set_no_later_than(Timer::Retry(workload), time);
            return None;
        }
        let mut ahead = self.earmarking().renewed_holders_near(workload);
        let (backfill, was_near_earmarks) = (self.backfill(), !ahead.is_empty());
        ahead.retain(|&holder| {
            !backfill.may_pass(workload, holder)
                && !backfill.reclaims_past(workload, holder)
                && !backfill.rebalances_past(workload, holder)
        });
        let limits = backfill.limits(workload, &ahead, Ending::Never);
        let mut search = VictimSearch::new(&self.cluster, self.workloads(), workload, limits)?;
        // A new group preempts only for its minimum. One that has started reclaims all that it may grow by.
        let plan = match options.least() {
            least if least.is_new_group => search.plan(std::slice::from_ref(least)),
            _ => search.plan(&options.requests),
        };
        let (spent, retry_at) = (search.spent(), search.retry_at());
        let (now, version) = (self.cluster.now(), self.cluster.ledger().version());
        let waits = plan.as_ref().filter(|plan| !plan.is_ready(&self.cluster));
        let victims_due =
            waits.and_then(|plan| self.change(|cluster| cluster.warn_together(&plan.overridden)));
        self.pending.record(workload, |last| {
            (last.victims_due, last.was_near_earmarks) = (victims_due, was_near_earmarks)
        });
        if plan.is_some() && waits.is_none() {
            self.budget.spend_on_preemption(spent, now);
            return plan;
        }
        let due = self.budget.spend_in_background(spent, now);
        self.postpone_victim_search(workload, Some(version), due);
        if let Some(time) = retry_at.into_iter().chain(victims_due).min() {
            self.timers.set_no_later_than(Timer::Retry(workload), time);
        }
        None
    }

    /// The workload looks for victims again at this time, unless the ledger still has this version.
    fn postpone_victim_search(&mut self, workload: Workload, version: Option<u64>, due: Time) {
        self.pending.record(workload, |last| last.found_no_victims = Some((version, due)));
        if due > self.cluster.now() {
            self.timers.set(Timer::VictimSearch(due), Some(due));
        }
    }

    fn start(
        &mut self,
        workload: Workload,
        options: StartOptions,
        chosen: usize,
        placement: &Placement,
        devices: &DevicePlan,
    ) {
        let (request, node) = (&options.requests[chosen], placement.first().map(|at| at.node));
        debug_assert!(
            Snapshot::now(&self.cluster)
                .for_workload(workload)
                .covers(&request.needs(placement, self.cluster.ledger())),
            "{workload:?} starts on capacity or quota that is not free"
        );
        let guarantor = self.cluster.use_nomination(workload, node);
        match workload {
            Workload::Pods(class) => {
                self.start_pod(class, &request.queue, node, guarantor, devices)
            }
            Workload::Group(id) => {
                if let Some((group, queue)) = self.cluster.group_mut(id).zip(guarantor) {
                    group.set_guarantor(queue);
                }
                if reserve(&mut self.cluster, id, request, placement, devices, options.assignments)
                {
                    self.budget.set_backoff(id, None);
                } else {
                    self.set_backoff(id, Some(Backoff::PlacementsTooLarge));
                    self.disqualify(workload);
                }
            }
        }
    }

    /// Plans the binding of the first pod of a class.
    fn start_pod(
        &mut self,
        class: PodClassId,
        queue: &Name,
        node: Option<NodeId>,
        reclaimed_for: Option<Name>,
        devices: &DevicePlan,
    ) {
        let queue = queue.clone();
        let record = match class.group() {
            None => {
                let user = self.cluster.tenant_of(Workload::Pods(class)).and_then(|own| own.user);
                BindingRecord { queue, group: None, bundle: None, reclaimed_for, user }
            }
            Some(group) => {
                BindingRecord { reclaimed_for, ..self.cluster[group].record(queue, None) }
            }
        };
        let first = self.cluster.first_pod_of(class).zip(node);
        let among = devices.among();
        if !first.is_some_and(|(pod, node)| {
            self.change(|cluster| plan_pod(cluster, pod, node, record, None, among.as_ref()))
        }) {
            self.pending.park(Workload::Pods(class));
        }
    }

    /// Starts the first pod of a class on the node of a slot, if no other node suits it better.
    pub(super) fn start_in_slot(&mut self, class: PodClassId, node: &Name) -> bool {
        let workload = Workload::Pods(class);
        let Some((options, node)) = self.options_of(workload).zip(self.cluster.nodes().find(node))
        else {
            return false;
        };
        let queue = &options.least().queue;
        let starts = !self.cluster.nominations().has_any(workload)
            && is_as_good_as_any(&self.cluster, class, queue, node);
        if starts {
            self.start_pod(class, queue, Some(node), None, &DevicePlan::default());
        }
        starts
    }

    fn preempt(&mut self, workload: Workload, plan: PreemptionPlan) {
        let Some(priority) = self.workloads().info(workload).map(|info| info.priority()) else {
            return;
        };
        let ending = self.backfill().ending_of(workload);
        self.change(|cluster| evict_and_nominate(cluster, plan, workload, priority, ending));
        self.earmarking().give_up(workload);
        self.turns().review(workload);
    }

    /// Parks a workload without its nominations and its earmark.
    fn disqualify(&mut self, workload: Workload) {
        self.change(|cluster| cluster.forfeit(workload));
        if let Workload::Group(id) = workload {
            let now = self.cluster.now();
            let after_failed_start = self.cluster[id].back_off(now).map(|stuck| stuck.retry_at);
            let after_crashes = self.cluster.crash_loop_of(id).map(CrashLoop::may_start_at);
            if let Some(time) = after_failed_start.max(after_crashes).filter(|&time| time > now) {
                self.timers.set_no_later_than(Timer::Retry(workload), time);
            }
        }
        self.pending.park(workload);
    }
}
