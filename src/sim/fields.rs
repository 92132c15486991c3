//! The fields that the virtual cluster reads from objects, which it keeps as JSON.

use std::time::Duration;

use serde_json::Value;

use crate::api::names::{SCHEDULER, annotation, label};
use crate::engine::{Key, Time};
use crate::translate::objects::parse_time;
use crate::translate::workers;

/// On any object: how long after the start of a simulation it is created.
pub const SUBMIT_TIME: &str = "berth.dev/submit-time";
/// On a pod: how long it runs before it succeeds. On a group: how long it is kept once reserved.
/// On a CronDagJob: for how long it starts runs.
pub const RUN_TIME: &str = "berth.dev/run-time";
/// On a task's pod: the result that it leaves. On a DagJob, with a dot and a stage's name: that of its tasks.
pub const RESULT: &str = "berth.dev/result";
/// On a node: the periods in which it is not Ready, such as `1h/2h, 5h/`.
pub const DOWN: &str = "berth.dev/down";
/// On a node: the periods in which it is Ready and fails its pods.
pub const FAILING: &str = "berth.dev/failing";

pub fn key_of(object: &Value) -> Key {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    Key { namespace: text("namespace").into(), name: text("name").into() }
}

pub fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// An empty label counts as none.
pub fn label_of<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str().filter(|value| !value.is_empty())
}

pub fn annotation_of<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str().map(str::trim)
}

pub fn run_time(object: &Value) -> Option<Duration> {
    humantime::parse_duration(annotation_of(object, RUN_TIME)?).ok()
}

pub fn time(field: &Value) -> Option<Time> {
    parse_time(field.as_str()?)
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The same for the list at a JSON pointer.
pub fn items_mut<'a>(
    object: &'a mut Value,
    list: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == kind)
}

pub fn phase_of(object: &Value) -> &str {
    object["status"]["phase"].as_str().unwrap_or_default()
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(phase_of(pod), "Succeeded" | "Failed")
}

pub fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn is_for_berth(pod: &Value) -> bool {
    pod["spec"]["schedulerName"] == SCHEDULER
}

pub fn is_task(pod: &Value) -> bool {
    items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "DagJob")
}

pub fn is_worker(pod: &Value) -> bool {
    pod["metadata"]["name"].as_str().and_then(workers::pod::number).is_some() && is_task(pod)
}

/// The owner reference to the batch/v1 Job that controls an object.
pub fn job_of(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).find(|owner| {
        owner["kind"] == "Job" && owner["apiVersion"] == "batch/v1" && owner["controller"] == true
    })
}

/// The DagJob that an object is, or that each run of a CronDagJob will be.
pub fn dag_job_in(object: &Value) -> &Value {
    object["spec"].get("jobTemplate").unwrap_or(object)
}

/// Whether a Job asks Berth to resume it.
pub fn asks_for_admission(job: &Value) -> bool {
    annotation_of(job, annotation::ADMIT).is_some_and(|value| value != "false")
}

/// The group that a pod's label names.
pub fn group_of(pod: &Value) -> Option<Key> {
    label_of(pod, label::GROUP).map(|name| Key { name: name.into(), ..key_of(pod) })
}

/// Gives a default to a field that is absent.
pub fn fill(field: &mut Value, default: Value) {
    if field.is_null() {
        *field = default;
    }
}

/// Removes a field, if the JSON pointer leads to an object that has it.
pub fn remove(object: &mut Value, parent: &str, field: &str) -> Option<Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(field)
}
