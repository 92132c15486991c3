//! A refusal says nothing of an earlier try, and an API server that has just started refuses
//! everything until it has read its roles.

use std::time::Duration;

use super::Outcome;
use crate::engine::Time;

/// The API server gives up on a request within this time, by default.
const LASTS: Duration = Duration::from_secs(60);

/// Whether an earlier try of a write may have been carried out.
#[derive(Clone, Copy, Default)]
pub struct Doubt {
    until: Time,
}

impl Doubt {
    /// The outcome of all tries together, given that of the latest.
    pub fn weigh(&mut self, latest: Outcome, now: Time) -> Outcome {
        match latest {
            Outcome::Unknown(_) => self.until = now + LASTS,
            Outcome::Invalid(why) | Outcome::Refused(why) if now < self.until => {
                return Outcome::Unknown(why);
            }
            _ => {}
        }
        latest
    }
}
