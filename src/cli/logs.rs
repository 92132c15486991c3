//! `berth logs`.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;

use super::connection::Connection;
use super::dag::find_job;
use super::output::{BOLD, json_for_terminals, note, print};
use crate::inspect::JobView;
use crate::kubernetes::logs::{Line, Logs, Source};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Options {
    /// The DagJob
    job: String,
    /// Only this stage
    stage: Option<String>,
    /// Go on as the tasks write, until the job or the stage has ended
    #[arg(short, long)]
    follow: bool,
    /// How to print each line
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[tokio::main(flavor = "current_thread")]
pub async fn logs(connection: &Connection, options: Options) -> Result<()> {
    let reader = connection.reader().await?;
    let object = find_job(&reader, &options.job).await?;
    let (job, stage) = (JobView::new(&object), options.stage.as_deref());
    let names = job.stages.iter().map(|stage| stage.name.as_str());
    if let Some(stage) = stage {
        ensure!(
            names.clone().contains(&stage),
            "job {} has no stage {stage:?}; it has {}",
            job.name,
            names.take(20).join(", ")
        );
    }
    let (mut shown, mut failures) = (0, 0);
    let show = |(source, line): Line| match line {
        Ok(line) => {
            shown += 1;
            print(&options.output.render(&source, &line))
        }
        Err(error) => {
            failures += 1;
            note(&format!("no log of {}: {error}", name_of(&source)));
            Ok(())
        }
    };
    let logs = Logs { reader: &reader, job: &job, uid: &object.metadata.uid, stage };
    if options.follow {
        logs.follow(show).await?
    } else {
        logs.so_far(show).await?
    }
    ensure!(shown > 0 || failures == 0, "no log could be read");
    if shown == 0 {
        note("no task that still has its pod has written anything");
    }
    Ok(())
}

/// Such as `train/3`, or `train/3#1 sidecar` for a later attempt and one of several containers. Outside its
/// tasks, a worker is `worker 2`.
fn name_of(Source { stage, task, attempt, container, worker, .. }: &Source) -> String {
    let attempt = if *attempt > 0 { format!("#{attempt}") } else { String::new() };
    let container = container.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let whose = task.map_or_else(
        || format!("worker {}", worker.unwrap_or(0)),
        |task| format!("{stage}/{task}"),
    );
    printable(&format!("{whose}{attempt}{container}"))
}

impl Format {
    fn render(self, source: &Source, line: &str) -> String {
        let Source { stage, task, attempt, container, .. } = source;
        match self {
            Self::Text => format!(
                "{BOLD}[{}]{BOLD:#} {}\n",
                name_of(source),
                line.split('\t').map(printable).join("\t")
            ),
            Self::Json => {
                let entry = json!({"stage": stage, "task": task, "attempt": attempt, "container": container, "line": line});
                json_for_terminals(&entry.to_string()) + "\n"
            }
        }
    }
}
