//! What every test starts from: real nodes, and Berth.

use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result, ensure};
use berth::api::names::label;
use berth::api::{DagJob, DagJobStatus, JobPhase};
use berth_e2e::containers::ContainerCluster;
use berth_e2e::{Berth, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::ListParams;
use serde_json::{Value, json};

pub struct Site {
    _berth: Option<Berth>,
    cluster: ContainerCluster,
}

impl Site {
    pub async fn with(nodes: u8, images: &[&str]) -> Result<Self> {
        let cluster = ContainerCluster::start(nodes, images).await?;
        let berth = Berth::start_with(&cluster, &["--node-lost-after=2s"]).await?;
        Ok(Self { _berth: Some(berth), cluster })
    }

    /// Installed, for the test to start Berth itself.
    pub async fn without_berth(nodes: u8, images: &[&str]) -> Result<Self> {
        Ok(Self { _berth: None, cluster: ContainerCluster::start(nodes, images).await? })
    }

    /// With nothing of Berth's installed or running.
    pub async fn bare(nodes: u8, images: &[&str]) -> Result<Self> {
        Ok(Self { _berth: None, cluster: ContainerCluster::bare(nodes, images).await? })
    }

    /// With Berth's own pods, as its chart installs them.
    pub async fn with_chart(nodes: u8) -> Result<Self> {
        Ok(Self { _berth: None, cluster: ContainerCluster::with_chart(nodes, "berth").await? })
    }

    /// Waits for the job's end, which must be a success.
    pub async fn succeeds(&self, job: &str) -> Result<()> {
        let status = self.end_of(job).await?;
        ensure!(status.phase == JobPhase::Succeeded, "{status:#?}");
        Ok(())
    }

    /// Waits for the job's end, which must be a failure whose message has this cause.
    pub async fn fails(&self, job: &str, cause: &str) -> Result<()> {
        let DagJobStatus { phase, conditions, .. } = self.end_of(job).await?;
        let said = conditions.iter().map(|condition| &condition.message).unique().join(" ");
        ensure!(phase == JobPhase::Failed && said.contains(cause), "{job} is {phase:?}: {said}");
        Ok(())
    }

    async fn end_of(&self, job: &str) -> Result<DagJobStatus> {
        eventually(async || {
            let status = self.api::<DagJob>().get(job).await?.status.unwrap_or_default();
            ensure!(matches!(status.phase, JobPhase::Succeeded | JobPhase::Failed), "{status:#?}");
            Ok(status)
        })
        .await
    }

    /// The pods that a stage has now.
    pub async fn pods(&self, job: &str, stage: &str) -> Result<Vec<Pod>> {
        Ok(self.api().list(&of_stage(job, stage)).await?.items)
    }

    /// Waits until the stage has a pod, and returns it.
    pub async fn pod(&self, job: &str, stage: &str) -> Result<Pod> {
        eventually(async || self.pods(job, stage).await?.pop().context("the stage has no pod"))
            .await
    }

    /// What Berth has recorded of a stage under a key such as `0` or `0.node`.
    pub async fn result(&self, job: &str, stage: &str, key: &str) -> Result<String> {
        let maps = self.api::<ConfigMap>().list(&of_stage(job, stage)).await?;
        let found = maps.into_iter().find_map(|map| map.data?.remove(key));
        found.with_context(|| format!("{stage} has no result {key}"))
    }
}

/// Runs until it is told to stop.
pub const IDLE: &str = "trap exit TERM; sleep 9999 & wait";

/// For checks that share a cluster: one's failure does not hide another's.
pub fn all_pass<const N: usize>(checks: impl Into<[Result<()>; N]>) -> Result<()> {
    let errors = checks.into().into_iter().filter_map(Result::err);
    let errors = errors.map(|error| format!("{error:#}")).join("\n");
    ensure!(errors.is_empty(), errors);
    Ok(())
}

pub fn of_stage(job: &str, stage: &str) -> ListParams {
    ListParams::default().labels(&format!("{}={job},{}={stage}", label::JOB, label::STAGE))
}

/// A stage whose tasks run this shell script, with no retry to hide a failure.
pub fn stage(name: &str, tasks: usize, needs: Value, script: &str) -> Value {
    let template = json!({"spec": shell(script)});
    json!({"name": name, "tasks": tasks, "needs": needs, "retries": 0, "template": template})
}

/// The spec of a pod that runs this shell script.
pub fn shell(script: &str) -> Value {
    let container = json!({
        "name": "main",
        "image": "busybox",
        "imagePullPolicy": "Never",
        "command": ["sh", "-euc", script],
        "resources": {"requests": {"cpu": "100m"}},
    });
    json!({"restartPolicy": "Never", "containers": [container]})
}

impl Deref for Site {
    type Target = ContainerCluster;

    fn deref(&self) -> &ContainerCluster {
        &self.cluster
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut ContainerCluster {
        &mut self.cluster
    }
}

impl Drop for Site {
    /// The test runner shows this only if the test failed.
    fn drop(&mut self) {
        eprintln!("{}{}", self.logs(), self.container_logs());
    }
}
