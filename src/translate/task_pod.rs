//! Makes the pod of one attempt of a task, and the parts that a worker's pod has in common with it.

use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::placeholder::KEEP_NODE;
use super::plan::Plan;
use super::records::Records;
use super::task::{EARLY, LATER_DEADLINE, OWN_CONTAINERS};
use super::template::literal;
use super::{confinement, gang_stage, inputs, locality, workspace};
use crate::api::Placement;
use crate::api::names::{SCHEDULER, annotation, label, variable};
use crate::dag::{Attempt, Progress, StageProgress, TaskId};
use crate::engine::Name;
use crate::engine::report::Confinement;

pub const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];
const USUAL_RESULT_PATH: &str = "/dev/termination-log";
pub(super) const INPUTS_PATH: &str = "/berth/inputs";
const CHECKPOINT_PATH: &str = "/berth/checkpoint";

/// A volume's name, its source, and its mounts.
pub(super) type Folder = (String, Value, Vec<Value>);
type Fields = Map<String, Value>;

/// What a pod depends on besides the spec.
#[derive(Default)]
pub struct Launch<'a> {
    pub attempt: Attempt,
    pub is_early: bool,
    pub retry: &'a str,
    pub avoided_nodes: Vec<Name>,
    pub records: Option<&'a Records>,
    /// None for a dry run.
    pub progress: Option<&'a Progress>,
    pub confinement: Confinement,
    pub partition_label: &'a str,
}

impl<'a> Launch<'a> {
    pub(super) fn stage(&self, stage: usize) -> Option<&'a StageProgress> {
        Some(&self.progress?.stages()[stage])
    }

    /// A dry run takes a stage of unknown size to have one task.
    pub(super) fn tasks_in(&self, plan: &Plan, stage: usize) -> usize {
        let in_spec = || plan.graph.stages[stage].fixed_size().unwrap_or(1);
        self.stage(stage).map_or_else(in_spec, StageProgress::tasks)
    }

    fn members(&self, task: TaskId) -> Range<usize> {
        self.stage(task.stage).map_or(0..1, |stage| stage.members(task.index))
    }

    /// None if the stage has no items. An error is a clause.
    fn item(&self, plan: &'a Plan, task: TaskId) -> Result<Option<&'a str>, String> {
        let Some(source) = plan.graph.stages[task.stage].items_of else { return Ok(None) };
        let node = &plan.graph.stages[source];
        let stored = self.records.and_then(|records| records.get(&node.name)?.items.as_ref());
        let item = stored
            .unwrap_or(&plan.stages[source].items)
            .get(task.index / node.gang_size.unwrap_or(1));
        match item {
            None if self.progress.is_some() => {
                Err(format!("the ConfigMap with the items of {} is gone", node.name))
            }
            _ => Ok(Some(item.map_or("", |item| item))),
        }
    }
}

/// An error names the field of a template that Berth cannot use, or what the task lacks. What is malformed in other ways is
/// left for the API server to name.
pub fn manifest(plan: &Plan, task: TaskId, launch: &Launch) -> Result<Value, String> {
    let template = &plan.spec.stages[task.stage].template;
    around(template, plan, task, launch, |spec| add_task(spec, plan, task, launch))
}

/// What every pod of a job has, around what `add_own` puts into its spec.
pub(super) fn around(
    template: &Value,
    plan: &Plan,
    task: TaskId,
    launch: &Launch,
    add_own: impl FnOnce(&mut Fields) -> Result<(), String>,
) -> Result<Value, String> {
    let path = &plan.stages[task.stage].template_path;
    let mut template = template.as_object().cloned().unwrap_or_default();
    if let Some(unknown) = template.keys().find(|key| !["metadata", "spec"].contains(&key.as_str()))
    {
        return Err(format!("{path}.{unknown}: a template has only metadata and spec"));
    }
    let metadata = take_object(&mut template, "metadata", path)?;
    let metadata = complete_metadata(metadata, plan, task, launch, &format!("{path}.metadata"))?;
    let mut spec = take_object(&mut template, "spec", path)?;
    complete_spec(&mut spec, plan, &format!("{path}.spec"))?;
    add_own(&mut spec)?;
    let mut spec = spec.into();
    if plan.pool_of(task.stage).is_none() {
        inputs::make_room(plan, task, launch, &mut spec);
    }
    confinement::impose(&launch.confinement, launch.partition_label, &mut spec);
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod"});
    // `json!` would copy them.
    (pod["metadata"], pod["spec"]) = (metadata, spec);
    Ok(pod)
}

