//! The `berth` command, which is also `kubectl berth`.

mod answer;
mod connection;
mod dag;
mod drill;
mod extender;
mod files;
mod flags;
mod guard;
mod listen;
mod listings;
mod logging;
mod logs;
mod nodes;
mod output;
mod probes;
mod run;
mod simulate;
mod steering;
mod submit;
mod ui;
mod usage;
mod why;
mod work_name;
mod workers;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use connection::Connection;

use crate::text::printable;
use crate::worker;

/// A Kubernetes scheduler for batch and ML work: gangs, queues and DAG jobs.
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Say why a pod, a group or a job waits, and what would start it now.
    Why(why::Options),
    /// Show the queue tree, with usage against guarantees and limits.
    #[command(alias = "queue")]
    Queues(output::Output),
    /// Show placement groups, with their idle reserved room.
    #[command(aliases = ["group", "pg", "placementgroups"])]
    Groups(listings::Groups),
    /// Show the nodes, with their use, their maintenance windows, and which are suspect and why.
    #[command(alias = "node")]
    Nodes(nodes::Options),
    /// Show the GPU-hours and CPU-hours that each queue or namespace has used, or reserved and left idle.
    Usage(usage::Options),
    /// Keep waiting work from starting. It keeps its place in line.
    Hold(steering::Work),
    /// Let held work start.
    Release(steering::Work),
    /// Give waiting work another priority.
    Bump(steering::Bump),
    /// Create the DagJob in a file under a new name.
    Submit(submit::Options),
    /// Show a DagJob's stages, progress and critical path.
    Dag(dag::Options),
    /// Print what a DagJob's tasks have written, each line with its task.
    Logs(logs::Options),
    /// Serve a live, read-only page about the cluster, on this machine.
    Ui(ui::Options),
    /// A fault drill: kill one task of a DagJob, or have the job treat a node as lost. It uses no retry.
    Kill(drill::Kill),
    /// Run a failed DagJob's failed and skipped tasks again, and keep what succeeded.
    Retry(drill::Retry),
    /// Replay manifests, a job log, a workflow or today's cluster under a virtual clock, and report the waits.
    Simulate(simulate::Options),
    /// Run the operator and scheduler, on the cluster that kubectl would use or the one it runs in.
    Run(Box<run::Options>),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`.
    Crds,
    /// Remove the guard's placeholders and taints from Berth's namespace, after Berth has been stopped for good.
    Unguard,
    /// Print completions for a shell, as in `source <(berth completion bash)`.
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
    /// Wait for SIGTERM. It is what a placeholder runs.
    #[command(hide = true)]
    Pause,
    /// Copy this binary into a worker's pod. It is what that pod's init container runs.
    #[command(hide = true)]
    InstallWorker,
    /// Run a job's tasks, one after another. It is what a worker's pod runs.
    #[command(hide = true)]
    Worker(worker::Options),
}

pub fn main() -> ExitCode {
    let Err(error) = Cli::parse().execute() else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    // With standard error closed, the exit code is all that can be said.
    let _ = writeln!(io::stderr(), "error: {}", printable(&format!("{error:#}")));
    ExitCode::FAILURE
}

impl Cli {
    fn execute(self) -> anyhow::Result<()> {
        let connection = &self.connection;
        match self.command {
            Command::Why(options) => why::why(connection, options),
            Command::Queues(output) => listings::queues(connection, output),
            Command::Groups(options) => listings::groups(connection, options),
            Command::Nodes(options) => nodes::nodes(connection, options),
            Command::Usage(options) => usage::usage(connection, options),
            Command::Hold(work) => steering::hold(connection, work),
            Command::Release(work) => steering::release(connection, work),
            Command::Bump(options) => steering::bump(connection, options),
            Command::Submit(options) => submit::submit(connection, options),
            Command::Dag(options) => dag::dag(connection, options),
            Command::Logs(options) => logs::logs(connection, options),
            Command::Ui(options) => ui::ui(connection, options),
            Command::Kill(options) => drill::kill(connection, options),
            Command::Retry(job) => drill::retry(connection, job),
            Command::Simulate(options) => simulate::simulate(connection, options),
            Command::Run(options) => run::run(connection, *options),
            Command::Crds => output::print(&serde_saphyr::to_string_multiple(&crate::api::crds())?),
            Command::Unguard => guard::unguard(connection),
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "berth", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Command::Pause => guard::pause(),
            Command::InstallWorker => worker::install(),
            Command::Worker(options) => worker::run(options),
        }
    }
}
