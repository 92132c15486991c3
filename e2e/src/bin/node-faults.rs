//! How much of a year a large gang keeps as useful work, under the faults of the InfiniteHBD trace.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use berth_e2e::manifest::{Manifest, claim_spec, dag_job, gpus, node, pod_spec, storage_class};
use berth_e2e::simulation::{self, figure};
use clap::Parser;
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

const NODES: usize = 400;
const GANG: usize = 352;
const DAYS: f64 = 349.0;
const DAY: f64 = 86_400.0;

/// Simulates a gang of 352 on 400 nodes for 349 days, with a checkpoint every 30 minutes
#[derive(Parser)]
struct Options {
    /// The trace as JSON, with node_id, event_time in days, and event_type
    trace: PathBuf,
    /// Decides which of the trace's nodes the gang starts on
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Deserialize)]
struct Event {
    node_id: String,
    event_time: f64,
    event_type: String,
}

fn main() -> Result<()> {
    let Options { trace, seed } = Options::parse();
    let mut faults = periods_by_node(serde_json::from_slice(&fs::read(trace)?)?);
    ensure!(faults.len() <= NODES, "the trace has more than {NODES} nodes");
    faults.resize(NODES, String::new());
    fastrand::Rng::with_seed(seed).shuffle(&mut faults);

    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header([
        "the gang",
        "ends on day",
        "because of",
        "useful",
    ]);
    // Without spare nodes, every retry is on the same nodes. On a node that is down, it uses no retry.
    for (rule, nodes, fault) in [
        ("retries elsewhere", NODES, "failing"),
        ("retries on the same nodes", GANG, "failing"),
        ("waits until its nodes are mended", GANG, "down"),
    ] {
        let nodes = faults[..nodes].iter().enumerate().map(|(index, periods)| {
            node(&format!("n{index}"), gpus(8)).annotation(&format!("berth.dev/{fault}"), periods)
        });
        let report = simulation::report(nodes.chain(training()).map(|own| own.0))?;
        let useful = figure(&report["total"]["usefulSeconds"])? / (GANG as f64 * DAYS * DAY);
        table.add_row([
            rule.into(),
            format!("{:.1}", figure(&report["durationSeconds"])? / DAY),
            cause_of_end(&report).into(),
            format!("{:.2}%", 100.0 * useful),
        ]);
    }
    println!("{table}");
    Ok(())
}

fn cause_of_end(report: &Value) -> &str {
    report["unfinished"][0]["reason"].as_str().unwrap_or("success")
}

/// For each node, the periods in which it has at least one fault.
fn periods_by_node(mut events: Vec<Event>) -> Vec<String> {
    events.sort_by(|a, b| a.event_time.total_cmp(&b.event_time));
    let mut nodes: BTreeMap<String, (Vec<u64>, Vec<u64>)> = BTreeMap::new();
    for event in events {
        let (starts, ends) = nodes.entry(event.node_id).or_default();
        let times = if event.event_type == "fault_start" { starts } else { ends };
        times.push((event.event_time * DAY) as u64);
    }
    let periods = nodes.into_values().map(|(starts, ends)| {
        let ends = ends.into_iter().chain(std::iter::repeat((DAYS * DAY) as u64));
        let lasting = starts.into_iter().zip(ends).filter(|(start, end)| start < end);
        lasting.map(|(start, end)| format!("{start}s/{end}s")).join(",")
    });
    periods.collect()
}

/// It has more work than time, and so runs until its deadline.
fn training() -> [Manifest; 3] {
    let stage = json!({
        "name": "train",
        "tasks": GANG,
        "gang": {},
        "retries": 20,
        "retriesResetAfter": "1h",
        "checkpoint": {"claimName": "saves", "interval": "30m"},
        "template": {"spec": pod_spec(gpus(8))},
    });
    let job = dag_job("year", json!({"deadline": format!("{}h", DAYS * 24.0), "stages": [stage]}));
    let mut claim = claim_spec("shared", "1Gi");
    claim["accessModes"] = json!(["ReadWriteMany"]);
    [
        storage_class("shared", "example.com/nfs").with(json!({"volumeBindingMode": "Immediate"})),
        Manifest::of("v1", "PersistentVolumeClaim", "saves", json!({"spec": claim})),
        job.annotation("berth.dev/run-time", "1000d"),
    ]
}
