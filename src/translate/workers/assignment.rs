//! What a worker is told about a task: all that the task's own pod would have had.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use itertools::{Either, Itertools};
use serde_json::Value;

use super::pod::WORKSPACE_PATH;
use super::pool::variables_of;
use super::protocol::{Assignment, Input, StageInputs, TaskAttempt};
use crate::api::names::variable;
use crate::dag::{Attempt, TaskId};
use crate::translate::plan::Plan;
use crate::translate::records::parents;
use crate::translate::task_pod::{self, Launch};
use crate::translate::workspace;

/// The stages of which a worker has all the results, each with the version that it has.
pub type HeldInputs = BTreeMap<usize, (u64, usize)>;

pub fn name_of(plan: &Plan, task: TaskId, attempt: Attempt) -> TaskAttempt {
    TaskAttempt {
        stage: plan.spec.stages[task.stage].name.clone(),
        index: task.index,
        attempt: attempt.number,
        failures: attempt.failures,
    }
}

/// Brings `held` up to date. An error is a clause.
pub fn assignment(
    plan: &Plan,
    task: TaskId,
    launch: &Launch,
    limit: Option<Duration>,
    held: &mut HeldInputs,
) -> Result<Assignment, String> {
    let workers = plan.stages[task.stage].workers.as_ref().ok_or("the stage has no workers")?;
    let container = plan.spec.stages[task.stage].template["spec"]["containers"][0].as_object();
    let container = container.ok_or("its template has no container")?;
    let output = folder(plan, task, launch.attempt.number);
    let mut variables = task_pod::variables_of_task(plan, task, launch, container)?;
    for (_, value) in variables.iter_mut().filter(|(name, _)| *name == variable::OUTPUT) {
        *value = output.clone().unwrap_or_default();
    }
    let mut variables = variables.into_iter().map(|(name, value)| (name.into(), value)).collect();
    let (of_job, pool) = (task_pod::variables_of_job(plan, container), &plan.pools[workers.pool]);
    let own = variables_of(&plan.spec.stages[task.stage].template);
    add_what_the_pod_lacks(&mut variables, &of_job, &of_job);
    add_what_the_pod_lacks(&mut variables, own, variables_of(&pool.template));
    Ok(Assignment {
        task: name_of(plan, task, launch.attempt),
        command: workers.command.clone(),
        variables,
        result_path: task_pod::result_path(container).into(),
        limit,
        grace: pool.grace,
        inputs: inputs(plan, task, launch, held)?,
        output,
    })
}

/// The pod has the right value of a variable, unless that replaces one of the task's or refers to one.
fn add_what_the_pod_lacks(
    variables: &mut Vec<(String, String)>,
    given: &[Value],
    in_pod: &[Value],
) {
    let in_pod: HashSet<_> = in_pod.iter().collect();
    let mut names: HashSet<_> = variables.iter().map(|(name, _)| name.clone()).collect();
    for own in given.iter().filter(|own| own.get("valueFrom").is_none()) {
        let [name, value] = ["name", "value"].map(|field| own[field].as_str().unwrap_or_default());
        let referred = value.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        if !in_pod.contains(own) || referred.chain([name]).any(|other| names.contains(other)) {
            names.insert(name.into());
            variables.push((name.into(), value.into()));
        }
    }
}

fn folder(plan: &Plan, task: TaskId, attempt: u32) -> Option<String> {
    let own = || workspace::folder_in_root(plan, task.stage, attempt);
    plan.spec.workspace.as_ref().map(|_| format!("{WORKSPACE_PATH}/{}/{}", own(), task.index))
}

fn inputs(
    plan: &Plan,
    task: TaskId,
    launch: &Launch,
    held: &mut HeldInputs,
) -> Result<Vec<StageInputs>, String> {
    let before = std::mem::take(held);
    let of_parents = parents(plan, task).filter_map(|(parent, only)| {
        let (name, progress) = (&plan.graph.stages[parent].name, launch.stage(parent)?);
        let records = launch.records.and_then(|own| own.get(name));
        let version = (records.map_or(0, |own| own.revision), progress.succeeded.count_ones(..));
        held.extend(only.is_none().then_some((parent, version)));
        if only.is_none() && before.get(&parent) == Some(&version) {
            return Some(Ok(StageInputs { stage: name.to_string(), tasks: None }));
        }
        let indexes = match only {
            Some(index) => Either::Left(progress.succeeded[index].then_some(index).into_iter()),
            None => Either::Right(progress.succeeded.ones()),
        };
        let tasks = indexes.map(|index| {
            let attempt = progress.attempts.get(&index).map_or(0, |own| own.number);
            Some(Input {
                index,
                node: records?.node_of(index)?.to_string(),
                result: records?.result_of(index)?.into(),
                folder: folder(plan, TaskId { stage: parent, index }, attempt),
            })
        });
        let tasks = tasks.collect::<Option<_>>();
        let tasks =
            tasks.ok_or_else(|| format!("the ConfigMap with the results of {name} is gone"));
        Some(tasks.map(|tasks| StageInputs { stage: name.to_string(), tasks: Some(tasks) }))
    });
    of_parents.try_collect()
}
