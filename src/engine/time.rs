//! Points in time. The caller brings them; nothing here reads a clock.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    /// To a whole second, for a time that is promised.
    pub fn rounded_up(self) -> Timestamp {
        let second = self.0.saturating_add(999).div_euclid(1000);
        Timestamp::from_second(second.min(Timestamp::MAX.as_second())).unwrap_or_default()
    }

    /// Zero if `earlier` is later.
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

impl fmt::Display for Time {
    /// In UTC, rounded up to a second.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rounded_up().fmt(f)
    }
}

/// When held room comes free. Sooner is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// It is on its way out.
    Leaving,
    /// By then at the latest.
    At(Time),
    Unknown,
    /// Not by itself.
    Never,
}

/// How long work holds its room once it has started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lifetime {
    AtMost(Duration),
    /// It joins a group that has started, and ends with that.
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

/// A pause that doubles with each failure.
pub fn doubled(first: Duration, failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures)).min(longest)
}
