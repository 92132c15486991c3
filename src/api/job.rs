//! The DagJob resource.

use k8s_openapi::api::core::v1::EnvVar;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DNS_NAME, DURATION, Stage, name_fits_a_label, unchanging};

/// The stages to run. Only suspend and maxParallelism can be changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "DagJob", namespaced)]
#[kube(status = "DagJobStatus", derive = "PartialEq", category = "berth")]
#[kube(validation = name_fits_a_label())]
#[kube(doc = "A DagJob runs stages of pods in dependency order.")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Complete")].message"#
))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" =
    ["queue", "priorityClassName", "deadline", "failFast", "ttlAfterFinished", "env", "stages"].map(unchanging)))]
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
    /// The most tasks that may have a pod at once. A larger gang runs by itself.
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
    /// The stages, in any order.
    #[schemars(length(min = 1, max = 1000), extend("x-kubernetes-validations" = [{
        "rule": "self.map(s, s.tasks).sum() <= 200000",
        "message": "the limit on tasks in a job is 200000",
    }]))]
    pub stages: Vec<Stage>,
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
    /// Each stage, in the order of the spec.
    #[serde(default)]
    pub stages: Vec<StageStatus>,
    /// Complete and Failed. Until the end, Complete's message says what the job waits for.
    #[serde(default)]
    pub conditions: Vec<Condition>,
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
    /// Once it has ended: Failed if a task failed, else Skipped if one was skipped, else Succeeded.
    #[serde(default)]
    pub phase: StagePhase,
    /// Tasks that succeeded.
    #[serde(default)]
    pub succeeded: i32,
    /// Tasks whose pod is on a node.
    #[serde(default)]
    pub running: i32,
    /// Tasks that failed with no retry left.
    #[serde(default)]
    pub failed: i32,
    /// Tasks that will not run, because one that they need did not succeed or the job was cut short.
    #[serde(default)]
    pub skipped: i32,
    /// The tasks that succeeded, as ranges such as `0-3,7`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub succeeded_indexes: String,
    /// The tasks that failed, as ranges.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub failed_indexes: String,
    /// The latest attempts of the tasks that have begun and may run again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempts>,
    /// How long the tasks that succeeded ran, on average.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_runtime: Option<String>,
    /// Why an attempt last failed, and on which node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub last_failure: String,
    /// For a gang, where its time has gone.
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
