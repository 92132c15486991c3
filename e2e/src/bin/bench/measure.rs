//! One contender's run.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_e2e::{BoundPods, Cluster, Usage};

use crate::contender::Contender;
use crate::workload::Workload;

/// From the contender's launch to the last binding.
pub struct Figures {
    pub elapsed: Duration,
    pub usage: Usage,
}

pub async fn run(contender: Contender, workload: Workload) -> Result<Figures> {
    let cluster = Cluster::start().await?;
    cluster.create(workload.node_manifests()).await?;
    cluster.create(workload.pod_manifests(contender)).await?;
    let mut bound_pods = BoundPods::watch(&cluster).await?;

    let launched = Instant::now();
    let process = contender.launch(&cluster, workload)?;
    bound_pods.reach(workload.pods.get()).await.with_context(|| cluster.logs())?;
    Ok(Figures { elapsed: launched.elapsed(), usage: process.usage()? })
}
