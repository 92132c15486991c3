//! When to give up on a victim whose eviction is refused.

use std::time::Duration;

use super::Outcome;
use crate::engine::Time;

/// How long a victim's eviction is retried while it is refused.
const PATIENCE: Duration = Duration::from_secs(30);

/// Whether to give up on a victim and choose another. While an earlier try may have evicted it, that
/// would cost two.
#[derive(Clone, Copy, Default)]
pub struct EvictionTries {
    first_refused: Option<Time>,
    /// A try had no clear answer, and nothing has shown since that the pod stays. The watch cannot,
    /// since it may be cut off for the same cause as the writes.
    is_unconfirmed: bool,
    is_check_due: bool,
    marking: Marking,
}

/// An eviction gives its pod the condition DisruptionTarget. Before a deletion, Berth does that itself.
#[derive(Clone, Copy, Default, PartialEq)]
enum Marking {
    #[default]
    NotSent,
    InFlight,
    Over,
}

impl EvictionTries {
    /// Whether the next write only asks if the pod is still as the watch shows it.
    pub fn is_check_due(&self) -> bool {
        self.is_check_due
    }

    /// Whether the next write marks the pod as disrupted. If so, that write counts as sent.
    pub fn begin_marking(&mut self) -> bool {
        let is_due = self.marking != Marking::Over;
        if is_due {
            self.marking = Marking::InFlight;
        }
        is_due
    }

    /// Returns false if the write was not one that marks the pod. A refusal does not save the pod.
    pub fn conclude_marking(&mut self, outcome: &Outcome) -> bool {
        let was_marking = self.marking == Marking::InFlight;
        if was_marking {
            self.marking =
                if *outcome == Outcome::Conflict { Marking::NotSent } else { Marking::Over };
        }
        was_marking
    }

    /// Takes the outcome of the write that asks whether the pod stays.
    pub fn conclude_check(&mut self, outcome: &Outcome) {
        self.is_unconfirmed &= !matches!(outcome, Outcome::Done(_));
        self.is_check_due = false;
    }

    /// Takes the outcome of an eviction. Returns true, and starts afresh, when it is time to give up on
    /// this victim: it certainly stays, and its eviction will not be allowed.
    pub fn conclude_eviction(&mut self, outcome: &Outcome, now: Time) -> bool {
        self.is_unconfirmed |= matches!(outcome, Outcome::Unknown(_));
        let gives_up = match outcome {
            Outcome::Protected(_) => true,
            Outcome::Invalid(_) | Outcome::Refused(_) => {
                self.is_check_due = self.is_unconfirmed;
                *self.first_refused.get_or_insert(now) + PATIENCE <= now && !self.is_unconfirmed
            }
            _ => false,
        };
        if gives_up {
            *self = Self::default();
        }
        gives_up
    }
}
