//! Conditions and timestamps for statuses.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, Condition};

use crate::engine::Time;

/// The limit on an event's note, which suits a condition too.
const MOST_MESSAGE_BYTES: usize = 1024;

/// Makes the conditions of one status. A condition whose status stays the same keeps its transition
/// time.
pub struct Conditions<'a> {
    pub before: &'a [Condition],
    pub generation: i64,
    pub now: Time,
}

impl Conditions<'_> {
    pub fn make(&self, kind: &str, is_true: bool, reason: &str, message: &str) -> Condition {
        let status = if is_true { "True" } else { "False" };
        let before = self.before.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: shorten(message),
            observed_generation: Some(self.generation),
            last_transition_time: before
                .map_or_else(|| timestamp(self.now), |old| old.last_transition_time.clone()),
        }
    }
}

/// A time in whole seconds, as Kubernetes stores it.
pub fn timestamp(time: Time) -> meta::Time {
    meta::Time(
        k8s_openapi::jiff::Timestamp::from_second(time.0.div_euclid(1000)).unwrap_or_default(),
    )
}

/// A promised time, rounded up so that it is not missed.
pub fn promised(time: Time) -> meta::Time {
    meta::Time(time.rounded_up())
}

pub fn shorten(message: &str) -> String {
    if message.len() <= MOST_MESSAGE_BYTES {
        return message.into();
    }
    format!("{}…", &message[..message.floor_char_boundary(MOST_MESSAGE_BYTES - "…".len())])
}

/// A count as a status stores it.
pub fn count(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}
