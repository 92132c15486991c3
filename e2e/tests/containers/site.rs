//! What every test starts from: real nodes, and Berth.

use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result, ensure};
use berth::api::names::label;
use berth::api::{DagJob, JobPhase};
use berth_e2e::containers::ContainerCluster;
use berth_e2e::{Berth, eventually};
use k8s_openapi::api::core::v1::ConfigMap;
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

    /// Waits for the job's end, which must be a success.
    pub async fn succeeds(&self, job: &str) -> Result<()> {
        let status = eventually(async || {
            let status = self.api::<DagJob>().get(job).await?.status.unwrap_or_default();
            ensure!(matches!(status.phase, JobPhase::Succeeded | JobPhase::Failed), "{status:#?}");
            Ok(status)
        });
        let status = status.await?;
        ensure!(status.phase == JobPhase::Succeeded, "{status:#?}");
        Ok(())
    }

    /// What Berth has recorded of a stage under a key such as `0` or `0.node`.
    pub async fn result(&self, job: &str, stage: &str, key: &str) -> Result<String> {
        let maps = self.api::<ConfigMap>().list(&of_stage(job, stage)).await?;
        let found = maps.into_iter().find_map(|map| map.data?.remove(key));
        found.with_context(|| format!("{stage} has no result {key}"))
    }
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
