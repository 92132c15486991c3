//! `berth simulate`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use k8s_openapi::jiff::Timestamp;

use super::connection::Connection;
use super::files::{files_at, name_of, read};
use super::flags::{HalfLife, NodeLabels};
use super::logging;
use super::output::note;
use crate::control::Settings;
use crate::engine::Time;
use crate::kubernetes::snapshot::{self, Snapshot};
use crate::sim::input::{self, Assumptions, Inputs, Scenario};
use crate::sim::output::{Report, chart, short_duration, table};
use crate::sim::{History, replay};

#[derive(clap::Args)]
pub struct Options {
    /// Manifests in YAML or JSON or a folder of them, a log in the Standard Workload Format, or a WfFormat workflow; - is standard input, and a name that ends in .gz is unpacked.
    ///
    /// The annotations berth.dev/submit-time and berth.dev/run-time say when work comes and how
    /// long it runs. An object replaces one of the same name in the cluster or in an earlier file.
    #[arg(value_name = "FILE", required_unless_present = "from_cluster")]
    files: Vec<PathBuf>,
    /// Start from the nodes, queues and work of the cluster that kubectl would use. It is only read
    #[arg(long)]
    from_cluster: bool,
    /// The CPUs of a log's or a workflow's one machine [default: as the file records]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    processors: Option<u64>,
    /// How long pods run that have no berth.dev/run-time [default: until their deadline, or for ever]
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    default_run_time: Option<Duration>,
    /// How long each pod takes from its binding until it runs. Workers pay that once, and not for each task
    #[arg(long, value_name = "DURATION", value_parser = input::duration, default_value = "0s")]
    pod_startup: Duration,
    /// Take a log's users as users, and its groups as queues named group-1, group-2 and so on
    #[arg(long)]
    users_and_groups: bool,
    #[command(flatten)]
    half_life: HalfLife,
    #[command(flatten)]
    labels: NodeLabels,
    /// How to print the report
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Also draw usage and backlog over time into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

pub fn simulate(connection: &Connection, options: Options) -> anyhow::Result<()> {
    if std::env::var_os("BERTH_LOG").is_some() {
        logging::start(logging::Format::Text);
    }
    let scenario = read_scenario(connection, &options)?;
    scenario.notes.iter().for_each(|text| note(text));
    let settings =
        Settings { usage_half_life: options.half_life.value(), ..options.labels.settings() };
    let history = replay_with_progress(scenario, settings, options.pod_startup)?;
    history.queue_flaws().for_each(|text| note(&text));

    let report = Report::new(&history);
    let text = match options.output {
        Format::Table => table(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    };
    // The failure of one output does not cost the other.
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some(path) = &options.svg {
        fs::write(path, chart(&history))
            .with_context(|| format!("cannot write {}", name_of(path)))?;
    }
    Ok(printed?)
}

fn read_scenario(connection: &Connection, options: &Options) -> anyhow::Result<Scenario> {
    let files = options.files.iter().map(|path| files_at(path)).flatten_ok();
    let sources: Vec<_> = files.map(|file| read(&file?)).try_collect()?;
    let assumptions = Assumptions {
        processors: options.processors,
        run_time: options.default_run_time,
        has_users_and_groups: options.users_and_groups,
    };
    let mut inputs = Inputs::new(assumptions);
    if options.from_cluster {
        let Snapshot { objects, unreadable } = read_cluster(connection)?;
        for (kind, key, cause) in unreadable {
            inputs.leave_out(kind, &key, &format!("it cannot be read: {cause}"));
        }
        inputs.add_cluster(objects, Time(Timestamp::now().as_second() * 1000));
    }
    for source in &sources {
        inputs.add_file(source)?;
    }
    Ok(inputs.into_scenario()?)
}

#[tokio::main(flavor = "current_thread")]
async fn read_cluster(connection: &Connection) -> anyhow::Result<Snapshot> {
    snapshot::take(&connection.reader().await?.client).await
}

/// The bar hides itself unless standard error is a terminal.
fn replay_with_progress(
    scenario: Scenario,
    settings: Settings,
    pod_startup: Duration,
) -> anyhow::Result<History> {
    let style =
        ProgressStyle::with_template("{wide_bar} {pos}/{len} finished, {msg:>8} simulated")?;
    let bar = ProgressBar::new(scenario.size()).with_style(style);
    let is_shown = !bar.is_hidden();
    let history = replay(scenario, settings, pod_startup, |finished, elapsed| {
        if is_shown {
            bar.set_position(finished);
            bar.set_message(short_duration(elapsed));
        }
    });
    bar.finish_and_clear();
    Ok(history)
}
