//! A task's pod: making one, and reading how it fares.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::objects::{Kind, Pod};
use super::pod::{group_size, is_disrupted, node_of, problem};
use super::quantity::thousandths;
use crate::api::DagJobSpec;
use crate::api::names::{SCHEDULER, annotation, label, variable};
use crate::dag::{Attempt, MOST_UNBOUND_PODS, PodState, TaskId};
use crate::engine::{Key, Name, Text};

const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];

#[derive(Clone, Debug, PartialEq)]
pub struct TaskPod {
    pub job_uid: Text,
    pub stage: Name,
    pub index: usize,
    pub attempt: Attempt,
    pub node: Option<Name>,
    pub state: PodState,
    pub terminating: bool,
    pub is_gated: bool,
}

/// None unless a DagJob owns the pod.
pub fn read(pod: &Pod) -> Option<TaskPod> {
    let Pod { metadata, status, .. } = pod;
    let job = metadata.controller().filter(|owner| owner.kind == "DagJob")?;
    // The name is the one thing about a pod that nobody can edit.
    let mut parts = metadata.name.rsplit('-');
    let (number, index) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let failures = metadata.annotation(annotation::FAILURES).and_then(|text| text.parse().ok());
    let (node, terminating) = (node_of(pod), metadata.deletion_timestamp.is_some());

    let state = match status.phase.as_str() {
        _ if status.has_ended() && is_disrupted(pod) => PodState::Interrupted,
        "Failed" if status.reason.starts_with("OutOf") => PodState::Interrupted,
        "Failed" => PodState::Failed,
        "Succeeded" => PodState::Succeeded,
        _ if node.is_some() => PodState::Running,
        _ => PodState::Unbound,
    };
    Some(TaskPod {
        job_uid: job.uid.clone(),
        stage: metadata.label(label::STAGE)?.into(),
        index,
        attempt: Attempt { number, failures: failures.unwrap_or(0) },
        node,
        state,
        terminating,
        is_gated: !pod.spec.scheduling_gates.is_empty(),
    })
}

/// The pod of one attempt. An error names the field of a template that Berth cannot use.
pub fn manifest(
    job: &Key,
    uid: &str,
    spec: &DagJobSpec,
    task: TaskId,
    attempt: Attempt,
) -> Result<Value, String> {
    let stage = &spec.stages[task.stage];
    let path = format!("spec.stages[{}].template", task.stage);
    let mut pod = stage.template.as_object().cloned().unwrap_or_default();
    if let Some(unknown) = pod.keys().find(|key| !["metadata", "spec"].contains(&key.as_str())) {
        return Err(format!("{path}.{unknown}: a template has only metadata and spec"));
    }

    let mut given = take_object(&mut pod, "metadata", &path)?;
    let mut labels = take_object(&mut given, "labels", &format!("{path}.metadata"))?;
    labels.insert(label::JOB.into(), json!(job.name));
    labels.insert(label::STAGE.into(), json!(stage.name));
    labels.insert(label::TASK.into(), json!(task.index.to_string()));
    labels.extend(spec.queue.iter().map(|queue| (label::QUEUE.into(), json!(queue))));
    let mut annotations = take_object(&mut given, "annotations", &format!("{path}.metadata"))?;
    annotations.insert(annotation::FAILURES.into(), json!(attempt.failures.to_string()));
    let short_uid: String = uid.chars().take(5).collect();
    let own = json!({
        "name": format!("{}-{short_uid}-{}-{}-{}", job.name, stage.name, task.index, attempt.number),
        "namespace": job.namespace,
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": [{
            "apiVersion": Kind::DagJob.api_version(),
            "kind": Kind::DagJob.name(),
            "name": job.name,
            "uid": uid,
            "controller": true,
            "blockOwnerDeletion": true,
        }],
    });
    given.extend(own.as_object().cloned().unwrap_or_default());

    let mut pod_spec = take_object(&mut pod, "spec", &path)?;
    // Under OnFailure the kubelet would retry for ever, and the stage's retries would never count.
    if pod_spec.insert("restartPolicy".into(), json!("Never")) == Some(json!("Always")) {
        return Err(format!("{path}.spec.restartPolicy: with Always, a task would never end"));
    }
    if pod_spec.get("nodeName").is_some_and(|name| name != "") {
        return Err(format!("{path}.spec.nodeName: it would bypass the queue; use a nodeSelector"));
    }
    pod_spec.insert("schedulerName".into(), json!(SCHEDULER));
    if let Some(class) = &spec.priority_class_name {
        pod_spec.entry("priorityClassName").or_insert(json!(class));
    }
    let identity = [
        (variable::JOB, job.name.to_string()),
        (variable::STAGE, stage.name.clone()),
        (variable::TASK_INDEX, task.index.to_string()),
        (variable::TASK_COUNT, stage.tasks.to_string()),
        (variable::ATTEMPT, attempt.number.to_string()),
    ];
    prepend_variables(
        &mut pod_spec,
        &identity.map(|(name, value)| json!({"name": name, "value": value})),
    );
    Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": given, "spec": pod_spec}))
}

