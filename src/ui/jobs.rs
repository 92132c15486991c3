//! The views of all DagJobs, of one, and of one task.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use futures::future::join_all;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::layout;
use super::site::{NotFound, Reply, Site, reply};
use crate::api::{JobPhase, Stage, StageStatus};
use crate::engine::Text;
use crate::inspect::{JobView, TaskState, TaskView, attempts_in_workers};
use crate::kubernetes::{logs, wall_time};
use crate::translate::objects::{CronDagJob, DagJob, Object};
use crate::translate::ranges;

/// Each costs the whole log of its pod.
const MOST_WORKERS_SEARCHED: usize = 16;
const NO_SUCCESS: &str = "It failed or was stopped, or has only just ended.";

#[derive(Serialize)]
struct JobSummary {
    namespace: String,
    name: Text,
    phase: JobPhase,
    message: String,
    succeeded: i32,
    /// The tasks that have failed for good, and are not tolerated.
    failed: i32,
    tasks: i32,
    created: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ScheduleSummary {
    namespace: String,
    name: Text,
    schedule: String,
    is_ready: bool,
    message: String,
    missed_runs: i64,
}

#[derive(Deserialize)]
pub struct Chosen {
    attempt: Option<u32>,
}

/// Those with failures first, and then the newest.
pub async fn all(State(site): State<Arc<Site>>) -> Reply {
    let state = site.live().state();
    let jobs = state
        .objects()
        .filter_map(|own| if let Object::DagJob(job) = own { Some(summary(job)) } else { None });
    let is_sound = |job: &JobSummary| job.failed == 0 && job.phase != JobPhase::Failed;
    let jobs = jobs.sorted_by_key(|job| (is_sound(job), Reverse(job.created))).collect_vec();
    let schedules = state.objects().filter_map(|own| {
        if let Object::CronDagJob(own) = own { Some(schedule(own)) } else { None }
    });
    let schedules = schedules.sorted_by(|one, other| {
        (one.is_ready, &one.namespace, &one.name).cmp(&(
            other.is_ready,
            &other.namespace,
            &other.name,
        ))
    });
    reply(json!({"jobs": jobs, "schedules": schedules.collect_vec()}))
}

fn schedule(CronDagJob { metadata, spec, status }: &CronDagJob) -> ScheduleSummary {
    let ready = status.get().and_then(|status| status.conditions.first());
    let schedule = spec
        .get()
        .map(|spec| format!("{} ({})", spec.schedule, spec.time_zone.as_deref().unwrap_or("UTC")));
    ScheduleSummary {
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        schedule: schedule.unwrap_or_default(),
        is_ready: ready.is_some_and(|own| own.status == "True"),
        message: ready.map(|own| own.message.clone()).unwrap_or_default(),
        missed_runs: status.get().map_or(0, |status| status.missed_runs),
    }
}

/// A fan-out whose size is not known yet counts as one task.
fn tasks_in(spec: &Stage, status: Option<&StageStatus>) -> i32 {
    status.and_then(|own| own.tasks).unwrap_or(spec.tasks)
}

fn summary(DagJob { metadata, spec, status }: &DagJob) -> JobSummary {
    let status = status.clone().ok().unwrap_or_default();
    JobSummary {
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        phase: status.phase,
        message: status.conditions.first().map(|first| first.message.clone()).unwrap_or_default(),
        succeeded: status.stages.iter().map(|stage| stage.succeeded).sum(),
        failed: status.stages.iter().map(|stage| stage.failed - stage.tolerated).sum(),
        tasks: spec
            .get()
            .into_iter()
            .flat_map(|spec| spec.stages.iter().enumerate())
            .map(|(position, stage)| tasks_in(stage, status.stages.get(position)))
            .sum(),
        created: metadata.created().0,
    }
}

/// The job, its pods, and the attempts in its workers: with `only`, those of that task.
fn find(
    site: &Site,
    namespace: &str,
    name: &str,
    only: Option<(&str, usize)>,
) -> Result<(DagJob, Vec<TaskView>), NotFound> {
    site.reader_of(namespace)?;
    let state = site.live().state();
    let job = state.objects().find_map(|object| match object {
        Object::DagJob(job)
            if job.metadata.namespace == namespace && *job.metadata.name == *name =>
        {
            Some(job)
        }
        _ => None,
    });
    let job = job.ok_or_else(|| {
        NotFound(format!("There is no DagJob called “{name}” in namespace “{namespace}”. It may have been deleted."))
    })?;
    let pods = state
        .objects()
        .filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None });
    let mut views = pods.filter_map(|pod| TaskView::new(job, pod)).collect_vec();
    views.extend(attempts_in_workers(job, &views, state.objects(), only));
    Ok(((**job).clone(), views))
}

