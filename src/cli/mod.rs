//! The `berth` command.

mod drill;
mod extender;
mod flags;
mod guard;
mod probes;
mod run;
mod simulate;

use std::io::Write;

use clap::{Parser, Subcommand};

/// A Kubernetes scheduler for batch and ML work: gangs, queues and DAG jobs.
#[derive(Parser)]
#[command(name = "berth", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator and scheduler, on the cluster that kubectl would use or the one it runs in.
    Run(Box<run::Options>),
    /// Replay manifests, a job log, a workflow or today's cluster under a virtual clock, and report the waits.
    Simulate(simulate::Options),
    /// A fault drill: kill one task of a DagJob, or have the job treat a node as lost. It uses no retry.
    Kill(drill::Kill),
    /// Run a failed DagJob's failed and skipped tasks again, and keep what succeeded.
    Retry(drill::Job),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`.
    Crds,
    /// Remove the guard's placeholders and taints, after Berth has been stopped for good.
    Unguard(guard::Unguard),
    /// Wait for SIGTERM. It is what a placeholder runs.
    #[command(hide = true)]
    Hold,
}

impl Cli {
    pub fn execute(self) -> anyhow::Result<()> {
        match self.command {
            Command::Run(options) => run::run(*options),
            Command::Simulate(options) => simulate::simulate(options),
            Command::Kill(options) => drill::kill(options),
            Command::Retry(job) => drill::retry(job),
            Command::Unguard(options) => guard::unguard(options),
            Command::Hold => guard::hold(),
            Command::Crds => {
                let yaml = serde_saphyr::to_string_multiple(&crate::api::crds())?;
                Ok(std::io::stdout().write_all(yaml.as_bytes())?)
            }
        }
    }
}
