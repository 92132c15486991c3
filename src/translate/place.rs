//! A place in line, as it is published on a pod or a group. The next leader resumes earmarks from it,
//! and a reader of one namespace learns the order. A stored format.

use serde_json::{Value, json};

use super::objects::{Object, Pod};
use crate::api::PlacementGroupStatus;
use crate::api::names::condition::IN_LINE;
use crate::engine::Place;

const EARMARKED: &str = "Earmarked";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PublishedPlace {
    pub number: usize,
    pub has_earmark: bool,
}

impl From<&Place> for PublishedPlace {
    fn from(place: &Place) -> Self {
        Self { number: place.number, has_earmark: place.has_earmark }
    }
}

impl PublishedPlace {
    pub fn of(object: &Object) -> Option<Self> {
        match object {
            Object::Pod(pod) => Self::of_pod(pod),
            Object::PlacementGroup(group) => Self::of_group(group.status.get()?),
            _ => None,
        }
    }

    pub fn of_pod(pod: &Pod) -> Option<Self> {
        let unscheduled = pod.status.unscheduled()?;
        Self::in_condition_of(pod).or_else(|| Self::migrate_from_version_1(&unscheduled.message))
    }

    /// What the pod's condition says, even if the pod has been bound since.
    pub fn in_condition_of(pod: &Pod) -> Option<Self> {
        let condition = pod.status.condition(IN_LINE)?;
        let number = condition.message.parse().ok()?;
        Some(Self { number, has_earmark: condition.reason == EARMARKED })
    }

    pub fn of_group(status: &PlacementGroupStatus) -> Option<Self> {
        let number = status.place_in_line?.try_into().ok()?;
        match status.has_earmark {
            Some(has_earmark) => Some(Self { number, has_earmark }),
            None => Self::migrate_from_version_1(&status.conditions.first()?.message),
        }
    }

    /// A strategic merge patch of a pod's condition, which removes it if there is no place.
    pub fn pod_condition(place: Option<Self>) -> Value {
        let Some(Self { number, has_earmark }) = place else {
            return json!({"type": IN_LINE, "$patch": "delete"});
        };
        let reason = if has_earmark { EARMARKED } else { "Waiting" };
        json!({"type": IN_LINE, "status": "True", "reason": reason, "message": number.to_string()})
    }

    /// Format version 1 stored this only in the sentence. The words here are that version's, and do not
    /// follow changes to the wording.
    fn migrate_from_version_1(sentence: &str) -> Option<Self> {
        let (before, after) = sentence.rsplit_once(" in line in queue ")?;
        let number = match before.rsplit_once(' ')?.1 {
            "first" => 1,
            digits => digits.parse().ok()?,
        };
        let has_earmark = after.contains("is promised a start") || after.contains("has an earmark");
        Some(Self { number, has_earmark })
    }
}