fn complete_metadata(
    mut given: Map<String, Value>,
    plan: &Plan,
    task: TaskId,
    launch: &Launch,
    path: &str,
) -> Result<Value, String> {
    let stage = &plan.spec.stages[task.stage];
    let mut labels = take_object(&mut given, "labels", path)?;
    if stage.gang.is_some() && labels.contains_key(label::GROUP) {
        return Err(format!("{path}.labels.{}: a gang stage has a group of its own", label::GROUP));
    }
    let own_labels = [
        (label::TASK, Some(task.index.to_string())),
        (label::QUEUE, plan.spec.queue.clone()),
        (label::GROUP, stage.gang.as_ref().map(|_| gang_stage::group_name(plan, task))),
        (
            label::BUNDLE_INDEX,
            stage.gang.as_ref().map(|_| (task.index - launch.members(task).start).to_string()),
        ),
    ];
    let records =
        launch.records.filter(|_| stage.placement == Placement::Local && stage.gang.is_none());
    let containers = stage.template["spec"]["containers"].as_array().into_iter().flatten();
    let own_annotations = [
        (OWN_CONTAINERS, Some(containers.filter_map(|own| own["name"].as_str()).join(","))),
        (annotation::FAILURES, Some(launch.attempt.failures.to_string())),
        (
            annotation::PLACEMENT,
            (stage.placement != Placement::Local).then(|| format!("{:?}", stage.placement)),
        ),
        (
            annotation::INPUTS,
            records.and_then(|records| locality::write(records.input_bytes(plan, task))),
        ),
        (annotation::LOCALITY_WAIT, stage.locality_wait.clone()),
        (
            annotation::CHECKPOINT_INTERVAL,
            stage.checkpoint.as_ref().and_then(|own| own.interval.clone()),
        ),
        (annotation::RETRY, Some(launch.retry.to_owned()).filter(|value| !value.is_empty())),
        (
            annotation::LOST_NODES,
            Some(launch.avoided_nodes.iter().join(",")).filter(|value| !value.is_empty()),
        ),
        (EARLY, launch.is_early.then(|| "true".into())),
        (
            LATER_DEADLINE,
            plan.stages[task.stage]
                .deadline_seconds(Duration::ZERO, None)
                .filter(|_| launch.is_early)
                .map(|own| own.to_string()),
        ),
        (
            confinement::ANNOTATION,
            (!launch.confinement.is_none()).then(|| json!(launch.confinement).to_string()),
        ),
    ];
    let present = |(key, value): (&str, Option<String>)| Some((key.to_owned(), json!(value?)));
    let mut annotations = take_object(&mut given, "annotations", path)?;
    // Admission trusts Berth to set these annotations, so a template could forge them through Berth.
    for key in [annotation::BINDING, annotation::USER, annotation::PRIORITY_CLASS] {
        annotations.remove(key);
    }
    annotations.remove(confinement::ANNOTATION);
    for (key, value) in KEEP_NODE.into_iter().filter(|_| stage.gang.is_some()) {
        annotations.entry(key).or_insert(value.into());
    }
    labels.extend(own_labels.into_iter().filter_map(present));
    annotations.extend(own_annotations.into_iter().filter_map(present));
    given.extend([("labels".into(), labels.into()), ("annotations".into(), annotations.into())]);
    let name = format!("{}-{}-{}", plan.name_in(task.stage), task.index, launch.attempt.number);
    let mut metadata = Value::Object(given);
    json_patch::merge(&mut metadata, &plan.metadata(task.stage, &name));
    Ok(metadata)
}

fn complete_spec(spec: &mut Fields, plan: &Plan, path: &str) -> Result<(), String> {
    // Under OnFailure the kubelet would retry for ever, and the stage's retries would never count.
    if spec.insert("restartPolicy".into(), json!("Never")) == Some(json!("Always")) {
        return Err(format!("{path}.restartPolicy: with Always, a task would never end"));
    }
    if spec.get("nodeName").is_some_and(|name| name != "") {
        return Err(format!("{path}.nodeName: it would bypass the queue; use a nodeSelector"));
    }
    spec.insert("schedulerName".into(), json!(SCHEDULER));
    if let Some(class) = &plan.spec.priority_class_name {
        spec.entry("priorityClassName").or_insert(json!(class));
    }
    Ok(())
}

