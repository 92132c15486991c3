//! Passes a placeholder's room to its heir. Between the placeholder's end and the heir's binding,
//! kube-scheduler would see free room, so the node is tainted from just before until just after.

use std::time::Duration;

use crate::engine::Time;

/// For kube-scheduler to see the taint before the room, and the heir before the taint's end.
const MARGIN: Duration = Duration::from_millis(100);
/// A hand-over that takes longer goes on without the taint.
const LONGEST: Duration = Duration::from_secs(5);

/// On one node.
#[derive(Clone, Copy)]
pub struct Situation {
    /// A placeholder takes room that it should not.
    pub has_stale: bool,
    /// A binding or a new placeholder is to come.
    pub has_heir: bool,
    pub is_tainted: bool,
}

#[derive(Clone, Copy)]
pub struct Handover {
    deadline: Time,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Tainting,
    /// The taint is on, and the placeholders may go from this time.
    Settling(Time),
    Passing,
    /// The heirs are there, and the taint may go from this time.
    Lingering(Time),
    Overdue,
}

impl Handover {
    /// None if the node needs none, or no longer.
    pub fn advance(before: Option<Self>, node: Situation, now: Time) -> Option<Self> {
        let needed = node.has_stale && node.has_heir;
        let new = needed.then_some(Self { deadline: now + LONGEST, step: Step::Tainting });
        let Self { deadline, step } = before.or(new)?;
        let step = match step {
            Step::Overdue => return before.filter(|_| node.has_stale),
            _ if deadline <= now => Step::Overdue,
            Step::Tainting if node.is_tainted => Step::Settling(now + MARGIN),
            Step::Settling(time) if time <= now => Step::Passing,
            Step::Passing if !node.has_stale && !node.has_heir => Step::Lingering(now + MARGIN),
            Step::Lingering(_) if needed => Step::Passing,
            Step::Lingering(time) if time <= now => return None,
            same => same,
        };
        Some(Self { deadline, step })
    }

    pub fn wants_taint(self) -> bool {
        self.step != Step::Overdue
    }

    /// Whether placeholders may be deleted.
    pub fn is_covered(self) -> bool {
        !matches!(self.step, Step::Tainting | Step::Settling(_))
    }

    pub fn next_wake(&self) -> Option<Time> {
        match self.step {
            Step::Tainting | Step::Passing => Some(self.deadline),
            Step::Settling(time) | Step::Lingering(time) => Some(time),
            Step::Overdue => None,
        }
    }
}
