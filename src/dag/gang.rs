//! Tasks that start, fail and restart together. An attempt is judged only when its last
//! member has gone: the others often crash before it is known that one has lost its node.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::stage::{Attempt, PodState, StageProgress};
use crate::engine::Time;

#[derive(Clone, Debug, Default)]
pub struct GangAttempt {
    /// The latest attempt. None before the first.
    pub attempt: Option<Attempt>,
    pub is_under_way: bool,
    /// The ranks of the members whose results are stored.
    pub stored: FixedBitSet,
    is_broken: bool,
    /// The gang's failures, if this attempt counts as one.
    pub failures_if_counted: Option<u32>,
    is_excused: bool,
    /// If this attempt counts as a failure, the gang gets no other.
    is_fatal: bool,
}

impl GangAttempt {
    pub fn begin(attempt: Attempt) -> Self {
        Self { attempt: Some(attempt), is_under_way: true, ..Self::default() }
    }

    pub fn is_sound(&self) -> bool {
        self.is_under_way && !self.is_broken
    }

    pub fn forbid_retry(&mut self) {
        self.is_fatal = true;
    }

    pub fn clear_failures(&mut self) {
        self.attempt.iter_mut().for_each(|attempt| attempt.failures = 0);
    }

    /// An interruption excuses the attempt only if it comes first: once the attempt is broken,
    /// Berth stops the members itself.
    pub fn interrupt(&mut self) {
        self.is_excused |= !self.is_broken;
        self.is_broken = true;
    }

    pub fn lose_node(&mut self) {
        (self.is_excused, self.is_broken) = (true, true);
    }

    pub fn fail(&mut self, failures: u32) {
        (self.failures_if_counted, self.is_broken) = (Some(failures), true);
    }
}

impl StageProgress {
    /// The indexes of each gang's members.
    pub(super) fn each_gang(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let size = self.gang_size;
        (0..self.gangs.len()).map(move |gang| gang * size..(gang + 1) * size)
    }

    /// The same for the gangs that have had an attempt and have not ended, which in a large sweep are few.
    pub(super) fn begun_gangs(&self) -> impl Iterator<Item = Range<usize>> {
        let gangs = self.gangs.iter().zip(self.each_gang());
        gangs
            .filter(|(gang, members)| gang.attempt.is_some() && !self.has_ended(members.start))
            .map(|(_, members)| members)
    }

    pub(super) fn gang_of(&self, index: usize) -> Option<&GangAttempt> {
        self.gangs.get(index / self.gang_size)
    }

    pub(super) fn gang_mut(&mut self, index: usize) -> Option<&mut GangAttempt> {
        self.gangs.get_mut(index / self.gang_size)
    }

    /// Adds to a set every gang that has a member in it.
    pub(super) fn fill_gangs(&self, tasks: &mut FixedBitSet) {
        tasks.grow(self.tasks());
        if !(self.gangs.is_empty() || tasks.is_full()) {
            let firsts: Vec<_> = tasks
                .ones()
                .take_while(|&index| index < self.tasks())
                .map(|index| self.members(index).start)
                .dedup()
                .collect();
            firsts.into_iter().for_each(|first| tasks.insert_range(self.members(first)));
        }
    }

    /// Removes from a set every gang that has a member outside it.
    pub(super) fn keep_whole_gangs(&self, tasks: &mut FixedBitSet) {
        tasks.toggle_range(..);
        self.fill_gangs(tasks);
        tasks.toggle_range(..);
    }

    /// Takes up each gang's latest attempt from those of its members.
    pub(super) fn restore_gangs(&mut self) {
        for (position, members) in self.each_gang().enumerate() {
            let last = self.attempts.range(members.clone()).map(|(_, &attempt)| attempt).max();
            let mut gang = last.map(GangAttempt::begin).unwrap_or_default();
            gang.is_under_way &= !self.has_ended(members.start);
            self.gangs[position] = gang;
        }
    }

