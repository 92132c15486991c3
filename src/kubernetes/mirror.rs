//! What a standby knows: the objects as its watches last showed them. It keeps no control, since
//! control trusts its own decisions over the records, and the leader makes those.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::Client;
use rustc_hash::FxHashSet;
use serde::Deserialize;

use super::list::{Reading, list};
use crate::control::Event;
use crate::engine::Key;
use crate::translate::objects::{Kind, Meta, Object};

#[derive(Default)]
pub struct Mirror(BTreeMap<Kind, KindCache>);

#[derive(Default)]
struct KindCache {
    objects: BTreeMap<Key, Object>,
    is_whole: bool,
    /// The latest version seen. A watch is in order, so it has brought all before.
    newest: u64,
}

/// Which objects of a kind existed at one moment.
pub struct Inventory {
    kind: Kind,
    taken_at: u64,
    keys: FxHashSet<Key>,
    newest: u64,
}

impl Inventory {
    pub async fn take(client: &Client, kind: Kind) -> Result<Self> {
        #[derive(Deserialize)]
        struct Entry {
            metadata: Meta,
        }
        let listing = list::<Entry>(client, kind, "", Reading::ConsistentMetadata).await?;
        let all = || listing.objects.iter().map(|entry| &entry.metadata);
        Ok(Self {
            kind,
            taken_at: listing.version.as_deref().map_or(Ok(0), str::parse)?,
            keys: all().map(Meta::key).collect(),
            newest: all().map(version).max().unwrap_or(0),
        })
    }
}

fn version(metadata: &Meta) -> u64 {
    metadata.resource_version.parse().unwrap_or(0)
}

impl Mirror {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::ListStarted(kind) => drop(self.0.insert(kind, KindCache::default())),
            Event::ListEnded(kind) => self.0.entry(kind).or_default().is_whole = true,
            Event::Applied(object) => {
                let (kind, metadata) = object.identity();
                let cache = self.0.entry(kind).or_default();
                cache.newest = cache.newest.max(version(metadata));
                cache.objects.insert(metadata.key(), object);
            }
            Event::Deleted(kind, key) => drop(self.0.entry(kind).or_default().objects.remove(&key)),
            Event::Wrote(..) => {}
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.0.values().flat_map(|cache| cache.objects.values())
    }

    pub fn has_all(&self, kinds: &[Kind]) -> bool {
        kinds.iter().all(|kind| self.0.get(kind).is_some_and(|cache| cache.is_whole))
    }

    /// Whether it has seen every change from before the inventory was taken. The watch of a quiet
    /// kind never reaches the inventory's own version, so the objects are compared.
    pub fn has_reached(&self, inventory: &Inventory) -> bool {
        self.0.get(&inventory.kind).is_some_and(|cache| {
            let misses_no_deletion =
                || cache.objects.keys().all(|key| inventory.keys.contains(key));
            cache.is_whole
                && (cache.newest >= inventory.taken_at
                    || (cache.newest >= inventory.newest && misses_no_deletion()))
        })
    }

    /// As if each kind were listed.
    pub fn into_events(self) -> impl Iterator<Item = Event> {
        self.0.into_iter().flat_map(|(kind, cache)| {
            let objects = cache.objects.into_values().map(Event::Applied);
            objects.chain(cache.is_whole.then_some(Event::ListEnded(kind)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str, version: u64) -> Object {
        let json =
            format!(r#"{{"metadata": {{"name": "{name}", "resourceVersion": "{version}"}}}}"#);
        Object::parse(Kind::Pod, &json).unwrap()
    }

    fn inventory(taken_at: u64, pods: &[Object]) -> Inventory {
        let all = || pods.iter().map(|pod| pod.identity().1);
        let newest = all().map(version).max().unwrap_or(0);
        Inventory { kind: Kind::Pod, taken_at, keys: all().map(Meta::key).collect(), newest }
    }

    fn mirror(pods: [Object; 2]) -> Mirror {
        let mut mirror = Mirror::default();
        pods.into_iter().for_each(|pod| mirror.apply(Event::Applied(pod)));
        mirror.apply(Event::ListEnded(Kind::Pod));
        mirror
    }

    #[test]
    fn mirror_is_behind_until_it_has_seen_every_earlier_change() {
        let mut mirror = mirror([pod("a", 1), pod("b", 2)]);
        assert!(mirror.has_reached(&inventory(9, &[pod("a", 1), pod("b", 2)])));

        let after_binding = inventory(9, &[pod("a", 3), pod("b", 2)]);
        assert!(!mirror.has_reached(&after_binding));
        mirror.apply(Event::Applied(pod("a", 3)));
        assert!(mirror.has_reached(&after_binding));

        let after_deletion = inventory(9, &[pod("a", 3)]);
        assert!(!mirror.has_reached(&after_deletion));
        mirror.apply(Event::Deleted(Kind::Pod, pod("b", 2).identity().1.key()));
        assert!(mirror.has_reached(&after_deletion));
    }

    #[test]
    fn later_change_shows_that_the_mirror_is_past_the_inventory_unless_it_is_listing() {
        let (mut mirror, earlier) = (mirror([pod("a", 1), pod("new", 10)]), inventory(9, &[]));
        assert!(mirror.has_reached(&earlier));
        mirror.apply(Event::ListStarted(Kind::Pod));
        mirror.apply(Event::Applied(pod("new", 10)));
        assert!(!mirror.has_reached(&earlier));
    }
}
