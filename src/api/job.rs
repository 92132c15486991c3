//! The DagJob resource.

use itertools::Itertools;
use k8s_openapi::api::core::v1::EnvVar;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use kube::core::Rule;
use schemars::{JsonSchema, schema_for};
use serde::{Deserialize, Serialize};

use super::{DNS_NAME, DURATION, Stage, any_object, is_unchanged, name_fits_a_label};

/// The stages to run. suspend and maxParallelism can be changed at any time, and the templates, conditions,
/// env and the fields of workers while the job is suspended or has failed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "DagJob", namespaced)]
#[kube(status = "DagJobStatus", derive = "PartialEq", category = "berth")]
#[kube(validation = name_fits_a_label())]
#[kube(validation = fixed("queue"), validation = fixed("priorityClassName"))]
#[kube(validation = fixed("deadline"), validation = fixed("failFast"))]
#[kube(validation = fixed("ttlAfterFinished"), validation = fixed("workspace"))]
#[kube(validation = fixed_graph(), validation = fixed_while_running("stages"))]
#[kube(validation = fixed_while_running("template"), validation = fixed_while_running("env"))]
#[kube(doc = "A DagJob runs stages of pods in dependency order.")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Complete")].message"#
))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DagJobSpec {
    /// The queue of its tasks. By default, the namespace's label `berth.dev/queue`, else `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_NAME))]
    pub queue: Option<String>,
    /// The PriorityClass of tasks whose template names none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub priority_class_name: Option<String>,
    /// How long the job may take, such as `6h`, from its start or its last resumption or retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub deadline: Option<String>,
    /// While it is true, the job's pods are stopped and no new ones are made.
    #[serde(default)]
    pub suspend: bool,
    /// The most tasks that may have a pod or a worker at once. A larger gang runs by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_parallelism: Option<i32>,
    /// Whether the first task that fails for good ends the whole job.
    #[serde(default)]
    pub fail_fast: bool,
    /// How long after its end the job is deleted, such as `24h`. By default, never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub ttl_after_finished: Option<String>,
    /// Variables for every container of every task. A container's own of the same name wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub env: Vec<EnvVar>,
    /// The pod template of every stage that has none.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    #[schemars(schema_with = "any_object")]
    pub template: serde_json::Value,
    /// The volume on which tasks pass files to their consumers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    /// The stages, in any order.
    #[schemars(length(min = 1, max = 1000), extend("x-kubernetes-validations" = [{
        "rule": "self.map(s, s.tasks).sum() <= 200000",
        "message": "the limit on tasks in a job is 200000",
    }]))]
    pub stages: Vec<Stage>,
}

/// Either a claim that exists, or a template for one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Workspace {
    /// A PersistentVolumeClaim in the job's namespace. The files stay on it after the job is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub claim_name: Option<String>,
    /// The metadata and the spec of a claim that Berth creates. It is deleted with the job.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    #[schemars(schema_with = "any_object")]
    pub volume_claim_template: serde_json::Value,
}

// These rules are on the whole object, so that a CronDagJob's jobTemplate does not inherit them.
fn fixed(field: &str) -> Rule {
    Rule::new(is_unchanged(".spec", field)).message(format!("{field} cannot be changed").as_str())
}

fn fixed_while_running(field: &str) -> Rule {
    let is_at_rest = "oldSelf.spec.suspend || oldSelf.?status.?phase.orValue('') == 'Failed'";
    let message = format!("{field} cannot be changed, unless the job is suspended or has failed");
    Rule::new(format!("{is_at_rest} || ({})", is_unchanged(".spec", field)))
        .message(message.as_str())
}

