//! One contender's run.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_e2e::{BoundPods, Cluster, Usage};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};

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
    if workload.with_devices {
        cluster.create(workload.device_manifests()).await?;
        make_claims(&cluster, workload.pods.get()).await?;
    }
    let mut bound_pods = BoundPods::watch(&cluster).await?;

    let launched = Instant::now();
    let process = contender.launch(&cluster, workload)?;
    bound_pods.reach(workload.pods.get()).await.with_context(|| cluster.logs())?;
    Ok(Figures { elapsed: launched.elapsed(), usage: process.usage()? })
}

/// Runs the controller until every pod has its claim, so that it takes no CPU from the contender.
async fn make_claims(cluster: &Cluster, count: usize) -> Result<()> {
    let _controllers = cluster.start_controller_manager()?;
    let mut pods =
        watcher(cluster.api::<Pod>(), watcher::Config::default()).applied_objects().boxed();
    let mut served = BTreeSet::new();
    while served.len() < count {
        let pod = pods.try_next().await?.context("the watch has ended")?;
        if pod.status.as_ref().is_some_and(|own| own.resource_claim_statuses.is_some()) {
            served.insert(pod.name_any());
        }
    }
    Ok(())
}
