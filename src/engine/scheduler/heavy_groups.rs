//! Attempts of groups whose searches are costly. Their namespace's budget says when they may have one.

use super::Engine;
use super::attempt::Outcome;
use crate::engine::backfill::{Earmark, EarmarkGrant};
use crate::engine::model::{Decision, GroupFacts, GroupId, Workload};
use crate::engine::pending::Entry;
use crate::engine::timers::Timer;

impl Engine {
    /// Whether a group's attempts are paid for by its namespace. Capacity that is nominated, promised or
    /// half held must not lie idle, so the groups that it is for are never throttled.
    pub(super) fn is_throttled(&self, id: GroupId) -> bool {
        let (group, workload) = (&self.cluster[id], Workload::Group(id));
        self.budget.is_heavy(id, group.facts().kinds.len(), self.cluster.nodes().count())
            && !group.is_under_repair()
            && !self.cluster.nominations().has_any(workload)
            && !self.backfill().is_promise_due(workload)
    }

    pub(super) fn try_heavy_group(&mut self, id: GroupId) {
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
}
