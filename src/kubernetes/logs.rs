//! The output of a job's pods, line by line.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::future::ready;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::stream::{self, BoxStream, SelectAll};
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::reader::Reader;
use super::{in_time, plainly};
use crate::api::JobPhase;
use crate::api::names::label;
use crate::inspect::JobView;
use crate::translate::objects::{Kind, Object};
use crate::translate::workers::pod::INSTALLER;
use crate::translate::{task, workers};
use crate::worker::log;

const TAIL_LINES: i64 = 500;
const TAIL_BYTES: usize = 4 << 20;
/// A worker may go on to other stages, so its log does not end with the one that is followed.
const LAST_LINES_WITHIN: Duration = Duration::from_secs(2);
/// A worker's tasks can be over before the kubelet reports that its container runs, and only then is there a log.
const KUBELET_REPORTS_WITHIN: Duration = Duration::from_secs(10);
const BETWEEN_LISTS: Duration = Duration::from_millis(250);

/// One container of one attempt of a task, or of a worker.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    pub stage: String,
    /// None for what a worker's pod writes outside its tasks.
    pub task: Option<usize>,
    pub attempt: u32,
    pub worker: Option<usize>,
    /// It is the container in which a worker runs its tasks.
    has_tasks: bool,
    /// None if its pod has no other.
    pub container: Option<String>,
    pod: String,
}

pub type Line = (Source, Result<String>);

pub struct Logs<'a> {
    pub reader: &'a Reader,
    pub job: &'a JobView,
    pub uid: &'a str,
    pub stage: Option<&'a str>,
}

