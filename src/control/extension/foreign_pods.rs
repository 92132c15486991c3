//! Foreign pods that have no node yet: holds the capacity that they are nominated for, binds them,
//! and wakes those that Berth has rejected.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Map, json};

use super::{WOKEN, WakeBackOff, message};
use crate::control::outbox::Next;
use crate::control::{Control, Outcome, Target, Write, WriteKey};
use crate::engine::{Arrival, ForeignPod, Name, PodId, Text, Time};
use crate::translate::objects::{Kind, Pod};
use crate::translate::pod;

const PAUSE_BETWEEN_REVIEWS: Duration = Duration::from_millis(100);
/// The watch is seldom more than a few pods behind kube-scheduler's.
const MOST_REJECTED_UNSEEN: usize = 1000;

#[derive(Default)]
pub struct ForeignPods {
    entries: FxHashMap<PodId, Entry>,
    /// The pods that Berth has kept off some node since they were last woken.
    rejected: BTreeSet<PodId>,
    /// The UIDs of the rejected pods that the watch has not shown yet.
    rejected_unseen: VecDeque<Text>,
    last_change: Time,
    review_at: Option<Time>,
}

struct Entry {
    target: Target,
    facts: ForeignPod,
    /// The node where kube-scheduler is evicting pods for this one.
    nominated: Option<Name>,
    priority: i32,
    /// kube-scheduler has given up on the pod for now.
    is_unschedulable: bool,
    approved_for: Option<Name>,
    back_off: WakeBackOff,
}

impl ForeignPods {
    pub fn note_change(&mut self, now: Time) {
        self.last_change = now;
        if !self.rejected.is_empty() {
            self.review_at.get_or_insert(now + PAUSE_BETWEEN_REVIEWS);
        }
    }

    pub(super) fn note_filtered(&mut self, id: Option<PodId>, uid: &Text, is_rejected: bool) {
        match id {
            Some(id) if is_rejected => self.reject(id),
            Some(id) => _ = self.rejected.remove(&id),
            None if is_rejected && !self.rejected_unseen.contains(uid) => {
                if self.rejected_unseen.len() == MOST_REJECTED_UNSEEN {
                    self.rejected_unseen.pop_front();
                }
                self.rejected_unseen.push_back(uid.clone());
            }
            None => {}
        }
    }

    /// Has the pod woken when there is capacity for it.
    pub fn reject(&mut self, id: PodId) {
        if self.has(id) {
            self.rejected.insert(id);
            self.note_change(self.last_change);
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.review_at
    }

    pub fn has(&self, id: PodId) -> bool {
        self.entries.contains_key(&id)
    }

    pub fn binding(&self, id: PodId) -> Option<Write> {
        let entry = self.entries.get(&id)?;
        Some(Write::Bind {
            pod: entry.target.clone(),
            node: entry.approved_for.clone()?,
            annotations: Map::new(),
        })
    }
}

impl Control {
    /// Takes None for a pod that is not foreign, has a node, or is gone.
    pub(in crate::control) fn set_foreign_pod(&mut self, id: PodId, pod: Option<&Pod>) {
        let before = self.foreign_pods.entries.remove(&id);
        let Some(pod) = pod else {
            self.foreign_pods.rejected.remove(&id);
            return before.into_iter().for_each(|_| self.engine.hold_for_foreign_pod(id, None));
        };
        let (approved_for, back_off) =
            before.map(|old| (old.approved_for, old.back_off)).unwrap_or_default();
        let entry = Entry {
            target: Target::new(Kind::Pod, &pod.metadata),
            facts: pod::foreign_pod(pod, &mut self.shapes),
            nominated: pod::nominated(pod),
            priority: pod.spec.priority,
            is_unschedulable: pod.status.unscheduled().is_some(),
            approved_for,
            back_off,
        };
        let unseen = &mut self.foreign_pods.rejected_unseen;
        let was_rejected_unseen = unseen
            .iter()
            .position(|uid| *uid == pod.metadata.uid)
            .and_then(|at| unseen.remove(at))
            .is_some();
        // A new leader cannot know which of the pods that wait its predecessor has rejected.
        let may_have_been_rejected = !self.is_caught_up() && self.settings.scope.has_extender();
        if was_rejected_unseen || may_have_been_rejected {
            self.foreign_pods.rejected.insert(id);
        }
        self.foreign_pods.entries.insert(id, entry);
        self.hold_for_foreign_pod(id);
    }

