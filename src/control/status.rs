//! Keeps one object's status up to date, with at most one write for each version that was seen.

use std::mem::take;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Serialize;
use serde_json::json;

use super::outbox::Next;
use super::{Outcome, Target, Write};
use crate::engine::Time;
use crate::translate::conditions::Conditions;
use crate::translate::objects::{Kind, Meta};

pub struct StatusSlot<S> {
    pub target: Target,
    /// The status as the watch last showed it.
    pub observed: S,
    generation: i64,
    /// What was written over the observed version, until the watch shows another.
    sent: Option<S>,
    /// A try to write `sent` has had an unknown outcome.
    is_in_doubt: bool,
    /// The earlier statuses that were in doubt. Any of them may be stored in place of `sent`.
    superseded: Vec<S>,
    may_resend: bool,
}

impl<S: Default + PartialEq + Serialize> StatusSlot<S> {
    pub fn new(kind: Kind, metadata: &Meta, observed: Option<S>) -> Self {
        Self {
            target: Target::new(kind, metadata),
            observed: observed.unwrap_or_default(),
            generation: metadata.generation,
            sent: None,
            is_in_doubt: false,
            superseded: Vec::new(),
            may_resend: false,
        }
    }

    pub fn update(&mut self, newer: Self) {
        if newer.target != self.target {
            *self = newer;
        }
    }

    pub fn conditions<'a>(&self, before: &'a [Condition], now: Time) -> Conditions<'a> {
        Conditions { before, generation: self.generation, now }
    }

    /// Whether this holds of the stored status, whatever becomes of a write on the way.
    pub fn is_certain(&self, holds: impl Fn(&S) -> bool) -> bool {
        holds(&self.observed) && self.sent.iter().chain(&self.superseded).all(holds)
    }

    pub fn write(&mut self, wanted: S) -> Option<Write> {
        let is_due = if self.sent.is_some() { self.may_resend } else { wanted != self.observed };
        is_due.then(|| {
            let write = Write::Status(self.target.clone(), json!(wanted));
            if self.sent.as_ref() != Some(&wanted) && take(&mut self.is_in_doubt) {
                self.superseded.extend(self.sent.take());
            }
            (self.sent, self.may_resend) = (Some(wanted), false);
            write
        })
    }

    pub fn conclude(&mut self, outcome: &Outcome) -> Next {
        match outcome {
            // The write changed nothing, so no watch event will come.
            Outcome::Done(version) if *version == self.target.version => match self.sent.take() {
                Some(sent) => {
                    (self.observed, self.is_in_doubt) = (sent, false);
                    self.superseded.clear();
                    Next::Retry
                }
                None => Next::Done,
            },
            Outcome::Done(_) | Outcome::Conflict | Outcome::Gone => Next::Done,
            Outcome::Invalid(_)
            | Outcome::Refused(_)
            | Outcome::Protected(_)
            | Outcome::Unknown(_) => {
                self.is_in_doubt |= self.sent.is_some() && matches!(outcome, Outcome::Unknown(_));
                self.may_resend = true;
                Next::Retry
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_whose_outcome_is_unknown_may_be_stored_although_a_later_one_was_sent() {
        for (first, is_certain) in
            [(Outcome::Unknown("timed out".into()), false), (Outcome::Refused("no".into()), true)]
        {
            let mut slot = StatusSlot::new(Kind::PlacementGroup, &Meta::default(), Some("Pending"));
            assert!(slot.write("Reserved").is_some());
            slot.conclude(&first);
            assert!(slot.write("Pending").is_some());
            slot.conclude(&Outcome::Conflict);
            assert_eq!(slot.is_certain(|stored| *stored == "Pending"), is_certain);
        }
    }
}
