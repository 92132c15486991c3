//! Where even a short search is costly, a namespace's failures are rationed, and its groups take
//! turns.

use std::collections::VecDeque;

use super::earmarks::Earmark;
use super::pace::Pace;
use super::waiting::{Waiting, Work};
use super::{Decision, Engine, GroupId, Time};

/// Lots times nodes.
const LEAST_HEAVY_WEIGHT: u64 = 20_000;
/// A search that is too large to begin counts all the steps that it would have taken.
const MOST_STEPS_CHARGED: u64 = 6_000_000;

#[derive(Clone, Default)]
pub struct Ration {
    /// A search's steps are quick ones, so this is roughly a tenth of a core.
    pace: Pace<2000>,
    postponed: VecDeque<GroupId>,
    /// It has been woken for its turn.
    called: Option<GroupId>,
}

impl Ration {
    pub fn next_wake(&self) -> Option<Time> {
        self.postponed.front().map(|_| self.pace.due())
    }

    /// If not, the group is put in line.
    fn admits(&mut self, id: GroupId, now: Time) -> bool {
        let is_free = self.pace.allows(now) && self.postponed.is_empty() && self.called.is_none();
        let admits = is_free || self.called == Some(id);
        if !admits && !self.postponed.contains(&id) {
            self.postponed.push_back(id);
        }
        admits
    }

    /// The group that was called has had its turn once it is no longer awake.
    fn end_call(&mut self, waiting: &Waiting) {
        self.called.take_if(|id| waiting.scope(Work::Group(*id)).is_none());
    }
}

impl Engine {
    /// Room that is claimed, promised or half held must not lie idle, so such groups are never held back.
    pub(super) fn is_rationed(&self, id: GroupId) -> bool {
        self.weight(id) >= LEAST_HEAVY_WEIGHT
            && !self.groups[&id].is_under_repair()
            && !self.claims.has_any(Work::Group(id))
            && !self.is_promise_due(Work::Group(id))
    }

    fn weight(&self, id: GroupId) -> u64 {
        let group = self.groups.get(&id);
        let lots = group.map_or(0, |own| own.facts.kinds.len().max(own.lots_tried));
        // One lot needs no search.
        if lots > 1 { (lots * self.ledger.nodes().count()) as u64 } else { 0 }
    }

    pub(super) fn take_rationed_turn(&mut self, id: GroupId) {
        let (work, namespace) = (Work::Group(id), self.groups[&id].facts.key.namespace);
        if let Some(time) = self.rests_until(id) {
            self.waiting.set_alarm(work, time);
            return self.stand_by(id);
        }
        if !self.rations.entry(namespace).or_default().admits(id, self.now) {
            return self.stand_by(id);
        }
        // It may have said that it awaits this search.
        let is_first = self.groups[&id].lots_tried == 0;
        self.decisions.extend(is_first.then_some(Decision::GroupChanged(id)));
        let before = self.spent;
        self.try_to_start(work);
        let (entry, weight) = (self.waiting.get(work), self.weight(id));
        let ration = self.rations.entry(namespace).or_default();
        ration.end_call(&self.waiting);
        if entry.is_some_and(|entry| entry.scope.is_none()) && self.spent > before {
            self.spent += weight;
            ration.pace.spend((self.spent - before).min(MOST_STEPS_CHARGED), self.now);
        }
    }

    /// A turn without a search. Once it has had one, a group misses no earmark that comes free.
    fn stand_by(&mut self, id: GroupId) {
        let work = Work::Group(id);
        // Matching its members is costly, so an earmark on nodes is not revised until its real turn.
        if self.groups[&id].lots_tried > 0
            && !self.earmarks.by_work.get(&work).is_some_and(Earmark::has_nodes)
            && self.waiting.get(work).is_some_and(|entry| self.sees_open_earmark(entry))
            && let Some(least) = self.options_of(work).and_then(|mut own| own.demands.pop())
        {
            self.spent += u64::from(least.count());
            self.seek_earmark(work, &least);
        }
        self.waiting.sleep(work);
    }

    /// Wakes the next group of each namespace that has paid for its last.
    pub(super) fn call_postponed(&mut self) {
        for ration in self.rations.values_mut() {
            ration.end_call(&self.waiting);
            if ration.called.is_none()
                && ration.pace.allows(self.now)
                && let Some(id) = ration.postponed.pop_front()
            {
                ration.called = Some(id);
                self.waiting.wake(Work::Group(id));
            }
        }
    }

    /// For a copy whose clock stands still. Returns whether any group has yet to have its turn.
    pub(super) fn forgive_failures(&mut self) -> bool {
        self.rations.values_mut().for_each(|ration| ration.pace = Pace::default());
        self.rations.values().any(|ration| !ration.postponed.is_empty())
    }

    pub(super) fn awaits_first_search(&self, id: GroupId) -> bool {
        let group = &self.groups[&id];
        let ration = self.rations.get(&group.facts.key.namespace);
        group.lots_tried == 0 && ration.is_some_and(|ration| ration.postponed.contains(&id))
    }
}
