//! Points in time. The caller brings them; nothing here reads a clock.

use std::fmt;
use std::hash::Hash;
use std::ops::{Add, Sub};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    /// Rounds up to a whole second, so that a published promise is never too early.
    pub fn rounded_up(self) -> Timestamp {
        let second = self.0.saturating_add(999).div_euclid(1000);
        Timestamp::from_second(second.min(Timestamp::MAX.as_second())).unwrap_or_default()
    }

    /// The time in whole seconds, as Kubernetes stores it.
    pub fn rounded_down(self) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(1000)))
    }

    /// The time from `earlier` to this one, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Time {
    /// Writes the time in UTC, rounded up to a second.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rounded_up().fmt(f)
    }
}

/// When held capacity comes free. A sooner ending compares as less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// The holder is terminating, or has been chosen for eviction.
    Leaving,
    /// The holder has a deadline at this time.
    At(Time),
    /// The holder will end, but nobody knows when.
    Unknown,
    /// The holder does not end by itself, like a Deployment's pod.
    Never,
}

/// How long a workload holds its capacity once it has started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lifetime {
    AtMost(Duration),
    /// The workload adds bundles to a group that has started, and ends with that group.
    Until(Time),
    #[default]
    Unknown,
    Endless,
}

impl Lifetime {
    pub fn ending(self, start: Time) -> Ending {
        match self {
            Self::AtMost(duration) => Ending::At(start + duration),
            Self::Until(time) => Ending::At(time),
            Self::Unknown => Ending::Unknown,
            Self::Endless => Ending::Never,
        }
    }
}

impl Add<Duration> for Lifetime {
    type Output = Self;

    fn add(self, more: Duration) -> Self {
        match self {
            Self::AtMost(duration) => Self::AtMost(duration.saturating_add(more)),
            Self::Until(time) => Self::Until(time + more),
            Self::Unknown | Self::Endless => self,
        }
    }
}

/// The longest grace period that a victim gets, and how long a warning precedes its deletion.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaxPreemptionGrace(pub Duration);

impl Default for MaxPreemptionGrace {
    fn default() -> Self {
        Self(Duration::from_secs(600))
    }
}

/// An exponential back-off: `first`, doubled for each failure, up to `longest`.
pub fn doubled(first: Duration, failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures)).min(longest)
}