impl Logs<'_> {
    /// Task after task, in the order of the stages.
    pub async fn so_far(&self, mut show: impl FnMut(Line) -> Result<()>) -> Result<()> {
        let position =
            |source: &Source| self.job.stages.iter().position(|stage| stage.name == source.stage);
        let (of_workers, others): (Vec<_>, Vec<_>) =
            self.present(self.job).await?.into_iter().partition(|own| own.has_tasks);
        let mixed = stream::iter(of_workers).flat_map(|source| self.lines(source, false));
        let by_task = mixed.fold(HashMap::<_, Vec<_>>::new(), async |mut all, (source, line)| {
            all.entry(source).or_default().push(line);
            all
        });
        let read = by_task.await.into_iter().map(|(source, lines)| {
            (source.clone(), stream::iter(lines).map(move |line| (source.clone(), line)).boxed())
        });
        let unread = others.into_iter().map(|source| (source.clone(), self.lines(source, false)));
        for (_, mut lines) in read
            .chain(unread)
            .sorted_by_key(|(own, _)| (position(own), own.task, own.attempt, own.worker))
        {
            while let Some(line) = lines.next().await {
                show(line)?;
            }
        }
        Ok(())
    }

    /// As they are written, until the job, or the stage that was asked for, has ended.
    pub async fn follow(&self, mut show: impl FnMut(Line) -> Result<()>) -> Result<()> {
        if self.is_for_a_stage_with_workers() && self.is_over(self.job) {
            return self.so_far(show).await;
        }
        let pods = watcher(self.pods(), watcher::Config::default().labels(&self.selector()));
        let mut pods = pods.default_backoff().applied_objects().boxed();
        let mut versions = self.reader.follow(Kind::DagJob, &self.job.name).boxed();
        let (mut open, mut seen, mut has_ended) = (SelectAll::new(), HashSet::new(), false);
        while !(has_ended && open.is_empty()) {
            let found = tokio::select! {
                line = open.next(), if !open.is_empty() => {
                    line.map_or(Ok(()), &mut show)?;
                    continue;
                }
                () = sleep(LAST_LINES_WITHIN), if has_ended && self.is_for_a_stage_with_workers() => break,
                Some(pod) = pods.next(), if !has_ended => pod.map(|pod| self.sources(&pod)).unwrap_or_default(),
                Some(version) = versions.next(), if !has_ended => {
                    let job = if let Some(Object::DagJob(job)) = version? { Some(JobView::new(&job)) } else { None };
                    has_ended = job.as_ref().is_none_or(|job| self.is_over(job));
                    // The watch of the pods may be behind that of the job.
                    if has_ended { self.present(job.as_ref().unwrap_or(self.job)).await? } else { Vec::new() }
                }
            };
            let new = found.into_iter().filter(|source| seen.insert(source.clone()));
            open.extend(new.map(|source| self.lines(source, true)));
        }
        Ok(())
    }

    fn is_over(&self, job: &JobView) -> bool {
        let own = job.stages.iter().find(|stage| Some(&*stage.name) == self.stage);
        (has_ended(job) || own.is_some_and(|stage| stage.has_ended())) && !job.awaits_retry
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.reader.client.clone(), &self.reader.namespace)
    }

    fn is_for_a_stage_with_workers(&self) -> bool {
        self.job
            .stages
            .iter()
            .any(|own| Some(&*own.name) == self.stage && own.most_workers.is_some())
    }

    /// A worker has the label of the stage that it was made for, whatever it runs later.
    fn selector(&self) -> String {
        if self.is_for_a_stage_with_workers() {
            return format!("{}={},{}", label::JOB, self.job.name, label::WORKER);
        }
        let stage = self.stage.map(|stage| format!(",{}={stage}", label::STAGE));
        format!("{}={}{}", label::JOB, self.job.name, stage.unwrap_or_default())
    }

    async fn present(&self, job: &JobView) -> Result<Vec<Source>> {
        let (wanted, start) = (ListParams::default().labels(&self.selector()), Instant::now());
        loop {
            let pods = self.pods().list(&wanted).await.map_err(plainly)?;
            let waits = self.is_over(job) && pods.iter().any(|pod| is_unreported_worker(pod, job));
            if !waits || start.elapsed() >= KUBELET_REPORTS_WITHIN {
                return Ok(pods.iter().flat_map(|pod| self.sources(pod)).collect());
            }
            sleep(BETWEEN_LISTS).await;
        }
    }

    /// Those of its containers that have begun.
    fn sources(&self, pod: &Pod) -> Vec<Source> {
        let is_own = pod.owner_references().iter().any(|owner| owner.uid == self.uid);
        let lists = pod
            .status
            .iter()
            .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
        let containers = lists.flatten().flatten().collect_vec();
        let worker = workers::pod::number(&pod.name_any());
        let first = pod.spec.as_ref().and_then(|spec| spec.containers.first());
        let begun = containers.iter().filter(|own| {
            is_own
                && (worker.is_none() || own.name != INSTALLER)
                && own.state.as_ref().is_some_and(|state| state.waiting.is_none())
        });
        let sources = begun.filter_map(|container| {
            let name = pod.name_any();
            let (task, attempt) = task::numbers(&name).unzip();
            Some(Source {
                stage: pod.labels().get(label::STAGE)?.clone(),
                task,
                attempt: attempt.or(worker.map(|_| 0))?,
                worker,
                has_tasks: worker.is_some() && first.is_some_and(|own| own.name == container.name),
                container: (containers.len() > 1).then(|| container.name.clone()),
                pod: name,
            })
        });
        sources.collect()
    }

    fn lines(&self, source: Source, follow: bool) -> BoxStream<'static, Line> {
        let parameters =
            LogParams { container: source.container.clone(), follow, ..LogParams::default() };
        let lines = lines_of(self.pods(), source.pod.clone(), parameters);
        if !source.has_tasks {
            return lines.map(move |line| (source.clone(), line)).boxed();
        }
        let (mut reader, wanted) = (log::Reader::new(&source.pod), self.stage.map(String::from));
        let mut attribute = move |line: Result<String>| match line {
            Err(error) => Some((source.clone(), Err(error))),
            Ok(line) => {
                let Some(((stage, index, attempt), text)) = reader.read(&line) else {
                    // The kubelet may have rotated away the start of the task that wrote it.
                    return reader.task().is_none().then(|| (source.clone(), Ok(line)));
                };
                let own =
                    Source { stage, task: Some(index), attempt, container: None, ..source.clone() };
                wanted.as_ref().is_none_or(|wanted| *wanted == own.stage).then_some((own, Ok(text)))
            }
        };
        lines.filter_map(move |line| ready(attribute(line))).boxed()
    }
}

