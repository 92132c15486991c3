//! The DagJob resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{DNS_LABEL, DNS_NAME, name_fits_a_label, one};

/// The stages to run. It cannot be changed.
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
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a DagJob's spec cannot be changed"},
]))]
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
    /// The stages, in any order.
    #[schemars(length(min = 1, max = 1000), extend("x-kubernetes-validations" = [{
        "rule": "self.map(s, s.tasks).sum() <= 200000",
        "message": "the limit on tasks in a job is 200000",
    }]))]
    pub stages: Vec<Stage>,
}

/// Equal tasks, each run as a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Stage {
    /// Unique within the job.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// How many tasks.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 20000))]
    pub tasks: i32,
    /// A pod template. Berth sets its schedulerName, and its restartPolicy to Never.
    #[schemars(schema_with = "any_object")]
    pub template: serde_json::Value,
    /// How often a failed task runs again. A task that is evicted or loses its node uses no retry.
    #[serde(default = "default_retries")]
    #[schemars(range(min = 0, max = 1000))]
    pub retries: i32,
    /// The stages that must succeed first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub needs: Vec<Need>,
}

fn default_retries() -> i32 {
    3
}

// A template's full schema is too large for client-side apply, so a dry run validates it instead.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A dependency on another stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Need {
    /// The other stage's name.
    #[schemars(length(max = 63))]
    pub stage: String,
    /// All: each task waits for every task there. OneToOne: for the task with its own index.
    #[serde(default)]
    pub edge: Edge,
}

/// Which tasks of a stage another's task waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Edge {
    #[default]
    All,
    OneToOne,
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
    /// Tasks that will not run, because a task that they need did not succeed.
    #[serde(default)]
    pub skipped: i32,
    /// The tasks that succeeded, as ranges such as `0-3,7`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub succeeded_indexes: String,
    /// The tasks that failed, as ranges.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub failed_indexes: String,
    /// The latest attempts of the tasks that have begun and not ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempts>,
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
    /// The tasks, as ranges.
    pub indexes: String,
}
