//! The pods that a search has put on nodes so far. Each later pod is filtered as if they were there.

use rustc_hash::FxHashMap;

use super::allocator::{Allocator, DeviceChoice, DeviceSelection};
use super::pod_filter::PodFilter;
use crate::api::NodeSelector;
use crate::engine::cluster::{Book, DeviceUse};
use crate::engine::model::{
    DeviceNeed, Domain, Key, NeedSource, NodeId, Profile, TermId, VolumeChoice, selects_node,
};
use crate::engine::placement::snapshot::Snapshot;

#[derive(Clone, Default)]
pub struct AssumedPods {
    /// In order of arrival.
    pods: Vec<AssumedPod>,
    counts: FxHashMap<(TermId, Domain), i32>,
    volumes: Vec<(Key, VolumeChoice)>,
    devices: Book,
    /// The shared claims that these pods have allocated, each with the nodes that reach its devices.
    claims: Vec<(Key, Option<NodeSelector>)>,
}

#[derive(Clone)]
struct AssumedPod {
    profile: Profile,
    node: NodeId,
    devices: DeviceUse,
    /// How many volume choices, and how many shared claims, there were before it.
    before: (usize, usize),
}

impl AssumedPods {
    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn count(&self, term: TermId, domain: Domain) -> i32 {
        self.counts.get(&(term, domain)).copied().unwrap_or(0)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Profile> {
        self.pods.iter().filter(move |pod| pod.node == node).map(|pod| &pod.profile)
    }

    /// What has been chosen for these pods' claims.
    pub fn volumes(&self) -> &[(Key, VolumeChoice)] {
        &self.volumes
    }

    /// The devices that a pod would get on a node, beside those of these pods.
    pub(super) fn allocate(
        &self,
        snapshot: &Snapshot,
        profile: &Profile,
        node: NodeId,
        choice: DeviceChoice,
    ) -> Option<DeviceSelection> {
        if !profile.needs_devices() {
            return Some(DeviceSelection::default());
        }
        let allocated = |need: &DeviceNeed| {
            let NeedSource::Shared(key) = &need.source else { return None };
            self.claims.iter().find(|own| own.0 == *key).map(|own| &own.1)
        };
        let (name, facts) = (snapshot.nodes()[node].name(), snapshot.nodes()[node].facts()?);
        let mut reaches = profile.device_needs.iter().filter_map(allocated).flatten();
        reaches.all(|selector| selects_node(selector, name, facts)).then_some(())?;
        Allocator::new(snapshot, node, choice, &self.devices)
            .allocate(&profile.device_needs, |need| allocated(need).is_none())
    }

    /// How many times, up to `most`, these pods together get devices on a node.
    pub fn copies_with_devices(
        &self,
        snapshot: &Snapshot,
        pods: &[Profile],
        node: NodeId,
        most: u32,
    ) -> u32 {
        if !pods.iter().any(|pod| pod.needs_devices()) {
            return most;
        }
        let (inventory, mut with) = (snapshot.cluster().inventory(), Self::default());
        with.claims.clone_from(&self.claims);
        let there = self.pods.iter().filter(|pod| pod.node == node);
        there.for_each(|pod| with.devices.add_devices(&pod.devices));
        let mut add = |pod: &Profile| {
            let selection = with.allocate(snapshot, pod, node, DeviceChoice::Any)?;
            with.devices.add_devices(&inventory.use_of(selection.devices.iter().flatten()));
            with.claims.extend(pod.shared_claims().map(|(key, _)| (key.clone(), None)));
            Some(())
        };
        (0..most).take_while(|_| pods.iter().all(|pod| add(pod).is_some())).count() as u32
    }

    /// The devices that each of these pods has got, with its node, in order of arrival.
    pub fn into_devices(self) -> impl Iterator<Item = (NodeId, DeviceUse)> {
        self.pods.into_iter().map(|pod| (pod.node, pod.devices)).filter(|own| !own.1.is_empty())
    }

    /// Adds a pod if its rules allow it on the node. Returns whether they did.
    pub fn admit(&mut self, snapshot: &Snapshot, profile: &Profile, node: NodeId) -> bool {
        self.admit_with(snapshot, profile, node, DeviceChoice::Any)
    }

    pub fn admit_with(
        &mut self,
        snapshot: &Snapshot,
        profile: &Profile,
        node: NodeId,
        choice: DeviceChoice,
    ) -> bool {
        let Some(selection) =
            PodFilter::new(snapshot, profile, self).choosing(choice).selection_on(node)
        else {
            return false;
        };
        let (inventory, before) =
            (snapshot.cluster().inventory(), (self.volumes.len(), self.claims.len()));
        for (need, devices) in profile.device_needs.iter().zip(&selection.devices) {
            if let NeedSource::Shared(key) = &need.source
                && !devices.is_empty()
            {
                self.claims.push((
                    key.clone(),
                    inventory.nodes_reaching(devices, snapshot.nodes()[node].name()),
                ));
            }
        }
        let devices = inventory.use_of(selection.devices.iter().flatten());
        self.devices.add_devices(&devices);
        self.pods.push(AssumedPod { profile: profile.clone(), node, devices, before });
        let volumes =
            snapshot.storage().choose(&profile.open_claims, &snapshot.nodes()[node], &self.volumes);
        self.volumes.extend(volumes.unwrap_or_default());
        self.shift(snapshot, profile, node, 1);
        true
    }

    /// Adds all of these pods, each as soon as its rules allow, or else none. Returns whether it did.
    pub fn admit_all(&mut self, snapshot: &Snapshot, mut pods: Vec<(&Profile, NodeId)>) -> bool {
        let before = self.len();
        while !pods.is_empty() {
            let waiting = pods.len();
            pods.retain(|&(profile, node)| !self.admit(snapshot, profile, node));
            if pods.len() == waiting {
                self.truncate(snapshot, before);
                return false;
            }
        }
        true
    }

    /// Keeps only the first `length` pods.
    pub fn truncate(&mut self, snapshot: &Snapshot, length: usize) {
        for AssumedPod { profile, node, devices, before } in self.pods.split_off(length) {
            self.volumes.truncate(before.0);
            self.claims.truncate(before.1);
            self.devices.subtract_devices(&devices);
            self.shift(snapshot, &profile, node, -1);
        }
    }

    fn shift(&mut self, snapshot: &Snapshot, profile: &Profile, node: NodeId, by: i32) {
        for place in profile.matches.iter().flat_map(|term| term.counts(node, snapshot.nodes())) {
            *self.counts.entry(place).or_default() += by;
        }
    }
}
