//! What earlier failures say about where a pod should run, and about when its gang may start.

use std::time::Duration;

use super::{Name, Time, doubled};

const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// How long after its back-off a gang that keeps crashing takes only free capacity.
const WITHOUT_PREEMPTION: Duration = Duration::from_secs(600);

/// How the earlier pods of the same task, gang or controller have failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FailureHistory {
    /// The nodes on which they failed, each once, the latest last.
    pub nodes: Vec<Name>,
    pub crash_loop: Option<CrashLoop>,
}

/// At least two attempts in a row that failed soon after they had started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CrashLoop {
    pub last_crash: Time,
    pub crashes: u32,
}

impl CrashLoop {
    pub fn may_start_at(self) -> Time {
        self.last_crash + doubled(FIRST_BACK_OFF, self.crashes.saturating_sub(2), LONGEST_BACK_OFF)
    }

    pub fn may_preempt_at(self) -> Time {
        self.may_start_at() + WITHOUT_PREEMPTION
    }
}

/// How much speaks for a pod failing on a node. A failure of its own work there weighs more than a
/// suspicion, and a later failure more than an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Risk(pub u32);

impl Risk {
    pub const NONE: Self = Self(0);

    pub fn of(node: &Name, history: Option<&FailureHistory>, is_suspect: bool) -> Self {
        let position = history.and_then(|own| own.nodes.iter().position(|failed| failed == node));
        Self(position.map_or(0, |position| 2 * (position as u32 + 1)) + u32::from(is_suspect))
    }
}
