//! `berth why`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::answer::text;
use super::connection::Connection;
use super::files::{files_at, read};
use super::flags::NodeLabels;
use super::output::{Output, note};
use super::work_name::WorkName;
use crate::control::Settings;
use crate::inspect::{self, Answer, Published, Replica, Target, TargetKind, happenings};
use crate::kubernetes::reader::{NAMESPACED, Reader};
use crate::kubernetes::wall_time;
use crate::sim::input;
use crate::translate::objects::Object;

/// Each takes trial plans of its own.
const MOST_ANSWERS: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// KIND/NAME, such as pod/web-0, job/train or deploy/web; the same as two words; or a name alone
    #[arg(value_name = "WORK", num_args = 1..=2, required_unless_present = "filename")]
    work: Vec<String>,
    /// Answer for the work in these manifests or this folder, as if they were applied now; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "work")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    labels: NodeLabels,
}

#[tokio::main(flavor = "current_thread")]
pub async fn why(connection: &Connection, options: Options) -> Result<()> {
    let reader = connection.reader().await?;
    if options.filename.is_empty() {
        let answer = about_submitted(&reader, &options).await?;
        return options.output.print(&answer, |answer| text(answer, false));
    }
    let answers = about_files(&reader, &options).await?;
    options
        .output
        .print(&answers, |answers| answers.iter().map(|answer| text(answer, true)).join("\n"))
}

async fn about_submitted(reader: &Reader, options: &Options) -> Result<Answer> {
    let work = WorkName::new(&options.work)?;
    let (found, warnings) = tokio::join!(work.find(reader), reader.warnings());
    let Some(found) = found? else {
        let missing = || work.not_found(reader);
        let kind = work.kinds().and_then(|kinds| TargetKind::of(*kinds.last()?));
        let kind = kind.filter(|kind| !kind.owns_pods()).ok_or_else(missing)?;
        let target = Target::new(kind, reader.key(work.name()), "".into());
        let history = happenings(&target, &warnings);
        ensure!(!history.is_empty(), missing());
        return Ok(Answer { history, ..Published(&[]).answer(&target) });
    };
    let (mut objects, settings) = what_may_be_read(reader, options).await?;
    let target = found.among(&mut objects).await?;
    Ok(inspect::why(&target, objects, settings, &warnings, wall_time()))
}

/// The whole cluster with the leader's settings, or else one namespace.
async fn what_may_be_read(
    reader: &Reader,
    options: &Options,
) -> Result<(Vec<Object>, Option<Settings>)> {
    let (everything, shared_settings) = tokio::join!(reader.everything(), reader.leaders_outlook());
    Ok(match everything? {
        Some(objects) => (objects, Some(options.labels.unless(shared_settings))),
        None => (reader.objects(&NAMESPACED, &reader.namespace).await?, None),
    })
}

async fn about_files(reader: &Reader, options: &Options) -> Result<Vec<Answer>> {
    let mut manifests = Vec::new();
    for path in &options.filename {
        for file in files_at(path)? {
            let (objects, skipped) = input::objects(&read(&file)?, &reader.namespace)?;
            skipped.iter().for_each(|kind| note(&format!("passing over {kind}")));
            manifests.extend(objects);
        }
    }
    let (everything, shared_settings) = tokio::join!(reader.everything(), reader.leaders_outlook());
    let Some(objects) = everything? else {
        bail!(
            "-f takes read access to the whole cluster; submit the work, and ask about it by name"
        );
    };
    let mut replica = Replica::new(objects, options.labels.unless(shared_settings), wall_time());
    let targets = replica.submit(manifests).map_err(anyhow::Error::msg)?;
    ensure!(!targets.is_empty(), "there is no Pod, PlacementGroup, DagJob or Job to ask about");
    let targets = replica.one_for_each_gang(targets);
    if targets.len() > MOST_ANSWERS {
        note(&format!("answering for the first {MOST_ANSWERS} of {}", targets.len()));
    }
    let answers = targets.iter().take(MOST_ANSWERS).map(|target| {
        let mut answer = replica.why(target);
        if target.kind == TargetKind::DagJob {
            answer.notes.push("Only the stages that are ready at its start were tried.".into());
        }
        answer
    });
    Ok(answers.collect())
}
