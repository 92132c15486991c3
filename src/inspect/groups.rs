//! Groups, with the room that they hold and how much of it is idle. One namespace's objects suffice.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::Published;
use crate::api::{GroupPhase, ResourceList};
use crate::engine::{Resources, Shapes, Text};
use crate::translate::objects::{Object, PlacementGroup};
use crate::translate::quantity::resource_list;
use crate::translate::{group, pod, pod_size};

#[derive(Serialize)]
pub struct GroupView {
    pub namespace: String,
    pub name: Text,
    pub queue: Option<String>,
    pub phase: GroupPhase,
    /// How many it holds, and how many it may.
    pub bundles: usize,
    pub size: u32,
    /// Its pods that have a bundle.
    pub members: usize,
    pub reserved: ResourceList,
    pub idle: ResourceList,
    pub message: String,
}

/// By the group's UID, the kind of bundle and its index: how many members, and their sizes together.
type Seats = BTreeMap<(Text, Text, u32), (usize, Resources)>;

pub fn groups(objects: &[Object]) -> Vec<GroupView> {
    let mut seats = Seats::new();
    for member in Published(objects).pods().filter(|pod| !pod.status.has_ended()) {
        let Ok(Some(record)) = pod::record(member) else { continue };
        if let Some((group, bundle)) = record.group.zip(record.bundle) {
            let (count, used) = seats.entry((group.uid, bundle.name, bundle.index)).or_default();
            *count += 1;
            *used += &pod_size::request(member);
        }
    }
    let groups = objects.iter().filter_map(|object| {
        if let Object::PlacementGroup(own) = object { Some(view(own, &seats)) } else { None }
    });
    groups.sorted_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name))).collect()
}

fn view(PlacementGroup { metadata, spec, status }: &PlacementGroup, seats: &Seats) -> GroupView {
    let (facts, status) = (
        group::facts(metadata, spec.clone(), &mut Shapes::default()),
        status.clone().ok().unwrap_or_default(),
    );
    let held = group::reservation(&status, &facts).bundles;
    let (mut members, mut reserved, mut idle) = (0, Resources::default(), Resources::default());
    for (bundle, _) in &held {
        let Some(kind) = facts.kinds.iter().find(|kind| kind.name == bundle.name) else { continue };
        let (count, used) = seats
            .get(&(metadata.uid.clone(), bundle.name.clone(), bundle.index))
            .cloned()
            .unwrap_or_default();
        members += count;
        reserved += &kind.resources;
        idle += &kind.resources.beyond(&used);
    }
    GroupView {
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        queue: status.queue,
        phase: status.phase,
        bundles: held.len(),
        size: facts.kinds.iter().map(|kind| kind.count).sum(),
        members,
        reserved: resource_list(&reserved),
        idle: resource_list(&idle),
        message: status.conditions.first().map(|first| first.message.clone()).unwrap_or_default(),
    }
}
