//! A stage whose tasks start, fail and restart together. An attempt is judged only when its last
//! member has gone: the others often crash before it is known that one has lost its node.

use fixedbitset::FixedBitSet;

use super::stage::{Attempt, PodState, StageProgress};
use crate::engine::Time;

#[derive(Clone, Debug, Default)]
pub struct GangAttempt {
    /// The latest attempt. None before the first.
    pub attempt: Option<Attempt>,
    pub is_under_way: bool,
    /// The members whose results are stored.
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
    pub(super) fn observe_member(&mut self, index: usize, attempt: Attempt, state: PodState) {
        let is_later =
            |gang: &GangAttempt| gang.attempt.is_none_or(|own| own.number < attempt.number);
        if self.gang.as_ref().is_some_and(is_later) {
            self.gang = Some(GangAttempt::begin(attempt));
            // A former leader's pod may come at any time. No more will be heard of the earlier ones.
            (0..self.succeeded.len()).for_each(|own| self.set_pod(own, PodState::Interrupted));
        }
        let Some(gang) = &mut self.gang else { return };
        match state {
            _ if !gang.is_under_way => return,
            PodState::Failed => gang.fail(attempt.failures.saturating_add(1)),
            PodState::Interrupted => gang.interrupt(),
            _ => {}
        }
        self.attempts.insert(index, gang.attempt.unwrap_or(attempt));
        self.set_pod(index, state);
    }

    pub(super) fn launch_gang(&mut self) {
        let last = self.gang.as_ref().and_then(|gang| gang.attempt);
        self.gang = Some(GangAttempt::begin(last.map(Attempt::next).unwrap_or_default()));
    }

    /// Stops a broken attempt, and concludes one that is over.
    pub(super) fn settle_gang(&mut self, retries: u32, now: Time) {
        let (tasks, present) = (self.succeeded.len(), &self.with_pod() | &self.finishing);
        let Some(gang) = self.gang.as_mut().filter(|gang| gang.is_under_way) else { return };
        if gang.stored.count_ones(..) == tasks {
            gang.is_under_way = false;
            self.finishing.clear();
            return self.succeeded.insert_range(..);
        }
        gang.is_broken |= !present.is_full();
        if !gang.is_broken {
            return;
        }
        self.launching.clear();
        self.stopping = &self.unbound | &self.running;
        let Some(attempt) = gang.attempt.as_mut().filter(|_| self.stopping.is_clear()) else {
            return;
        };
        let failures_if_counted = gang.failures_if_counted.filter(|_| !gang.is_excused);
        attempt.failures = attempt.failures.max(failures_if_counted.unwrap_or(0));
        let retries = if gang.is_fatal { 0 } else { retries };
        gang.is_under_way = false;
        self.finishing.clear();
        self.attempts = (0..tasks).map(|index| (index, *attempt)).collect();
        for (index, failures) in (0..tasks).filter_map(|index| Some((index, failures_if_counted?)))
        {
            self.count_failure(index, failures, retries, now);
        }
    }

    /// Whether a member of the present attempt has been bound. It may have succeeded since.
    pub fn has_a_bound_member(&self) -> bool {
        !(self.running.is_clear() && self.finishing.is_clear())
    }

    /// Whether the gang needs a reservation. It keeps one between attempts.
    pub fn wants_reservation(&self) -> bool {
        let may_run = |gang: &GangAttempt| gang.is_under_way || self.ready.is_full();
        self.gang.as_ref().is_some_and(may_run) && self.ended().is_clear()
    }
}