/// Finds what would make a stage's pods wait for ever, or what the API server refuses without
/// naming the field.
pub fn check(job: &Key, uid: &str, spec: &DagJobSpec, stage: usize) -> Result<(), String> {
    let manifest = manifest(job, uid, spec, TaskId { stage, index: 0 }, Attempt::default())?;
    let path = format!("spec.stages[{stage}].template");
    if let Some(problem) = bad_quantity(&manifest["spec"]) {
        return Err(format!("{path}.spec.{problem}"));
    }
    // What does not parse is left for the API server to name.
    let Ok(pod) = serde_json::from_str::<Pod>(&manifest.to_string()) else { return Ok(()) };
    let too_many =
        group_size(&pod.metadata).ok().flatten().filter(|&size| size > MOST_UNBOUND_PODS);
    let too_many = too_many.map(|size| {
        format!(
            "annotation {}: a job has at most {MOST_UNBOUND_PODS} unbound pods, not {size}",
            annotation::GROUP_SIZE
        )
    });
    problem(&pod).or(too_many).map_or(Ok(()), |problem| Err(format!("{path}: {problem}")))
}

fn bad_quantity(pod_spec: &Value) -> Option<String> {
    let containers = CONTAINER_LISTS.into_iter().flat_map(|list| {
        let containers = pod_spec[list].as_array().into_iter().flatten().enumerate();
        containers.map(move |(index, container)| (format!("{list}[{index}].resources"), container))
    });
    let holders = containers.chain([("resources".into(), pod_spec)]);
    holders.cartesian_product(["requests", "limits"]).find_map(|((path, holder), list)| {
        holder["resources"][list].as_object()?.iter().find_map(|(name, value)| {
            let text = value.as_str()?;
            let error = thousandths(text.trim()).err()?;
            Some(format!("{path}.{list}.{name}: {text:?} {error}"))
        })
    })
}

fn take_object(
    parent: &mut Map<String, Value>,
    key: &str,
    path: &str,
) -> Result<Map<String, Value>, String> {
    match parent.remove(key) {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(object)) => Ok(object),
        Some(_) => Err(format!("{path}.{key}: it is not an object")),
    }
}

/// First, so that the template's own variables can refer to them. What is malformed is left for the
/// API server to name.
fn prepend_variables(pod_spec: &mut Map<String, Value>, variables: &[Value]) {
    let lists = pod_spec.iter_mut().filter(|(key, _)| CONTAINER_LISTS.contains(&key.as_str()));
    let containers = lists.filter_map(|(_, list)| list.as_array_mut()).flatten();
    for container in containers.filter_map(Value::as_object_mut) {
        match container.entry("env").or_insert(Value::Null) {
            Value::Array(own) => *own = [variables, own].concat(),
            none @ Value::Null => *none = json!(variables),
            _ => {}
        }
    }
}
