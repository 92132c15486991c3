//! The CronDagJob resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use kube::core::Rule;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DagJobSpec, one};

/// When to create a DagJob, and which. Every field can be changed, and applies from the next run on.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "CronDagJob", namespaced)]
#[kube(status = "CronDagJobStatus", derive = "PartialEq", category = "berth")]
#[kube(validation = name_leaves_room_for_a_time())]
#[kube(doc = "A CronDagJob creates a DagJob on a schedule.")]
#[kube(printcolumn(name = "Schedule", type_ = "string", json_path = ".spec.schedule"))]
#[kube(printcolumn(name = "Last", type_ = "date", json_path = ".status.lastScheduleTime"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].message"#
))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CronDagJobSpec {
    /// In cron's five fields, such as `30 2 * * *`, or a name such as `@daily`.
    #[schemars(length(min = 1, max = 256))]
    pub schedule: String,
    /// The IANA name of the schedule's time zone, such as `Europe/Paris`. By default, UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
    /// If an earlier run has not ended: Allow starts the next, Forbid waits, and Replace deletes the earlier.
    #[serde(default)]
    pub concurrency_policy: ConcurrencyPolicy,
    /// A run that could not start this long after its time is missed. By default, it may start until the next is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub starting_deadline_seconds: Option<i64>,
    /// While it is true, no run starts. Those that have started go on.
    #[serde(default)]
    pub suspend: bool,
    /// How many of the runs that succeeded are kept.
    #[serde(default = "three")]
    #[schemars(range(min = 0))]
    pub successful_jobs_history_limit: i32,
    /// How many of the runs that failed are kept.
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub failed_jobs_history_limit: i32,
    /// The DagJob of each run.
    pub job_template: JobTemplate,
}

fn three() -> i32 {
    3
}

fn name_leaves_room_for_a_time() -> Rule {
    Rule::new("size(self.metadata.name) <= 52")
        .message("the name may have at most 52 characters, since each run adds its time to it")
}

/// What to do when a run is due while an earlier one goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ConcurrencyPolicy {
    #[default]
    Allow,
    Forbid,
    Replace,
}

/// A DagJob without a name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct JobTemplate {
    /// Its labels and annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    /// As in a DagJob.
    pub spec: DagJobSpec,
}

/// The metadata that a template may give.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TemplateMetadata {
    /// Copied to each run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Copied to each run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// What has become of the scheduled times so far. This is the record from which Berth restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct CronDagJobStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The names of the runs that have not ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub active: Vec<String>,
    /// The scheduled time of the latest run that was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_schedule_time: Option<Time>,
    /// When a run last succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_successful_time: Option<Time>,
    /// How many scheduled times have passed without a run. One gap adds at most 1,000.
    pub missed_runs: i64,
    /// The latest of those times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_missed_time: Option<Time>,
    /// Ready, whose message says when the next run is due, or what keeps it from starting.
    pub conditions: Vec<Condition>,
}
