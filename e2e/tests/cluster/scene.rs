//! What every test starts from, and the states that tests wait for.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use berth::api::{DagJob, DagJobStatus, JobPhase, PlacementGroup, Queue, QueueStatus};
use berth_e2e::inspect::{node_of, phase, why_unscheduled};
use berth_e2e::manifest::{HOSTNAME, Manifest, stage};
use berth_e2e::{Cluster, Gates, Kubelet, SharedCluster, eventually};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

/// A cluster with a kubelet. Tests start Berth themselves.
pub struct Scene {
    pub kubelet: Kubelet,
    cluster: SharedCluster,
}

impl Scene {
    pub async fn with(objects: impl IntoIterator<Item = Manifest>) -> Result<Self> {
        Self::with_gates(Gates::Default, objects).await
    }

    pub async fn with_gates(
        gates: Gates,
        objects: impl IntoIterator<Item = Manifest>,
    ) -> Result<Self> {
        let cluster = SharedCluster::take_with(gates).await?;
        let scene = Self { kubelet: Kubelet::start(&cluster), cluster };
        scene.create(objects).await?;
        Ok(scene)
    }

    /// The pods that a label selector matches now.
    pub async fn pods(&self, selector: &str) -> Result<Vec<Pod>> {
        Ok(self.api().list(&ListParams::default().labels(selector)).await?.items)
    }

    /// Waits until the pod runs, and returns its node.
    pub async fn runs(&self, name: &str) -> Result<String> {
        eventually(async || {
            let pod = self.api().get(name).await?;
            ensure!(phase(&pod) == "Running", "{name} does not run: {:?}", why_unscheduled(&pod));
            Ok(node_of(&pod).context("it runs on no node")?.into())
        })
        .await
    }

    /// Waits until the pod is bound, and returns its node.
    pub async fn is_bound(&self, name: &str) -> Result<String> {
        eventually(async || {
            let pod = self.api().get(name).await?;
            let node = node_of(&pod).map(String::from);
            node.with_context(|| format!("{name} is not bound: {:?}", why_unscheduled(&pod)))
        })
        .await
    }

    /// Waits until the pod is Terminating.
    pub async fn terminates(&self, name: &str) -> Result<()> {
        eventually(async || {
            ensure!(is_terminating(&self.api().get(name).await?), "{name} has not been deleted");
            Ok(())
        })
        .await
    }

    /// Waits until the attempt `stage-index-attempt` has a pod, and returns the pod's name.
    pub async fn pod_of(&self, attempt: &str) -> Result<String> {
        eventually(async || {
            let mut names = self.pods("berth.dev/job").await?.into_iter().map(|pod| pod.name_any());
            names
                .find(|name| name.ends_with(attempt))
                .with_context(|| format!("{attempt} has no pod"))
        })
        .await
    }

    /// Waits until the pod gives this reason for waiting, and returns its sentence.
    pub async fn waits(&self, name: &str, reason: &str) -> Result<String> {
        eventually(async || {
            let pod = self.api().get(name).await?;
            let why = why_unscheduled(&pod)
                .with_context(|| format!("{name} gives no reason; node {:?}", node_of(&pod)))?;
            ensure!(why.reason.as_deref() == Some(reason), "{name} says {why:?}");
            Ok(why.message.clone().unwrap_or_default())
        })
        .await
    }

    /// Waits until so many of the selected pods run, and so many say why they wait. Returns those.
    pub async fn settles(
        &self,
        selector: &str,
        running: usize,
        waiting: usize,
    ) -> Result<Vec<Pod>> {
        eventually(async || {
            let mut pods = self.pods(selector).await?;
            let run = pods.iter().filter(|pod| phase(pod) == "Running").count();
            pods.retain(|pod| why_unscheduled(pod).is_some());
            let wait = pods.len();
            ensure!((run, wait) == (running, waiting), "of {selector}, {run} run and {wait} wait");
            Ok(pods)
        })
        .await
    }

