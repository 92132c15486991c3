//! The API server lets two claims have one device, and kube-scheduler never looks back after its write. It
//! may have chosen a device just before it saw Berth's allocation of it. So while another scheduler has a pod
//! with devices to place, Berth waits for that write before it binds, and the engine backs out if it comes.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::control::Control;
use crate::engine::{Key, PodId, Time};

/// A scheduler that has stored no allocation for so long has none on its way.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_CONTEST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Contests {
    /// The unbound pods of other schedulers that ask for devices.
    rivals: FxHashSet<PodId>,
    /// The contested claims, each with when its allocation was seen, the earliest first.
    claims: VecDeque<(Time, Key)>,
    last_foreign_allocation: Time,
}

impl Contests {
    pub fn set_rival(&mut self, id: PodId, is_rival: bool) {
        if is_rival {
            self.rivals.insert(id)
        } else {
            self.rivals.remove(&id)
        };
    }

    pub fn next_wake(&self) -> Option<Time> {
        let &(since, _) = self.claims.front()?;
        Some((since.max(self.last_foreign_allocation) + QUIET).min(since + LONGEST_CONTEST))
    }
}

impl Control {
    /// For when the watch first shows a claim as allocated.
    pub(super) fn note_allocation(&mut self, claim: &Key, now: Time) {
        let contests = &mut self.devices.contests;
        if !self.engine.cluster().devices().is_planned(claim) {
            contests.last_foreign_allocation = now;
        } else if !contests.rivals.is_empty() {
            contests.claims.push_back((now, claim.clone()));
            self.engine.set_contested(claim, true);
        }
    }

    pub(in crate::control) fn end_contests(&mut self, now: Time) {
        while self.devices.contests.next_wake().is_some_and(|time| time <= now)
            && let Some((_, claim)) = self.devices.contests.claims.pop_front()
        {
            self.engine.set_contested(&claim, false);
        }
    }
}
