//! The pod that stands in for those of a suspended Job. A dry run gives it, since defaults, LimitRanges
//! and webhooks change a template. The Job's group stores it, so that a restart needs no dry run.

use std::hash::BuildHasher;
use std::iter::repeat_n;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::batch_job::{Admission, Job};
use super::member::WaitingPod;
use super::objects::{Kind, Pod};
use super::scope::SchedulerScope;
use super::{gang, pod, pod_size};
use crate::api::PlacementGroup;
use crate::api::names::{SCHEDULER, annotation, label};
use crate::engine::{JobId, Key, PodFacts, Resources, Shapes, Text};

/// The value of `berth.dev/made-from-pods` on the group of an admitted Job.
pub const ORIGIN: &str = "Job";
const CONTAINER_FIELDS: [&str; 4] = ["name", "resources", "ports", "restartPolicy"];

/// The value of the annotation `berth.dev/stand-in`. A stored format.
#[derive(Serialize, Deserialize)]
struct Stored {
    /// The digest of the template that the pod was made from.
    template: String,
    pod: Value,
}

#[derive(Clone)]
pub struct StandIn {
    /// As the Job's group stores it.
    pub stored: Text,
    pub facts: PodFacts,
    pub limits: Resources,
    waiting: WaitingPod,
}

fn digest(Admission { template, queue }: &Admission) -> String {
    format!("{:016x}", FxBuildHasher.hash_one((template, queue.as_deref())))
}

/// The owner reference to a Job. It does not block the Job's deletion, which would need a further right.
pub fn reference_to(job: &Job) -> Value {
    json!({"apiVersion": Kind::Job.api_version(), "kind": "Job", "name": job.key.name, "uid": job.uid, "controller": true})
}

/// The pod that the Job controller would create.
pub fn manifest(job: &Job, admission: &Admission) -> Value {
    let mut pod = serde_json::from_str(&admission.template).unwrap_or_default();
    let metadata = json!({"name": null, "generateName": format!("{}-", job.key.name), "ownerReferences": [reference_to(job)]});
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
    pod
}

/// What to store of the pod that a dry run gave: only what bears on its placement.
pub fn to_store(created: &str, admission: &Admission) -> Text {
    let mut created: Value = serde_json::from_str(created).unwrap_or_default();
    let mut part = |pointer| created.pointer_mut(pointer).map(Value::take).unwrap_or_default();
    let (labels, mut annotations, mut spec) =
        (part("/metadata/labels"), part("/metadata/annotations"), part("/spec"));
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.retain(|key, _| key.starts_with("berth.dev/"));
    }
    for list in ["/containers", "/initContainers"] {
        let containers = spec.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter_map(Value::as_object_mut) {
            container.retain(|field, _| CONTAINER_FIELDS.contains(&field.as_str()));
        }
    }
    // The claim of an ephemeral volume is made only for a pod that exists.
    if let Some(volumes) = spec.pointer_mut("/volumes").and_then(Value::as_array_mut) {
        volumes.retain(|volume| volume["ephemeral"].is_null() && volume["projected"].is_null());
    }
    let mut pod = json!({"spec": spec});
    json_patch::merge(
        &mut pod,
        &json!({"metadata": {"labels": labels, "annotations": annotations}}),
    );
    json!(Stored { template: digest(admission), pod }).to_string().into()
}

impl StandIn {
    /// None if the text is not of the Job's present template. An error says why Berth would not place the pod.
    pub fn read(
        stored: &Text,
        job: &Job,
        scope: &SchedulerScope,
        shapes: &mut Shapes,
    ) -> Option<Result<Self, String>> {
        let (admission, Stored { template, pod }) =
            (job.admitted()?, serde_json::from_str(stored).ok()?);
        let mut pod: Pod = serde_json::from_str(&pod.to_string())
            .ok()
            .filter(|_| template == digest(admission))?;
        if pod::node_of(&pod).is_some() || !scope.managed_by(&pod).has_queue() {
            return Some(Err(format!(
                "spec.template: its pods are not for Berth to place; give them schedulerName: {SCHEDULER} and no nodeName"
            )));
        }
        (pod.metadata.name, pod.metadata.namespace) =
            (job.key.name.clone(), job.key.namespace.to_string());
        (pod.metadata.uid, pod.metadata.deletion_timestamp) = (job.uid.clone(), None);
        pod.spec.scheduling_gates.clear();
        if let Some(queue) =
            admission.queue.as_ref().filter(|_| pod.metadata.label(label::QUEUE).is_none())
        {
            pod.metadata.labels.insert(label::QUEUE.into(), queue.to_string());
        }
        let mut facts = pod::facts(&pod, scope.managed_by(&pod), shapes)?;
        let waiting = WaitingPod::read(&pod, &facts)?;
        facts.work.iter_mut().for_each(|work| {
            (work.is_stand_in, work.created, work.job) =
                (true, job.created, Some(JobId::of(&job.id())))
        });
        Some(Ok(Self { stored: stored.clone(), facts, limits: pod_size::limit(&pod), waiting }))
    }

    /// A group for so many such pods.
    pub fn group(&self, key: &Key, count: usize) -> Result<PlacementGroup, String> {
        let mut group = gang::group(key, &repeat_n(&self.waiting, count).collect_vec())?;
        group.metadata.labels = Some([(label::MADE_FROM_PODS.into(), ORIGIN.into())].into());
        group.metadata.annotations =
            Some([(annotation::STAND_IN.into(), self.stored.to_string())].into());
        Ok(group)
    }
}
