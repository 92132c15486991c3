//! One contender's run.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_e2e::{BoundPods, Cluster, Process};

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
    let mut bound_pods = BoundPods::watch(&cluster).await?;

    let launched = Instant::now();
    let process = contender.launch(&cluster, workload)?;
    bound_pods.reach(workload.pods.get()).await.with_context(|| cluster.logs())?;
    read_figures(&process, launched.elapsed())
}

fn read_figures(process: &Process, elapsed: Duration) -> Result<Figures> {
    let process = procfs::process::Process::new(process.id().try_into()?)?;
    let stat = process.stat()?;
    let cpu_seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    let peak_memory_kib = process.status()?.vmhwm.context("the contender has ended")?;
    Ok(Figures { elapsed, cpu: Duration::from_secs_f64(cpu_seconds), peak_memory_kib })
}
