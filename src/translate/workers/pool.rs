//! Which stages share their workers: those whose pods differ only in their command and variables.

use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::names::{label, variable};
use crate::api::{DagJobSpec, Placement, Stage};
use crate::engine::Fingerprint;
use crate::translate::duration;

const USUAL_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Kubernetes' default.
const USUAL_GRACE: Duration = Duration::from_secs(30);
/// Only a simulation reads these, and each stage has its own.
const SIMULATED: [&str; 2] = ["berth.dev/run-time", "berth.dev/result"];
/// Only a task's own process has these.
const OF_ONE_TASK: [&str; 12] = [
    variable::STAGE,
    variable::CHECKPOINT_DIR,
    variable::OUTCOME,
    variable::SCHEDULED_TIME,
    variable::TASK_INDEX,
    variable::TASK_COUNT,
    variable::ATTEMPT,
    variable::RESULT,
    variable::INPUTS,
    variable::ITEM,
    variable::OUTPUT,
    variable::FILES,
];

/// The stages that share their workers.
pub struct Pool {
    pub stages: Vec<usize>,
    /// Their template without a command, and with only the variables that all of them have.
    pub template: Value,
    /// Stands for the job and the pod, so that a worker from before an edit gets no more tasks.
    pub mark: Fingerprint,
    pub grace: Duration,
}

/// How one stage's tasks are run by workers.
pub struct StageWorkers {
    pub pool: usize,
    pub idle_timeout: Duration,
    /// With its arguments.
    pub command: Vec<String>,
}

/// The pools, and for each stage what it has of one. Every stage must have its whole template, which comes
/// from the field at `path_of`. An error names the field.
pub fn of_job(
    spec: &DagJobSpec,
    uid: &str,
    path_of: impl Fn(usize) -> String,
) -> Result<(Vec<Pool>, Vec<Option<StageWorkers>>), String> {
    let (mut alike, mut stages) = (IndexMap::<_, Vec<usize>>::new(), Vec::new());
    for (position, stage) in spec.stages.iter().enumerate() {
        let Some(workers) = &stage.workers else {
            stages.push(None);
            continue;
        };
        let (path, template_path) = (format!("spec.stages[{position}]"), path_of(position));
        check_fields(stage).map_err(|problem| format!("{path}.{problem}"))?;
        let command = command(&stage.template).and_then(|own| check_pod(stage).map(|()| own));
        let command = command.map_err(|problem| format!("{template_path}.{problem}"))?;
        let idle_timeout =
            duration(workers.idle_timeout.as_deref(), &format!("{path}.workers.idleTimeout"))?;
        // These give a pod mounts that no other stage's has.
        let has_own_mounts =
            stage.checkpoint.is_some() || (stage.finally && spec.workspace.is_some());
        let pod = template_with(stage, |variable| variable.get("valueFrom").is_some());
        let pod = pod.to_string();
        // A worker keeps the label of the stage that it was made for.
        let reads_its_stage = pod.contains(label::STAGE) || pod.contains("\"metadata.labels\"");
        let entry = alike.entry((
            pod,
            stage.placement == Placement::Spread,
            (has_own_mounts || reads_its_stage).then_some(position),
        ));
        let (pool, idle_timeout) = (entry.index(), idle_timeout.unwrap_or(USUAL_IDLE_TIMEOUT));
        entry.or_default().push(position);
        stages.push(Some(StageWorkers { pool, idle_timeout, command }));
    }
    Ok((alike.into_values().map(|stages| Pool::new(spec, uid, stages)).collect(), stages))
}

impl Pool {
    fn new(spec: &DagJobSpec, uid: &str, stages: Vec<usize>) -> Self {
        let lists = stages.iter().map(|&stage| variables_of(&spec.stages[stage].template));
        let counts = lists.flat_map(|list| list.iter().unique()).counts();
        let template = template_with(&spec.stages[stages[0]], |own| counts[own] == stages.len());
        let grace = template["spec"]["terminationGracePeriodSeconds"].as_u64();
        Self {
            mark: Fingerprint::of(json!([uid, stages[0], template, spec.env]).to_string()),
            grace: grace.map_or(USUAL_GRACE, Duration::from_secs),
            template,
            stages,
        }
    }
}

/// Those of a template's first container.
pub(super) fn variables_of(template: &Value) -> &[Value] {
    template["spec"]["containers"][0]["env"].as_array().map_or(&[], Vec::as_slice)
}

/// A stage's template without what belongs to a task, and with the variables that pass the test.
fn template_with(stage: &Stage, keeps: impl Fn(&Value) -> bool) -> Value {
    let mut template = stage.template.clone();
    let variables = variables_of(&template).iter().filter(|own| keeps(own)).cloned().collect_vec();
    let first = json!({"command": null, "args": null, "env": variables});
    json_patch::merge(&mut template["spec"]["containers"][0], &first);
    let annotations = Value::from_iter(SIMULATED.map(|key| (key, Value::Null)));
    let rest =
        json!({"metadata": {"annotations": annotations}, "spec": {"activeDeadlineSeconds": null}});
    json_patch::merge(&mut template, &rest);
    template
}

fn check_fields(stage: &Stage) -> Result<(), String> {
    let early =
        stage.needs.iter().position(|own| own.start_after_percent.is_some_and(|it| it < 100));
    if stage.gang.is_some() {
        Err("workers: a gang stage has no workers, since its pods start and end together".into())
    } else if let Some(need) = early {
        Err(format!(
            "needs[{need}].startAfterPercent: a worker starts a task only with all its inputs"
        ))
    } else if stage.locality_wait.is_some() {
        Err("localityWait: a task prefers a worker near its inputs, but does not wait for one"
            .into())
    } else {
        Ok(())
    }
}

fn command(template: &Value) -> Result<Vec<String>, String> {
    let first = &template["spec"]["containers"][0];
    let words = |field: &str| {
        let words = Option::<Vec<String>>::deserialize(&first[field]);
        words.map(Option::unwrap_or_default).map_err(|_| {
            format!("spec.containers[0].{field}: it must be a list of strings; quote any number")
        })
    };
    let command = words("command")?;
    if command.is_empty() {
        return Err(
            "spec.containers[0].command: it is required with workers, which cannot read the image's entrypoint".into(),
        );
    }
    Ok([command, words("args")?].concat())
}

/// Finds what would work in a pod for each task, and go wrong in silence in a worker.
fn check_pod(stage: &Stage) -> Result<(), String> {
    let template = &stage.template;
    if template["spec"]["containers"].get(1).is_some() {
        return Err(
            "spec.containers: a worker runs one container for each task; make the others sidecars, which are initContainers with restartPolicy: Always".into(),
        );
    }
    if template["metadata"]["labels"].get(label::GROUP).is_some() {
        return Err(format!("metadata.labels.{}: workers cannot join a group", label::GROUP));
    }
    let shared = template_with(stage, |variable| variable.get("valueFrom").is_some()).to_string();
    if shared.contains(&format!("'{}'", label::TASK)) {
        return Err(format!(
            "spec: a worker has no label {}; use the variable {} in its place",
            label::TASK,
            variable::TASK_INDEX
        ));
    }
    let mut words = shared.split(|own: char| !own.is_ascii_alphanumeric() && own != '_');
    match words.find(|word| OF_ONE_TASK.contains(word)) {
        Some(name) => Err(format!(
            "spec: with workers, only the first container's command, args and values of variables can use {name}, since the rest of the pod serves many tasks"
        )),
        None => Ok(()),
    }
}
