//! What `berth kill` and `berth retry` ask of the API server. Each returns what it did.

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::unparsed::Unparsed;
use super::{is_a_name, plainly};
use crate::api::names::{annotation, label};
use crate::api::{DagJobSpec, DagJobStatus, JobPhase};
use crate::text::counted;
use crate::translate::job::{self, RETRY_FROM};
use crate::translate::objects::{Kind, Meta, Object};
use crate::translate::plan::Plan;
use crate::translate::workers;
use crate::translate::workers::protocol::TaskAttempt;

/// With 0 the pod would vanish before its containers had stopped.
const GRACE_SECONDS: u32 = 1;

pub struct JobHandle {
    client: Client,
    namespace: String,
    metadata: Meta,
    spec: DagJobSpec,
    status: DagJobStatus,
}

impl JobHandle {
    pub async fn find(client: Client, namespace: String, name: &str) -> Result<Self> {
        ensure!(
            is_a_name(name) && is_a_name(&namespace),
            "there is no DagJob {name:?} in namespace {namespace:?}"
        );
        let job = jobs(&client, &namespace).get_opt(name).await.map_err(plainly)?;
        let Some(Object::DagJob(job)) = job.and_then(|job| job.parse(Kind::DagJob)) else {
            bail!("there is no DagJob {name} in namespace {namespace}");
        };
        let unreadable = |problem| anyhow!("job {name} cannot be read: {problem}");
        let spec = job.spec.at("spec").map_err(unreadable)?;
        let status = job.status.at("status").map_err(unreadable)?;
        Ok(Self { client, namespace, metadata: job.metadata, spec, status })
    }

    pub async fn kill_task(&self, stage: &str, index: u32) -> Result<String> {
        let (job, position) = (&self.metadata.name, self.position(stage)?);
        let recorded = self.status.stages.get(position).and_then(|own| own.tasks);
        let tasks = recorded.unwrap_or(self.spec.stages[position].tasks);
        ensure!(tasks > 0, "stage {stage} has no tasks");
        ensure!(index < tasks.unsigned_abs(), "stage {stage} has the tasks 0 to {}", tasks - 1);
        let api = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        if self.spec.stages[position].workers.is_some() {
            return self.kill_in_worker(&api, stage, index as usize).await;
        }
        let labels =
            format!("{}={job},{}={stage},{}={index}", label::JOB, label::STAGE, label::TASK);
        let alive = ListParams::default()
            .labels(&labels)
            .fields("status.phase!=Succeeded,status.phase!=Failed");
        let pod = api.list(&alive).await.map_err(plainly)?.into_iter().find(|pod| {
            let is_own = pod.owner_references().iter().any(|owner| owner.uid == *self.metadata.uid);
            is_own && pod.metadata.deletion_timestamp.is_none()
        });
        let pod = pod.with_context(|| format!("task {index} of stage {stage} has no pod now"))?;
        let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
        let parameters =
            DeleteParams::default().grace_period(GRACE_SECONDS).preconditions(same_pod);
        api.delete(&pod.name_any(), &parameters).await.map_err(plainly)?;
        Ok(format!("Killed pod {}.", pod.name_any()))
    }

    /// The leader sees the mark on the worker's pod, and has the worker stop that attempt.
    async fn kill_in_worker(&self, pods: &Api<Pod>, stage: &str, index: usize) -> Result<String> {
        let running = self.status.workers.iter().find_map(|own| {
            let task = own.task.as_ref()?;
            TaskAttempt::parse_name(task).filter(|it| (it.0, it.1) == (stage, index))?;
            Some((own.number.unsigned_abs() as usize, task))
        });
        let (number, task) = running.with_context(|| {
            let tasks = self.status.workers.iter().filter_map(|own| own.task.as_deref());
            let tasks = tasks.take(10).collect::<Vec<_>>().join(", ");
            let others = if tasks.is_empty() { tasks } else { format!("; they run {tasks}") };
            format!("no worker runs task {index} of stage {stage} now{others}")
        })?;
        let name = workers::pod::name(&self.metadata.name, &self.metadata.uid, number);
        let patch = Patch::Merge(json!({"metadata": {"annotations": {workers::pod::KILL: task}}}));
        pods.patch(&name, &PatchParams::default(), &patch).await.map_err(plainly)?;
        Ok(format!("Killed task {index} of stage {stage}, in pod {name}."))
    }

