//! Kubernetes objects to facts, and decisions to objects.

pub mod budget;
pub mod conditions;
mod disks;
pub mod gang;
pub mod group;
pub mod job;
pub mod kind;
pub mod node;
pub mod objects;
mod peers;
pub mod pod;
mod pod_size;
pub mod quantity;
pub mod queue;
mod ranges;
pub mod storage;
pub mod task;

use std::time::Duration;

/// An error names the field.
fn duration(text: Option<&str>, path: &str) -> Result<Option<Duration>, String> {
    let parse = |text| {
        humantime::parse_duration(text).map_err(|error| format!("{path}: {text:?}: {error}"))
    };
    text.map(parse).transpose()
}
