//! Refuses an object that the API server or Berth would refuse, or that a run would misread. Each
//! problem begins with the path of its field.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{batch_job, periods, schema};
use crate::api::ResourceList;
use crate::engine::Shapes;
use crate::engine::thousandths;
use crate::sim::fields::{DOWN, FAILING, RESULT, RUN_TIME, SUBMIT_TIME, annotation_of, items};
use crate::translate::objects::{CronDagJob, DagJob, Kind, Meta, Node, Object, Pod};
use crate::translate::plan::Plan;
use crate::translate::quantity::checked;
use crate::translate::schedule::Schedule;
use crate::translate::{group, queue};

pub const LONGEST_DURATION: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

pub fn object(kind: Kind, object: &Value) -> Result<(), String> {
    schema::check(kind, object)?;
    objects_at(object, &["spec", "status"])?;
    // These name the field that is wrong, which the parse below cannot.
    match kind {
        Kind::Pod => pod(object)?,
        Kind::Node => node(object)?,
        Kind::Job => batch_job::check(object)?,
        _ => {}
    }
    let parsed = Object::parse(kind, &object.to_string());
    let problem = match parsed.map_err(|error| cause(&error))? {
        Object::Queue(parsed) => queue::facts(parsed.spec).problem,
        Object::PlacementGroup(parsed) => {
            group::facts(&parsed.metadata, parsed.spec, &mut Shapes::default()).problem
        }
        Object::DagJob(parsed) => dag_job(*parsed, object).err(),
        Object::CronDagJob(parsed) => cron_dag_job(*parsed, object).err(),
        _ => None,
    };
    problem.map_or(Ok(()), Err)
}

pub fn metadata(object: &Value) -> Result<(), String> {
    let Some(metadata) = object.get("metadata") else { return Ok(()) };
    if !metadata.is_object() {
        return Err("metadata: it must be an object".into());
    }
    let letters = |key: &str| key.to_lowercase().replace(['-', '_'], "");
    for ours in [SUBMIT_TIME, RUN_TIME, DOWN, FAILING] {
        for place in ["annotations", "labels"] {
            let mut keys = metadata[place].as_object().into_iter().flat_map(|map| map.keys());
            let is_astray = |key: &&String| {
                letters(key) == letters(ours) && (place, key.as_str()) != ("annotations", ours)
            };
            if let Some(key) = keys.find(is_astray) {
                return Err(format!("metadata.{place}.{key}: write it as the annotation {ours}"));
            }
        }
    }
    annotated_duration(object, SUBMIT_TIME).and(annotated_duration(object, RUN_TIME))?;
    parse::<Meta>(metadata).map(drop).map_err(|problem| format!("metadata.{problem}"))
}

/// Those of a DagJob and its stages, and the annotations that give their results.
pub fn templates(job: &Value) -> Result<(), String> {
    let (shared, stages) = (job["spec"].get("template"), || items(&job["spec"]["stages"]));
    shared.iter().try_for_each(|shared| template(shared, "spec.template"))?;
    for (position, stage) in stages().enumerate() {
        if shared.is_none() || stage.get("template").is_some() {
            template(&stage["template"], &format!("spec.stages[{position}].template"))?;
        }
    }
    let mut keys =
        job["metadata"]["annotations"].as_object().into_iter().flat_map(|own| own.keys());
    let is_astray = |key: &&String| {
        key.strip_prefix(RESULT)
            .is_some_and(|rest| stages().all(|own| rest.strip_prefix('.') != own["name"].as_str()))
    };
    keys.find(is_astray).map_or(Ok(()), |key| {
        Err(format!(
            "metadata.annotations.{key}: write it as {RESULT}.STAGE, with the name of a stage"
        ))
    })
}

pub fn template(template: &Value, path: &str) -> Result<(), String> {
    let problem = if !template.is_object() {
        Err("spec: it is required".into())
    } else if annotation_of(template, SUBMIT_TIME).is_some() {
        Err(format!("metadata.annotations.{SUBMIT_TIME}: it belongs on the job itself"))
    } else {
        metadata(template).and_then(|()| pod(template))
    };
    problem.map_err(|problem| format!("{path}.{problem}"))
}

