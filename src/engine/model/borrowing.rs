//! What a queue has borrowed while a sibling waited, as a sum that fades with time.

use std::f64::consts::LN_2;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::resources::{Amount, share_as_fraction};
use super::time::Time;

/// How long past borrowing takes to count half. With zero, it does not count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageHalfLife(pub Duration);

impl Default for UsageHalfLife {
    fn default() -> Self {
        Self(Duration::from_hours(24))
    }
}

impl UsageHalfLife {
    /// What a period that ends now counts as, in seconds, since its earlier parts have faded.
    pub fn faded_seconds(self, period: Duration) -> f64 {
        self.0.as_secs_f64() / LN_2 * (1. - self.kept_after(period))
    }

    fn kept_after(self, period: Duration) -> f64 {
        if self.0.is_zero() { 0. } else { (-period.div_duration_f64(self.0)).exp2() }
    }
}

/// One queue's borrowing in one partition. The share is constant from `as_of` on, so the sums are known for
/// any later time, and nothing has to be sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Borrowing {
    pub as_of: Time,
    /// The dominant share that the queue borrows. It is 0 while no sibling waits.
    pub share: Amount,
    /// The integral of that share, as a fraction of the partition.
    pub share_seconds: f64,
    /// The time in which the share was more than 0. It fades in the same way.
    pub seconds: f64,
}

impl Borrowing {
    pub fn at(self, now: Time, half_life: UsageHalfLife) -> Self {
        // A status stores whole seconds.
        let as_of = now.rounded_down().max(self.as_of);
        let period = as_of.since(self.as_of);
        let added = if self.share > 0 { half_life.faded_seconds(period) } else { 0. };
        let kept = half_life.kept_after(period);
        Self {
            as_of,
            share: self.share,
            share_seconds: self.share_seconds * kept + share_as_fraction(self.share) * added,
            seconds: self.seconds * kept + added,
        }
    }

    /// Takes out the most that a workload with this share can have added, if it has run for so long.
    pub fn without(self, share: Amount, run_time: Duration, half_life: UsageHalfLife) -> Self {
        let added = share_as_fraction(share) * half_life.faded_seconds(run_time).min(self.seconds);
        Self { share_seconds: (self.share_seconds - added).max(0.), ..self }
    }

    pub fn has_faded(self) -> bool {
        self.share == 0 && self.share_seconds < 1e-6
    }
}
