//! DagJobs on the real API server with simulated nodes: the delay between stages, and the cost of long and large jobs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth::api::{DagJob, JobPhase};
use berth_e2e::inspect::phase;
use berth_e2e::manifest::{Manifest, cpu, dag_job, nodes, stage};
use berth_e2e::{Berth, Cluster, DEADLINE, Kubelet, RESULT, Usage, until_interrupted};
use clap::Parser;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

/// Long enough for one step's writes to be over before the next is timed.
const TASK_RUNTIME: Duration = Duration::from_millis(100);

/// Measures DagJobs on a fresh control plane
#[derive(Parser)]
struct Options {
    /// How many steps from a parent to its child are timed
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..1000))]
    steps: u16,
    /// How many tasks the large job's first stage has
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u16).range(1..=20_000))]
    tasks: u16,
    /// How many stages the longer of two chains has, whose CPU time is compared. The other has a tenth
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(10..=1000))]
    stages: u16,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    until_interrupted(async {
        time_a_chain(options.steps.into()).await?;
        compare_chains(options.stages.into()).await?;
        run_a_large_job(options.tasks.into()).await
    })
    .await
}

fn chain(length: usize, runtime: &str) -> Manifest {
    let stages = (0..length).map(|step| {
        let needs = step.checked_sub(1).map(|parent| json!({"stage": format!("s{parent}")}));
        stage(&format!("s{step}"), 1, runtime, json!(needs.as_slice()))
    });
    dag_job("chain", json!({"stages": stages.collect_vec()}))
}

/// Berth's CPU time from the creation of a chain of instant tasks to its end, each on a fresh cluster.
async fn compare_chains(longer: usize) -> Result<()> {
    println!("Berth's CPU time for a chain:");
    for length in [longer / 10, longer] {
        let cluster = Cluster::start().await?;
        cluster.create(nodes(4, cpu(8))).await?;
        let (_kubelet, berth) = (Kubelet::start(&cluster), Berth::start(&cluster).await?);
        let before = Usage::of(berth.process.id())?.cpu;
        cluster.create([chain(length, "0s")]).await?;
        cluster
            .kubectl(["wait", "--for=condition=Complete", "dagjob/chain", "--timeout=20m"])
            .await?;
        println!("  of {length} stages: {:.2?}", Usage::of(berth.process.id())?.cpu - before);
    }
    Ok(())
}

/// From before the request that ends a pod, to when a watch shows its child bound.
async fn time_a_chain(steps: usize) -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.create(nodes(100, cpu(8))).await?;
    let _berth = Berth::start(&cluster).await?;
    let pods = cluster.api::<Pod>();
    let mut bound = watcher(pods.clone(), watcher::Config::default().fields("spec.nodeName!="))
        .applied_objects()
        .boxed();
    cluster.create([chain(steps + 1, "1h")]).await?;
    let (mut delays, mut ended) = (Vec::new(), None::<Instant>);
    while delays.len() < steps {
        let pod = timeout(DEADLINE, bound.try_next()).await??.context("the watch ended")?;
        if phase(&pod) == "Pending" {
            delays.extend(ended.map(|ended| ended.elapsed()));
            sleep(TASK_RUNTIME).await;
            ended = Some(Instant::now());
            let patch = Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
            pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await?;
        }
    }
    delays.sort();
    println!("From a parent's end to its child's binding, {steps} times:");
    println!("  median {:.0?}, slowest {:.0?}", delays[steps / 2], delays[steps - 1]);
    Ok(())
}

async fn run_a_large_job(tasks: usize) -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.create(nodes(25, cpu(8))).await?;
    let (_kubelet, berth) = (Kubelet::start(&cluster), Berth::launch_verbose(&cluster)?);
    let result =
        json!({"template": {"metadata": {"annotations": {RESULT: r#"{"bytes": 1048576}"#}}}});
    let map = Manifest(stage("map", tasks, "0s", json!([]))).with(result).0;
    let started = Instant::now();
    cluster
        .create([dag_job(
            "large",
            json!({"stages": [map, stage("sum", 1, "0s", json!([{"stage": "map"}]))]}),
        )])
        .await?;
    let (mut largest, mut progress) = (0, (0, started));
    loop {
        sleep(Duration::from_secs(1)).await;
        let job = cluster.api::<DagJob>().get("large").await?;
        largest = largest.max(json!(job).to_string().len());
        let status = job.status.unwrap_or_default();
        let done = status.stages.iter().map(|stage| stage.succeeded).sum();
        progress = if done > progress.0 { (done, Instant::now()) } else { progress };
        ensure!(progress.1.elapsed() < DEADLINE, "the job stalled: {:?}", status.conditions);
        if status.phase == JobPhase::Succeeded {
            break;
        }
    }
    let elapsed = started.elapsed();
    let (writes, pods) = await_quiet(&cluster, &berth).await?;
    let stored: Value = serde_json::from_str(
        &cluster.kubectl(["get", "pods,configmaps", "--show-managed-fields", "-o", "json"]).await?,
    )?;
    let sizes =
        stored["items"].as_array().into_iter().flatten().map(|object| object.to_string().len());
    let memory = procfs::process::Process::new(berth.process.id().try_into()?)?
        .status()?
        .vmhwm
        .context("Berth has ended")?;
    println!("A job of {tasks} tasks and one that reads all their results, on 200 slots:");
    println!(
        "  {elapsed:.0?}, {:.2} writes a task, {pods} pods left",
        writes as f64 / (tasks + 1) as f64
    );
    println!(
        "  largest object {} KiB, Berth's peak memory {} MiB",
        sizes.fold(largest, usize::max) / 1024,
        memory / 1024
    );
    Ok(())
}

/// Events and deletions trail the job's end. Returns Berth's writes, and the pods that stay.
async fn await_quiet(cluster: &Cluster, berth: &Berth) -> Result<(usize, usize)> {
    let count = || berth.process.log().lines().filter(|line| line.contains(" /api")).count();
    let mut writes = 0;
    while count() > writes {
        writes = count();
        sleep(Duration::from_secs(2)).await;
    }
    Ok((writes, cluster.api::<Pod>().list_metadata(&Default::default()).await?.items.len()))
}
