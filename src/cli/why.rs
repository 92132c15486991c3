//! `berth why`.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::answer::text;
use super::connection::Connection;
use super::files::{files_at, read};
use super::flags::NodeLabels;
use super::output::{Output, note};
use crate::control::Settings;
use crate::inspect::{self, Answer, Published, Replica, Target, TargetKind, happenings};
use crate::kubernetes::owners::Owners;
use crate::kubernetes::reader::{NAMESPACED, Reader};
use crate::kubernetes::wall_time;
use crate::sim::input;
use crate::translate::objects::{Kind, Object};

pub const ANY: &[Kind] = &[Kind::DagJob, Kind::Job, Kind::PlacementGroup, Kind::Pod];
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
    let work = options.work.join("/");
    let ((word, name), missing) = (split_work(&work), || no_such_work(&work, reader));
    let Some(kinds) = word.map_or(Some(ANY), kinds_called) else {
        let owners = Owners::discover(reader).await?;
        let mut target = owners.find(word.unwrap_or_default(), name).await?.ok_or_else(missing)?;
        let (read, warnings) = tokio::join!(what_may_be_read(reader, options), reader.warnings());
        let (objects, settings) = read?;
        target.descendants = owners.descendants(&target, &objects).await?;
        return Ok(inspect::why(&target, objects, settings, &warnings, wall_time()));
    };
    let (found, warnings) = tokio::join!(find(reader, kinds, name), reader.warnings());
    let Some((target, object)) = found?.and_then(|object| Some((Target::of(&object)?, object)))
    else {
        let kind =
            kinds.last().and_then(|&kind| TargetKind::of(kind)).filter(|kind| !kind.owns_pods());
        let target = Target::new(kind.ok_or_else(missing)?, reader.key(name), "".into());
        let history = happenings(&target, &warnings);
        ensure!(!history.is_empty(), missing());
        return Ok(Answer { history, ..Published(&[]).answer(&target) });
    };
    let (objects, settings) = what_may_be_read(reader, options).await?;
    Ok(inspect::why(&target, with(object, objects), settings, &warnings, wall_time()))
}

/// `KIND/NAME` or a name alone, as its kind and its name.
pub fn split_work(work: &str) -> (Option<&str>, &str) {
    work.split_once('/').map_or((None, work), |(word, name)| (Some(word), name))
}

pub fn no_such_work(work: &str, reader: &Reader) -> anyhow::Error {
    let hint = if work.contains('/') { "" } else { ", or give its kind, as in deployment/NAME" };
    anyhow!("there is no {work:?} in namespace {}; choose another with -n{hint}", reader.namespace)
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

/// The lists may be a moment behind an object that has just been made.
pub fn with(object: Object, mut listed: Vec<Object>) -> Vec<Object> {
    if listed.iter().all(|other| other.identity().1.uid != object.identity().1.uid) {
        listed.push(object);
    }
    listed
}

/// None for a word that only the cluster can resolve.
pub fn kinds_called(word: &str) -> Option<&'static [Kind]> {
    let word = word.to_lowercase();
    let (word, group) = word.split_once('.').unwrap_or((&word, ""));
    Some(match word.trim_end_matches('s') {
        "po" | "pod" => &[Kind::Pod],
        "pg" | "group" | "placementgroup" | "podgroup" | "gang" => &[Kind::PlacementGroup],
        "dj" | "dag" | "dagjob" => &[Kind::DagJob],
        "job" if group.ends_with("batch") => &[Kind::Job],
        "job" if group.is_empty() => &[Kind::DagJob, Kind::Job],
        _ => return None,
    })
}

/// The name of a DagJob, which may come with its kind.
pub fn job_name(work: &str) -> &str {
    let is_job = |kind| kinds_called(kind).is_some_and(|kinds| kinds.contains(&Kind::DagJob));
    work.split_once('/').filter(|(kind, _)| is_job(kind)).map_or(work, |(_, name)| name)
}

/// Of several kinds, one that may not be read is passed over.
pub async fn find(reader: &Reader, kinds: &[Kind], name: &str) -> Result<Option<Object>> {
    let mut failure = None;
    for &kind in kinds {
        match reader.get(kind, name).await {
            Ok(None) => {}
            Ok(found) => return Ok(found),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(None), Err)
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
