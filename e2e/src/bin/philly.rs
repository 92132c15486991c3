//! Whether sharing pays: the tenants of Microsoft's Philly trace on one cluster, and each on its own.

use std::collections::BTreeMap;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_e2e::simulation::{self, figure};
use clap::Parser;
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use itertools::Itertools;
use k8s_openapi::jiff::civil::DateTime;
use serde::Deserialize;
use serde_json::{Value, json};

const GPU: &str = "nvidia.com/gpu";
const GPUS_PER_NODE: u64 = 8;
const DAY: u64 = 86_400;
/// The four weeks that are replayed, in seconds from the trace's first job.
const PERIOD: std::ops::Range<u64> = 56 * DAY..84 * DAY;
const LONGEST_RUN: u64 = 7 * DAY;
/// Tenants that use fewer GPUs on average are left out.
const LEAST_MEAN_DEMAND: f64 = 4.0;
/// A tenant is guaranteed so many times its mean demand, or else its largest job.
const HEADROOM: f64 = 1.1;

/// Simulates four weeks of the trace, and compares each tenant's mean wait with that on a cluster of its own
#[derive(Parser)]
struct Options {
    /// The trace as CSV, with the columns timestamp, duration, num_gpus and cluster
    trace: PathBuf,
}

#[derive(Deserialize)]
struct Row {
    timestamp: String,
    duration: f64,
    num_gpus: u64,
    cluster: String,
}

struct Job {
    submitted: u64,
    seconds: u64,
    /// A job larger than a node takes whole nodes.
    gpus: u64,
}

struct Tenant {
    name: String,
    jobs: Vec<Job>,
    nodes: u64,
}

fn main() -> Result<()> {
    let tenants = read(&Options::parse().trace)?;
    let shared = simulate(&tenants)?;
    let wait = |report: &Value, tenant: &Tenant| {
        figure(&report["queues"][&tenant.name]["meanWaitSeconds"])
    };
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header([
        "tenant",
        "jobs",
        "GPUs",
        "mean wait alone, s",
        "mean wait shared, s",
    ]);
    for tenant in &tenants {
        let alone = wait(&simulate(std::slice::from_ref(tenant))?, tenant)?;
        table.add_row([
            tenant.name.clone(),
            tenant.jobs.len().to_string(),
            (tenant.nodes * GPUS_PER_NODE).to_string(),
            format!("{alone:.0}"),
            format!("{:.0}", wait(&shared, tenant)?),
        ]);
    }
    let gpus = GPUS_PER_NODE * tenants.iter().map(|tenant| tenant.nodes).sum::<u64>();
    let held = figure(&shared["total"]["utilisation"][GPU])?
        * figure(&shared["durationSeconds"])?
        * gpus as f64;
    let useful = tenants.iter().map(|tenant| gpu_seconds(&tenant.jobs)).sum::<f64>();
    println!("{table}");
    println!(
        "{} preemptions lose {:.2}% of the GPU time that is held.",
        shared["total"]["preemptions"],
        100.0 * (held - useful) / held
    );
    Ok(())
}

fn gpu_seconds(jobs: &[Job]) -> f64 {
    jobs.iter().map(|job| job.gpus * job.seconds).sum::<u64>() as f64
}

fn read(path: &Path) -> Result<Vec<Tenant>> {
    let rows: Vec<Row> = csv::Reader::from_path(path)?.deserialize().try_collect()?;
    let times: Vec<DateTime> = rows.iter().map(|row| row.timestamp.parse()).try_collect()?;
    let first = *times.iter().min().context("the trace is empty")?;
    let mut by_tenant: BTreeMap<_, Vec<Job>> = BTreeMap::new();
    for (row, time) in rows.iter().zip(times).sorted_by_key(|(_, time)| *time) {
        let since = time.duration_since(first).as_secs().unsigned_abs();
        if PERIOD.contains(&since) && row.num_gpus > 0 && row.duration >= 1.0 {
            let gpus = if row.num_gpus > GPUS_PER_NODE {
                row.num_gpus.next_multiple_of(GPUS_PER_NODE)
            } else {
                row.num_gpus
            };
            let job = Job {
                submitted: since - PERIOD.start,
                seconds: LONGEST_RUN.min(row.duration as u64),
                gpus,
            };
            by_tenant.entry(&row.cluster).or_default().push(job);
        }
    }
    let tenants = by_tenant.into_iter().filter_map(|(name, jobs)| {
        let demand = gpu_seconds(&jobs) / (PERIOD.end - PERIOD.start) as f64;
        let gpus =
            jobs.iter().map(|job| job.gpus).fold((HEADROOM * demand).ceil() as u64, u64::max);
        (demand >= LEAST_MEAN_DEMAND).then(|| Tenant {
            name: format!("t{name}"),
            jobs,
            nodes: gpus.div_ceil(GPUS_PER_NODE),
        })
    });
    Ok(tenants.collect())
}

fn objects_of(tenant: &Tenant) -> impl Iterator<Item = Value> {
    let name = &tenant.name;
    let nodes = (0..tenant.nodes).map(move |index| {
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("{name}-{index}")}, "status": {"capacity": {GPU: GPUS_PER_NODE}}})
    });
    let quotas = json!([{"guaranteed": {GPU: tenant.nodes * GPUS_PER_NODE}}]);
    let queue = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": {"quotas": quotas}});
    let jobs = tenant.jobs.iter().enumerate().map(move |(index, job)| {
        let (id, pods) = (format!("{name}-{index}"), job.gpus.div_ceil(GPUS_PER_NODE));
        let mut metadata = json!({"labels": {"berth.dev/queue": name}, "annotations": {"berth.dev/run-time": format!("{}s", job.seconds)}});
        if pods > 1 {
            metadata["labels"]["berth.dev/group"] = id.as_str().into();
            metadata["annotations"]["berth.dev/group-size"] = pods.to_string().into();
        }
        let containers = json!([{"name": "main", "image": "none", "resources": {"limits": {GPU: job.gpus / pods}}}]);
        let template = json!({"metadata": metadata, "spec": {"schedulerName": "berth", "restartPolicy": "Never", "containers": containers}});
        json!({
            "apiVersion": "batch/v1", "kind": "Job",
            "metadata": {"name": id, "annotations": {"berth.dev/submit-time": format!("{}s", job.submitted)}},
            "spec": {"parallelism": pods, "completions": pods, "template": template},
        })
    });
    nodes.chain([queue]).chain(jobs)
}

/// The report for these tenants on the sum of their nodes.
fn simulate(tenants: &[Tenant]) -> Result<Value> {
    let report = simulation::report(tenants.iter().flat_map(objects_of))?;
    ensure!(
        report["total"]["finished"] == report["total"]["submitted"],
        "some work did not finish: {}",
        report["total"]
    );
    Ok(report)
}
