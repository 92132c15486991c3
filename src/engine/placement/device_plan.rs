//! The devices that go with a placement.

use super::constraints::{AssumedPods, DeviceChoice, PodFilter};
use super::request::{Allocation, PlacementRequest};
use super::snapshot::Snapshot;
use crate::engine::cluster::{Book, DeviceUse, Hold};
use crate::engine::model::{AllocatedDevice, NodeId, Profile, Resources};

/// What each pod or bundle of a placement takes of devices, with its node. Which devices are free depends on
/// the snapshot, so this is kept for when the placement is carried out.
#[derive(Clone, Default)]
pub struct DevicePlan(Vec<(NodeId, DeviceUse)>);

impl DevicePlan {
    /// The devices among which those of the placement's pods are chosen. None if the plan has none.
    pub fn among(&self) -> Option<Book> {
        (!self.0.is_empty()).then(|| self.book())
    }

    pub fn add_to(&self, book: &mut Book) {
        self.0.iter().for_each(|(_, devices)| book.add_devices(devices));
    }

    pub fn book(&self) -> Book {
        let mut book = Book::default();
        self.add_to(&mut book);
        book
    }

    /// For a placement of equal pods: takes out the part for one of them on this node.
    pub fn take_one_on(&mut self, node: NodeId) -> Self {
        let position = self.0.iter().position(|own| own.0 == node);
        Self(position.map(|own| self.0.swap_remove(own)).into_iter().collect())
    }

    /// The holds of a placement, followed by those for its devices.
    pub fn after(self, mut holds: Vec<Hold>) -> Vec<Hold> {
        let Some((queue, ending)) = holds.first().map(|own| (own.queue.clone(), own.ending)) else {
            return holds;
        };
        holds.extend(self.0.into_iter().map(|(node, devices)| Hold {
            devices: devices.into(),
            ..Hold::new(Some(node), Resources::default(), queue.clone(), ending)
        }));
        holds
    }
}

impl Snapshot<'_> {
    /// For a placement that this snapshot upholds.
    pub fn devices_for(&self, request: &PlacementRequest, placement: &[Allocation]) -> DevicePlan {
        let mut assumed = AssumedPods::default();
        if request.needs_devices() {
            assumed.admit_all(self, request.members_in(placement).collect());
        }
        DevicePlan(assumed.into_devices().collect())
    }

    /// The devices for each need of a profile on a node, whatever its other rules say.
    pub fn choose_devices(
        &self,
        profile: Option<&Profile>,
        node: NodeId,
        choice: DeviceChoice,
    ) -> Option<Vec<Vec<AllocatedDevice>>> {
        let (Some(profile), nobody) =
            (profile.filter(|own| own.needs_devices()), AssumedPods::default())
        else {
            return Some(Vec::new());
        };
        Some(PodFilter::new(self, profile, &nobody).choosing(choice).allocate(node)?.devices)
    }
}
