//! Times a simulation, and then ones with ten times as much, each in a process of its own.

use std::env::current_exe;
use std::process::Command;
use std::time::Duration;
use std::time::Instant;

use anyhow::{Result, ensure};
use berth::control::Settings;
use berth::sim::fields::RUN_TIME;
use berth::sim::input::{Assumptions, Inputs, Source};
use berth::sim::replay;
use berth_e2e::Usage;
use berth_e2e::manifest::{Manifest, cpu, dag_job, group, nodes, pod, pod_spec, queue};
use clap::Parser;
use itertools::Itertools;
use serde_json::{Value, json};

const WHAT: [&str; 5] = ["nodes", "pods", "queues", "groups", "tasks"];
const ALL: &str = "everything";
const TASKS_IN_A_STAGE: usize = 50;

/// Times a simulation, and then ones with ten times as much of one thing, and of everything
#[derive(Parser)]
struct Options {
    /// The nodes, pods, queues, groups and tasks of the small one
    #[arg(long, value_delimiter = ',', default_value = "1000,10000,100,1000,10000")]
    counts: Vec<usize>,
    /// Run only that one, and print its seconds and its peak KiB
    #[arg(long)]
    once: bool,
}

fn main() -> Result<()> {
    let Options { counts, once } = Options::parse();
    let Ok(counts) = <[usize; 5]>::try_from(counts) else { anyhow::bail!("give five counts") };
    ensure!(!counts.contains(&0), "no count may be 0");
    if once {
        println!("{}", json!(simulate(counts)?));
        return Ok(());
    }
    // A short run varies most, so the small one is repeated between the large ones.
    let (mut small_runs, mut large_runs) = (vec![in_a_process(counts)?], Vec::new());
    for grown in WHAT.into_iter().chain([ALL]) {
        let factor = |index: usize| if [WHAT[index], ALL].contains(&grown) { 10 } else { 1 };
        let large = in_a_process(std::array::from_fn(|index| counts[index] * factor(index)))?;
        large_runs.push((grown, large));
        small_runs.push(in_a_process(counts)?);
    }
    small_runs.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (time, memory) = small_runs[small_runs.len() / 2];
    let small = counts.iter().zip(WHAT).map(|(count, what)| format!("{count} {what}")).join(", ");
    println!("A simulation of {small}: {time:.1} s, {:.0} MiB", memory / 1024.);
    for (grown, large) in large_runs {
        let (time, memory) = (large.0 / time, large.1 / memory);
        println!("  ten times {grown}: {time:.1} times the time, {memory:.1} times the memory");
    }
    Ok(())
}

fn in_a_process(counts: [usize; 5]) -> Result<(f64, f64)> {
    let counts = format!("--counts={}", counts.iter().join(","));
    let output = Command::new(current_exe()?).args(["--once", &counts]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn simulate(counts: [usize; 5]) -> Result<(f64, u64)> {
    let text = manifests(counts).map(|manifest| manifest.0).join("\n---\n");
    let source = Source { name: "scale".into(), text };
    let mut inputs = Inputs::new(Assumptions::default());
    inputs.add_file(&source)?;
    let scenario = inputs.into_scenario()?;
    let (began, size, mut ended) = (Instant::now(), scenario.size(), 0);
    let _history = replay(scenario, Settings::default(), Duration::ZERO, |count, _| ended = count);
    let seconds = began.elapsed().as_secs_f64();
    ensure!(ended == size, "only {ended} of {size} pieces of work ended");
    Ok((seconds, Usage::of(std::process::id())?.peak_kib))
}

/// All work comes at once, and asks for several times what the nodes have.
fn manifests(
    [node_count, pods, queues, groups, tasks]: [usize; 5],
) -> impl Iterator<Item = Manifest> {
    let queue_of = move |index: usize| format!("q{}", index % queues);
    let run_time = |index: usize| format!("{}s", 60 + index * 37 % 541);
    let size = |index: usize| cpu(1 << (index % 3));
    let pods = (0..pods).map(move |index| {
        let pod = pod(&format!("p{index}"), size(index));
        pod.in_queue(&queue_of(index)).annotation(RUN_TIME, &run_time(index))
    });
    let groups = (0..groups).map(move |index| {
        let bundles = json!([{"name": "w", "count": 4, "resources": size(index)}]);
        let spec = json!({"queue": queue_of(index), "bundles": bundles});
        group(&format!("g{index}"), spec).annotation(RUN_TIME, &run_time(index))
    });
    let jobs = (0..tasks.div_ceil(2 * TASKS_IN_A_STAGE)).map(move |index| {
        let metadata = json!({"annotations": {RUN_TIME: run_time(index)}});
        let template = json!({"metadata": metadata, "spec": pod_spec(size(index))});
        let stage = |name: &str, needs: Value| json!({"name": name, "tasks": TASKS_IN_A_STAGE, "needs": needs, "template": template});
        let stages = [stage("map", json!([])), stage("reduce", json!([{"stage": "map"}]))];
        dag_job(&format!("j{index}"), json!({"queue": queue_of(index), "stages": stages}))
    });
    let queues = (0..queues).map(move |index| queue(&queue_of(index), json!({})));
    nodes(node_count, cpu(16)).chain(queues).chain(pods).chain(groups).chain(jobs)
}
