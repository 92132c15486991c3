//! Every change to pods, groups and claims, so that a promise can be checked at each moment, not only the last.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result, bail};
use berth::api::PlacementGroup;
use berth_e2e::{Cluster, DEADLINE};
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

/// The objects at one moment, by name.
#[derive(Default)]
pub struct Moment {
    pub pods: BTreeMap<String, Pod>,
    pub groups: BTreeMap<String, PlacementGroup>,
    pub claims: BTreeMap<String, ResourceClaim>,
}

pub struct Change {
    /// All kinds are in one etcd, so resource versions order them all.
    revision: u64,
    pub name: String,
    pub object: Object,
}

/// As the change left it. None if it was deleted.
pub enum Object {
    Pod(Option<Box<Pod>>),
    Group(Option<Box<PlacementGroup>>),
    Claim(Option<Box<ResourceClaim>>),
}

pub struct History {
    watches: LocalBoxStream<'static, Result<Change>>,
    changes: Vec<Change>,
    pub latest: Moment,
}

impl History {
    /// The cluster must have no pods or groups yet.
    pub async fn record(cluster: &Cluster) -> Result<Self> {
        let pods = watch(cluster.api(), Object::Pod).await?;
        let groups = watch(cluster.api(), Object::Group).await?;
        let watches = stream::select(pods, groups).boxed_local();
        Ok(Self { watches, changes: Vec::new(), latest: Moment::default() })
    }

    /// Records ResourceClaims too, which Kubernetes serves from 1.34.
    pub async fn with_claims(self, cluster: &Cluster) -> Result<Self> {
        let claims = watch(cluster.api(), Object::Claim).await?;
        Ok(Self { watches: stream::select(self.watches, claims).boxed_local(), ..self })
    }

    /// Waits for one more change.
    pub async fn advance(&mut self) -> Result<()> {
        let next = timeout(DEADLINE, self.watches.try_next()).await.context("nothing happens")?;
        let change = next?.context("the watches ended")?;
        self.latest.apply(&change);
        self.changes.push(change);
        Ok(())
    }

    /// Calls `check` for each change in its true order, with the moments before and after it.
    pub fn replay(
        mut self,
        mut check: impl FnMut(&Moment, &Change, &Moment) -> Result<()>,
    ) -> Result<()> {
        self.changes.sort_by_key(|change| change.revision);
        let (mut before, mut after) = (Moment::default(), Moment::default());
        for change in &self.changes {
            after.apply(change);
            check(&before, change, &after)
                .with_context(|| format!("{} changed at {}", change.name, change.revision))?;
            before.apply(change);
        }
        Ok(())
    }
}

impl Moment {
    fn apply(&mut self, Change { name, object, .. }: &Change) {
        match object {
            Object::Pod(Some(pod)) => _ = self.pods.insert(name.clone(), *pod.clone()),
            Object::Pod(None) => _ = self.pods.remove(name),
            Object::Group(Some(group)) => _ = self.groups.insert(name.clone(), *group.clone()),
            Object::Group(None) => _ = self.groups.remove(name),
            Object::Claim(Some(claim)) => _ = self.claims.insert(name.clone(), *claim.clone()),
            Object::Claim(None) => _ = self.claims.remove(name),
        }
    }
}

/// A bare watch: kube's `watcher` would hide a gap by listing again. A busy API server closes a watch
/// that falls behind, so it is resumed from its last change.
async fn watch<K: Resource + Clone + Debug + DeserializeOwned + 'static>(
    api: Api<K>,
    wrap: fn(Option<Box<K>>) -> Object,
) -> Result<LocalBoxStream<'static, Result<Change>>> {
    let now = api.list(&ListParams::default()).await?.metadata.resource_version;
    let revision = now.context("a list has no version")?.parse()?;
    let events = events_after(revision, &api).await?;
    let changes = stream::try_unfold(
        (api, events, revision),
        move |(api, mut events, revision)| async move {
            loop {
                let Some(event) = events.try_next().await? else {
                    events = events_after(revision, &api).await?;
                    continue;
                };
                let change = change_in(event, wrap)?;
                let next = (api, events, change.revision);
                return Ok(Some((change, next)));
            }
        },
    );
    Ok(changes.boxed_local())
}

async fn events_after<K: Resource + Clone + Debug + DeserializeOwned + 'static>(
    revision: u64,
    api: &Api<K>,
) -> Result<LocalBoxStream<'static, kube::Result<WatchEvent<K>>>> {
    let parameters = WatchParams::default().disable_bookmarks();
    Ok(api.watch(&parameters, &revision.to_string()).await?.boxed_local())
}

fn change_in<K: Resource + Debug>(
    event: WatchEvent<K>,
    wrap: fn(Option<Box<K>>) -> Object,
) -> Result<Change> {
    let (object, exists) = match event {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
        WatchEvent::Deleted(object) => (object, false),
        other => bail!("the watch broke: {other:?}"),
    };
    let (revision, name) = (object.resource_version().unwrap_or_default(), object.name_any());
    Ok(Change { revision: revision.parse()?, name, object: wrap(exists.then(|| object.into())) })
}
