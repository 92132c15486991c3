//! What must hold of maintenance windows, suspect nodes and segments.

use std::time::Duration;

use berth::control::Control;
use berth::engine::{Time, ZONE};
use berth::sim::fields::{annotation_of, label_of, time};
use berth::translate::workers::pod::TASK_LIMIT;
use itertools::Itertools;
use serde_json::Value;

use super::objects::{Group, Node, Objects, Pod};

pub const MAINTENANCE: &str = "berth.dev/maintenance";

/// A pod is bound to a node with a window only after it, or if some limit on its time ends it before.
pub fn respects_window(pod: &Pod, node: &Node, objects: &Objects, now: Time) -> bool {
    let Some((start, end)) =
        annotation_of(&node.json, MAINTENANCE).and_then(|own| own.split_once('/'))
    else {
        return true;
    };
    let [start, end] = [start, end].map(|text| time(&text.into()));
    let seconds = |field: &Value| field.as_u64().map(Duration::from_secs);
    let of_task =
        annotation_of(&pod.json, TASK_LIMIT).map(|own| Duration::from_secs(own.parse().unwrap()));
    let by_itself =
        seconds(&pod.json["spec"]["activeDeadlineSeconds"]).or(of_task).map(|own| now + own);
    let by_job = pod.job.iter().filter_map(|uid| {
        let job = objects.batch_job(uid)?;
        Some(
            time(&job["status"]["startTime"]).unwrap_or(now)
                + seconds(&job["spec"]["activeDeadlineSeconds"])?,
        )
    });
    let by_group = pod.group.iter().filter_map(|key| {
        let group = &objects.groups.get(key)?.json;
        let own = group["spec"]["maxRuntime"]
            .as_str()
            .and_then(|own| humantime::parse_duration(own).ok());
        let most = own.into_iter().chain(seconds(&group["status"]["allowedSeconds"])).min()?;
        Some(time(&group["status"]["reservedAt"])? + most)
    });
    end.is_some_and(|end| end <= now)
        || by_itself.into_iter().chain(by_job).chain(by_group).any(|gone| Some(gone) <= start)
}

/// Each stored segment lies in one rack. Nodes that are gone have none.
pub fn segments_are_together(group: &Group, objects: &Objects) -> bool {
    let Some(size) = group.json["spec"]["topology"]["segment"]["size"].as_u64() else {
        return true;
    };
    let racks = group.seats.iter().filter_map(|(seat, _)| {
        Some((
            (&seat.kind, seat.index / size),
            label_of(&objects.nodes.get(&seat.node)?.json, ZONE),
        ))
    });
    racks.into_group_map().values().all(|racks| racks.iter().all_equal())
}

pub fn few_are_suspect(control: &Control, objects: &Objects) -> bool {
    let suspicions = objects.nodes.keys().filter_map(|node| control.suspicion_of(&node.into()));
    suspicions.filter(|own| own.is_suspect).count() <= (objects.nodes.len() / 10).max(1)
}
