//! Rations searches that are worth repeating but not urgent, so that they never crowd out bindings.

use std::time::Duration;

use super::Time;

/// How much of an unused ration is kept.
const SAVED_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Pace<const STEPS_PER_MILLISECOND: u64> {
    /// When the ration will have covered all that was spent.
    paid_until: Time,
    unpaid_steps: u64,
}

impl<const STEPS_PER_MILLISECOND: u64> Pace<STEPS_PER_MILLISECOND> {
    pub fn allows(&self, now: Time) -> bool {
        self.paid_until <= now
    }

    pub fn due(&self) -> Time {
        self.paid_until
    }

    /// Returns when the next such search is due.
    pub fn spend(&mut self, steps: u64, now: Time) -> Time {
        let steps = self.unpaid_steps + steps;
        let earliest = Time(now.0.saturating_sub(SAVED_UP.as_millis() as i64));
        let cost = Duration::from_millis(steps / STEPS_PER_MILLISECOND);
        self.paid_until = self.paid_until.max(earliest) + cost;
        self.unpaid_steps = steps % STEPS_PER_MILLISECOND;
        self.paid_until
    }
}
