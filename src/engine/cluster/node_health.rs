//! Which nodes a pod had better not use, and which it may not use because of their maintenance.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::{Cluster, Group};
use crate::engine::model::{
    BundleId, CrashLoop, Ending, FailureHistory, GroupId, Lifetime, MaintenanceWindow, Name,
    NodeId, PodId, Risk,
};

impl Cluster {
    pub fn set_suspects(&mut self, suspects: FxHashSet<Name>) {
        self.suspects = suspects;
        self.locality.mark_all_stale();
    }

    pub fn is_suspect(&self, node: &Name) -> bool {
        self.suspects.contains(node)
    }

    pub fn risk(&self, node: &Name, history: Option<&FailureHistory>) -> Risk {
        Risk::of(node, history, self.is_suspect(node))
    }

    /// The failures that the newest of a group's pending members knows of.
    pub fn history_of(&self, group: &Group) -> Option<&Rc<FailureHistory>> {
        let pending = self.member_classes(group).flat_map(|(.., class)| class.pods());
        self[pending.max()?].facts().history()
    }

    /// None for a group that holds a reservation, and for one that Berth has not made from pods.
    pub fn crash_loop_of(&self, id: GroupId) -> Option<CrashLoop> {
        let group =
            self.group(id).filter(|own| own.facts().is_implicit && own.admission().is_none())?;
        self.history_of(group).and_then(|own| own.crash_loop).max(group.stored_crash_loop())
    }

    /// The same, for as long as it keeps the gang from evicting anybody.
    pub fn crash_loop_against_preemption(&self, id: GroupId) -> Option<CrashLoop> {
        self.crash_loop_of(id).filter(|own| self.now < own.may_preempt_at())
    }

    /// The window that keeps a pod with this ending off a node now.
    fn window_against(&self, node: NodeId, ending: Ending) -> Option<MaintenanceWindow> {
        self.nodes().window_on(node).filter(|window| window.keeps_off(self.now, ending))
    }

    /// The window that keeps a member with this lifetime out of a placed bundle now.
    pub fn window_against_member(
        &self,
        group: &Group,
        bundle: BundleId,
        lifetime: Lifetime,
    ) -> Option<MaintenanceWindow> {
        let ending = lifetime.ending(self.now).min(group.time_limit().ending(self.now));
        self.window_against(group.bundles().get(&bundle)?.node(), ending)
    }

    /// Whether a pod's binding has been held up for so long that the pod could run into its node's window.
    pub fn has_missed_its_time(&self, id: PodId) -> bool {
        let Some(pod) = self.pod(id).filter(|pod| pod.is_planned_and_unsent()) else {
            return false;
        };
        let (lifetime, node) = (pod.facts().lifetime_with_grace(), pod.state().node());
        let window = match pod.state().bundle() {
            Some((group, bundle)) => self.window_against_member(&self[group], bundle, lifetime),
            None => node.and_then(|node| {
                self.window_against(self.nodes().find(node)?, lifetime.ending(self.now))
            }),
        };
        window.is_some()
    }

    /// Has the workloads that windows keep off their nodes tried again, after time has changed that.
    pub fn offer_nodes_with_windows(&mut self) {
        self.ledger.offer_nodes_with_windows();
    }
}
