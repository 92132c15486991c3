//! A DagJob's stages, its critical path and the runs of its tasks.

use itertools::Itertools;
use serde::Serialize;

use crate::api::{After, Edge, GangTime, JobPhase, StagePhase, WorkerStatus};
use crate::dag::PodState;
use crate::engine::{Name, Text, sentence};
use crate::text::counted;
use crate::translate::conditions::count;
use crate::translate::objects::{DagJob, Pod, job_key};
use crate::translate::plan::Plan;
use crate::translate::{job, task, trouble};

const MOST_REMARKS: usize = 20;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobView {
    pub namespace: String,
    pub name: Text,
    pub phase: JobPhase,
    pub message: String,
    /// Each after those that it needs.
    pub stages: Vec<StageView>,
    /// The longest chain of stages, by their measured or else their expected runtimes.
    pub critical_path: Vec<String>,
    /// Sentences about conditions, fan-outs, stages with `finally`, tolerated failures and workers.
    pub remarks: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<WorkerStatus>,
    /// It has ended, and Berth has yet to act on a request to run it again.
    #[serde(skip)]
    pub awaits_retry: bool,
    #[serde(skip)]
    pub has_sound_graph: bool,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageView {
    pub name: String,
    pub phase: StagePhase,
    /// 0 while it is not known.
    pub tasks: i32,
    pub is_sized: bool,
    pub succeeded: i32,
    pub running: i32,
    pub failed: i32,
    /// The failed tasks, if the stage may succeed without them.
    pub tolerated: i32,
    pub skipped: i32,
    /// With the one that `tasksFrom` implies.
    pub needs: Vec<NeedView>,
    pub tasks_from: Option<String>,
    pub when: Option<String>,
    pub is_skipped_by_condition: bool,
    pub is_finally: bool,
    pub is_gang: bool,
    pub gang_size: Option<i32>,
    pub most_workers: Option<i32>,
    pub mean_runtime: Option<String>,
    pub last_failure: String,
    /// The tasks that failed for good, as ranges such as `0-3,7`.
    pub failed_indexes: String,
    /// For a gang that has been ready to start.
    pub time: Option<GangTime>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct NeedView {
    pub stage: String,
    pub edge: Edge,
    pub after: After,
}

/// One attempt, or a worker's pod. Times are in milliseconds since the Unix epoch.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskView {
    pub stage: Name,
    pub index: usize,
    pub attempt: u32,
    pub pod: Text,
    /// The number of the worker that it is, or that it ran in.
    pub worker: Option<usize>,
    pub is_worker: bool,
    pub state: TaskState,
    pub node: Option<Name>,
    pub created: i64,
    pub started: Option<i64>,
    pub finished: Option<i64>,
    /// Why it waits, cannot start, failed or was interrupted.
    pub cause: String,
    /// Its termination message, which is its result if it has succeeded.
    pub message: String,
    /// Those of its containers that have begun, and so have a log.
    #[serde(skip)]
    pub containers: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum TaskState {
    Waiting,
    Starting,
    Stuck,
    Running,
    Succeeded,
    Failed,
    Interrupted,
}

impl JobView {
    pub fn new(DagJob { metadata, spec, status }: &DagJob) -> Self {
        let (spec, status) =
            (spec.clone().ok().unwrap_or_default(), status.clone().ok().unwrap_or_default());
        let stages = spec.stages.iter().enumerate().map(|(position, stage)| {
            let own = status.stages.get(position).cloned().unwrap_or_default();
            StageView {
                name: stage.name.clone(),
                phase: own.phase,
                tasks: own.tasks.unwrap_or(stage.tasks),
                is_sized: true,
                tolerated: own.tolerated,
                tasks_from: stage.tasks_from.as_ref().map(|from| from.stage.clone()),
                when: stage.when.clone(),
                is_skipped_by_condition: own.skipped_by_condition,
                is_finally: stage.finally,
                gang_size: stage.gang.as_ref().and_then(|gang| gang.size),
                most_workers: stage.workers.as_ref().map(|own| own.max),
                succeeded: own.succeeded,
                running: own.running,
                failed: own.failed,
                skipped: own.skipped,
                needs: stage
                    .needs
                    .iter()
                    .map(|need| NeedView {
                        stage: need.stage.clone(),
                        edge: need.edge,
                        after: need.after.unwrap_or(After::Success),
                    })
                    .collect(),
                is_gang: stage.gang.is_some(),
                mean_runtime: own.mean_runtime,
                last_failure: own.last_failure,
                failed_indexes: own.failed_indexes,
                time: own.time,
            }
        });
        let (mut stages, mut critical_path) = (stages.collect_vec(), Vec::new());
        let plan = Plan::new(metadata, spec);
        if let Ok(plan) = &plan {
            let progress = job::progress(plan, &status);
            for ((view, node), stage) in
                stages.iter_mut().zip(&plan.graph.stages).zip(progress.stages())
            {
                (view.tasks, view.is_sized) = (count(stage.tasks()), stage.size().is_some());
                let needs = node.needs.iter().map(|need| NeedView {
                    stage: plan.spec.stages[need.parent].name.clone(),
                    edge: need.edge,
                    after: need.after,
                });
                view.needs = needs.collect();
            }
            let path = progress.critical_path();
            critical_path = path.into_iter().map(|stage| stages[stage].name.clone()).collect();
            stages = plan.graph.order.iter().map(|&stage| stages[stage].clone()).collect();
        }
        let request = job::retry_request(metadata, &status.retry, status.phase);
        let is_known = |from: Name| stages.iter().any(|stage| stage.name == from);
        let mut view = Self {
            has_sound_graph: plan.is_ok(),
            awaits_retry: request.is_some_and(|own| job::retry_from(own).is_none_or(is_known)),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            phase: status.phase,
            message: status
                .conditions
                .first()
                .map(|first| first.message.clone())
                .unwrap_or_default(),
            remarks: Vec::new(),
            workers: status.workers,
            stages,
            critical_path,
        };
        let remarks =
            view.remarks_on_workers().chain(view.stages.iter().flat_map(StageView::remarks));
        view.remarks = remarks.take(MOST_REMARKS).collect();
        view
    }

    /// Each need, from the parent to the child, with whether it is on the critical path.
    pub fn edges(&self) -> impl Iterator<Item = (&NeedView, &StageView, bool)> {
        let needs =
            self.stages.iter().flat_map(|stage| stage.needs.iter().map(move |need| (need, stage)));
        needs.map(|(need, stage)| {
            let mut steps = self.critical_path.array_windows();
            (need, stage, steps.any(|[from, to]| *from == need.stage && *to == stage.name))
        })
    }
}

impl StageView {
    pub fn has_ended(&self) -> bool {
        !matches!(self.phase, StagePhase::Pending | StagePhase::Running)
    }

    /// Such as `3/8`, or `0/?` while the number of tasks is not known.
    pub fn fraction_done(&self) -> String {
        format!(
            "{}/{}",
            self.succeeded,
            if self.is_sized { self.tasks.to_string() } else { "?".into() }
        )
    }

    /// Sentences about what its counts do not show.
    fn remarks(&self) -> impl Iterator<Item = String> {
        let (name, is_pending) = (&self.name, self.phase == StagePhase::Pending);
        let of_condition = self.when.as_ref().and_then(|when| match self.is_skipped_by_condition {
            true => {
                Some(format!("Stage {name} was skipped, since this was false: {}", when.trim()))
            }
            false => is_pending
                .then(|| format!("Stage {name} runs only if this is true: {}", when.trim())),
        });
        let of_size = self.tasks_from.as_ref().filter(|_| is_pending && !self.is_sized);
        let of_size = of_size
            .map(|source| format!("Stage {name} gets its tasks from the results of {source}."));
        let of_finally = (self.is_finally && is_pending)
            .then(|| format!("Stage {name} runs last, whatever happens."));
        let of_failures = (self.tolerated > 0).then(|| {
            format!(
                "In stage {name}, {} failed for good, which it tolerates.",
                counted(self.tolerated as usize, "task")
            )
        });
        [of_size, of_condition, of_finally, of_failures].into_iter().flatten()
    }
}

impl NeedView {
    /// What is unusual about the edge. Empty if nothing is.
    pub fn label(&self) -> String {
        let after = match self.after {
            After::Success => None,
            After::Failure => Some("on failure"),
            After::End => Some("on any end"),
        };
        (self.edge == Edge::OneToOne).then_some("one to one").into_iter().chain(after).join(", ")
    }
}

impl TaskView {
    /// None unless the pod is the job's.
    pub fn new(job: &DagJob, pod: &Pod) -> Option<Self> {
        let task = task::read(pod)
            .filter(|task| task.job == job_key(&job.metadata.namespace, &job.metadata.uid))?;
        let said = |kind| pod.status.condition(kind).map(|condition| condition.message.clone());
        let (state, cause) = match task.state {
            PodState::Unbound => (TaskState::Waiting, said("PodScheduled")),
            PodState::Running if let Some(cause) = trouble::in_status(pod) => {
                (TaskState::Stuck, Some(cause))
            }
            PodState::Running if pod.status.phase == "Pending" => (TaskState::Starting, None),
            PodState::Running => (TaskState::Running, None),
            PodState::Succeeded => (TaskState::Succeeded, None),
            PodState::Failed => (TaskState::Failed, Some(sentence(task.message))),
            PodState::Interrupted => (
                TaskState::Interrupted,
                said("DisruptionTarget").or(Some(pod.status.message.clone())),
            ),
        };
        let containers =
            pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        let begun = containers.filter(|own| own.state.waiting.is_none());
        Some(Self {
            worker: task.worker.as_ref().map(|_| task.index),
            is_worker: task.worker.is_some(),
            stage: task.stage,
            index: task.index,
            attempt: task.attempt.number,
            state,
            node: task.node,
            created: pod.metadata.created().0,
            started: task.started.map(|time| time.0),
            finished: task.finished.map(|time| time.0),
            pod: pod.metadata.name.clone(),
            cause: cause.unwrap_or_default(),
            message: task::result(pod).unwrap_or_default(),
            containers: begun.map(|own| own.name.clone()).collect(),
        })
    }
}
