//! How many of a preemptor's pods or bundles fit on one node, as victims leave it.

use crate::engine::cluster::Holder;
use crate::engine::model::{NodeId, Profile, Resources};
use crate::engine::placement::{AssumedPods, Snapshot};

use super::victim::Cost;

/// A victim's part of one node.
pub struct VictimOnNode {
    pub victim: usize,
    pub cost: Cost,
    pub resources: Resources,
    /// Those of its holders that have devices, if the preemptor needs any.
    pub with_devices: Vec<Holder>,
}

/// Up to `most` equal pods or bundles.
pub struct Wanted {
    pub size: Resources,
    pub members: Vec<Profile>,
    pub most: u32,
}

pub struct NodeRoom<'a> {
    node: NodeId,
    wanted: Vec<Wanted>,
    free: Resources,
    /// For the devices. It has only the holders of devices lifted.
    snapshot: Snapshot<'a>,
}

impl<'a> NodeRoom<'a> {
    pub fn new(snapshot: &Snapshot<'a>, node: NodeId, wanted: Vec<Wanted>) -> Self {
        Self { node, wanted, free: snapshot.free_on(node).into_owned(), snapshot: snapshot.clone() }
    }

    pub fn wants_any(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn copies(&self) -> u32 {
        self.wanted.iter().map(|own| self.copies_of(own)).sum()
    }

    fn copies_of(&self, Wanted { size, members, most }: &Wanted) -> u32 {
        let by_size = size.copies_in(&self.free).min(*most);
        AssumedPods::default().copies_with_devices(&self.snapshot, members, self.node, by_size)
    }

    /// The sizes that would each be enough for one more copy.
    pub fn next_sizes(&self) -> Vec<Resources> {
        let short = self
            .wanted
            .iter()
            .map(|own| (own, self.copies_of(own)))
            .filter(|(own, copies)| *copies < own.most);
        short.map(|(own, copies)| own.size.times(copies + 1)).collect()
    }

    /// Whether a victim has some of what is lacking for one of these sizes.
    pub fn is_helped_by(&self, victim: &VictimOnNode, sizes: &[Resources]) -> bool {
        sizes.iter().any(|size| {
            !victim.with_devices.is_empty()
                || victim.resources.asks_for_any_of(&size.beyond(&self.free))
        })
    }

    pub fn remove(&mut self, victim: &VictimOnNode) {
        self.free += &victim.resources;
        victim.with_devices.iter().for_each(|&holder| self.snapshot.lift(holder));
    }

    pub fn put_back(&mut self, victim: &VictimOnNode) {
        self.free -= &victim.resources;
        victim.with_devices.iter().for_each(|&holder| self.snapshot.put_back(holder));
    }
}
