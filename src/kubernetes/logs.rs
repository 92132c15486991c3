//! The output of a job's pods, line by line.

use std::collections::HashSet;
use std::pin::pin;

use anyhow::Result;
use futures::stream::{self, BoxStream, SelectAll};
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};

use super::reader::Reader;
use super::{in_time, plainly};
use crate::api::JobPhase;
use crate::api::names::label;
use crate::inspect::JobView;
use crate::translate::objects::{Kind, Object};
use crate::translate::task;

const TAIL_LINES: i64 = 500;
const TAIL_BYTES: usize = 4 << 20;

/// One container of one attempt of a task.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    pub stage: String,
    pub task: usize,
    pub attempt: u32,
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
        let sources = self
            .present()
            .await?
            .into_iter()
            .sorted_by_key(|own| (position(own), own.task, own.attempt));
        for source in sources {
            let mut lines = self.lines(source, false);
            while let Some(line) = lines.next().await {
                show(line)?;
            }
        }
        Ok(())
    }

    /// As they are written, until the job, or the stage that was asked for, has ended.
    pub async fn follow(&self, mut show: impl FnMut(Line) -> Result<()>) -> Result<()> {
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
                Some(pod) = pods.next(), if !has_ended => pod.map(|pod| self.sources(&pod)).unwrap_or_default(),
                Some(version) = versions.next(), if !has_ended => {
                    has_ended = version?.is_none_or(|job| self.is_over(&job));
                    // The watch of the pods may be behind that of the job.
                    if has_ended { self.present().await? } else { Vec::new() }
                }
            };
            let new = found.into_iter().filter(|source| seen.insert(source.clone()));
            open.extend(new.map(|source| self.lines(source, true)));
        }
        Ok(())
    }

    fn is_over(&self, job: &Object) -> bool {
        let Object::DagJob(job) = job else { return true };
        let job = JobView::new(job);
        let own = job.stages.iter().find(|stage| Some(&*stage.name) == self.stage);
        let has_ended = matches!(job.phase, JobPhase::Succeeded | JobPhase::Failed)
            || own.is_some_and(|stage| stage.has_ended());
        has_ended && !job.awaits_retry
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.reader.client.clone(), &self.reader.namespace)
    }

    fn selector(&self) -> String {
        let stage = self.stage.map(|stage| format!(",{}={stage}", label::STAGE));
        format!("{}={}{}", label::JOB, self.job.name, stage.unwrap_or_default())
    }

    async fn present(&self) -> Result<Vec<Source>> {
        let pods = self
            .pods()
            .list(&ListParams::default().labels(&self.selector()))
            .await
            .map_err(plainly)?;
        Ok(pods.iter().flat_map(|pod| self.sources(pod)).collect())
    }

    /// Those of its containers that have begun.
    fn sources(&self, pod: &Pod) -> Vec<Source> {
        let is_own = pod.owner_references().iter().any(|owner| owner.uid == self.uid);
        let lists = pod
            .status
            .iter()
            .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
        let containers = lists.flatten().flatten().collect_vec();
        let begun = containers.iter().filter(|own| {
            is_own && own.state.as_ref().is_some_and(|state| state.waiting.is_none())
        });
        let sources = begun.filter_map(|container| {
            let name = pod.name_any();
            let (task, attempt) = task::numbers(&name)?;
            Some(Source {
                stage: pod.labels().get(label::STAGE)?.clone(),
                task,
                attempt,
                container: (containers.len() > 1).then(|| container.name.clone()),
                pod: name,
            })
        });
        sources.collect()
    }

    fn lines(&self, source: Source, follow: bool) -> BoxStream<'static, Line> {
        let (pods, name) = (self.pods(), source.pod.clone());
        let parameters =
            LogParams { container: source.container.clone(), follow, ..LogParams::default() };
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
        lines.map(move |line| (source.clone(), line)).boxed()
    }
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
