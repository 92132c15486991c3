//! The objects that Berth watches, with only the fields that it reads. No object that an API server
//! stores fails to deserialize: a part that is wrong becomes a [`Parsed`] error.

mod pod;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
pub use pod::*;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::batch_job::BatchJob;
use super::devices::{self, DeviceObject};
pub use super::kind::Kind;
use super::kind::{DeviceKind, PodGroupKind};
use super::pod_group::PodGroup;
use super::resource_quota::ResourceQuota;
use super::storage;
use crate::api::names::{annotation, label};
use crate::api::{self, ResourceList};
use crate::engine::{JobId, Key, Labels, Name, StageId, StorageFact, Text, Time};

#[derive(Clone, Debug)]
pub enum Object {
    Namespace(Box<Namespace>),
    PriorityClass(Box<PriorityClass>),
    PodDisruptionBudget(Box<PodDisruptionBudget>),
    Node(Box<Node>),
    Queue(Box<Queue>),
    PlacementGroup(Box<PlacementGroup>),
    DagJob(Box<DagJob>),
    CronDagJob(Box<CronDagJob>),
    Job(Box<BatchJob>),
    ResourceQuota(Box<ResourceQuota>),
    PodGroup(PodGroupKind, Box<PodGroup>),
    Pod(Box<Pod>),
    ConfigMap(Box<ConfigMap>),
    Usage(Box<ConfigMap>),
    Event(Box<Event>),
    Service(Box<Parts<IgnoredAny, IgnoredAny>>),
    Storage(Kind, Box<(Meta, StorageFact)>),
    Device(DeviceKind, Box<DeviceObject>),
}

impl Object {
    pub fn parse(kind: Kind, json: &str) -> serde_json::Result<Self> {
        use serde_json::from_str;
        Ok(match kind {
            Kind::Namespace => Self::Namespace(from_str(json)?),
            Kind::PriorityClass => Self::PriorityClass(from_str(json)?),
            Kind::PodDisruptionBudget => Self::PodDisruptionBudget(from_str(json)?),
            Kind::Node => Self::Node(from_str(json)?),
            Kind::Queue => Self::Queue(from_str(json)?),
            Kind::PlacementGroup => Self::PlacementGroup(from_str(json)?),
            Kind::DagJob => Self::DagJob(from_str(json)?),
            Kind::CronDagJob => Self::CronDagJob(from_str(json)?),
            Kind::Job => Self::Job(from_str(json)?),
            Kind::ResourceQuota => Self::ResourceQuota(from_str(json)?),
            Kind::PodGroup(kind) => Self::PodGroup(kind, from_str(json)?),
            Kind::Pod => Self::Pod(from_str(json)?),
            Kind::ConfigMap => Self::ConfigMap(from_str(json)?),
            Kind::Usage => Self::Usage(from_str(json)?),
            Kind::Event => Self::Event(from_str(json)?),
            Kind::Service => Self::Service(from_str(json)?),
            Kind::Device(kind) => Self::Device(kind, Box::new(devices::parse(kind, json)?)),
            Kind::Storage(storage) => Self::Storage(kind, Box::new(storage::parse(storage, json)?)),
        })
    }

