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
use crate::translate::objects::{Kind, Meta, Object};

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
        let (job, stages) = (&self.metadata.name, &self.spec.stages);
        let Some(own) = stages.iter().find(|own| own.name == stage) else {
            bail!(
                "job {job} has no stage {stage:?}; it has {}",
                stages.iter().map(|own| &own.name).take(20).join(", ")
            );
        };
        ensure!(
            index < own.tasks.unsigned_abs(),
            "stage {stage} has the tasks 0 to {}",
            own.tasks - 1
        );
        let api = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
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

    pub async fn retry(&self) -> Result<String> {
        let (job, status) = (&self.metadata.name, &self.status);
        ensure!(
            status.phase == JobPhase::Failed,
            "job {job} is {:?}, and only one that has failed can be retried",
            status.phase
        );
        if let Some(invalid) =
            status.conditions.iter().find(|condition| condition.reason == "InvalidSpec")
        {
            bail!("job {job} would fail again: {:?}", invalid.message);
        }
        let round = status.retry.parse::<u32>().map_or(1, |round| round.wrapping_add(1));
        self.annotate(annotation::RETRY, round.to_string()).await?;
        let (again, kept) = status.stages.iter().fold((0, 0), |sums, stage| {
            (sums.0 + stage.failed + stage.skipped, sums.1 + stage.succeeded)
        });
        Ok(format!("Job {job} runs {again} of its {} tasks again.", again + kept))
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