pub fn annotated_duration(object: &Value, key: &str) -> Result<Option<Duration>, String> {
    let Some(value) = object["metadata"]["annotations"].get(key) else { return Ok(None) };
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    duration(&text).map(Some).map_err(|cause| format!("metadata.annotations.{key}: {cause}"))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= LONGEST_DURATION => Ok(duration),
        Ok(_) => Err(format!("{text:?} is over 100 years")),
        Err(_) => Err(format!("{text:?} is not a duration, such as 90s or 1h30m")),
    }
}

/// Serde would read a list as a struct.
fn objects_at(owner: &Value, fields: &[&str]) -> Result<(), String> {
    let list = fields.iter().find(|&field| owner[field].is_array());
    list.map_or(Ok(()), |field| Err(format!("{field}: it must be an object")))
}

fn pod(pod: &Value) -> Result<(), String> {
    objects_at(pod, &["spec", "status"])?;
    let Pod { spec, .. } = parse(pod)?;
    if spec.containers.is_empty() {
        return Err("spec.containers: a pod needs at least one".into());
    }
    if spec.active_deadline_seconds.is_some_and(|seconds| !(1..=i32::MAX.into()).contains(&seconds))
    {
        return Err(format!("spec.activeDeadlineSeconds: it must be from 1 to {}", i32::MAX));
    }
    for list in ["initContainers", "containers"] {
        for (index, container) in items(&pod["spec"][list]).enumerate() {
            requirements(container, &format!("spec.{list}[{index}]"))?;
        }
    }
    checked(&spec.overhead, "spec.overhead")?;
    requirements(&pod["spec"], "spec")
}

fn requirements(owner: &Value, path: &str) -> Result<(), String> {
    if owner.is_array() {
        return Err(format!("{path}: it must be an object"));
    }
    objects_at(owner, &["resources"]).map_err(|problem| format!("{path}.{problem}"))?;
    for (side, list) in owner["resources"].as_object().into_iter().flatten() {
        let path = format!("{path}.resources.{side}");
        match side.as_str() {
            "requests" | "limits" => drop(checked(&resource_list(list, &path)?, &path)?),
            "claims" => {}
            _ => return Err(format!("{path}: unknown field; use requests or limits")),
        }
    }
    Ok(())
}

fn node(node: &Value) -> Result<(), String> {
    parse::<Node>(node)?;
    periods::check(node)?;
    for side in ["capacity", "allocatable"] {
        let Some(list) = node["status"].get(side) else { continue };
        let path = format!("status.{side}");
        for (name, quantity) in resource_list(list, &path)? {
            thousandths(&quantity.0)
                .map_err(|why| format!("{path}.{name}: {:?} {why}", quantity.0))?;
        }
    }
    Ok(())
}

fn dag_job(DagJob { metadata, spec, .. }: DagJob, object: &Value) -> Result<(), String> {
    let spec = spec.at("spec")?;
    templates(object)?;
    Plan::new(&metadata, spec).map(drop)
}

fn cron_dag_job(parsed: CronDagJob, object: &Value) -> Result<(), String> {
    let (spec, job) = (parsed.spec.at("spec")?, &object["spec"]["jobTemplate"]);
    metadata(job)
        .and_then(|()| templates(job))
        .map_err(|problem| format!("spec.jobTemplate.{problem}"))?;
    Schedule::new(&parsed.metadata, &spec).map(drop)
}

fn resource_list(list: &Value, path: &str) -> Result<ResourceList, String> {
    parse(list).map_err(|_| format!("{path}: it must be amounts by name, such as {{cpu: 2}}"))
}

pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    let json = value.to_string();
    let parsed = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json));
    parsed.map_err(|error| format!("{}: {}", error.path(), cause(error.inner())))
}

/// Without its position, which is not one in the user's file.
fn cause(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).into()
}
