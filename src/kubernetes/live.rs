//! The cluster as one person may see it, kept up to date.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::mirror::Mirror;
use super::reader::{NAMESPACED, NO_CRDS, Reader};
use super::{permissions, plainly, watch};
use crate::translate::objects::{Kind, Object};

const PAUSE_BETWEEN_PINGS: Duration = Duration::from_secs(2);
const PING_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Live {
    /// The one namespace that is shown, to someone who may not read the whole cluster.
    pub only_namespace: Option<String>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    mirror: Mirror,
    /// Rises with every change, from 1 once all has been read.
    pub version: u64,
    /// Why what it has may be out of date.
    pub trouble: Option<String>,
}

impl State {
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.mirror.objects()
    }
}

impl Live {
    pub async fn start(reader: &Reader) -> Result<Self> {
        let client = reader.client.clone();
        let groups = client.list_api_groups().await.map_err(plainly)?.groups;
        ensure!(groups.iter().any(|group| group.name == Kind::Queue.group()), NO_CRDS);
        let needed = permissions::to_read_everything();
        let granted = try_join_all(needed.iter().map(|need| need.is_granted(&client)))
            .await
            .map_err(plainly)?;
        let only_namespace = granted.contains(&false).then(|| reader.namespace.clone());
        let (kinds, namespace) = match &only_namespace {
            None => (Kind::WATCHED.to_vec(), ""),
            Some(namespace) => {
                reader.objects(&NAMESPACED, namespace).await?;
                let queues = reader.objects(&[Kind::Queue], "").await.ok().map(|_| Kind::Queue);
                let results = reader.objects(&[Kind::ConfigMap], namespace).await;
                let results = results.ok().map(|_| Kind::ConfigMap);
                (NAMESPACED.into_iter().chain(queues).chain(results).collect(), namespace.as_str())
            }
        };
        let mut watches = watch::of(&client, &kinds, namespace, |_| {});
        let live = Self { only_namespace, state: Arc::default() };
        let (watching, pinging) = (live.clone(), live.clone());
        tokio::spawn(async move {
            while let Some(events) = watches.next().await {
                let mut state = watching.state();
                events.into_iter().for_each(|event| state.mirror.apply(event));
                state.version += u64::from(state.mirror.has_all(&kinds));
            }
        });
        tokio::spawn(async move {
            loop {
                let answer = timeout(PING_DEADLINE, client.list_core_api_versions()).await;
                let trouble = answer.map_or(Some("it does not answer".into()), |answer| {
                    answer.err().map(|error| plainly(error).to_string())
                });
                pinging.state().trouble = trouble;
                sleep(PAUSE_BETWEEN_PINGS).await;
            }
        });
        Ok(live)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
