//! The one table of timers: everything that time alone gives the engine to do.

use std::collections::BTreeSet;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::engine::model::{GroupId, PodId, SlotId, Time, Workload};

/// Due timers fire in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    /// A workload's back-off has ended, or a possible victim's minRuntime or warning.
    Retry(Workload),
    /// A workload has waited for its queue's patience or rebalanceAfter.
    LongWait(Workload),
    /// A namespace's budget has recovered enough for its next postponed group.
    PostponedSearch,
    /// A planned pod has waited too long for its volumes.
    VolumeWait(PodId),
    /// A bound pod is evicted if it still lacks devices of its own.
    DeviceFault(PodId),
    /// A group reaches its maxRuntime or its idleTimeout.
    GroupExpiry(GroupId),
    /// The budget lets the workloads that were told this time look for victims again.
    VictimSearch(Time),
    /// The budget allows a search that could move an earmark out of another workload's way.
    EarmarkMove,
    /// A pod has waited long enough near its inputs.
    LocalityWait(PodId),
    /// A terminating pod should be gone by now.
    Overdue(PodId),
    /// A pod whose eviction was refused may be a victim again.
    Spared(PodId),
    /// A group has run for its queue's minRuntime, so its early tasks may have to give way.
    MinRuntime(GroupId),
    /// A task's slot is no longer kept for its job.
    SlotExpiry(SlotId),
    /// A maintenance window ends, comes near its end, or no longer leaves an earmarked workload its time.
    Maintenance,
}

/// Each timer is set for at most one time.
#[derive(Clone, Default)]
pub struct Timers {
    by_time: BTreeSet<(Time, Timer)>,
    times: FxHashMap<Timer, Time>,
}

impl Timers {
    /// Sets or moves a timer. None cancels it.
    pub fn set(&mut self, timer: Timer, time: Option<Time>) {
        if let Some(before) = self.times.remove(&timer) {
            self.by_time.remove(&(before, timer));
        }
        if let Some(time) = time {
            self.times.insert(timer, time);
            self.by_time.insert((time, timer));
        }
    }

    /// Sets a timer, unless it is set for an earlier time already.
    pub fn set_no_later_than(&mut self, timer: Timer, time: Time) {
        let earliest = self.times.get(&timer).map_or(time, |&before| before.min(time));
        self.set(timer, Some(earliest));
    }

    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|&(time, _)| time)
    }

    pub fn take_due(&mut self, now: Time) -> Vec<Timer> {
        let mut due = Vec::new();
        while let Some(&(time, timer)) = self.by_time.first()
            && time <= now
        {
            self.set(timer, None);
            due.push(timer);
        }
        due.sort_unstable();
        due
    }
}
