//! One stage of a DagJob.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{
    DNS_LABEL, DNS_NAME, DURATION, Quantity, ResourceList, Strategy, Topology, any_object, one,
};

/// Equal tasks, each run as a pod or by a worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Stage {
    /// Unique within the job.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// How many tasks. Leave it out with items, tasksFrom or a OneToOne edge, which give the number.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 20000))]
    pub tasks: i32,
    /// One task for each element, which it finds in `BERTH_ITEM`: a string as it is, anything else as JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_list")]
    pub items: Option<Vec<serde_json::Value>>,
    /// The same for the elements of the JSON arrays that are another stage's results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks_from: Option<TasksFrom>,
    /// A pod template, by default the job's. Berth sets its schedulerName, and its restartPolicy to Never.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    #[schemars(schema_with = "any_object")]
    pub template: serde_json::Value,
    /// Replaces the command and the args of the template's first container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Replaces the image of the template's first container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Replaces the resources of the template's first container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// A CEL expression over `results` and `env`. If it is false, the stage is skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub when: Option<String>,
    /// Whether it runs after all other stages, whatever became of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finally: bool,
    /// How many tasks may fail for good while the stage still succeeds, such as `2` or `10%`. In a stage
    /// of gangs it counts gangs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerated_failures: Option<IntOrString>,
    /// How often a failed task runs again. A task that is evicted or loses its node uses no retry.
    #[serde(default = "default_retries")]
    #[schemars(range(min = 0, max = 1000))]
    pub retries: i32,
    /// An attempt that runs this long, such as `1h`, clears the count of failures. By default, none does.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub retries_reset_after: Option<String>,
    /// A task that exits with one of these codes fails at once, whatever its retries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 255), inner(range(min = 1, max = 255)))]
    pub no_retry_exit_codes: Vec<i32>,
    /// The stages that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub needs: Vec<Need>,
    /// How long one attempt may run once its inputs are complete, such as `20m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub max_runtime: Option<String>,
    /// How long a task usually runs, such as `5m`. It orders the stages until tasks have been measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub expected_runtime: Option<String>,
    /// What each task leaves on its node. Consumers are placed by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
    /// Local: where most of a task's input is. Pack: on the fullest nodes. Spread: on as many as it can.
    #[serde(default)]
    pub placement: Placement,
    /// How long a task waits for the node with its input, and then again for that node's rack. By
    /// default `3s`. `Forever` waits for the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(format!("{DURATION}|^Forever$")))]
    pub locality_wait: Option<String>,
    /// With this, the tasks start, fail and restart together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<Gang>,
    /// With this, a few pods run the tasks one after another. It suits short tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<Workers>,
    /// Where the tasks keep their progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
}

fn default_retries() -> i32 {
    3
}

fn any_list(_: &mut SchemaGenerator) -> Schema {
    let item = serde_json::json!({"x-kubernetes-preserve-unknown-fields": true, "nullable": true});
    json_schema!({"type": "array", "maxItems": 20000, "items": item})
}

/// Where a stage's items come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TasksFrom {
    /// The stage whose results list them. This stage needs it.
    #[schemars(length(max = 63))]
    pub stage: String,
}

/// A container's resources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Resources {
    /// As in a pod.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub requests: ResourceList,
    /// As in a pod.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub limits: ResourceList,
}

/// A dependency on another stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Need {
    /// The other stage's name.
    #[schemars(length(max = 63))]
    pub stage: String,
    /// All: each task waits for every task there. OneToOne: for the task with its own index.
    #[serde(default)]
    pub edge: Edge,
    /// How the other stage, or with OneToOne its task, must have ended. By default Success, but End in a
    /// stage with `finally`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<After>,
    /// With All: a task may start once this share of the other stage has succeeded. By default, 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub start_after_percent: Option<i32>,
}

/// The outcome that a dependency waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum After {
    Success,
    Failure,
    End,
}

/// Which tasks of a stage another's task waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Edge {
    #[default]
    All,
    OneToOne,
}

/// What each task of a stage leaves behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Output {
    /// How much, such as `10Gi`. A result that is a JSON object with an integer `bytes` overrides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,
    /// Whether it is lost with its node. It is then made again, if a consumer still needs it.
    #[serde(default)]
    pub node_local: bool,
}

/// Which nodes a stage's tasks take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Placement {
    #[default]
    Local,
    Pack,
    Spread,
}

/// How the tasks of a gang are arranged, as in a PlacementGroup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Gang {
    /// The tasks form separate gangs of so many. By default they are all one gang.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 20000))]
    pub size: Option<i32>,
    /// Pack, Spread, StrictPack or StrictSpread.
    #[serde(default)]
    pub strategy: Strategy,
    /// How close together the tasks run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
}

/// Pods that each run the template's command once for every task that they take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Workers {
    /// The most pods that run the stage's tasks at once. Stages with the same pod share them.
    #[schemars(range(min = 1, max = 1000))]
    pub max: i32,
    /// How long a worker waits for another task before it ends. By default `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub idle_timeout: Option<String>,
}

/// A folder that every attempt of a stage finds at `BERTH_CHECKPOINT_DIR`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Checkpoint {
    /// The PersistentVolumeClaim that has it.
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub claim_name: String,
    /// Its path on the claim. By default, the job's UID and the stage's name. Set it to resume from
    /// an earlier job.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub sub_path: Option<String>,
    /// How often the tasks write one, such as `5m`. Preemption counts no more than this as lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub interval: Option<String>,
}