    /// Waits until so many pods of a batch/v1 Job run, and returns their names.
    pub async fn running_in(&self, job: &str, count: usize) -> Result<Vec<String>> {
        eventually(async || {
            let pods = self.pods(&format!("job-name={job}")).await?;
            let running = pods.iter().filter(|pod| phase(pod) == "Running" && !is_terminating(pod));
            let names: Vec<_> = running.map(ResourceExt::name_any).collect();
            ensure!(names.len() == count, "{} pods of {job} run", names.len());
            Ok(names)
        })
        .await
    }

    /// Waits until so many pods of a batch/v1 Job run, and has `count` of them succeed.
    pub async fn succeed(&self, job: &str, running: usize, count: usize) -> Result<()> {
        for pod in &self.running_in(job, running).await?[..count] {
            self.kubelet.end(pod, "Succeeded").await?;
        }
        Ok(())
    }

    /// Waits until the group's condition Reserved passes the test, and returns its message.
    pub async fn group_says(
        &self,
        name: &str,
        test: impl Fn(&Condition) -> bool,
    ) -> Result<String> {
        eventually(async || {
            let status = self.api::<PlacementGroup>().get(name).await?.status;
            message(&status.unwrap_or_default().conditions, "Reserved", &test)
        })
        .await
    }

    /// Waits until the job's condition Complete passes the test, and returns its message.
    pub async fn job_says(&self, name: &str, test: impl Fn(&Condition) -> bool) -> Result<String> {
        eventually(async || {
            let status = self.api::<DagJob>().get(name).await?.status;
            message(&status.unwrap_or_default().conditions, "Complete", &test)
        })
        .await
    }

    /// Waits until the job gives this reason for waiting, and returns its message. Its end is an error.
    pub async fn job_waits(&self, name: &str, reason: &str) -> Result<String> {
        let outcome = eventually(async || {
            let DagJobStatus { phase, conditions, .. } =
                self.api::<DagJob>().get(name).await?.status.unwrap_or_default();
            let found = message(&conditions, "Complete", |complete| complete.reason == reason);
            let has_ended = matches!(phase, JobPhase::Succeeded | JobPhase::Failed);
            if has_ended { Ok(found) } else { found.map(Ok) }
        });
        outcome.await?.with_context(|| format!("job {name} has ended"))
    }

    /// Waits until the job's condition of this type is True, and returns its message.
    pub async fn job_ends(&self, name: &str, kind: &str) -> Result<String> {
        eventually(async || {
            let status = self.api::<DagJob>().get(name).await?.status;
            message(&status.unwrap_or_default().conditions, kind, is_true)
        })
        .await
    }

    /// Waits until the queue's status shows so many CPUs in use, and returns that status.
    pub async fn queue_uses(&self, name: &str, cpus: &str) -> Result<QueueStatus> {
        eventually(async || {
            let status = Api::<Queue>::all(self.client()).get(name).await?.status;
            let status = status.with_context(|| format!("queue {name} has no status"))?;
            let used = status.usage.iter().filter_map(|usage| usage.resources.get("cpu"));
            let used: Vec<_> = used.map(|cpus| &*cpus.0).filter(|&cpus| cpus != "0").collect();
            ensure!(used == [cpus] || used.is_empty() && cpus == "0", "{name} has {status:?}");
            Ok(status)
        })
        .await
    }
}

/// A stage whose tasks run until the test ends them, and have no retry to spare.
pub fn endless(name: &str, tasks: usize, more: Value) -> Value {
    Manifest(stage(name, tasks, "1h", json!([]))).with(json!({"retries": 0})).with(more).0
}

/// The same stage, confined to this node.
pub fn only_on(node: &str, mut stage: Value) -> Value {
    stage["template"]["spec"]["nodeSelector"] = json!({HOSTNAME: node});
    stage
}

pub fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

pub fn is_true(condition: &Condition) -> bool {
    condition.status == "True"
}

fn message(all: &[Condition], kind: &str, test: impl Fn(&Condition) -> bool) -> Result<String> {
    let found = all.iter().find(|condition| condition.type_ == kind && test(condition));
    Ok(found.with_context(|| format!("the conditions are {all:#?}"))?.message.clone())
}

/// Asserts that a text has every one of these parts.
#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from {text:?}");
    }
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Scene {
    /// The test runner shows this only if the test failed.
    fn drop(&mut self) {
        eprintln!("{}", self.logs());
    }
}
