//! What the commands and the page say about a job's workers, and about the tasks that they run.

use std::cmp::Reverse;

use itertools::Itertools;

use super::answer::{Target, TargetKind};
use super::job::{JobView, TaskState, TaskView};
use crate::engine::{Name, Time};
use crate::text::counted;
use crate::translate::objects::{ConfigMap, DagJob, Object, job_key};
use crate::translate::records::{WorkerRun, node_key};
use crate::translate::workers::pod;
use crate::translate::workers::protocol::TaskAttempt;

/// As many as a stage keeps pods of, so that a timeline stays small.
const MOST_SUCCESSES_SHOWN: usize = 100;
const MOST_RESULT_CHARS_SHOWN: usize = 4096;

/// The attempts that the job's workers make now, and those whose result is stored. With `only`, they are
/// that task's. `pods` are the views of the job's own.
pub fn attempts_in_workers<'a>(
    job: &DagJob,
    pods: &[TaskView],
    objects: impl Iterator<Item = &'a Object>,
    only: Option<(&str, usize)>,
) -> Vec<TaskView> {
    let key = job_key(&job.metadata.namespace, &job.metadata.uid);
    let maps = objects
        .filter_map(|own| if let Object::ConfigMap(map) = own { Some(&**map) } else { None });
    let by_stage =
        maps.filter_map(|map| Some((map.metadata.stage().filter(|own| own.0 == key)?.1, map)));
    let stored = by_stage.into_group_map().into_iter().flat_map(|(stage, maps)| {
        let is_meant = |index: usize| only.is_none_or(|own| own == (stage.as_str(), index));
        let runs = maps.into_iter().flat_map(runs_in).filter(|(_, index, _)| is_meant(*index));
        let latest = runs.k_smallest_by_key(MOST_SUCCESSES_SHOWN, |(_, index, run)| {
            (Reverse(run.finished), *index)
        });
        latest
            .map(|(map, index, run)| TaskView {
                state: TaskState::Succeeded,
                node: map.data.get(&node_key(index)).map(Name::from),
                finished: Some(run.finished.0),
                message: map.data[&index.to_string()]
                    .chars()
                    .take(MOST_RESULT_CHARS_SHOWN)
                    .collect(),
                ..TaskView::in_worker(
                    job,
                    pods,
                    run.worker,
                    (&stage, index, run.attempt),
                    Some(run.started),
                )
            })
            .collect_vec()
    });
    let listed = job.status.get().into_iter().flat_map(|status| &status.workers);
    let running = listed.filter_map(|own| {
        let task = TaskAttempt::parse_name(own.task.as_ref()?)?;
        let (number, since) =
            (own.number.unsigned_abs() as usize, own.since.as_ref().map(|it| it.0.into()));
        only.is_none_or(|only| only == (task.0, task.1))
            .then(|| TaskView::in_worker(job, pods, number, task, since))
    });
    stored.chain(running).unique_by(|own| (own.stage.clone(), own.index, own.attempt)).collect()
}

fn runs_in(map: &ConfigMap) -> impl Iterator<Item = (&ConfigMap, usize, WorkerRun)> {
    let indexes = map
        .data
        .keys()
        .filter_map(|key| key.parse::<usize>().ok().filter(|own| own.to_string() == *key));
    indexes.filter_map(move |index| Some((map, index, WorkerRun::of_task(&map.metadata, index)?)))
}

impl TaskView {
    /// A running attempt, by its stage, index and number.
    pub fn in_worker(
        job: &DagJob,
        pods: &[TaskView],
        worker: usize,
        (stage, index, attempt): (&str, usize, u32),
        started: Option<Time>,
    ) -> Self {
        let own = pods.iter().find(|pod| pod.is_worker && pod.worker == Some(worker));
        Self {
            stage: stage.into(),
            index,
            attempt,
            pod: pod::name(&job.metadata.name, &job.metadata.uid, worker).into(),
            worker: Some(worker),
            is_worker: false,
            state: TaskState::Running,
            node: own.and_then(|pod| pod.node.clone()),
            created: started.unwrap_or(job.metadata.created()).0,
            started: started.map(|time| time.0),
            finished: None,
            cause: String::new(),
            message: String::new(),
            containers: own.and_then(|pod| pod.containers.last().cloned()).into_iter().collect(),
        }
    }
}

impl JobView {
    /// Sentences about its workers now.
    pub(super) fn remarks_on_workers(&self) -> impl Iterator<Item = String> {
        let busy = self.workers.iter().filter(|own| own.task.is_some()).count();
        let tally = (!self.workers.is_empty()).then(|| {
            format!(
                "It has {}, running {}.",
                counted(self.workers.len(), "worker"),
                counted(busy, "task")
            )
        });
        let full = self.stages.iter().filter_map(|stage| {
            let most = stage.most_workers.filter(|&most| most <= stage.running)?;
            let left = stage.tasks - stage.succeeded - stage.failed - stage.skipped - stage.running;
            (left > 0).then(|| {
                let (name, left) = (&stage.name, counted(left as usize, "task"));
                format!("Stage {name} has {left} still to start, and runs {most} at a time, which is its workers.max.")
            })
        });
        let open =
            self.stages.iter().filter(|own| !own.has_ended()).filter_map(|own| own.most_workers);
        let is_shared =
            open.clone().count() > 1 && open.max().is_some_and(|most| most as usize == busy);
        let shared = is_shared.then(|| {
            "Stages with the same pod share their workers, up to the largest workers.max among them.".into()
        });
        tally.into_iter().chain(full).chain(shared)
    }
}

/// For a worker's pod.
pub fn notes_on_workers(target: &Target, objects: &[Object]) -> Vec<String> {
    let jobs = objects
        .iter()
        .filter_map(|own| if let Object::DagJob(job) = own { Some(job) } else { None });
    let mut jobs = jobs.filter(|job| *job.metadata.namespace == *target.key.namespace);
    let of_pod = pod::number(&target.key.name).filter(|_| target.kind == TargetKind::Pod).and_then(
        |number| {
            let job = jobs.find(|job| {
                pod::name(&job.metadata.name, &job.metadata.uid, number) == *target.key.name
            })?;
            let mut listed = job.status.get()?.workers.iter();
            let doing = match listed
                .find(|own| own.number.unsigned_abs() as usize == number)
                .map(|own| &own.task)
            {
                Some(Some(task)) => format!(", and runs task {task}"),
                Some(None) => ", and waits for a task".into(),
                None => String::new(),
            };
            Some(format!("It is a worker of DagJob {}{doing}.", job.metadata.name))
        },
    );
    of_pod.into_iter().collect()
}
