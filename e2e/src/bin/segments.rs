//! How long a large gang in segments takes to place, on the network of Alibaba's Lingjun cluster.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth::control::Settings;
use berth::engine::Time;
use berth::sim::Cluster;
use berth::translate::objects::Kind;
use berth_e2e::manifest::{Manifest, gpus, group, namespace, node, pod};
use clap::Parser;
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;

const DRAWS: u64 = 20;

/// Times the placement of 256 nodes in segments of 4, with a random part of the hosts full
#[derive(Parser)]
struct Options {
    /// The topology as CSV, with the columns PSW and ASW
    topology: PathBuf,
}

/// Its switches: the upper one, and the one next to it.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
struct Host {
    psw: String,
    asw: String,
}

fn main() -> Result<()> {
    let hosts: Vec<Host> =
        csv::Reader::from_path(Options::parse().topology)?.deserialize().try_collect()?;
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header([
        "hosts full",
        "placed",
        "refused",
        "median",
        "worst",
    ]);
    for percent in [0, 50, 60] {
        let draws = (0..DRAWS)
            .map(|seed| decide(&hosts, hosts.len() * percent / 100, seed))
            .sorted()
            .collect_vec();
        let placed = draws.iter().filter(|(_, is_placed)| *is_placed).count();
        table.add_row([
            format!("{percent}%"),
            placed.to_string(),
            (draws.len() - placed).to_string(),
            format!("{:.0?}", draws[draws.len() / 2].0),
            format!("{:.0?}", draws[draws.len() - 1].0),
        ]);
    }
    println!("{table}");
    Ok(())
}

/// The time from the group's creation until its status has its nodes or a reason, and whether it was placed.
fn decide(hosts: &[Host], full: usize, seed: u64) -> (Duration, bool) {
    let mut cluster = Cluster::new(Settings { advises: false, ..Settings::default() }, Time(0));
    let mut create = |kind, Manifest(object)| cluster.store.create(kind, object, Time(0));
    create(Kind::Namespace, namespace("default"));
    for (index, Host { psw, asw }) in hosts.iter().enumerate() {
        let host = node(&format!("n{index}"), gpus(8));
        create(Kind::Node, host.label("block", psw).label("rack", &format!("{psw}-{asw}")));
    }
    for index in fastrand::Rng::with_seed(seed).choose_multiple(0..hosts.len(), full) {
        let on_node = json!({"spec": {"nodeName": format!("n{index}")}});
        create(Kind::Pod, pod(&format!("p{index}"), gpus(8)).with(on_node));
    }
    cluster.run_until(Time(10_000));

    let spec = json!({
        "topology": {"preferred": ["block"], "segment": {"size": 4, "required": "rack"}},
        "bundles": [{"name": "w", "count": 256, "resources": gpus(8)}],
    });
    let start = Instant::now();
    cluster.store.create(Kind::PlacementGroup, group("train", spec).0, cluster.now);
    cluster.run_until(Time(13_000));
    let time = start.elapsed();
    let is_placed =
        cluster.store.list(Kind::PlacementGroup).all(|own| own["status"]["phase"] == "Reserved");
    (time, is_placed)
}
