//! A DagJob's stages, its critical path and the runs of its tasks.

use itertools::Itertools;
use serde::Serialize;

use crate::api::{Edge, JobPhase, StagePhase};
use crate::dag::PodState;
use crate::engine::{Name, Text};
use crate::translate::objects::{DagJob, Pod, job_key};
use crate::translate::plan::Plan;
use crate::translate::{job, task};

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
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageView {
    pub name: String,
    pub phase: StagePhase,
    pub tasks: i32,
    pub succeeded: i32,
    pub running: i32,
    pub failed: i32,
    pub skipped: i32,
    pub needs: Vec<NeedView>,
    pub is_gang: bool,
    pub mean_runtime: Option<String>,
    pub last_failure: String,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct NeedView {
    pub stage: String,
    pub edge: Edge,
}

/// One attempt that still has its pod. Times are in milliseconds since the Unix epoch.
#[derive(Serialize)]
pub struct TaskView {
    pub stage: Name,
    pub index: usize,
    pub attempt: u32,
    pub state: &'static str,
    pub node: Option<Name>,
    pub created: i64,
    pub started: Option<i64>,
    pub finished: Option<i64>,
    /// Its result, or why it failed or cannot start.
    pub message: Text,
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
                tasks: stage.tasks,
                succeeded: own.succeeded,
                running: own.running,
                failed: own.failed,
                skipped: own.skipped,
                needs: stage
                    .needs
                    .iter()
                    .map(|need| NeedView { stage: need.stage.clone(), edge: need.edge })
                    .collect(),
                is_gang: stage.gang.is_some(),
                mean_runtime: own.mean_runtime,
                last_failure: own.last_failure,
            }
        });
        let (mut stages, mut critical_path) = (stages.collect_vec(), Vec::new());
        if let Ok(plan) = Plan::new(metadata, spec) {
            let path = job::progress(&plan, &status).critical_path();
            critical_path = path.into_iter().map(|stage| stages[stage].name.clone()).collect();
            stages = plan.graph.order.iter().map(|&stage| stages[stage].clone()).collect();
        }
        Self {
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            phase: status.phase,
            message: status
                .conditions
                .first()
                .map(|first| first.message.clone())
                .unwrap_or_default(),
            stages,
            critical_path,
        }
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

impl TaskView {
    /// None unless the pod is the job's.
    pub fn new(job: &DagJob, pod: &Pod) -> Option<Self> {
        let task = task::read(pod)
            .filter(|task| task.job == job_key(&job.metadata.namespace, &job.metadata.uid))?;
        let state = match task.state {
            PodState::Unbound => "Waiting",
            PodState::Running => "Running",
            PodState::Succeeded => "Succeeded",
            PodState::Failed => "Failed",
            PodState::Interrupted => "Interrupted",
        };
        Some(Self {
            stage: task.stage,
            index: task.index,
            attempt: task.attempt.number,
            state,
            node: task.node,
            created: pod.metadata.created().0,
            started: task.started.map(|time| time.0),
            finished: task.finished.map(|time| time.0),
            message: task.message,
        })
    }
}
