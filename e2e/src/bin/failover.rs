//! Times a standby's first binding, from a signal to the leader.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_e2e::manifest::{cpu, nodes, pod, pods};
use berth_e2e::{Berth, Cluster, DEADLINE, until_interrupted};
use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::wait::await_condition;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

/// Times a standby's first binding, from a signal to the leader
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// How many pods run already
    #[arg(long, default_value_t = 2000)]
    pods: usize,
    /// How often each signal is sent
    #[arg(long, default_value_t = 5)]
    rounds: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    until_interrupted(run(Options::parse())).await
}

async fn run(options: Options) -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.create(nodes(options.nodes, cpu(1000))).await?;
    let running = pods("running", options.pods, cpu(1)).zip((1..=options.nodes).cycle());
    let running =
        running.map(|(pod, node)| pod.with(json!({"spec": {"nodeName": format!("n{node}")}})));
    cluster.create(running).await?;

    println!("To the first binding, with {} nodes and {} pods:", options.nodes, options.pods);
    let mut leader = Berth::start(&cluster).await?;
    for (name, signal) in [("term", Signal::TERM), ("kill", Signal::KILL)] {
        let mut times = Vec::new();
        for round in 0..options.rounds {
            let standby = Berth::start(&cluster).await?;
            // So that the signal comes at different points between two renewals.
            sleep(Duration::from_millis(700) * round).await;
            times.push(time_handover(&cluster, leader, signal, &format!("{name}-{round}")).await?);
            leader = standby;
        }
        times.sort();
        let (median, worst) = times.get(times.len() / 2).zip(times.last()).context("no rounds")?;
        println!("SIG{}: median {median:.2?}, worst {worst:.2?}", name.to_uppercase());
    }
    Ok(())
}

async fn time_handover(
    cluster: &Cluster,
    mut leader: Berth,
    signal: Signal,
    name: &str,
) -> Result<Duration> {
    let sent = Instant::now();
    leader.process.signal(signal)?;
    if signal == Signal::TERM {
        // From here on it cannot be the one that binds.
        leader.process.wait_for_line("stopping").await?;
    }
    cluster.create([pod(name, cpu(1))]).await?;
    let is_bound = |pod: Option<&Pod>| pod.and_then(berth_e2e::inspect::node_of).is_some();
    timeout(DEADLINE, await_condition(cluster.api(), name, is_bound)).await??;
    Ok(sent.elapsed())
}