    fn hold_for_foreign_pod(&mut self, id: PodId) {
        let entry = self.foreign_pods.entries.get(&id);
        let place = entry.and_then(|Entry { approved_for, nominated, priority, facts, .. }| {
            let nomination = Arrival::Nominated { priority: *priority };
            let binding = approved_for.as_ref().map(|node| (node, facts, Arrival::Binding));
            binding.or(nominated.as_ref().map(|node| (node, facts, nomination)))
        });
        self.engine.hold_for_foreign_pod(id, place);
    }

    pub(super) fn approve_foreign(&mut self, id: PodId, node: &str) -> Result<(), String> {
        let entry =
            self.foreign_pods.entries.get_mut(&id).ok_or("the pod does not wait for a node")?;
        if let Some(other) = entry.approved_for.as_ref().filter(|other| *other != node) {
            return Err(format!("the pod's binding to node {other} is on its way"));
        }
        self.engine.renew_promises();
        if let Some(rejection) =
            self.engine.foreign_pod_filter(Some(id), &entry.facts).rejection(node)
        {
            self.foreign_pods.reject(id);
            return Err(message(rejection).replace("node(s)", &format!("node {node}")));
        }
        entry.approved_for = Some(node.into());
        self.hold_for_foreign_pod(id);
        Ok(())
    }

    /// Unless the binding is refused, the pod keeps its capacity until the watch shows it bound or
    /// gone.
    pub(in crate::control) fn conclude_foreign_binding(
        &mut self,
        id: PodId,
        outcome: Outcome,
    ) -> Next {
        let Some(entry) = self.foreign_pods.entries.get_mut(&id) else { return Next::Done };
        match outcome {
            Outcome::Done(_) => Next::Done,
            Outcome::Invalid(_) | Outcome::Refused(_) => {
                entry.approved_for = None;
                self.hold_for_foreign_pod(id);
                Next::Done
            }
            _ => Next::Retry,
        }
    }

    pub(in crate::control) fn review_foreign_pods(&mut self, now: Time) {
        if self.foreign_pods.review_at.take_if(|time| *time <= now).is_none() {
            return;
        }
        self.engine.renew_promises();
        let mut last: Option<(ForeignPod, bool)> = None;
        for &id in &self.foreign_pods.rejected {
            let entry = self.foreign_pods.entries.get_mut(&id);
            let Some(entry) = entry.filter(|entry| entry.is_unschedulable) else { continue };
            // Equal pods arrive together, and share one check.
            last.take_if(|(last, _)| *last != entry.facts || entry.nominated.is_some());
            let look = || {
                (
                    entry.facts.clone(),
                    self.engine.foreign_pod_filter(Some(id), &entry.facts).is_open_anywhere(),
                )
            };
            if last.get_or_insert_with(look).1 {
                self.outbox.push_at(entry.back_off.next.max(now), WriteKey::Wake(id));
            } else {
                entry.back_off = WakeBackOff::default();
            }
        }
    }

    pub(in crate::control) fn wake_foreign_pod(&mut self, id: PodId, now: Time) -> Option<Write> {
        let entry = self.foreign_pods.entries.get_mut(&id)?;
        (entry.approved_for.is_none() && entry.back_off.next <= now).then(|| {
            entry.back_off.note_wake(now);
            self.foreign_pods.rejected.remove(&id);
            let metadata =
                json!({"uid": entry.target.uid, "annotations": {WOKEN: now.0.to_string()}});
            Write::Patch(Kind::Pod, entry.target.key.clone(), json!({"metadata": metadata}))
        })
    }
}
