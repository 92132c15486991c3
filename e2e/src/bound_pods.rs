//! Counts pods as they are bound, for benchmarks.

use std::collections::HashSet;

use anyhow::{Context, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::time::timeout;

use crate::{Cluster, DEADLINE};

pub struct BoundPods {
    names: BoxStream<'static, String>,
    seen: HashSet<String>,
}

impl BoundPods {
    /// It shares the machine with what is measured, so it asks only for metadata, and has done its
    /// first list when it returns.
    pub async fn watch(cluster: &Cluster) -> Result<Self> {
        let bound = watcher::Config::default().fields("spec.nodeName!=");
        let mut changes = watcher(cluster.api::<PartialObjectMeta<Pod>>(), bound).boxed();
        while !matches!(changes.try_next().await?, Some(watcher::Event::InitDone)) {}
        let pods = changes.default_backoff().applied_objects();
        let names = pods.filter_map(async |pod| Some(pod.ok()?.name_any())).boxed();
        Ok(Self { names, seen: HashSet::new() })
    }

    pub async fn reach(&mut self, count: usize) -> Result<()> {
        while self.seen.len() < count {
            let next = timeout(DEADLINE, self.names.next()).await.ok().flatten();
            let stalled = || format!("it stalled at {} of {count} pods", self.seen.len());
            self.seen.insert(next.with_context(stalled)?);
        }
        Ok(())
    }
}
