//! Mixed load on a real control plane while things break, judged by a checker that reads only the API.

mod checker;
mod faults;
mod load;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, Kubelet, until_interrupted};
use checker::Checker;
use clap::Parser;
use faults::Saboteur;

/// Runs mixed load on a real control plane while things break, and checks what Berth does
#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// From the end of one fault to the next
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    pause: Duration,
    /// How many pieces of work are in the cluster at once
    #[arg(long, default_value_t = 24)]
    work: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    until_interrupted(run(Options::parse())).await
}

async fn run(Options { duration, pause, work }: Options) -> Result<()> {
    let mut cluster = Cluster::start().await?;
    let (_kubelet, _controllers) = (Kubelet::start(&cluster), cluster.start_controller_manager()?);
    cluster.create(load::setting()).await?;
    let client = cluster.client();
    let mut checker = Checker::new(client.clone());
    let mut saboteur = Saboteur::start(&mut cluster, pause).await?;

    let start = Instant::now();
    let faults = async {
        // The process whose memory is read must have been at work for a while, and must last.
        saboteur.until(start + duration / 5, faults::ON_REPLICAS).await?;
        saboteur.until(start + duration / 4, faults::ON_ONE_PROCESS).await?;
        let early = saboteur.private_kib()?;
        saboteur.until(start + duration, faults::ON_ONE_PROCESS).await?;
        Ok((early, saboteur.private_kib()?))
    };
    let both = async { tokio::try_join!(faults, load::run(&client, work, start + duration)) };
    let outcome = tokio::select! {
        outcome = both => outcome,
        breach = checker.until_breach() => Err(breach),
    };
    let ((early, late), finished) = outcome.with_context(|| saboteur.cluster.logs())?;
    checker.nothing_is_left().await?;

    println!("Faults: {:?}", saboteur.counts);
    println!("Work, all of which finished: {finished:?}");
    println!("Snapshots: {}, of which overbooked: {}", checker.snapshots, checker.overbooked);
    ensure!(checker.snapshots > 0, "the checker never saw the cluster");
    println!(
        "Berth's memory: {early} KiB after a quarter of the time, {late} KiB at the end ({:+.1}%)",
        100. * (late as f64 / early as f64 - 1.)
    );
    Ok(())
}