    pub fn identity(&self) -> (Kind, &Meta) {
        match self {
            Self::Namespace(object) => (Kind::Namespace, &object.metadata),
            Self::PriorityClass(object) => (Kind::PriorityClass, &object.metadata),
            Self::PodDisruptionBudget(object) => (Kind::PodDisruptionBudget, &object.metadata),
            Self::Node(object) => (Kind::Node, &object.metadata),
            Self::Queue(object) => (Kind::Queue, &object.metadata),
            Self::PlacementGroup(object) => (Kind::PlacementGroup, &object.metadata),
            Self::DagJob(object) => (Kind::DagJob, &object.metadata),
            Self::CronDagJob(object) => (Kind::CronDagJob, &object.metadata),
            Self::Job(object) => (Kind::Job, &object.metadata),
            Self::ResourceQuota(object) => (Kind::ResourceQuota, &object.metadata),
            Self::PodGroup(kind, object) => (Kind::PodGroup(*kind), &object.metadata),
            Self::Pod(object) => (Kind::Pod, &object.metadata),
            Self::ConfigMap(object) => (Kind::ConfigMap, &object.metadata),
            Self::Usage(object) => (Kind::Usage, &object.metadata),
            Self::Event(object) => (Kind::Event, &object.metadata),
            Self::Service(object) => (Kind::Service, &object.metadata),
            Self::Storage(kind, object) => (*kind, &object.0),
            Self::Device(kind, object) => (Kind::Device(*kind), &object.metadata),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Parts<Spec, Status> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

pub type Namespace = Parts<IgnoredAny, IgnoredAny>;
pub type PodDisruptionBudget = Parts<BudgetSpec, BudgetStatus>;
pub type Node = Parts<NodeSpec, NodeStatus>;
pub type Pod = Parts<PodSpec, PodStatus>;
pub type Queue = Parts<Parsed<api::QueueSpec>, Parsed<api::QueueStatus>>;
pub type PlacementGroup = Parts<Parsed<api::PlacementGroupSpec>, Parsed<api::PlacementGroupStatus>>;
pub type DagJob = Parts<Parsed<api::DagJobSpec>, Parsed<api::DagJobStatus>>;
pub type CronDagJob = Parts<Parsed<api::CronDagJobSpec>, Parsed<api::CronDagJobStatus>>;

/// A part of an object, or the path within it and the cause of what is wrong.
#[derive(Clone, Debug)]
pub struct Parsed<T>(Result<T, String>);

impl<T> Parsed<T> {
    /// An error names the field, from this path on.
    pub fn at(self, path: &str) -> Result<T, String> {
        self.0.map_err(|problem| format!("{path}{problem}"))
    }

    pub fn get(&self) -> Option<&T> {
        self.0.as_ref().ok()
    }

    pub fn ok(self) -> Option<T> {
        self.0.ok()
    }
}

impl<T: Default> Default for Parsed<T> {
    fn default() -> Self {
        Self(Ok(T::default()))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let parsed =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(raw.get()));
        Ok(Self(parsed.map_err(|error| match error.path().iter().len() {
            0 => format!(": {}", error.inner()),
            _ => format!(".{}: {}", error.path(), error.inner()),
        })))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: Text,
    pub namespace: String,
    pub uid: Text,
    pub resource_version: Text,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Owner>,
    pub finalizers: Vec<String>,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key { namespace: self.namespace.as_str().into(), name: self.name.clone() }
    }

    pub fn created(&self) -> Time {
        self.creation_timestamp.as_deref().and_then(parse_time).unwrap_or_default()
    }

    /// An empty label counts as none.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether a PlacementGroup is one that Berth has made for pods, and not one that a user wrote.
    pub fn is_made_from_pods(&self) -> bool {
        self.label(label::MADE_FROM_PODS).is_some()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(|value| value.trim())
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// The [`job_key`] of the batch/v1 Job that owns the object.
    pub fn batch_job(&self) -> Option<Text> {
        let is_job =
            |owner: &&Owner| owner.kind == "Job" && owner.api_version == Kind::Job.api_version();
        self.controller().filter(is_job).map(|job| job_key(&self.namespace, &job.uid))
    }

    /// The [`job_key`] of the object's controller, if that is of this kind of Berth's.
    pub fn controller_of_kind(&self, kind: &str) -> Option<Text> {
        let owner = self.controller().filter(|owner| owner.kind == kind)?;
        Some(job_key(&self.namespace, &owner.uid))
    }

    /// The [`job_key`] of the DagJob that owns the object, and its stage there.
    pub fn stage(&self) -> Option<(Text, Name)> {
        Some((self.controller_of_kind("DagJob")?, self.label(label::STAGE)?.into()))
    }

    /// For the group of a gang stage, the index of its first task.
    pub fn first_task(&self) -> usize {
        self.label(label::TASK).and_then(|index| index.parse().ok()).unwrap_or(0)
    }

    pub fn stage_id(&self) -> Option<StageId> {
        self.stage().map(|(job, name)| StageId { job: JobId::of(&job), name })
    }

    pub fn lost_nodes(&self) -> Vec<Name> {
        self.nodes_in(annotation::LOST_NODES)
    }

    /// The nodes that an annotation lists, between commas.
    pub fn nodes_in(&self, key: &str) -> Vec<Name> {
        let names = self.annotation(key).unwrap_or_default().split(',').map(str::trim);
        names.filter(|name| !name.is_empty()).map(Name::from).collect()
    }
}

/// Anyone can name any UID as an owner. With the namespace, that reaches no other tenant's job.
pub fn job_key(namespace: &str, uid: &str) -> Text {
    format!("{namespace}/{uid}").into()
}

pub fn parse_time(text: &str) -> Option<Time> {
    text.parse::<k8s_openapi::jiff::Timestamp>().ok().map(Time::from)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub uid: Text,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClass {
    pub metadata: Meta,
    pub value: i32,
    pub global_default: bool,
    pub preemption_policy: PreemptionPolicy,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct PreemptionPolicy(Option<String>);

impl PreemptionPolicy {
    pub fn is_never(&self) -> bool {
        self.0.as_deref() == Some("Never")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BudgetSpec {
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub observed_generation: i64,
    pub disruptions_allowed: i32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub allocatable: ResourceList,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Meta,
    pub data: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub metadata: Meta,
    pub involved_object: Meta,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<String>,
}

impl Event {
    /// Whether the event is about a trouble that the pod's status does not show.
    pub fn tells_of_a_stuck_pod(&self) -> bool {
        ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"].contains(&&*self.reason)
    }
}

/// Whether the text could be an object's name. Other text would be read as part of a URL or a
/// selector.
pub fn is_a_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || "-.".contains(c))
}
