//! When time alone changes what maintenance windows allow.

use std::time::Duration;

use itertools::Itertools;

use super::Engine;
use crate::engine::model::{LONGEST_WAIT_FOR_A_WINDOW, Lifetime};
use crate::engine::timers::Timer;

impl Engine {
    pub(super) fn schedule_maintenance(&mut self) {
        let now = self.cluster.now();
        let windows = self.cluster.nodes().windows_after(now);
        let ends = windows.clone().filter_map(|window| window.end);
        let reopenings = ends.flat_map(|end| [end - LONGEST_WAIT_FOR_A_WINDOW, end]);
        // An earmark must leave a node on which its workload would no longer end in time.
        let run_times =
            self.earmarks.iter().filter_map(|(_, earmark)| match earmark.request().lifetime {
                Lifetime::AtMost(most) => Some(most),
                _ => None,
            });
        let closings = run_times
            .cartesian_product(windows)
            .map(|(most, window)| window.start - most + Duration::from_millis(1));
        let next = reopenings.chain(closings).filter(|&time| time > now).min();
        self.timers.set(Timer::Maintenance, next);
    }
}
