//! Answers kube-scheduler's extender calls. The engine places a pod that has Berth's labels, and
//! kube-scheduler is led to that node. Any other pod is foreign, and is only kept off the capacity
//! that Berth has reserved or earmarked.

mod bindings;
mod foreign_pods;

use std::sync::Arc;
use std::time::Duration;

pub use bindings::ExtenderBinding;
pub use foreign_pods::ForeignPods;

use super::{Control, WriteKey};
use crate::engine::{ForeignPodFilter, Key, PodId, Rejection, Text, Time, doubled};
use crate::translate::objects::{Kind, Pod};
use crate::translate::pod;

/// Any change to a pod has kube-scheduler try it again.
const WOKEN: &str = "berth.dev/woken";
const HIGHEST_SCORE: i64 = 10;

/// For each node asked about, why the pod may not go there.
pub struct FilterResult {
    pub refusals: Vec<Option<Text>>,
    /// The answer may change in a moment: the watch has not shown the pod, or its group's status is
    /// not stored yet.
    pub are_early: bool,
}

pub enum BindResult {
    /// The outcome of this write is the answer.
    Sending(WriteKey),
    Bound,
    Refused(String),
    Unseen,
}

/// Spaces out the wakes of a pod that kube-scheduler keeps failing.
#[derive(Clone, Copy, Default)]
struct WakeBackOff {
    wakes: u32,
    next: Time,
}

impl WakeBackOff {
    const FIRST_PAUSE: Duration = Duration::from_millis(250);
    const LONGEST_PAUSE: Duration = Duration::from_secs(10);

    fn note_wake(&mut self, now: Time) {
        self.next = now + doubled(Self::FIRST_PAUSE, self.wakes, Self::LONGEST_PAUSE);
        self.wakes = self.wakes.saturating_add(1);
    }
}

fn message(rejection: Rejection) -> &'static str {
    match rejection {
        Rejection::Taken => "node(s) had too little room beside what Berth has reserved",
        Rejection::Earmarked => "node(s) had room that Berth has earmarked for waiting work",
        Rejection::Maintenance => "node(s) had a maintenance window that the pod could run into",
    }
}

impl Control {
    pub fn filter(&mut self, pod: &Pod, nodes: &[&str]) -> FilterResult {
        let id = self.id_of(pod.metadata.key(), &pod.metadata.uid);
        if self.settings.scope.managed_by(pod).has_queue() {
            return self.filter_managed(id, nodes);
        }
        let texts = [Rejection::Taken, Rejection::Earmarked, Rejection::Maintenance]
            .map(|rejection| Arc::from(message(rejection)));
        let refusals: Vec<_> = self.with_filter_for(id, pod, |filter| {
            nodes
                .iter()
                .map(|node| Some(Text::clone(&texts[filter.rejection(node)? as usize])))
                .collect()
        });
        self.foreign_pods.note_filtered(
            id,
            &pod.metadata.uid,
            refusals.iter().any(Option::is_some),
        );
        FilterResult { refusals, are_early: false }
    }

    /// A foreign pod is steered away from the nodes where it could come to be in the way.
    pub fn prioritize(&mut self, pod: &Pod, nodes: &[&str]) -> Vec<i64> {
        let score = |is_good| if is_good { HIGHEST_SCORE } else { 0 };
        let id = self.id_of(pod.metadata.key(), &pod.metadata.uid);
        if self.settings.scope.managed_by(pod).has_queue() {
            let planned =
                id.and_then(|id| self.engine.cluster().planned_binding(id)).map(|plan| plan.0);
            return nodes
                .iter()
                .map(|node| score(planned.is_some_and(|own| own == node)))
                .collect();
        }
        self.with_filter_for(id, pod, |filter| {
            nodes.iter().map(|node| score(filter.is_unwanted(node))).collect()
        })
    }

    /// For each node and the UIDs of its victims, whether kube-scheduler may evict them. It never
    /// may for a pod in one of Berth's queues, since the engine chooses those victims.
    pub fn allow_preemptions(&mut self, pod: &Pod, options: &[(String, Vec<String>)]) -> Vec<bool> {
        let id = self.id_of(pod.metadata.key(), &pod.metadata.uid);
        let is_foreign = !self.settings.scope.managed_by(pod).has_queue();
        self.with_filter_for(id, pod, |filter| {
            let options = options.iter();
            options
                .map(|(node, victims)| is_foreign && filter.allows_evicting(node, victims))
                .collect()
        })
    }

    /// Checks the node again, since kube-scheduler binds one pod while it filters the next.
    pub fn approve_binding(&mut self, pod: Key, uid: &str, node: &str) -> BindResult {
        let Some(id) = self.id_of(pod, uid) else { return BindResult::Unseen };
        let approval = match self.engine.cluster().node_of(id) {
            Some(own) if own == node => return BindResult::Bound,
            Some(other) => Err(format!("the pod is on node {other} already")),
            None if self.pods.contains_key(&id) => self.approve_managed(id, node),
            None => self.approve_foreign(id, node),
        };
        approval.map_or_else(BindResult::Refused, |()| {
            self.outbox.push(WriteKey::Bind(id));
            BindResult::Sending(WriteKey::Bind(id))
        })
    }

    fn id_of(&self, pod: Key, uid: &str) -> Option<PodId> {
        let known = self.known.get(&(Kind::Pod, pod)).filter(|known| *known.uid == *uid);
        known.map(|known| PodId(known.id))
    }

    fn with_filter_for<T>(
        &mut self,
        id: Option<PodId>,
        pod: &Pod,
        apply: impl FnOnce(&ForeignPodFilter) -> T,
    ) -> T {
        let foreign_pod = pod::foreign_pod(pod, &mut self.shapes);
        self.engine.renew_promises();
        apply(&self.engine.foreign_pod_filter(id, &foreign_pod))
    }
}
