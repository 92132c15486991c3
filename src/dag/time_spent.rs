//! Where a gang's time has gone.

use std::time::Duration;

use super::stage::StageProgress;
use crate::engine::Time;

/// When a stage's tasks save their progress.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Checkpoints {
    #[default]
    Never,
    /// Counted from the start of each attempt.
    Every(Duration),
    AtUnknownTimes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Waiting,
    Running,
}

/// In whole seconds, as a status stores it. The sums leave out the current activity.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeSpent {
    pub waiting: Duration,
    pub running: Duration,
    /// A part of `running`.
    pub lost: Duration,
    pub current: Option<(Activity, Time)>,
}

impl Checkpoints {
    /// How much of an attempt that ran for so long came after its last checkpoint.
    pub fn unsaved(self, ran: Duration) -> Duration {
        match self {
            Self::Never => ran,
            Self::Every(interval) => Duration::from_millis(
                ran.as_millis().checked_rem(interval.as_millis()).unwrap_or(0) as u64,
            ),
            Self::AtUnknownTimes => Duration::ZERO,
        }
    }
}

impl TimeSpent {
    /// The sums if the current activity ended now, with nothing lost.
    pub fn until(mut self, now: Time) -> Self {
        if let Some((activity, since)) = self.current.take() {
            let sum =
                if activity == Activity::Waiting { &mut self.waiting } else { &mut self.running };
            *sum = sum.saturating_add(now.rounded_down().since(since));
        }
        self
    }
}

impl StageProgress {
    pub(super) fn keep_gang_time(&mut self, now: Time) {
        let [gang] = &self.gangs[..] else { return };
        let activity = if gang.is_sound() && (&self.running | &self.finishing).is_full() {
            Some(Activity::Running)
        } else {
            (self.ready.is_full() && self.ended().is_clear()).then_some(Activity::Waiting)
        };
        if activity == self.time.current.map(|(own, _)| own) {
            return;
        }
        let mut time = self.time.until(now);
        if !self.succeeded.is_full() {
            let unsaved = self.checkpoints.unsaved(time.running - self.time.running);
            time.lost = time.lost.saturating_add(Duration::from_secs(unsaved.as_secs()));
        }
        self.time = TimeSpent { current: activity.map(|own| (own, now.rounded_down())), ..time };
    }
}
