//! Judges snapshots of the API, each of one version of the store.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use berth::api::names::annotation;
use berth::api::{PlacementGroup, Queue};
use berth::sim::fields::{annotation_of, has_ended, items, node_of, uid_of};
use berth::translate::ranges;
use berth_e2e::eventually;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams, VersionMatch};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::load::LIMITED;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A deposed leader's late write may overbook, until the next leader has seen it.
const TIME_TO_UNDO: Duration = Duration::from_secs(30);

pub struct Checker {
    client: Client,
    pub snapshots: usize,
    pub overbooked: usize,
}

struct Snapshot {
    nodes: Vec<Value>,
    pods: Vec<Value>,
    groups: Vec<Value>,
    queues: Vec<Value>,
}

impl Checker {
    pub fn new(client: Client) -> Self {
        Self { client, snapshots: 0, overbooked: 0 }
    }

    pub async fn until_breach(&mut self) -> Error {
        let mut overbooked_since = None;
        loop {
            sleep(LOOK_EVERY).await;
            // The API server is often down.
            let Ok(snapshot) = self.snapshot().await else { continue };
            self.snapshots += 1;
            let Some(overbooking) = snapshot.overbooking() else {
                overbooked_since = None;
                continue;
            };
            self.overbooked += 1;
            eprintln!("{overbooking}");
            if overbooked_since.get_or_insert_with(Instant::now).elapsed() > TIME_TO_UNDO {
                return anyhow!("{overbooking}, and stays so");
            }
        }
    }

    pub async fn nothing_is_left(&self) -> Result<()> {
        eventually(async || {
            let Snapshot { pods, groups, queues, .. } = self.snapshot().await?;
            let in_use = queues.iter().filter(|queue| {
                let status = &queue["status"];
                status["running"] != 0
                    || status["waiting"] != 0
                    || items(&status["usage"]).any(|own| cores(&own["resources"]) > 0)
            });
            let left = pods.iter().chain(&groups).chain(in_use).next();
            ensure!(left.is_none(), "this is left: {}", json!(left));
            Ok(())
        })
        .await
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        let (nodes, version) = self.list::<Node>(&ListParams::default()).await?;
        let then = ListParams::default().at(&version).matching(VersionMatch::Exact);
        Ok(Snapshot {
            nodes,
            pods: self.list::<Pod>(&then).await?.0,
            groups: self.list::<PlacementGroup>(&then).await?.0,
            queues: self.list::<Queue>(&then).await?.0,
        })
    }

    async fn list<K: Resource<DynamicType = ()>>(
        &self,
        parameters: &ListParams,
    ) -> Result<(Vec<Value>, String)> {
        let api =
            Api::<DynamicObject>::all_with(self.client.clone(), &ApiResource::erase::<K>(&()));
        let list = api.list(parameters).await?;
        let version = list.metadata.resource_version.context("a list has no version")?;
        Ok((list.items.iter().map(|object| json!(object)).collect(), version))
    }
}

impl Snapshot {
    fn overbooking(&self) -> Option<String> {
        let (takers, mut of_limit) = (self.takers(), 0);
        for node in &self.nodes {
            let (name, room) = (text(&node["metadata"]["name"]), &node["status"]["allocatable"]);
            let here = takers.iter().filter(|taker| taker.node == name);
            let booked: u32 = here.clone().map(|taker| taker.cores).sum();
            if booked > cores(room) {
                return Some(format!("node {name} has {booked} CPU booked"));
            }
            of_limit += here.filter(|own| own.queue == LIMITED.0).map(|own| own.cores).sum::<u32>();
        }
        (of_limit > LIMITED.1).then(|| format!("queue {} has {of_limit} CPU booked", LIMITED.0))
    }

    /// The pods on nodes, and what they leave idle of each bundle.
    fn takers(&self) -> Vec<Taker> {
        let mut bundles = BTreeMap::new();
        for group in &self.groups {
            for placement in items(&group["status"]["placements"]) {
                let (kind, node) = (text(&placement["bundle"]), text(&placement["node"]));
                let size = items(&group["spec"]["bundles"]).find(|own| own["name"] == kind);
                let cores = size.map_or(0, |own| cores(&own["resources"]));
                let taker =
                    Taker { node: node.clone(), queue: text(&group["status"]["queue"]), cores };
                for index in ranges::parse(&text(&placement["indexes"]), 100) {
                    let seat = (
                        uid_of(group).to_owned(),
                        kind.clone(),
                        json!(index).to_string(),
                        node.clone(),
                    );
                    bundles.insert(seat, taker.clone());
                }
            }
        }
        let running = self.pods.iter().filter(|pod| !has_ended(pod));
        let pods = running.filter_map(|pod| {
            let record: Value = annotation_of(pod, annotation::BINDING)?.parse().ok()?;
            let (node, bundle) = (node_of(pod)?.to_owned(), &record["bundle"]);
            let cores = cores(&pod["spec"]["containers"][0]["resources"]["requests"]);
            let seat = (
                text(&record["group"]["uid"]),
                text(&bundle["name"]),
                bundle["index"].to_string(),
                node.clone(),
            );
            bundles.entry(seat).and_modify(|idle| idle.cores = idle.cores.saturating_sub(cores));
            Some(Taker { node, queue: text(&record["queue"]), cores })
        });
        let pods: Vec<_> = pods.collect();
        pods.into_iter().chain(bundles.into_values()).collect()
    }
}

#[derive(Clone)]
struct Taker {
    node: String,
    queue: String,
    cores: u32,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The load asks only for whole ones.
fn cores(resources: &Value) -> u32 {
    let cpu = &resources["cpu"];
    cpu.as_str().map_or_else(|| cpu.to_string(), String::from).parse().unwrap_or(0)
}
