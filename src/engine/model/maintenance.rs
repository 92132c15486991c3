//! Maintenance windows: the times at which a node must be empty.

use std::time::Duration;

use super::{Ending, Time};

/// An earmark waits only for a window that ends within this time. For a later one, it would keep the
/// other nodes idle for too long.
pub const LONGEST_WAIT_FOR_A_WINDOW: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MaintenanceWindow {
    pub start: Time,
    /// None lasts until the window is removed.
    pub end: Option<Time>,
}

impl MaintenanceWindow {
    /// Whether a workload that starts at this time, and has this ending, could run into the window.
    pub fn keeps_off(self, start: Time, ending: Ending) -> bool {
        !self.is_over_at(start) && (start >= self.start || ending > Ending::At(self.start))
    }

    pub fn is_over_at(self, time: Time) -> bool {
        self.end.is_some_and(|end| end <= time)
    }
}