fn has_ended(job: &JobView) -> bool {
    matches!(job.phase, JobPhase::Succeeded | JobPhase::Failed)
}

/// A last line without its end reaches the log only when the worker exits, as it does with its job.
fn is_unreported_worker(pod: &Pod, job: &JobView) -> bool {
    let phase = pod.status.as_ref().and_then(|own| own.phase.as_deref());
    workers::pod::number(&pod.name_any()).is_some()
        && pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
        && pod.metadata.deletion_timestamp.is_none()
        && (phase == Some("Pending") || (phase == Some("Running") && has_ended(job)))
}

fn lines_of(
    pods: Api<Pod>,
    name: String,
    parameters: LogParams,
) -> BoxStream<'static, Result<String>> {
    let opened = stream::once(async move { pods.log_stream(&name, &parameters).await });
    let lines = opened.flat_map(|log| match log {
        Err(error) => stream::iter([Err(plainly(error))]).boxed(),
        Ok(log) => stream::try_unfold(Box::pin(log), async |mut log| {
            let mut line = Vec::new();
            let has_more = log.read_until(b'\n', &mut line).await? > 0;
            let text = String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned();
            Ok(has_more.then_some((text, log)))
        })
        .boxed(),
    });
    lines.boxed()
}

/// For each attempt that a worker has made at a task of this stage and index, the end of what it wrote.
pub async fn of_task(
    reader: &Reader,
    pod: &str,
    container: &str,
    task: (&str, usize),
) -> Result<BTreeMap<u32, String>> {
    let pods = Api::namespaced(reader.client.clone(), &reader.namespace);
    let parameters = LogParams { container: Some(container.into()), ..LogParams::default() };
    let (mut lines, mut log) = (lines_of(pods, pod.into(), parameters), log::Reader::new(pod));
    let is_meant = |(stage, index, _): &(String, usize, u32)| (&**stage, *index) == task;
    let mut attempts = BTreeMap::<u32, VecDeque<String>>::new();
    while let Some(line) = in_time(lines.next()).await? {
        if let Some(((.., attempt), text)) = log.read(&line?).filter(|(own, _)| is_meant(own)) {
            let kept = attempts.entry(attempt).or_default();
            kept.push_back(text + "\n");
            kept.drain(..kept.len().saturating_sub(TAIL_LINES as usize));
        }
        log.task()
            .filter(|own| is_meant(own))
            .into_iter()
            .for_each(|own| _ = attempts.entry(own.2).or_default());
    }
    Ok(attempts
        .into_iter()
        .map(|(attempt, lines)| (attempt, lines.into_iter().collect()))
        .collect())
}

/// The end of one container's log.
pub async fn tail(reader: &Reader, pod: &str, container: &str) -> Result<String> {
    let pods = Api::<Pod>::namespaced(reader.client.clone(), &reader.namespace);
    let parameters = LogParams {
        container: Some(container.into()),
        tail_lines: Some(TAIL_LINES),
        ..LogParams::default()
    };
    in_time(async {
        // The API's own limit on bytes would keep the start of those lines, and a progress bar is one long line.
        let mut log = pin!(pods.log_stream(pod, &parameters).await.map_err(plainly)?);
        let mut bytes = Vec::new();
        while log.as_mut().take(TAIL_BYTES as u64).read_to_end(&mut bytes).await? > 0 {
            bytes.drain(..bytes.len().saturating_sub(TAIL_BYTES));
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    })
    .await?
}
