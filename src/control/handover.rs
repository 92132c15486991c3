//! Passes a placeholder's capacity to its successor: a member, or another placeholder. In between,
//! kube-scheduler would see free capacity, so the node is tainted from just before until just
//! after.

use std::time::Duration;

use crate::engine::Time;

/// Time for kube-scheduler to see the taint before the free capacity, and the successor before the
/// taint's removal.
const MARGIN: Duration = Duration::from_millis(100);
/// A hand-over that keeps the node tainted for longer lifts the taint, and starts again after a pause.
const LONGEST: Duration = Duration::from_secs(5);
const PAUSE_WHEN_OVERDUE: Duration = Duration::from_secs(15);

/// The state of one node.
#[derive(Clone, Copy)]
pub struct Situation {
    /// A placeholder that is no longer wanted takes capacity.
    pub has_stale: bool,
    /// A binding or a new placeholder is to come.
    pub has_successor: bool,
    pub is_tainted: bool,
}

#[derive(Clone, Copy)]
pub struct Handover {
    /// Set once the taint is on.
    deadline: Option<Time>,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// The taint has been asked for. This lasts for as long as it is refused, since without it the
    /// node could be overbooked.
    Tainting,
    /// The taint is on, and the placeholders may go from this time.
    Settling(Time),
    Passing,
    /// The successors exist, and the taint may go from this time.
    Lingering(Time),
    /// The taint is off until this time.
    Overdue(Time),
}

impl Handover {
    const NEW: Self = Self { deadline: None, step: Step::Tainting };

    /// The hand-over's next state. None if the node needs no hand-over.
    pub fn advance(before: Option<Self>, node: Situation, now: Time) -> Option<Self> {
        let needed = node.has_stale && node.has_successor;
        let Self { mut deadline, step } = before.or(needed.then_some(Self::NEW))?;
        let step = match step {
            Step::Overdue(_) | Step::Tainting if !needed => return None,
            Step::Overdue(time) if time <= now => return Some(Self::NEW),
            Step::Overdue(_) => step,
            _ if deadline.is_some_and(|time| time <= now) => {
                Step::Overdue(now + PAUSE_WHEN_OVERDUE)
            }
            Step::Tainting if node.is_tainted => {
                deadline = Some(now + LONGEST);
                Step::Settling(now + MARGIN)
            }
            Step::Settling(time) if time <= now => Step::Passing,
            Step::Passing if !node.has_stale && !node.has_successor => {
                Step::Lingering(now + MARGIN)
            }
            Step::Lingering(_) if needed => Step::Passing,
            Step::Lingering(time) if time <= now => return None,
            same => same,
        };
        Some(Self { deadline, step })
    }

    pub fn wants_taint(self) -> bool {
        !matches!(self.step, Step::Overdue(_))
    }

    /// Whether placeholders may be deleted.
    pub fn is_covered(self) -> bool {
        matches!(self.step, Step::Passing | Step::Lingering(_))
    }

    pub fn next_wake(&self) -> Option<Time> {
        match self.step {
            Step::Tainting | Step::Passing => self.deadline,
            Step::Settling(time) | Step::Lingering(time) | Step::Overdue(time) => Some(time),
        }
    }
}
