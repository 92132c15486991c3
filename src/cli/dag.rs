//! `berth dag`.

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use itertools::Itertools;

use super::connection::Connection;
use super::output::{BOLD, Format, print, table};
use super::work_name::job_name;
use crate::api::{After, JobPhase, StagePhase};
use crate::inspect::{JobView, StageView};
use crate::kubernetes::reader::Reader;
use crate::kubernetes::wall_time;
use crate::sim::output::short_duration;
use crate::text::printable;
use crate::translate::job::time_spent;
use crate::translate::objects::{DagJob, Kind, Object};

#[derive(clap::Args)]
pub struct Options {
    /// The DagJob
    job: String,
    /// Print it again as it changes, and exit with its outcome: 0 if it succeeds, and 1 if not
    #[arg(short, long)]
    watch: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Drawing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Drawing {
    Table,
    Json,
    Yaml,
    Mermaid,
    Dot,
}

pub async fn find_job(reader: &Reader, name: &str) -> Result<Box<DagJob>> {
    let name = job_name(name);
    match reader.get(Kind::DagJob, name).await? {
        Some(Object::DagJob(job)) => Ok(job),
        _ => bail!(
            "there is no DagJob {name:?} in namespace {}; choose another with -n",
            reader.namespace
        ),
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn dag(connection: &Connection, options: Options) -> Result<()> {
    show(&connection.reader().await?, &options.job, options.output, options.watch).await
}

pub async fn show(reader: &Reader, name: &str, drawing: Drawing, watch: bool) -> Result<()> {
    let mut job = JobView::new(&*find_job(reader, name).await?);
    let mut versions = reader.follow(Kind::DagJob, &job.name).boxed();
    loop {
        print(&drawing.render(&job)?)?;
        match job.phase {
            _ if !watch => return Ok(()),
            _ if job.awaits_retry => {}
            JobPhase::Succeeded => return Ok(()),
            JobPhase::Failed => bail!("job {} has failed", job.name),
            _ => {}
        }
        let shown = job.clone();
        while job == shown {
            let version = versions.next().await.context("the watch has ended")??;
            let Some(Object::DagJob(new)) = version else {
                bail!("job {} has been deleted", job.name)
            };
            job = JobView::new(&new);
        }
        print(if matches!(drawing, Drawing::Yaml) { "---\n" } else { "\n" })?;
    }
}

impl Drawing {
    fn render(self, job: &JobView) -> Result<String> {
        match self {
            Self::Table => Ok(text(job)),
            Self::Json => Format::Json.render(job, text),
            Self::Yaml => Format::Yaml.render(job, text),
            Self::Mermaid => Ok(mermaid(job)),
            Self::Dot => Ok(dot(job)),
        }
    }
}

fn text(job: &JobView) -> String {
    let rows = job.stages.iter().map(|stage| {
        let needs = stage.needs.iter().map(|need| match need.after {
            After::Success => need.stage.clone(),
            after => format!("{} ({after:?})", need.stage),
        });
        let needs = needs.chain(stage.is_finally.then(|| "(finally)".into())).join(", ");
        let counts = [stage.running, stage.failed, stage.skipped].map(|count| count.to_string());
        let mean = stage.mean_runtime.clone().unwrap_or("-".into());
        let lead = [stage.name.clone(), format!("{:?}", stage.phase), stage.fraction_done()];
        lead.into_iter().chain(counts).chain([mean, needs]).collect()
    });
    let table = table(
        &["STAGE", "PHASE", "DONE", "RUNNING", "FAILED", "SKIPPED", "MEAN TIME", "NEEDS"],
        rows,
    );
    let headline = format!(
        "{BOLD}{}/{}: {:?}.{BOLD:#} {}",
        job.namespace,
        job.name,
        job.phase,
        printable(&job.message)
    );
    let path = (!job.critical_path.is_empty())
        .then(|| format!("\nCritical path: {}\n", job.critical_path.join(" > ")));
    let gangs = job.stages.iter().filter_map(|stage| {
    let time = time_spent(stage.time.as_ref()?).until(wall_time());
    let [waiting, running, lost] = [time.waiting, time.running, time.lost].map(short_duration);
    Some(format!("\nGang {} has waited {waiting} and run {running}, of which {lost} was lost since checkpoints.\n", stage.name))
});
    let remarks = job.remarks.iter().map(|remark| format!("{}\n", printable(remark))).join("");
    let remarks = if remarks.is_empty() { remarks } else { format!("\n{remarks}") };
    format!(
        "{}\n\n{table}{remarks}{}{}",
        headline.trim_end(),
        gangs.format(""),
        path.unwrap_or_default()
    )
}

fn caption(stage: &StageView) -> String {
    format!("{} {}", stage.name, stage.fraction_done())
}

fn colour(stage: &StageView) -> &'static str {
    match stage.phase {
        StagePhase::Succeeded => "#c9ecd0",
        StagePhase::Running => "#cfe2ff",
        StagePhase::Failed => "#f8d0d0",
        StagePhase::Pending | StagePhase::Skipped => "#eeeeee",
    }
}

/// The positions of each edge's ends. A stage's name could be a keyword, and one that is needed may not exist.
fn edges(job: &JobView) -> impl Iterator<Item = (usize, usize, String, bool)> {
    let position = |name: &str| job.stages.iter().position(|stage| stage.name == name);
    job.edges().filter_map(move |(need, stage, is_critical)| {
        Some((position(&need.stage)?, position(&stage.name)?, need.label(), is_critical))
    })
}

fn mermaid(job: &JobView) -> String {
    let stages = job.stages.iter().enumerate().map(|(id, stage)| {
        format!(
            "  s{id}[\"{}\"]\n  style s{id} fill:{},color:#000\n",
            caption(stage),
            colour(stage)
        )
    });
    let edges = edges(job).map(|(from, to, label, is_critical)| {
        let label = if label.is_empty() { label } else { format!("|{label}|") };
        format!("  s{from} {}{label} s{to}\n", if is_critical { "==>" } else { "-->" })
    });
    format!("flowchart LR\n{}", stages.chain(edges).join(""))
}

fn dot(job: &JobView) -> String {
    let stages = job.stages.iter().enumerate();
    let stages = stages.map(|(id, stage)| {
        format!("  s{id} [label=\"{}\", fillcolor=\"{}\"];\n", caption(stage), colour(stage))
    });
    let edges = edges(job).map(|(from, to, label, is_critical)| {
        let label = if label.is_empty() { label } else { format!(", label=\"{label}\"") };
        format!("  s{from} -> s{to} [penwidth={}{label}];\n", if is_critical { 3 } else { 1 })
    });
    format!(
        "digraph {{\n  rankdir=LR;\n  node [shape=box, style=filled];\n{}}}\n",
        stages.chain(edges).join("")
    )
}
