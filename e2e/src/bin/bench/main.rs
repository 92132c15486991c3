//! Times each contender from its launch to the last binding, on a fresh control plane.

mod bare_client;
mod contender;
mod measure;
mod report;
mod workload;

use std::num::NonZeroUsize;

use anyhow::Result;
use berth_e2e::until_interrupted;
use clap::{Parser, ValueEnum};
use contender::Contender;
use workload::Workload;

/// Times schedulers from launch to the last binding, each on a fresh control plane
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    workload: Workload,
    /// Who runs, in this order
    #[arg(long, value_delimiter = ',', default_values_t = Contender::value_variants().to_vec())]
    contenders: Vec<Contender>,
    /// How many times each runs. Every other round goes backwards, so that a drift favours none
    #[arg(long, default_value = "4")]
    rounds: NonZeroUsize,
    /// How the benchmark starts its bare client, in a process that can be measured
    #[arg(long, hide = true)]
    be_bare_client: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Options { workload, contenders, rounds, be_bare_client } = Options::parse();
    if be_bare_client {
        return bare_client::run(workload).await;
    }
    workload.check(&contenders)?;
    until_interrupted(async {
        let mut results: Vec<_> = contenders.into_iter().map(|own| (own, Vec::new())).collect();
        let mut order: Vec<_> = results.iter_mut().collect();
        for _ in 0..rounds.get() {
            for (contender, runs) in &mut order {
                eprint!("Measuring {contender}: ");
                let figures = measure::run(*contender, workload).await?;
                eprintln!("{:.1?}", figures.elapsed);
                runs.push(figures);
            }
            order.reverse();
        }
        println!(
            "{} waiting pods and {} nodes, medians of {rounds}:",
            workload.pods, workload.nodes
        );
        println!("{}", report::table(&results, workload.pods.get()));
        Ok(())
    })
    .await
}