fn add_task(spec: &mut Fields, plan: &Plan, task: TaskId, launch: &Launch) -> Result<(), String> {
    let own_deadline = spec.get("activeDeadlineSeconds").and_then(Value::as_i64);
    let deadline = plan.stages[task.stage].deadline_seconds(Duration::ZERO, own_deadline);
    spec.extend(
        deadline
            .filter(|_| !launch.is_early)
            .map(|seconds| ("activeDeadlineSeconds".into(), json!(seconds))),
    );
    if plan.spec.stages[task.stage].gang.is_some() {
        spec.insert(
            "hostname".into(),
            json!(gang_stage::host_name(plan, task, launch.attempt.number)),
        );
        spec.insert("subdomain".into(), json!(gang_stage::service_name(plan, task.stage)));
    }
    let (volumes, mounts) = volumes_and_mounts(folders(plan, task, launch)?);
    prepend(spec, "volumes", volumes);
    for container in containers_of(spec) {
        prepend(container, "volumeMounts", mounts.clone());
        // Berth's variables come first, so that the template's own can refer to them.
        let own = variables_of_task(plan, task, launch, container)?.into_iter();
        let own = own.map(|(name, value)| json!({"name": name, "value": value}));
        prepend(container, "env", own.chain(variables_of_job(plan, container)).collect());
    }
    Ok(())
}

