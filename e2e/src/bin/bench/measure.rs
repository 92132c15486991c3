//! One contender's run.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_e2e::{Cluster, DEADLINE, Process};
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::time::timeout;

use crate::contender::Contender;
use crate::workload::Workload;

/// From the contender's launch to the last binding.
pub struct Figures {
    pub elapsed: Duration,
    pub cpu: Duration,
    pub peak_memory_kib: u64,
}

pub async fn run(contender: Contender, workload: Workload) -> Result<Figures> {
    let cluster = Cluster::start().await?;
    cluster.create(workload.node_manifests()).await?;
    cluster.create(workload.pod_manifests(contender)).await?;
    let bound_pods = watch_bound_pods(&cluster).await?;

    let launched = Instant::now();
    let process = contender.launch(&cluster, workload)?;
    await_distinct(bound_pods, workload.pods.get()).await.with_context(|| cluster.logs())?;
    read_figures(&process, launched.elapsed())
}

/// The names of pods as they are bound. It shares the machine with the contender, so it asks only
/// for metadata, and has done its first list when it returns.
async fn watch_bound_pods(cluster: &Cluster) -> Result<impl Stream<Item = String> + Unpin> {
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut changes = watcher(cluster.api::<PartialObjectMeta<Pod>>(), bound).boxed();
    while !matches!(changes.try_next().await?, Some(watcher::Event::InitDone)) {}
    let pods = changes.default_backoff().applied_objects();
    Ok(pods.filter_map(async |pod| Some(pod.ok()?.name_any())).boxed())
}

async fn await_distinct(mut pods: impl Stream<Item = String> + Unpin, count: usize) -> Result<()> {
    let mut seen = HashSet::new();
    while seen.len() < count {
        let next = timeout(DEADLINE, pods.next()).await.ok().flatten();
        seen.insert(next.with_context(|| format!("it stalled at {} of {count} pods", seen.len()))?);
    }
    Ok(())
}

fn read_figures(process: &Process, elapsed: Duration) -> Result<Figures> {
    let process = procfs::process::Process::new(process.id().try_into()?)?;
    let stat = process.stat()?;
    let cpu_seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    let peak_memory_kib = process.status()?.vmhwm.context("the contender has ended")?;
    Ok(Figures { elapsed, cpu: Duration::from_secs_f64(cpu_seconds), peak_memory_kib })
}
