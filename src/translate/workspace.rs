//! The volume on which tasks pass files.
//!
//! Each attempt writes to a folder of its own, `<job>-<UID>/<stage>/attempt-<number>/<index>`. A consumer
//! mounts only those of the attempts that succeeded, so it sees nothing of one that failed, or that is
//! thought dead and still writes. A stored format.

use itertools::Itertools;
use serde_json::{Value, json};

use super::plan::Plan;
use super::records::parents;
use crate::api::DagJobSpec;
use crate::api::names::label;
use crate::dag::{Progress, StageProgress, TaskId};

pub const OUTPUT_PATH: &str = "/berth/output";
pub const FILES_PATH: &str = "/berth/files";
/// A kubelet takes long to prepare more, and the pod would soon be too large to store.
const MOST_MOUNTS: usize = 2000;

/// An error names the field.
pub fn check(spec: &DagJobSpec) -> Result<(), String> {
    let Some(workspace) = &spec.workspace else { return Ok(()) };
    let template = workspace.volume_claim_template.as_object();
    if workspace.claim_name.is_some() == template.is_some() {
        return Err("spec.workspace: give either claimName or volumeClaimTemplate".into());
    }
    let mut fields = template.into_iter().flatten();
    if let Some((field, _)) =
        fields.find(|(key, own)| !(["metadata", "spec"].contains(&key.as_str()) && own.is_object()))
    {
        return Err(format!(
            "spec.workspace.volumeClaimTemplate.{field}: a template has only the objects metadata and spec"
        ));
    }
    let early = spec.stages.iter().enumerate().find_map(|(stage, own)| {
        let need = own
            .needs
            .iter()
            .position(|need| need.start_after_percent.is_some_and(|own| own < 100))?;
        Some(format!("spec.stages[{stage}].needs[{need}].startAfterPercent"))
    });
    early.map_or(Ok(()), |path| {
        Err(format!("{path}: in a job with a workspace, a task cannot start before its parents' files are complete"))
    })
}

/// None for a job without a workspace.
pub fn claim_name(plan: &Plan) -> Option<String> {
    let named = plan.spec.workspace.as_ref()?.claim_name.clone();
    Some(named.unwrap_or_else(|| format!("{}-{:.5}-workspace", plan.key.name, plan.uid)))
}

/// None unless the job has a template for one.
pub fn claim(plan: &Plan) -> Option<Value> {
    let mut claim = plan.spec.workspace.as_ref()?.volume_claim_template.clone();
    claim.as_object()?;
    let mut metadata = plan.metadata(0, &claim_name(plan)?);
    metadata["labels"][label::STAGE] = Value::Null;
    json_patch::merge(
        &mut claim,
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}),
    );
    Some(claim)
}

/// Whether a task of a stage with `finally` can do without the claim, since no task has left files there and
/// none will read its own. The claim may be the very reason why nothing has run.
pub fn is_needless(plan: &Plan, task: TaskId, progress: Option<&Progress>) -> bool {
    let node = &plan.graph.stages[task.stage];
    let is_empty =
        |progress: &Progress| progress.stages().iter().all(|own| own.succeeded.is_clear());
    node.is_finally && node.children.is_empty() && progress.is_some_and(is_empty)
}

/// The mounts of a task's own folder and its parents', without the volume's name. An error is a clause.
pub fn mounts(
    plan: &Plan,
    task: TaskId,
    attempt: u32,
    progress: Option<&Progress>,
) -> Result<Vec<Value>, String> {
    let own = format!("{}/{}", folder(plan, task.stage, attempt), task.index);
    let mut mounts = vec![json!({"mountPath": OUTPUT_PATH, "subPath": own})];
    for ((parent, only), progress) in parents(plan, task).cartesian_product(progress) {
        mounts.extend(mounts_of_parent(plan, parent, &progress.stages()[parent], only));
    }
    if mounts.len() > MOST_MOUNTS {
        return Err(format!(
            "a task would need {} mounts for its parents' files, and the limit is {MOST_MOUNTS}",
            mounts.len()
        ));
    }
    Ok(mounts)
}

/// Either one mount for each task or, where that takes fewer, one for the attempt in which most tasks
/// succeeded and further ones over the other tasks' folders there.
fn mounts_of_parent(
    plan: &Plan,
    parent: usize,
    stage: &StageProgress,
    only: Option<usize>,
) -> Vec<Value> {
    let name = &plan.spec.stages[parent].name;
    let mount = |path: String, sub_path: String| json!({"mountPath": path, "subPath": sub_path, "readOnly": true});
    let (path, empty) = (format!("{FILES_PATH}/{name}"), format!("{}/.empty", root(plan)));
    let good_attempt =
        |index| Some(stage.attempts.get(&index).filter(|_| stage.succeeded[index])?.number);
    let of_task = |index| {
        let own =
            good_attempt(index).map(|attempt| format!("{}/{index}", folder(plan, parent, attempt)));
        mount(format!("{path}/{index}"), own.unwrap_or_else(|| empty.clone()))
    };
    let read = only.map_or(0..stage.tasks(), |index| index..index + 1);
    let counts = read.clone().filter_map(good_attempt).counts();
    let Some((&usual, &count)) = counts.iter().max_by_key(|&(attempt, count)| (count, attempt))
    else {
        return vec![mount(path.clone(), empty.clone())];
    };
    if counts.values().sum::<usize>() <= 1 + 2 * (read.len() - count) {
        return read.filter(|&index| good_attempt(index).is_some()).map(of_task).collect();
    }
    let base = folder(plan, parent, usual);
    // A read-only mount must have the mount point already. The kubelet creates it for the second mount.
    let exceptions = read.filter(|&index| good_attempt(index) != Some(usual)).flat_map(|index| {
        [
            of_task(index),
            mount(format!("/berth/.mount-points/{name}/{index}"), format!("{base}/{index}/.berth")),
        ]
    });
    [mount(path.clone(), base.clone())].into_iter().chain(exceptions).collect()
}

pub(super) fn root(plan: &Plan) -> String {
    format!("{}-{}", plan.key.name, plan.uid)
}

fn folder(plan: &Plan, stage: usize, attempt: u32) -> String {
    format!("{}/{}", root(plan), folder_in_root(plan, stage, attempt))
}

pub(super) fn folder_in_root(plan: &Plan, stage: usize, attempt: u32) -> String {
    format!("{}/attempt-{attempt}", plan.spec.stages[stage].name)
}