pub(super) fn containers_of(spec: &mut Fields) -> impl Iterator<Item = &mut Fields> {
    let lists = spec.iter_mut().filter(|(key, _)| CONTAINER_LISTS.contains(&key.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter_map(Value::as_object_mut)
}

fn folders(plan: &Plan, task: TaskId, launch: &Launch) -> Result<Vec<Folder>, String> {
    let mut folders = Vec::new();
    let projected = |sources: Vec<Value>| json!({"projected": {"sources": sources}});
    let read_only = |path: String| vec![json!({"mountPath": path, "readOnly": true})];
    for (parent, sources) in inputs::sources(plan, task, launch) {
        let path = format!("{INPUTS_PATH}/{}", plan.spec.stages[parent].name);
        folders.push((format!("berth-inputs-{parent}"), projected(sources), read_only(path)));
    }
    if folders.is_empty() {
        // Not an emptyDir, for which `kubectl drain` would refuse to evict the pod.
        folders.push(("berth-inputs".into(), projected(Vec::new()), read_only(INPUTS_PATH.into())));
    }
    let in_workspace = match plan.spec.workspace {
        Some(_) => workspace::mounts(plan, task, launch.attempt.number, launch.progress)?,
        None => Vec::new(),
    };
    add_claims(&mut folders, plan, task, launch, in_workspace);
    Ok(folders)
}

/// Adds the stage's checkpoint folder and, with these mounts, the job's workspace, if they have those.
pub(super) fn add_claims(
    folders: &mut Vec<Folder>,
    plan: &Plan,
    task: TaskId,
    launch: &Launch,
    mounts: Vec<Value>,
) {
    let claim = |name: &str| json!({"persistentVolumeClaim": {"claimName": name}});
    if let Some(checkpoint) = &plan.spec.stages[task.stage].checkpoint {
        let sub_path = checkpoint_folder(plan, task, launch, checkpoint.sub_path.clone());
        let mount = json!({"mountPath": CHECKPOINT_PATH, "subPath": sub_path});
        folders.push(("berth-checkpoint".into(), claim(&checkpoint.claim_name), vec![mount]));
    }
    if let Some(name) = workspace::claim_name(plan) {
        let volume = if workspace::is_needless(plan, task, launch.progress) {
            json!({"emptyDir": {}})
        } else {
            claim(&name)
        };
        // A kubelet never starts a pod that has one claim in two volumes.
        match folders.iter_mut().find(|(_, other, _)| *other == volume) {
            Some((.., shared)) => shared.extend(mounts),
            None => folders.push(("berth-workspace".into(), volume, mounts)),
        }
    }
}

pub(super) fn volumes_and_mounts(folders: Vec<Folder>) -> (Vec<Value>, Vec<Value>) {
    let (mut volumes, mut all_mounts) = (Vec::new(), Vec::new());
    for (name, mut volume, mut mounts) in
        folders.into_iter().sorted_by(|one, other| one.0.cmp(&other.0))
    {
        mounts.iter_mut().chain([&mut volume]).for_each(|own| own["name"] = json!(name));
        volumes.push(volume);
        all_mounts.extend(mounts);
    }
    (volumes, all_mounts)
}

/// By default, a stage that starts over does not resume from what it has saved before.
fn checkpoint_folder(plan: &Plan, task: TaskId, launch: &Launch, given: Option<String>) -> String {
    let name = &plan.spec.stages[task.stage].name;
    let folder = given.unwrap_or_else(|| {
        match launch.stage(task.stage).map_or(0, |own| own.first_attempt) {
            0 => format!("{}/{name}", plan.uid),
            first => format!("{}/{name}.from-{first}", plan.uid),
        }
    });
    match plan.graph.stages[task.stage].gang_size {
        Some(size) => format!("{}/{}", folder.trim_end_matches('/'), task.index / size),
        None => folder,
    }
}

pub(super) fn result_path(container: &Fields) -> &str {
    let given = container.get("terminationMessagePath").and_then(Value::as_str);
    given.filter(|path| !path.is_empty()).unwrap_or(USUAL_RESULT_PATH)
}

fn sets(container: &Fields, name: &str) -> bool {
    let mut own = container.get("env").and_then(Value::as_array).into_iter().flatten();
    own.any(|variable| variable["name"] == name)
}

/// Those of the job's `env` that a container does not set itself.
pub(super) fn variables_of_job(plan: &Plan, container: &Fields) -> Vec<Value> {
    plan.spec.env.iter().filter(|own| !sets(container, &own.name)).map(|own| json!(own)).collect()
}

/// Berth's own variables. An error is a clause.
pub(super) fn variables_of_task(
    plan: &Plan,
    task: TaskId,
    launch: &Launch,
    container: &Fields,
) -> Result<Vec<(&'static str, String)>, String> {
    let (attempt, item) = (launch.attempt, launch.item(plan, task)?);
    let stage = &plan.spec.stages[task.stage];
    let mut variables = vec![
        (variable::JOB, plan.key.name.to_string()),
        (variable::STAGE, stage.name.clone()),
        (variable::TASK_INDEX, task.index.to_string()),
        (variable::TASK_COUNT, launch.tasks_in(plan, task.stage).to_string()),
        (variable::ATTEMPT, attempt.number.to_string()),
        (variable::RESULT, result_path(container).into()),
        (variable::INPUTS, INPUTS_PATH.into()),
    ];
    let (workspace, gang_size) =
        (plan.spec.workspace.as_ref(), plan.graph.stages[task.stage].gang_size);
    let outcome = launch.progress.filter(|_| stage.finally).map(Progress::outcome);
    let optional = [
        (variable::CHECKPOINT_DIR, stage.checkpoint.as_ref().map(|_| CHECKPOINT_PATH.into())),
        (variable::ITEM, item.map(literal)),
        (variable::GANG_INDEX, gang_size.map(|size| (task.index / size).to_string())),
        (variable::OUTPUT, workspace.map(|_| workspace::OUTPUT_PATH.into())),
        (variable::FILES, workspace.map(|_| workspace::FILES_PATH.into())),
        (variable::OUTCOME, outcome.map(|own| format!("{own:?}"))),
        (variable::SCHEDULED_TIME, plan.scheduled_time.as_deref().map(literal)),
    ];
    variables.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
    if stage.gang.is_some() {
        let is_set = |name| {
            sets(container, name) || plan.spec.env.iter().any(|variable| variable.name == name)
        };
        variables.extend(
            gang_stage::variables(plan, task, launch.members(task), attempt.number)
                .into_iter()
                .filter(|(name, _)| !is_set(name)),
        );
    }
    Ok(variables)
}

pub(super) fn prepend(owner: &mut Map<String, Value>, list: &str, items: Vec<Value>) {
    match owner.entry(list).or_insert(Value::Null) {
        Value::Array(own) => drop(own.splice(..0, items)),
        none @ Value::Null => *none = items.into(),
        _ => {}
    }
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
