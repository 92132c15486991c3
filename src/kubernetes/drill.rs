//! What `berth kill` and `berth retry` ask of the API server. Each returns what it did.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::{is_a_name, plainly};
use crate::api::names::{annotation, label};
use crate::api::{DagJob, JobPhase};

/// With 0 the pod would vanish before its containers had stopped.
const GRACE_SECONDS: u32 = 1;

pub struct JobHandle {
    client: Client,
    namespace: String,
    job: DagJob,
}

impl JobHandle {
    pub async fn find(client: Client, namespace: String, name: &str) -> Result<Self> {
        ensure!(
            is_a_name(name) && is_a_name(&namespace),
            "there is no DagJob {name:?} in namespace {namespace:?}"
        );
        let job =
            Api::namespaced(client.clone(), &namespace).get_opt(name).await.map_err(plainly)?;
        let job =
            job.with_context(|| format!("there is no DagJob {name} in namespace {namespace}"))?;
        Ok(Self { client, namespace, job })
    }

    pub async fn kill_task(&self, stage: &str, index: u32) -> Result<String> {
        let (job, stages) = (self.job.name_any(), &self.job.spec.stages);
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
            let is_own = pod
                .owner_references()
                .iter()
                .any(|owner| Some(&owner.uid) == self.job.metadata.uid.as_ref());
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
        let (job, namespace, key) = (self.job.name_any(), &self.namespace, annotation::LOST_NODES);
        Ok(format!(
            "Job {job} treats node {node} as lost. To end that: kubectl annotate -n {namespace} dagjob/{job} {key}-"
        ))
    }

    pub async fn retry(&self) -> Result<String> {
        let (job, status) = (self.job.name_any(), self.job.status.clone().unwrap_or_default());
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
        let phase = self.job.status.as_ref().map(|status| status.phase);
        ensure!(
            phase != Some(JobPhase::Succeeded),
            "job {} has succeeded already",
            self.job.name_any()
        );
        Ok(())
    }

    fn annotation(&self, key: &str) -> &str {
        self.job.annotations().get(key).map_or("", String::as_str)
    }

    async fn annotate(&self, key: &str, value: String) -> Result<()> {
        let patch =
            Patch::Merge(json!({"metadata": {"uid": self.job.uid(), "annotations": {key: value}}}));
        let api = Api::<DagJob>::namespaced(self.client.clone(), &self.namespace);
        api.patch(&self.job.name_any(), &PatchParams::default(), &patch)
            .await
            .map(drop)
            .map_err(plainly)
    }
}
