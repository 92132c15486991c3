//! Fills in what the API server and the kubelet would.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::DagJobSpec;
use crate::engine::HOSTNAME;
use crate::sim::fields::{
    RESULT, RUN_TIME, annotation_of, fill, is_for_berth, items_mut, phase_of, remove, run_time,
};
use crate::translate::objects::Kind;
use crate::translate::template;

const POD_SLOTS: u32 = 110;
const GRACE_SECONDS: u32 = 30;
const SCHEDULE_RUNS_FOR: &str = "24h";

/// `usual_run_time` is for Berth's pods that have none, and are meant to end.
pub fn apply(kind: Kind, object: &mut Value, usual_run_time: Option<Duration>) {
    match kind {
        Kind::Namespace => label_with_name(object, "kubernetes.io/metadata.name"),
        Kind::Node => node(object),
        Kind::VOLUME => fill(&mut object["status"]["phase"], json!("Available")),
        Kind::Pod => pod(object, usual_run_time.filter(|_| is_for_berth(object))),
        Kind::Job => {
            let job = json!({"metadata": object["metadata"]});
            if let Some(template) = object.pointer_mut("/spec/template") {
                inherit_run_time(template, &job);
                fill(&mut template["spec"]["restartPolicy"], json!("Never"));
                apply(Kind::Pod, template, usual_run_time);
                for label in ["job-name", "batch.kubernetes.io/job-name"] {
                    fill(
                        &mut template["metadata"]["labels"][label],
                        job["metadata"]["name"].clone(),
                    );
                }
                if object["spec"]["parallelism"].is_null() {
                    fill(&mut object["spec"]["completions"], json!(1));
                }
            }
        }
        Kind::DagJob => dag_job(object, usual_run_time),
        Kind::CronDagJob => {
            assume_run_time(object, SCHEDULE_RUNS_FOR);
            if let Some(job) = object.pointer_mut("/spec/jobTemplate") {
                dag_job(job, usual_run_time);
                // The report lists the runs that have failed.
                object["spec"]["failedJobsHistoryLimit"] = json!(i32::MAX);
            }
        }
        _ => {}
    }
}

/// Gives each stage a whole template of its own, with its result.
fn dag_job(object: &mut Value, usual_run_time: Option<Duration>) {
    let (job, templates) = (json!({"metadata": object["metadata"]}), templates_of(object));
    for (stage, mut template) in items_mut(object, "/spec/stages").zip(templates) {
        if !template["spec"].is_object() {
            continue;
        }
        let key = format!("{RESULT}.{}", stage["name"].as_str().unwrap_or_default());
        if let Some(result) = job["metadata"]["annotations"].get(key) {
            template["metadata"]["annotations"][RESULT] = result.clone();
        }
        inherit_run_time(&mut template, &job);
        fill(&mut template["spec"]["restartPolicy"], json!("Never"));
        pod(&mut template, usual_run_time);
        // A result is known by its container's name.
        items_mut(&mut template, "/spec/containers")
            .take(1)
            .for_each(|own| fill(&mut own["name"], json!("main")));
        stage["template"] = template;
        remove(stage, "", "resources");
    }
}

/// The template that each stage of a DagJob uses, or null. Empty if the spec cannot be read.
fn templates_of(job: &Value) -> Vec<Value> {
    let Ok(spec) = DagJobSpec::deserialize(&job["spec"]) else { return Vec::new() };
    (0..spec.stages.len())
        .map(|stage| template::of_stage(&spec, stage).unwrap_or_default())
        .collect()
}

/// A run time on a job is that of each of its pods.
fn inherit_run_time(template: &mut Value, job: &Value) {
    if let Some(run_time) = annotation_of(job, RUN_TIME) {
        assume_run_time(template, run_time);
    }
}

fn assume_run_time(pod: &mut Value, run_time: &str) {
    fill(&mut pod["metadata"]["annotations"][RUN_TIME], json!(run_time));
}

fn node(node: &mut Value) {
    label_with_name(node, HOSTNAME);
    let status = &mut node["status"];
    let capacity = status["capacity"].clone();
    fill(&mut status["allocatable"], capacity);
    fill(&mut status["allocatable"]["pods"], json!(POD_SLOTS));
}

fn pod(pod: &mut Value, usual_run_time: Option<Duration>) {
    // Not Kubernetes' default, Always, which would tell Berth that the pod never ends.
    if run_time(pod).or(usual_run_time).is_some() {
        fill(&mut pod["spec"]["restartPolicy"], json!("Never"));
    }
    if let Some(usual) = usual_run_time.filter(|_| pod["spec"]["restartPolicy"] != "Always") {
        assume_run_time(pod, &humantime::format_duration(usual).to_string());
    }
    fill(&mut pod["spec"]["terminationGracePeriodSeconds"], json!(GRACE_SECONDS));
    if pod["spec"]["nodeName"] == "" {
        remove(pod, "/spec", "nodeName");
    }
    items_mut(pod, "/spec/initContainers").for_each(request_limits);
    items_mut(pod, "/spec/containers").for_each(request_limits);
    // The virtual kubelet starts it again, as of its startTime, and so learns when it ends.
    if phase_of(pod) == "Running" {
        pod["status"]["phase"] = json!("Pending");
    }
}

fn request_limits(container: &mut Value) {
    for (name, limit) in container["resources"]["limits"].as_object().cloned().unwrap_or_default() {
        fill(&mut container["resources"]["requests"][name], limit);
    }
}

fn label_with_name(object: &mut Value, key: &str) {
    let name = object["metadata"]["name"].clone();
    fill(&mut object["metadata"]["labels"][key], name);
}