    pub(super) fn observe_member(&mut self, index: usize, attempt: Attempt, state: PodState) {
        let is_later =
            |gang: &&mut GangAttempt| gang.attempt.is_none_or(|own| own.number < attempt.number);
        if let Some(gang) = self.gang_mut(index).filter(is_later) {
            *gang = GangAttempt::begin(attempt);
            // A former leader's pod may come at any time. No more will be heard of the earlier ones.
            self.members(index).for_each(|own| self.set_pod(own, PodState::Interrupted));
        }
        let Some(gang) = self.gang_mut(index) else { return };
        match state {
            _ if !gang.is_under_way => return,
            PodState::Failed => gang.fail(attempt.failures.saturating_add(1)),
            PodState::Interrupted => gang.interrupt(),
            _ => {}
        }
        let attempt = gang.attempt.unwrap_or(attempt);
        self.attempts.insert(index, attempt);
        self.set_pod(index, state);
    }

    pub(super) fn launch_gang(&mut self, members: Range<usize>) {
        let first = self.first();
        if let Some(gang) = self.gang_mut(members.start) {
            *gang = GangAttempt::begin(gang.attempt.map_or(first, Attempt::next));
        }
        self.launching.insert_range(members);
    }

    /// Stops the broken attempts, and concludes those that are over. Returns whether any was.
    pub(super) fn settle_gangs(&mut self, retries: u32, now: Time) -> bool {
        let mut has_concluded = false;
        for (position, members) in self.each_gang().enumerate() {
            if self.gangs[position].is_under_way {
                self.settle_gang(position, members, retries, now);
                has_concluded |= !self.gangs[position].is_under_way;
            }
        }
        has_concluded
    }

    fn settle_gang(&mut self, position: usize, members: Range<usize>, retries: u32, now: Time) {
        let count = |set: &FixedBitSet| set.count_ones(members.clone());
        let alive = count(&self.unbound) + count(&self.running);
        let present = alive + count(&self.launching) + count(&self.finishing);
        let has_ended = self.has_ended(members.start);
        let gang = &mut self.gangs[position];
        if gang.stored.count_ones(..) == members.len() && !has_ended {
            gang.is_under_way = false;
            self.finishing.remove_range(members.clone());
            return self.succeeded.insert_range(members);
        }
        gang.is_broken |= present < members.len();
        if !gang.is_broken {
            return;
        }
        self.launching.remove_range(members.clone());
        for index in members.clone() {
            self.stopping.set(index, self.unbound[index] || self.running[index]);
        }
        let Some(attempt) = gang.attempt.as_mut().filter(|_| alive == 0) else { return };
        let failures_if_counted = gang.failures_if_counted.filter(|_| !gang.is_excused);
        attempt.failures = attempt.failures.max(failures_if_counted.unwrap_or(0));
        let retries = if gang.is_fatal { 0 } else { retries };
        gang.is_under_way = false;
        self.finishing.remove_range(members.clone());
        self.attempts.extend(members.clone().map(|index| (index, *attempt)));
        self.last_attempt = self.last_attempt.max(attempt.number);
        if let Some(failures) = failures_if_counted {
            members.for_each(|index| self.count_failure(index, failures, retries, now));
        }
    }

    /// How many of a gang's tasks count against maxParallelism. All do while it holds its reservation.
    pub(super) fn active_in(&self, members: Range<usize>) -> usize {
        let keeps_share = self.holds_reservation(members.start)
            && self.held_by.is_none()
            && !self.lacking.contains_any_in_range(members.clone());
        let with_pod = [&self.launching, &self.unbound, &self.running];
        match keeps_share {
            true => members.len(),
            false => with_pod.map(|set| set.count_ones(members.clone())).iter().sum(),
        }
    }

    /// Whether a member of this task's gang has been bound in the present attempt. It may have succeeded since.
    pub fn has_a_bound_member(&self, index: usize) -> bool {
        [&self.running, &self.finishing]
            .iter()
            .any(|set| set.contains_any_in_range(self.members(index)))
    }

    /// Whether this task's gang needs a reservation. It keeps one between attempts.
    pub fn wants_reservation(&self, index: usize) -> bool {
        let may_run = |gang: &GangAttempt| gang.is_under_way || self.ready[index];
        self.gang_of(index).is_some_and(may_run) && !self.has_ended(index)
    }

    fn holds_reservation(&self, index: usize) -> bool {
        self.gang_of(index).is_some_and(|gang| gang.attempt.is_some())
            && self.wants_reservation(index)
    }

    /// The first index of each gang that has been launched, and still needs a reservation.
    pub fn open_gangs(&self) -> impl Iterator<Item = usize> {
        self.begun_gangs()
            .map(|members| members.start)
            .filter(|&first| self.holds_reservation(first))
    }
}