    pub async fn lose_node(&self, node: &str) -> Result<String> {
        self.ensure_open()?;
        // Someone who may not read nodes is believed.
        let exists = is_a_name(node)
            && !matches!(
                Api::<Node>::all(self.client.clone()).get_metadata_opt(node).await,
                Ok(None)
            );
        ensure!(exists, "there is no node {node:?}");
        let earlier = self.annotation(annotation::LOST_NODES).split(',').map(str::trim);
        self.annotate(
            annotation::LOST_NODES,
            earlier.filter(|name| !name.is_empty()).chain([node]).unique().join(","),
        )
        .await?;
        let (job, namespace, key) = (&self.metadata.name, &self.namespace, annotation::LOST_NODES);
        Ok(format!(
            "Job {job} treats node {node} as lost. To end that: kubectl annotate -n {namespace} dagjob/{job} {key}-"
        ))
    }

    /// With a stage, that and its descendants start over.
    pub async fn retry(&self, from: Option<&str>) -> Result<String> {
        let (name, status) = (&self.metadata.name, &self.status);
        let position = from.map(|stage| self.position(stage)).transpose()?;
        match status.phase {
            JobPhase::Failed => {}
            JobPhase::Succeeded => ensure!(
                from.is_some(),
                "job {name} has succeeded; to run a part of it again, give --from STAGE"
            ),
            phase => bail!("job {name} is {phase:?}, and only one that has ended can be retried"),
        }
        let plan = Plan::new(&self.metadata, self.spec.clone())
            .map_err(|problem| anyhow!("job {name} would fail again: {problem:?}"))?;
        let invalid = status.conditions.iter().find(|condition| condition.reason == "InvalidSpec");
        if let Some(invalid) =
            invalid.filter(|_| status.observed_generation == self.metadata.generation)
        {
            bail!("job {name} would fail again: {:?}", invalid.message);
        }
        let last =
            status.retry.split(RETRY_FROM).next().and_then(|round| round.parse::<u32>().ok());
        let (round, suffix) = (
            last.map_or(1, |round| round.wrapping_add(1)),
            from.map(|stage| format!("{RETRY_FROM}{stage}")),
        );
        self.annotate(annotation::RETRY, format!("{round}{}", suffix.unwrap_or_default())).await?;

        let mut progress = job::progress(&plan, status);
        let all: usize = progress.stages().iter().map(|stage| stage.tasks()).sum();
        progress.retry(position);
        let again = progress.stages().iter().filter(|stage| !stage.is_over());
        let kept = progress
            .stages()
            .iter()
            .map(|own| if own.is_over() { own.tasks() } else { own.succeeded.count_ones(..) });
        let mut said = match from {
            None if again.clone().all(|stage| stage.size().is_some()) => {
                format!("Job {name} runs {} of its {all} tasks again.", all - kept.sum::<usize>())
            }
            _ => format!("Job {name} runs {} again.", counted(again.count(), "stage")),
        };
        if self.spec.suspend {
            said += " It is suspended, so nothing starts until you set suspend to false.";
        }
        Ok(said)
    }

    fn position(&self, stage: &str) -> Result<usize> {
        let names = self.spec.stages.iter().map(|own| &own.name);
        names.clone().position(|own| own == stage).with_context(|| {
            format!(
                "job {} has no stage {stage:?}; it has {}",
                self.metadata.name,
                names.take(20).join(", ")
            )
        })
    }

    fn ensure_open(&self) -> Result<()> {
        ensure!(
            self.status.phase != JobPhase::Succeeded,
            "job {} has succeeded already",
            self.metadata.name
        );
        Ok(())
    }

    fn annotation(&self, key: &str) -> &str {
        self.metadata.annotation(key).unwrap_or_default()
    }

    async fn annotate(&self, key: &str, value: String) -> Result<()> {
        let patch = Patch::Merge(
            json!({"metadata": {"uid": self.metadata.uid, "annotations": {key: value}}}),
        );
        let api = jobs(&self.client, &self.namespace);
        api.patch(&self.metadata.name, &PatchParams::default(), &patch)
            .await
            .map(drop)
            .map_err(plainly)
    }
}

/// Unparsed, so that a job that cannot be read is told from a reply that cannot.
fn jobs(client: &Client, namespace: &str) -> Api<Unparsed> {
    Api::namespaced_with(client.clone(), namespace, &Kind::DagJob)
}
