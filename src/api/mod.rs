//! The `berth.dev/v1alpha1` resources, and the names of Berth's labels, annotations and variables.

// Clippy takes two printer columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod cron;
mod group;
mod job;
pub mod names;
mod node_rules;
mod quantity;
mod queue;
mod stage;
mod suggestion;

pub use cron::{
    ConcurrencyPolicy, CronDagJob, CronDagJobSpec, CronDagJobStatus, JobTemplate, TemplateMetadata,
};
pub use group::{
    Bundle, BundleClaim, BundlePlacement, GroupPhase, Overflow, PlacementGroup, PlacementGroupSpec,
    PlacementGroupStatus, Segment, Strategy, Topology,
};
pub use job::{
    Attempts, DagJob, DagJobSpec, DagJobStatus, GangTime, JobPhase, StagePhase, StageStatus,
    WorkerStatus, Workspace,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use kube::core::Rule;
pub use node_rules::{
    NodeAffinity, NodeOperator, NodeRequirement, NodeSelector, NodeSelectorTerm, PreferredNodes,
    Toleration, TolerationOperator,
};
pub use quantity::{Quantity, ResourceList};
pub use queue::{
    Borrowed, Earmark, PartitionUsage, PerUser, Queue, QueueOrder, QueueSpec, QueueState,
    QueueStatus, Quota,
};
use schemars::{Schema, SchemaGenerator, json_schema};
pub use stage::{
    After, Checkpoint, Edge, Gang, Need, Output, Placement, Resources, Stage, TasksFrom, Workers,
};
pub use suggestion::{Advice, Edit, Suggestion};

/// The definitions of all of Berth's resources.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![Queue::crd(), PlacementGroup::crd(), DagJob::crd(), CronDagJob::crd()]
}

const LABEL_VALUE: &str = "^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";
const LABEL_KEY: &str =
    "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";
const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DNS_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
const DURATION: &str = r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$";

fn one() -> i32 {
    1
}

fn name_fits_a_label() -> Rule {
    Rule::new("size(self.metadata.name) <= 63")
        .message("the name may have at most 63 characters, since pods carry it in a label")
}

// A template's full schema is too large for client-side apply, so a dry run validates it instead.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// CEL that compares an optional field of the object at this path with its old value. `dyn` reaches
/// quantities, which have no type, and the lists keep the API server from pricing the comparison as unbounded.
fn is_unchanged(path: &str, field: &str) -> String {
    let (new, old) = (format!("dyn(self{path}).{field}"), format!("dyn(oldSelf{path}).{field}"));
    format!("has({new}) ? has({old}) && [{new}] == [{old}] : !has({old})")
}

fn unchanging(field: &str) -> Rule {
    Rule::new(is_unchanged("", field)).message(format!("{field} cannot be changed").as_str())
}
