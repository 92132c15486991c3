//! Strangers that have no node yet: holds the room that they are nominated for, binds them, and wakes
//! those that Berth turned away. That they were turned away is read from their condition, so a new
//! leader knows it too.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Map, json};

use super::{Alarm, SIGNATURE, WOKEN, message};
use crate::control::doubt::Doubt;
use crate::control::outbox::Next;
use crate::control::{Control, Errand, Outcome, Target, Write};
use crate::engine::{Arrival, ForeignPod, Name, PodId, Time};
use crate::translate::objects::{Kind, Pod};
use crate::translate::pod;

const PAUSE_BETWEEN_REVIEWS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Strangers {
    entries: FxHashMap<PodId, Entry>,
    turned_away: BTreeSet<PodId>,
    review_at: Option<Time>,
}

struct Entry {
    target: Target,
    facts: ForeignPod,
    /// kube-scheduler is evicting pods there for it.
    nominated: Option<Name>,
    priority: i32,
    cleared_for: Option<Name>,
    alarm: Alarm,
    doubt: Doubt,
}

impl Strangers {
    pub fn note_change(&mut self, now: Time) {
        if !self.turned_away.is_empty() {
            self.review_at.get_or_insert(now + PAUSE_BETWEEN_REVIEWS);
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
            node: entry.cleared_for.clone()?,
            annotations: Map::new(),
        })
    }
}

impl Control {
    /// None for a pod that is not, or no longer, a stranger without a node.
    pub(in crate::control) fn set_stranger(&mut self, id: PodId, pod: Option<&Pod>) {
        let before = self.strangers.entries.remove(&id);
        self.strangers.turned_away.remove(&id);
        let Some(pod) = pod else {
            return before.into_iter().for_each(|_| self.engine.hold_for_foreign_pod(id, None));
        };
        let (cleared_for, alarm, doubt) =
            before.map(|old| (old.cleared_for, old.alarm, old.doubt)).unwrap_or_default();
        let entry = Entry {
            target: Target::new(Kind::Pod, &pod.metadata),
            facts: pod::stranger(pod, &mut self.shapes),
            nominated: pod::nominated(pod),
            priority: pod.spec.priority,
            cleared_for,
            alarm,
            doubt,
        };
        if pod.status.condition("PodScheduled").is_some_and(|c| c.message.contains(SIGNATURE)) {
            self.strangers.turned_away.insert(id);
        }
        self.strangers.entries.insert(id, entry);
        self.hold_room_of_stranger(id);
    }

    fn hold_room_of_stranger(&mut self, id: PodId) {
        let entry = self.strangers.entries.get(&id);
        let place = entry.and_then(|Entry { cleared_for, nominated, priority, facts, .. }| {
            let nomination = Arrival::Nominated { priority: *priority };
            let binding = cleared_for.as_ref().map(|node| (node, facts, Arrival::Binding));
            binding.or(nominated.as_ref().map(|node| (node, facts, nomination)))
        });
        self.engine.hold_for_foreign_pod(id, place);
    }

    pub(super) fn clear_stranger(&mut self, id: PodId, node: &str) -> Result<(), String> {
        let entry =
            self.strangers.entries.get_mut(&id).ok_or("the pod does not wait for a node")?;
        if let Some(other) = entry.cleared_for.clone().filter(|other| other != node) {
            return Err(format!("the pod's binding to node {other} is on its way"));
        }
        self.engine.renew_promises();
        if let Some(closure) =
            self.engine.foreign_pod_filter(Some(id), &entry.facts).rejection(node)
        {
            return Err(message(closure).replace("node(s)", &format!("node {node}")));
        }
        entry.cleared_for = Some(node.into());
        self.hold_room_of_stranger(id);
        Ok(())
    }

    /// Unless it is refused, it keeps its room until the watch shows it bound or gone.
    pub(in crate::control) fn conclude_stranger(
        &mut self,
        id: PodId,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        let Some(entry) = self.strangers.entries.get_mut(&id) else { return Next::Done };
        match entry.doubt.weigh(outcome, now) {
            Outcome::Done(_) => Next::Done,
            Outcome::Invalid(_) | Outcome::Refused(_) => {
                entry.cleared_for = None;
                self.hold_room_of_stranger(id);
                Next::Done
            }
            _ => Next::Retry,
        }
    }

    pub(in crate::control) fn review_strangers(&mut self, now: Time) {
        if self.strangers.review_at.take_if(|time| *time <= now).is_none() {
            return;
        }
        self.engine.renew_promises();
        let mut last: Option<(ForeignPod, bool)> = None;
        for &id in &self.strangers.turned_away {
            let Some(entry) = self.strangers.entries.get_mut(&id) else { continue };
            // Equal pods come together, and share one look.
            last.take_if(|(last, _)| *last != entry.facts || entry.nominated.is_some());
            let look = || {
                (
                    entry.facts.clone(),
                    self.engine.foreign_pod_filter(Some(id), &entry.facts).is_open_anywhere(),
                )
            };
            if last.get_or_insert_with(look).1 {
                self.outbox.push_at(entry.alarm.next.max(now), Errand::Wake(id));
            } else {
                entry.alarm = Alarm::default();
            }
        }
    }

    pub(in crate::control) fn wake_stranger(&mut self, id: PodId, now: Time) -> Option<Write> {
        let entry = self.strangers.entries.get_mut(&id)?;
        (entry.cleared_for.is_none() && entry.alarm.next <= now).then(|| {
            entry.alarm.ring(now);
            let metadata =
                json!({"uid": entry.target.uid, "annotations": {WOKEN: now.0.to_string()}});
            Write::Patch(Kind::Pod, entry.target.key.clone(), json!({"metadata": metadata}))
        })
    }
}
