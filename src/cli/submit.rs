//! `berth submit`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::{Value, json};

use super::connection::Connection;
use super::dag::{Drawing, show};
use super::files::{name_of, read};
use super::output::print;
use crate::api::names::annotation;
use crate::sim::fields::{fill, items_mut, remove};
use crate::translate::objects::Kind;
use crate::translate::task_pod::CONTAINER_LISTS;
use crate::translate::template::literal;

/// The API server adds five characters to it and a hyphen, and a job's name has at most 63.
const MOST_PREFIX_CHARS: usize = 57;

#[derive(clap::Args)]
pub struct Options {
    /// A manifest with one DagJob, or one CronDagJob to run now; - is standard input
    file: PathBuf,
    /// Set a variable for every task. The value is taken as it is
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    set: Vec<(String, String)>,
    /// Follow the job as `berth dag --watch` does, and exit with its outcome
    #[arg(short, long)]
    watch: bool,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    parts.map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

#[tokio::main(flavor = "current_thread")]
pub async fn submit(connection: &Connection, options: Options) -> Result<()> {
    let documents = read(&options.file)?.documents()?;
    let mut job = job_in(documents, &options.set).with_context(|| name_of(&options.file))?;
    let mut reader = connection.reader().await?;
    if let Some(namespace) = job["metadata"]["namespace"].as_str() {
        if let Some(other) = connection.namespace().filter(|&other| other != namespace) {
            bail!("the file names the namespace {namespace:?}, and -n names {other:?}");
        }
        reader.namespace = namespace.into();
    }
    let user = reader.user_name().await.context("cannot find out your user name")?;
    json_patch::merge(&mut job, &json!({"metadata": {"annotations": {annotation::USER: user}}}));
    let name = reader.create(Kind::DagJob, &job).await?;
    print(&format!("dagjob.berth.dev/{name} created\n"))?;
    if options.watch { show(&reader, &name, Drawing::Table, true).await } else { Ok(()) }
}

/// It leaves out what a job that was read from a cluster has gathered there.
fn job_in(documents: Vec<Value>, variables: &[(String, String)]) -> Result<Value> {
    let kinds = documents
        .iter()
        .map(|own| own["kind"].as_str().unwrap_or("a document without a kind"))
        .join(", ");
    let (mut job, given) = match &documents[..] {
        [one] if kinds == "DagJob" => (one.clone(), &one["metadata"]),
        [one] if kinds == "CronDagJob" => (one["spec"]["jobTemplate"].clone(), &one["metadata"]),
        [] => bail!("it is empty"),
        _ => bail!(
            "it must hold one DagJob or one CronDagJob, and has: {kinds}; use kubectl apply for the rest"
        ),
    };
    ensure!(job["spec"].is_object(), "the job has no spec");
    let name = given["name"]
        .as_str()
        .or(given["generateName"].as_str())
        .context("the job has no metadata.name")?;
    let prefix = format!("{name:.MOST_PREFIX_CHARS$}");
    let own = remove(&mut job, "", "metadata").unwrap_or_default();
    let metadata = json!({
        "generateName": format!("{}-", prefix.trim_end_matches(['-', '.'])),
        "namespace": given["namespace"], "labels": own["labels"], "annotations": own["annotations"],
    });
    json_patch::merge(
        &mut job,
        &json!({"apiVersion": Kind::DagJob.api_version(), "kind": "DagJob", "metadata": metadata, "status": null}),
    );
    for key in [
        annotation::RETRY,
        annotation::LOST_NODES,
        annotation::PRIORITY_CLASS,
        "kubectl.kubernetes.io/last-applied-configuration",
    ] {
        remove(&mut job, "/metadata/annotations", key);
    }
    for (name, value) in variables {
        let variable = json!({"name": name, "value": literal(value)});
        set_in_templates(&mut job["spec"], &variable);
        let env = &mut job["spec"]["env"];
        fill(env, json!([]));
        if !replace_in(env, &variable) {
            env.as_array_mut().context("spec.env is not a list")?.push(variable);
        }
    }
    Ok(job)
}

/// A container's own variable would hide the job's. Takes the spec of a job or a stage.
fn set_in_templates(spec: &mut Value, variable: &Value) {
    for list in CONTAINER_LISTS {
        let containers = items_mut(spec, &format!("/template/spec/{list}"));
        containers
            .filter_map(|own| own.get_mut("env"))
            .for_each(|env| _ = replace_in(env, variable));
    }
    items_mut(spec, "/stages").for_each(|stage| set_in_templates(stage, variable));
}

/// The variable keeps its place, since later ones may refer to it. Returns whether the list had it.
fn replace_in(env: &mut Value, variable: &Value) -> bool {
    let mut namesakes = items_mut(env, "").filter(|own| own["name"] == variable["name"]).peekable();
    let is_there = namesakes.peek().is_some();
    namesakes.for_each(|own| own.clone_from(variable));
    is_there
}
