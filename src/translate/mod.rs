//! Kubernetes objects to facts, and decisions to objects.

pub mod advice;
mod arrangement;
pub mod batch_job;
pub mod budget;
pub mod conditions;
pub mod confinement;
pub mod devices;
mod disks;
pub mod gang;
pub mod gang_stage;
pub mod group;
mod inputs;
pub mod items;
pub mod job;
pub mod kept_node;
pub mod kind;
mod kubelet_eviction;
mod limits;
pub mod locality;
pub mod maintenance;
pub mod member;
pub mod node;
pub mod objects;
mod peers;
pub mod place;
pub mod placeholder;
pub mod plan;
pub mod pod;
pub mod pod_group;
pub mod pod_group_status;
pub mod pod_run;
pub mod pod_size;
pub mod quantity;
pub mod queue;
pub mod ranges;
pub mod records;
mod replica;
pub mod resource_quota;
pub mod schedule;
pub mod scope;
mod spare;
pub mod stand_in;
pub mod storage;
pub mod suspicion;
pub mod task;
pub mod task_pod;
pub mod template;
pub mod trouble;
pub mod usage;
mod volcano_topology;
pub mod work_settings;
pub mod workers;
pub mod workspace;

use std::time::Duration;

/// An error names the field.
fn duration(text: Option<&str>, path: &str) -> Result<Option<Duration>, String> {
    let parse = |text| {
        humantime::parse_duration(text).map_err(|error| format!("{path}: {text:?}: {error}"))
    };
    text.map(parse).transpose()
}

fn positive(text: Option<&str>, path: &str) -> Result<Option<Duration>, String> {
    match duration(text, path)? {
        Some(Duration::ZERO) => Err(format!("{path}: it must be more than 0")),
        time => Ok(time),
    }
}
