//! One stage of a DagJob.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{DNS_LABEL, DNS_NAME, DURATION, Quantity, Strategy, Topology, one};

/// Equal tasks, each run as a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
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
    /// An attempt that runs this long, such as `1h`, clears the count of failures. By default, none does.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(DURATION))]
    pub retries_reset_after: Option<String>,
    /// A task that exits with one of these codes fails at once, whatever its retries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 255), inner(range(min = 1, max = 255)))]
    pub no_retry_exit_codes: Vec<i32>,
    /// The stages that must succeed first.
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
    /// Where the tasks keep their progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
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
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Need {
    /// The other stage's name.
    #[schemars(length(max = 63))]
    pub stage: String,
    /// All: each task waits for every task there. OneToOne: for the task with its own index.
    #[serde(default)]
    pub edge: Edge,
    /// With All: a task may start once this share of the other stage has succeeded. By default, 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub start_after_percent: Option<i32>,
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
    /// Pack, Spread, StrictPack or StrictSpread.
    #[serde(default)]
    pub strategy: Strategy,
    /// How close together the tasks run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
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