pub async fn one(
    State(site): State<Arc<Site>>,
    Path((_secret, namespace, name)): Path<(String, String, String)>,
) -> Reply {
    let (job, mut tasks) = find(&site, &namespace, &name, None)?;
    let view = JobView::new(&job);
    let positions =
        view.stages.iter().enumerate().map(|(position, stage)| (stage.name.as_str(), position));
    let positions: BTreeMap<_, _> = positions.collect();
    tasks.sort_by_cached_key(|task| {
        let is_sound = !matches!(task.state, TaskState::Failed | TaskState::Stuck);
        (
            is_sound,
            !task.is_worker,
            positions.get(task.stage.as_str()).copied(),
            task.index,
            task.attempt,
        )
    });
    reply(json!({"graph": layout::of(&view), "job": view, "tasks": tasks, "now": wall_time().0}))
}

pub async fn task(
    State(site): State<Arc<Site>>,
    Path((_secret, namespace, name, stage, index)): Path<(String, String, String, String, String)>,
    Query(chosen): Query<Chosen>,
) -> Reply {
    let (job, views) =
        find(&site, &namespace, &name, index.parse().ok().map(|own| (&*stage, own)))?;
    let spec = job.spec.get().and_then(|spec| spec.stages.iter().find(|own| own.name == stage));
    let status =
        job.status.get().and_then(|status| status.stages.iter().find(|own| own.name == stage));
    let count = spec.map_or(0, |spec| tasks_in(spec, status) as usize);
    let index = (index.parse().ok().filter(|&index| index < count))
        .ok_or_else(|| NotFound(format!("DagJob {name} has no task “{stage}/{index}”.")))?;
    let (workers, mut attempts): (Vec<_>, Vec<_>) =
        views.into_iter().partition(|own| own.is_worker);
    attempts.retain(|own| own.stage == stage && own.index == index);
    let reader = &site.reader_of(&namespace)?;
    // Only the workers' logs know of the attempts that did not succeed.
    let has_workers = spec.is_some_and(|own| own.workers.is_some());
    let is_named = |worker: &TaskView| attempts.iter().any(|own| own.pod == worker.pod);
    let searched = workers.iter().filter(|_| has_workers);
    let searched =
        searched.k_largest_by_key(MOST_WORKERS_SEARCHED, |own| (is_named(own), own.worker));
    let found = join_all(searched.filter_map(|worker| {
        let (container, stage) = (worker.containers.last()?, &stage);
        Some(async move {
            (worker.index, logs::of_task(reader, &worker.pod, container, (stage, index)).await)
        })
    }));
    let (mut outputs, mut problems) = (BTreeMap::new(), BTreeMap::new());
    for (worker, found) in found.await {
        let found = found.unwrap_or_else(|error| {
            problems.insert(worker, error.to_string());
            BTreeMap::new()
        });
        for (attempt, text) in found {
            outputs.insert(attempt, text);
            if attempts.iter().all(|own| own.attempt != attempt) {
                let view =
                    TaskView::in_worker(&job, &workers, worker, (&stage, index, attempt), None);
                attempts.push(TaskView {
                    state: TaskState::Failed,
                    cause: NO_SUCCESS.into(),
                    ..view
                });
            }
        }
    }
    attempts.sort_by_key(|own| Reverse(own.attempt));

    let outcome = status.and_then(|own| {
        let has_it = |indexes| ranges::parse(indexes, count).contains(&index);
        let ends = [("Failed", &own.failed_indexes), ("Succeeded", &own.succeeded_indexes)];
        ends.into_iter().find(|(_, indexes)| has_it(indexes)).map(|(outcome, _)| outcome)
    });
    let shown =
        attempts.iter().find(|own| chosen.attempt.is_none_or(|number| number == own.attempt));
    let containers =
        shown.iter().flat_map(|own| own.containers.iter().map(move |name| (own, name)));
    let logs = join_all(containers.map(async |(own, container)| {
        let log = match own.worker {
            Some(worker) if let Some(problem) = problems.get(&worker) => Err(problem.clone()),
            Some(_) => Ok(outputs.get(&own.attempt).cloned().unwrap_or_default()),
            None => logs::tail(reader, &own.pod, container).await.map_err(|error| error.to_string()),
        };
        json!({"container": container, "text": log.as_deref().unwrap_or_default(), "error": log.as_ref().err()})
    }));
    let (logs, shown) = (logs.await, shown.map(|own| own.attempt));
    reply(
        json!({"outcome": outcome, "attempts": attempts, "shown": shown, "logs": logs, "now": wall_time().0}),
    )
}
