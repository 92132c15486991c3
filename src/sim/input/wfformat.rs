//! Workflows in WfCommons' WfFormat 1.5. Each becomes a DagJob with a stage for every task.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use serde_json::{Value, json};

use super::checks::{self, LONGEST_DURATION};
use crate::sim::fields::RUN_TIME;

const MOST_TASKS: usize = 1000;
const TASKS: &str = "workflow.specification.tasks";

pub struct Workflow {
    pub job: Value,
    /// Of the machines that it ran on.
    pub processors: u64,
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    name: String,
    workflow: Parts,
}

#[derive(Deserialize)]
struct Parts {
    specification: Specification,
    execution: Execution,
}

#[derive(Deserialize)]
struct Specification {
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
struct Task {
    id: String,
    #[serde(default)]
    parents: Vec<String>,
    #[serde(default)]
    children: Vec<String>,
}

#[derive(Deserialize)]
struct Execution {
    tasks: Vec<Run>,
    #[serde(default)]
    machines: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    id: String,
    runtime_in_seconds: f64,
    core_count: Option<f64>,
}

pub fn is_workflow(document: &Value) -> bool {
    document.get("kind").is_none() && document.get("workflow").is_some()
}

/// A problem begins with the path of its field.
pub fn parse(document: &Value) -> Result<Workflow, String> {
    if document["workflow"].get("specification").is_none() {
        return Err("workflow.specification: it is required; Berth reads WfFormat 1.5".into());
    }
    let File { name, workflow: Parts { specification: Specification { tasks }, execution } } =
        checks::parse(document)?;
    if !(1..=MOST_TASKS).contains(&tasks.len()) {
        return Err(format!(
            "{TASKS}: it has {} tasks, and a job has from 1 to {MOST_TASKS} stages",
            tasks.len()
        ));
    }
    let (names, parents) = (stage_names(&tasks), parents(&tasks)?);
    let runs: FxHashMap<_, _> = execution
        .tasks
        .iter()
        .enumerate()
        .map(|(position, run)| (&run.id, (position, run)))
        .collect();
    let stages = tasks.iter().enumerate().map(|(position, task)| {
        let unrecorded = || format!("{TASKS}[{position}].id: workflow.execution.tasks has no run of {:?}", task.id);
        let &(line, run) = runs.get(&task.id).ok_or_else(unrecorded)?;
        if !(0.0..=LONGEST_DURATION.as_secs_f64()).contains(&run.runtime_in_seconds) {
            return Err(format!("workflow.execution.tasks[{line}].runtimeInSeconds: it must be from 0 to 100 years"));
        }
        let runtime = format!("{}ms", (run.runtime_in_seconds * 1000.0).round());
        let container = json!({"resources": {"requests": {"cpu": run.core_count.filter(|&cores| cores > 0.0).unwrap_or(1.0)}}});
        Ok(json!({
            "name": names[position],
            "expectedRuntime": runtime,
            "needs": parents[position].iter().map(|&parent| json!({"stage": names[parent]})).collect_vec(),
            "template": {"metadata": {"annotations": {RUN_TIME: runtime}}, "spec": {"containers": [container]}},
        }))
    });
    let spec = json!({"stages": stages.collect::<Result<Vec<_>, String>>()?});
    let cores =
        execution.machines.iter().filter_map(|machine| machine["cpu"]["coreCount"].as_f64());
    Ok(Workflow {
        job: json!({"kind": "DagJob", "metadata": {"generateName": format!("{}-", label_of(&name, "workflow"))}, "spec": spec}),
        processors: cores.sum::<f64>() as u64,
    })
}

/// An edge may be written at either of its ends.
fn parents(tasks: &[Task]) -> Result<Vec<Vec<usize>>, String> {
    let mut positions = FxHashMap::default();
    for (position, task) in tasks.iter().enumerate() {
        if positions.insert(&task.id, position).is_some() {
            return Err(format!("{TASKS}[{position}].id: two tasks have the id {:?}", task.id));
        }
    }
    let mut parents = vec![Vec::new(); tasks.len()];
    for (own, task) in tasks.iter().enumerate() {
        let find = |list: &str, id| {
            positions
                .get(id)
                .copied()
                .ok_or_else(|| format!("{TASKS}[{own}].{list}: no task has the id {id:?}"))
        };
        for id in &task.parents {
            parents[own].push(find("parents", id)?);
        }
        for id in &task.children {
            parents[find("children", id)?].push(own);
        }
    }
    Ok(parents.into_iter().map(|own| own.into_iter().unique().collect()).collect())
}

fn stage_names(tasks: &[Task]) -> Vec<String> {
    let mut taken = FxHashSet::default();
    let names = tasks.iter().map(|task| {
        let stem = label_of(&task.id, "task");
        let mut choices = (1..).map(|n| if n == 1 { stem.clone() } else { format!("{stem}-{n}") });
        choices.find(|name| taken.insert(name.clone())).unwrap_or_default()
    });
    names.collect()
}

/// As Kubernetes allows in a name.
fn label_of(text: &str, otherwise: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let label = format!("{:.45}", words.map(str::to_ascii_lowercase).join("-"));
    if label.is_empty() { otherwise.into() } else { label.trim_end_matches('-').into() }
}
