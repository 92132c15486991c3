//! How much of a cluster's GPUs each scheduler gets into use, on Alibaba's GPU trace of 2023.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_e2e::inspect::why_unscheduled;
use berth_e2e::manifest::{self, Manifest};
use berth_e2e::{Berth, Cluster, eventually, until_interrupted};
use clap::Parser;
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use serde::Deserialize;
use serde_json::{Value, json};

const GPU: &str = "nvidia.com/gpu";
const WHOLE_NODE: u32 = 8;
/// How far the offers may run ahead of the scheduler.
const BATCH: usize = 500;

/// Offers shuffled pods to each scheduler, one by one, until they ask for all GPUs of the cluster
#[derive(Parser)]
struct Options {
    /// The trace's list of nodes, as CSV
    nodes: PathBuf,
    /// Its list of pods, as CSV
    pods: PathBuf,
    /// How many shuffles
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Who runs
    #[arg(long, value_delimiter = ',', default_value = "berth,kube-default,kube-most-allocated")]
    contenders: Vec<Contender>,
}

/// A node or a pod. A pod's share of a GPU counts as a whole one.
#[derive(Clone, Deserialize)]
struct Row {
    #[serde(alias = "sn")]
    name: String,
    cpu_milli: u64,
    memory_mib: u64,
    #[serde(alias = "num_gpu")]
    gpu: u32,
}

impl Row {
    fn resources(&self) -> Value {
        json!({"cpu": format!("{}m", self.cpu_milli), "memory": format!("{}Mi", self.memory_mib), GPU: self.gpu.to_string()})
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Contender {
    Berth,
    KubeDefault,
    KubeMostAllocated,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let nodes = read(&options.nodes)?.into_iter().filter(|node| node.gpu > 0).collect_vec();
    let (pods, capacity) = (read(&options.pods)?, gpus(&nodes));
    until_interrupted(async {
        let mut table = Table::new();
        table.load_style(ASCII_MARKDOWN).set_header([
            "scheduler",
            "GPUs in use",
            "by seed",
            "8-GPU pods placed",
        ]);
        for &contender in &options.contenders {
            let (mut shares, mut whole_placed, mut whole_offered) = (Vec::new(), 0, 0);
            for seed in 0..options.seeds {
                let offers = offers(pods.clone(), seed, capacity);
                let placed = place(contender, &nodes, &offers).await?;
                let whole = |pods: &[Row]| pods.iter().filter(|pod| pod.gpu == WHOLE_NODE).count();
                shares.push(100.0 * f64::from(gpus(&placed)) / f64::from(capacity));
                eprintln!(
                    "{contender:?}, seed {seed}: {} of {capacity} GPUs, {} of {} 8-GPU pods",
                    gpus(&placed),
                    whole(&placed),
                    whole(&offers)
                );
                whole_placed += whole(&placed);
                whole_offered += whole(&offers);
            }
            table.add_row([
                format!("{contender:?}"),
                format!("{:.2}%", shares.iter().sum::<f64>() / shares.len() as f64),
                shares.iter().map(|share| format!("{share:.1}")).join(" "),
                format!("{whole_placed} of {whole_offered}"),
            ]);
        }
        println!("{table}");
        Ok(())
    })
    .await
}

fn read(path: &Path) -> Result<Vec<Row>> {
    let rows = csv::Reader::from_path(path).and_then(|mut file| file.deserialize().collect());
    rows.with_context(|| format!("cannot read {}", path.display()))
}

fn gpus(rows: &[Row]) -> u32 {
    rows.iter().map(|row| row.gpu).sum()
}

fn offers(mut pods: Vec<Row>, seed: u64, capacity: u32) -> Vec<Row> {
    fastrand::Rng::with_seed(seed).shuffle(&mut pods);
    let mut offered = 0;
    let until_full = pods.into_iter().take_while_inclusive(|pod| {
        offered += pod.gpu;
        offered < capacity
    });
    until_full.collect()
}

/// No pod ends, so one that does not fit when it is offered never will, and may be deleted later.
async fn place(contender: Contender, nodes: &[Row], offers: &[Row]) -> Result<Vec<Row>> {
    let cluster = Cluster::start().await?;
    cluster.create(nodes.iter().map(|node| manifest::node(&node.name, node.resources()))).await?;
    let weights = [("cpu", 1), ("memory", 1), (GPU, 10)]
        .map(|(name, weight)| json!({"name": name, "weight": weight}));
    let fit = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated", "resources": weights}}});
    let (_scheduler, name) = match contender {
        Contender::Berth => (Berth::start(&cluster).await?.process, "berth"),
        Contender::KubeDefault => (cluster.start_kube_scheduler(&json!({}))?, "default-scheduler"),
        Contender::KubeMostAllocated => (
            cluster.start_kube_scheduler(&json!({"profiles": [{"pluginConfig": [fit]}]}))?,
            "default-scheduler",
        ),
    };
    let pod = |row: &Row| -> Manifest {
        manifest::pod(&row.name, row.resources())
            .scheduler(name)
            .with(json!({"spec": {"restartPolicy": "Always"}}))
    };
    // The first batch also waits for a scheduler that has only just started, which would take the
    // pods that it finds in order of name.
    let mut refused = Vec::new();
    let (first, rest) = offers.split_at(offers.len().min(1));
    for batch in [first].into_iter().chain(rest.chunks(BATCH)) {
        for row in batch {
            cluster.create([pod(row)]).await?;
        }
        for name in await_verdicts(&cluster).await? {
            cluster.api::<Pod>().delete(&name, &DeleteParams::default()).await?;
            refused.push(name);
        }
    }
    Ok(offers.iter().filter(|row| !refused.contains(&row.name)).cloned().collect())
}

/// Returns the pods that were not placed.
async fn await_verdicts(cluster: &Cluster) -> Result<Vec<String>> {
    eventually(async || {
        // Each list costs the API server a look at every pod.
        tokio::time::sleep(Duration::from_millis(400)).await;
        let unbound =
            cluster.api::<Pod>().list(&ListParams::default().fields("spec.nodeName=")).await?.items;
        let undecided = unbound.iter().filter(|pod| why_unscheduled(pod).is_none()).count();
        ensure!(undecided == 0, "{undecided} pods have no verdict");
        Ok(unbound.iter().map(ResourceExt::name_any).collect())
    })
    .await
}