/// Compares every field of the stages, except those that make up their pod templates, their conditions, and
/// the settings of their workers.
fn fixed_graph() -> Rule {
    const EDITABLE: [&str; 5] = ["template", "command", "image", "resources", "when"];
    let schema = schema_for!(Stage);
    let fields = schema.get("properties").and_then(|own| own.as_object()).into_iter().flatten();
    let fields = fields.map(|(name, _)| name.as_str()).filter(|name| !EDITABLE.contains(name));
    let value_of = |name| match name {
        "workers" => "optional.of(dyn(has(s.workers)))".into(),
        _ => format!("dyn(s).?{name}"),
    };
    let fields = fields.map(value_of).join(", ");
    let [new, old] =
        ["self", "oldSelf"].map(|own| format!("[{own}.spec.stages.map(s, [{fields}])]"));
    Rule::new(format!("{new} == {old}")).message(
        "stages cannot be changed, except for their template, command, image, resources, when and the fields of workers",
    )
}

/// The job's progress. This is the record from which Berth restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DagJobStatus {
    /// The generation of the spec that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// Pending until a task is placed. Succeeded or Failed once nothing is left to run.
    #[serde(default)]
    pub phase: JobPhase,
    /// From when the deadline counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// The last value of the annotation `berth.dev/retry` that Berth has acted on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub retry: String,
    /// Whether the deadline has ended every stage but those with `finally`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deadline_exceeded: bool,
    /// Each stage, in the order of the spec.
    #[serde(default)]
    pub stages: Vec<StageStatus>,
    /// The workers that may take tasks. A new leader waits to hear from each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<WorkerStatus>,
    /// Complete and Failed. Until the end, Complete's message says what the job waits for.
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

/// One worker, and the task that it runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// The end of its pod's name, and its label `berth.dev/worker`.
    pub number: i32,
    /// The stage, index and attempt of its task, such as `map/3#0`. Absent while it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// When that attempt began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
}

/// How far a job is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum JobPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Suspended,
}

/// One stage's progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StageStatus {
    /// The stage's name.
    pub name: String,
    /// Once it has ended: Succeeded, Failed or Skipped.
    #[serde(default)]
    pub phase: StagePhase,
    /// How many tasks it has, where that is not the spec's `tasks`. Absent until it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks: Option<i32>,
    /// Tasks that succeeded.
    #[serde(default)]
    pub succeeded: i32,
    /// Tasks whose pod is on a node, or that a worker runs.
    #[serde(default)]
    pub running: i32,
    /// Tasks that failed with no retry left.
    #[serde(default)]
    pub failed: i32,
    /// The same, if toleratedFailures covers them all.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tolerated: i32,
    /// Tasks that will not run, because of a condition, a task that they need, or the job's early end.
    #[serde(default)]
    pub skipped: i32,
    /// The tasks that succeeded, as ranges such as `0-3,7`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub succeeded_indexes: String,
    /// The tasks that failed, as ranges.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub failed_indexes: String,
    /// The attempt at which its tasks begin. It rises when a retry starts the stage over.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub first_attempt: i32,
    /// The highest attempt that any of its tasks has reached.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub last_attempt: i32,
    /// The latest attempts of the tasks that may run again, or that have left files in the workspace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempts>,
    /// How long the tasks that succeeded ran, on average.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_runtime: Option<String>,
    /// Why an attempt last failed, and on which node, or why the whole stage has failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub last_failure: String,
    /// Whether it was skipped because its `when` was false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skipped_by_condition: bool,
    /// For a stage that is one gang, where its time has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<GangTime>,
}

/// A gang's time over all its attempts. The sums leave out the wait or the attempt that is under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GangTime {
    /// How long it was ready, and did not have all its members on nodes.
    pub waiting_seconds: i64,
    /// How long it had all its members on nodes.
    pub running_seconds: i64,
    /// The part of runningSeconds that came after the last checkpoint of an attempt that did not succeed.
    pub lost_seconds: i64,
    /// When the present wait began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Time>,
    /// When the present attempt began to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_since: Option<Time>,
}

/// How far a stage is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum StagePhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Skipped,
}

/// Tasks that are at the same attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Attempts {
    /// The attempt's number, from 0.
    pub attempt: i32,
    /// How many of their attempts have failed.
    pub failures: i32,
    /// How often they have run again because their node-local output was lost.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reruns: i32,
    /// The tasks, as ranges.
    pub indexes: String,
}

fn is_zero(count: &i32) -> bool {
    *count == 0
}
