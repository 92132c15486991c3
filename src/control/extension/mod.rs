//! Answers kube-scheduler's calls. For a pod with Berth's labels the engine has decided, and
//! kube-scheduler is led to that node. Any other pod is a stranger, and only keeps off Berth's room.

mod relays;
mod strangers;

use std::sync::Arc;
use std::time::Duration;

pub use relays::Relay;
pub use strangers::Strangers;

use super::{Control, Errand};
use crate::engine::{ForeignPodFilter, Key, PodId, Rejection, Text, Time, doubled};
use crate::translate::objects::{Kind, Pod};
use crate::translate::pod;

/// Any change to a pod has kube-scheduler try it again.
const WOKEN: &str = "berth.dev/woken";
/// In the message of every node that is closed to a stranger, and so in the pod's condition.
const SIGNATURE: &str = "Berth";
const HIGHEST_SCORE: i64 = 10;

/// For each node asked about, why the pod may not go there.
pub struct Verdicts {
    pub refusals: Vec<Option<Text>>,
    /// In a moment they may be kinder: the pod has not been seen, or its group not recorded.
    pub are_early: bool,
}

pub enum Clearance {
    /// The outcome of this errand is the answer.
    Sending(Errand),
    Bound,
    Refused(String),
    Unseen,
}

/// Spaces out the wakes of a pod that kube-scheduler keeps failing.
#[derive(Clone, Copy, Default)]
struct Alarm {
    rings: u32,
    next: Time,
}

impl Alarm {
    const FIRST_PAUSE: Duration = Duration::from_millis(250);
    const LONGEST_PAUSE: Duration = Duration::from_secs(10);

    fn ring(&mut self, now: Time) {
        self.next = now + doubled(Self::FIRST_PAUSE, self.rings, Self::LONGEST_PAUSE);
        self.rings = self.rings.saturating_add(1);
    }
}

fn message(closure: Rejection) -> &'static str {
    match closure {
        Rejection::Taken => "node(s) had too little room beside what Berth has reserved",
        Rejection::Earmarked => "node(s) had room that Berth has earmarked for waiting work",
    }
}

impl Control {
    pub fn filter(&mut self, pod: &Pod, nodes: &[&str]) -> Verdicts {
        if self.settings.remit.keeper(pod).has_queue() {
            return self.filter_relayed(self.id_of(pod.metadata.key(), &pod.metadata.uid), nodes);
        }
        let texts =
            [Rejection::Taken, Rejection::Earmarked].map(|closure| Arc::from(message(closure)));
        let refusals = self.at_gate(pod, |gate| {
            nodes
                .iter()
                .map(|node| Some(Text::clone(&texts[gate.rejection(node)? as usize])))
                .collect()
        });
        Verdicts { refusals, are_early: false }
    }

    /// A stranger is steered away from the nodes where it could come to be in the way.
    pub fn prioritize(&mut self, pod: &Pod, nodes: &[&str]) -> Vec<i64> {
        let score = |is_good| if is_good { HIGHEST_SCORE } else { 0 };
        if self.settings.remit.keeper(pod).has_queue() {
            let id = self.id_of(pod.metadata.key(), &pod.metadata.uid);
            let planned =
                id.and_then(|id| self.engine.cluster().planned_binding(id)).map(|plan| plan.0);
            return nodes
                .iter()
                .map(|node| score(planned.is_some_and(|own| own == node)))
                .collect();
        }
        self.at_gate(pod, |gate| nodes.iter().map(|node| score(gate.is_unwanted(node))).collect())
    }

    /// For each node with the UIDs of its victims, whether kube-scheduler may evict them. For work in
    /// a queue it never may: the engine chooses those victims.
    pub fn allow_preemptions(&mut self, pod: &Pod, options: &[(String, Vec<String>)]) -> Vec<bool> {
        let is_stranger = !self.settings.remit.keeper(pod).has_queue();
        self.at_gate(pod, |gate| {
            let options = options.iter();
            options
                .map(|(node, victims)| is_stranger && gate.allows_evicting(node, victims))
                .collect()
        })
    }

    /// Checks again, since kube-scheduler binds while it filters the next pods.
    pub fn clear_binding(&mut self, pod: Key, uid: &str, node: &str) -> Clearance {
        let Some(id) = self.id_of(pod, uid) else { return Clearance::Unseen };
        let cleared = match self.engine.cluster().node_of(id) {
            Some(own) if own == node => return Clearance::Bound,
            Some(other) => Err(format!("the pod is on node {other} already")),
            None if self.pods.contains_key(&id) => self.clear_relayed(id, node),
            None => self.clear_stranger(id, node),
        };
        cleared.map_or_else(Clearance::Refused, |()| {
            self.outbox.push(Errand::Bind(id));
            Clearance::Sending(Errand::Bind(id))
        })
    }

    fn id_of(&self, pod: Key, uid: &str) -> Option<PodId> {
        let known = self.known.get(&(Kind::Pod, pod)).filter(|known| *known.uid == *uid);
        known.map(|known| PodId(known.id))
    }

    fn at_gate<T>(&mut self, pod: &Pod, judge: impl FnOnce(&ForeignPodFilter) -> T) -> T {
        let id = self.id_of(pod.metadata.key(), &pod.metadata.uid);
        let stranger = pod::stranger(pod, &mut self.shapes);
        self.engine.renew_promises();
        judge(&self.engine.foreign_pod_filter(id, &stranger))
    }
}
