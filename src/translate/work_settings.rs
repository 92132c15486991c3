//! The annotations that say whose work is, and whether it is held or bumped.

use super::objects::{Kind, Meta};
use crate::api::names::annotation;
use crate::engine::{JobId, Name, WorkSettings};

/// Longer names are cut, since they appear in messages.
const MOST_NAME_BYTES: usize = 253;

/// Any value but `false` holds, so that a `yes` does not start what was meant to wait.
pub fn read(metadata: &Meta) -> WorkSettings {
    let name = |key| {
        let text = metadata.annotation(key).filter(|text| !text.is_empty())?;
        Some(Name::from(&text[..text.floor_char_boundary(MOST_NAME_BYTES)]))
    };
    WorkSettings {
        user: name(annotation::USER),
        is_held: metadata
            .annotation(annotation::HOLD)
            .is_some_and(|own| !own.eq_ignore_ascii_case("false")),
        bumped_to: name(annotation::PRIORITY_CLASS),
    }
}

/// The Job or DagJob whose settings fill in an object's own.
pub fn job_of(metadata: &Meta) -> Option<JobId> {
    let is_berths = metadata.controller()?.api_version == Kind::DagJob.api_version();
    let key = if is_berths { metadata.controller_of_kind("DagJob") } else { metadata.batch_job() };
    key.map(|key| JobId::of(&key))
}
