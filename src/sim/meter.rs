//! Follows what the nodes offer and what each queue holds of it, as the engine's ledger has it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;

use serde::Deserialize;

use super::fields::uid_of;
use super::series::Series;
use super::store::Change;
use crate::api::ResourceList;
use crate::engine::{Engine, Name, NodesVersion, Resources, Time, report};
use crate::translate::objects::Kind;
use crate::translate::quantity::{in_thousandths, round_up};

/// By resource.
pub type Amounts = BTreeMap<Name, Series>;

#[derive(Default)]
pub struct Meter {
    pub capacity: Amounts,
    /// By queue, without its children's.
    pub usage: BTreeMap<Name, Amounts>,
    parents: BTreeMap<Name, Name>,
    /// The UIDs of the nodes that have been counted.
    nodes: BTreeSet<String>,
    /// The devices of each node that have been counted, and the version of the nodes when they were.
    devices: (BTreeMap<Name, Resources>, NodesVersion),
    pub last_change: Time,
}

impl Meter {
    /// Nothing in a simulation changes a node's size, so only its first version counts.
    pub fn observe(&mut self, Change { kind, object, .. }: &Change, now: Time) {
        match kind {
            Kind::Node if self.nodes.insert(uid_of(object).into()) => {
                let offered = ResourceList::deserialize(&object["status"]["allocatable"]);
                for (name, amount) in round_up(&in_thousandths(&offered.unwrap_or_default())).iter()
                {
                    let series = self.capacity.entry(name.clone()).or_default();
                    series.set(now, series.last() + amount as f64);
                }
            }
            Kind::Queue => {
                let name = Name::from(object["metadata"]["name"].as_str().unwrap_or_default());
                self.follow(name.clone());
                self.parents.extend(object["spec"]["parent"].as_str().map(|p| (name, p.into())));
            }
            _ => {}
        }
    }

    pub fn follow(&mut self, queue: Name) {
        self.usage.entry(queue).or_default();
    }

    pub fn has_children(&self, queue: &Name) -> bool {
        self.parents.values().any(|parent| parent == queue)
    }

    pub fn resources_in_use(&self) -> BTreeSet<Name> {
        self.usage.values().flat_map(|amounts| amounts.keys().cloned()).collect()
    }

    /// Only the engine knows which classes select a node's devices.
    fn count_devices(&mut self, engine: &Engine, now: Time) {
        let (cluster, (counted, version)) = (engine.cluster(), &mut self.devices);
        if replace(version, cluster.nodes().version()) == *version
            || cluster.inventory().devices().is_empty()
        {
            return;
        }
        for (_, node, _) in cluster.nodes().live() {
            let (served, counted) = (
                cluster.devices().served_on(node.name()),
                counted.entry(node.name().clone()).or_default(),
            );
            for (name, amount) in served.beyond(counted) {
                let series = self.capacity.entry(name).or_default();
                series.set(now, series.last() + amount as f64);
            }
            counted.raise_to(served);
        }
    }

    pub fn read(&mut self, engine: &Engine, now: Time) {
        self.count_devices(engine, now);
        let mut held: BTreeMap<Name, Resources> = BTreeMap::new();
        for queue in self.usage.keys() {
            for used in report::queue_usage(engine, queue).values() {
                *held.entry(queue.clone()).or_default() += used;
                // A queue's report includes its children.
                if let Some(parent) = self.parents.get(queue) {
                    *held.entry(parent.clone()).or_default() -= used;
                }
            }
        }
        for (queue, amounts) in &mut self.usage {
            let held = held.remove(queue).unwrap_or_default().positive().without_pod_slots();
            for (resource, _) in held.iter() {
                amounts.entry(resource.clone()).or_default();
            }
            for (resource, series) in amounts {
                let amount = held.get(resource) as f64;
                if amount != series.last() {
                    series.set(now, amount);
                    self.last_change = now;
                }
            }
        }
    }
}
