//! Filters nodes for a pod that kube-scheduler places, so that it keeps off the capacity that Berth
//! holds or has earmarked. The extender's answers come from here.

use super::snapshot::Snapshot;
use crate::engine::cluster::Holder;
use crate::engine::model::{ForeignPod, NodeId, PodId};

/// Why a node is closed to a foreign pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    Taken,
    Earmarked,
    Maintenance,
}

pub struct ForeignPodFilter<'a> {
    snapshot: Snapshot<'a>,
    pod: &'a ForeignPod,
}

impl<'a> ForeignPodFilter<'a> {
    /// A pod that the watch has not shown yet has no id.
    pub fn new(mut snapshot: Snapshot<'a>, id: Option<PodId>, pod: &'a ForeignPod) -> Self {
        id.into_iter().for_each(|id| snapshot.lift(Holder::Foreign(id)));
        Self { snapshot, pod }
    }

    /// A node that Berth does not know is open, since Berth holds nothing there.
    pub fn rejection(&self, node: &str) -> Option<Rejection> {
        self.rejection_in(&self.snapshot, self.snapshot.nodes().find(node)?)
    }

    /// Whether some node that the pod's own rules allow is open to it.
    pub fn is_open_anywhere(&self) -> bool {
        let (partitions, shape) = (self.snapshot.nodes().partitions().keys(), &self.pod.shape);
        let mut candidates =
            partitions.flat_map(|own| self.snapshot.candidates(own, shape.size().bulk()));
        candidates.any(|node| self.snapshot.fits(shape, node) && !self.runs_into_maintenance(node))
    }

    /// Whether a node suits the pod as well as any: it has no idle reserved capacity, no earmark and no suspicion.
    pub fn is_unwanted(&self, node: &str) -> bool {
        self.snapshot.nodes().find(node).is_none_or(|node| {
            let ledger = self.snapshot.ledger();
            let is_idle = |holder| {
                !matches!(holder, Holder::Pod(_) | Holder::Foreign(_))
                    && ledger.hold(holder).is_some_and(|hold| !hold.resources.is_empty())
            };
            !self.snapshot.is_earmarked(node)
                && !self.snapshot.cluster().is_suspect(ledger.nodes()[node].name())
                && !ledger.holders_on(node).any(is_idle)
        })
    }

    /// Whether evicting the pods with these UIDs would open the node, and split no gang.
    pub fn allows_evicting(&self, node: &str, victims: &[String]) -> bool {
        let (mut snapshot, cluster) = (self.snapshot.clone(), self.snapshot.cluster());
        let Some(node) = cluster.nodes().find(node) else { return false };
        for id in cluster.ledger().pods_on(node) {
            if victims.iter().any(|uid| **uid == *cluster[id].facts().uid) {
                if cluster[id].state().bundle().is_some() {
                    return false;
                }
                snapshot.lift(Holder::Pod(id));
            }
        }
        self.rejection_in(&snapshot, node).is_none()
    }

    /// A pod that tolerates a cordon, as a DaemonSet's does, may be needed for the maintenance itself.
    fn runs_into_maintenance(&self, node: NodeId) -> bool {
        self.snapshot.window_against(node, self.pod.lifetime).is_some()
            && !self.pod.shape.rules().tolerates_cordon()
    }

    /// A resource that the node does not have at all is left to another extender to judge.
    fn rejection_in(&self, snapshot: &Snapshot, id: NodeId) -> Option<Rejection> {
        if self.runs_into_maintenance(id) {
            return Some(Rejection::Maintenance);
        }
        let (node, free) = (&snapshot.nodes()[id], snapshot.free_on(id));
        let allocatable = &node.facts()?.allocatable;
        let mut asked = self.pod.shape.size().iter();
        let (name, amount) = asked
            .find(|&(name, amount)| amount > free.get(name).max(0) && allocatable.get(name) > 0)?;
        Some(if amount <= node.free().get(name) { Rejection::Earmarked } else { Rejection::Taken })
    }
}
