//! Pods that the engine places and kube-scheduler binds. Such a pod is refused everywhere until its
//! turn has come. Then it is woken, nominated for its node, and refused everywhere else.

use std::time::Duration;

use serde_json::json;

use super::{FilterResult, WOKEN, WakeBackOff};
use crate::control::{Control, Write, WriteKey};
use crate::engine::{Name, PodId, Subject, Text, Time};
use crate::translate::objects::Kind;

/// After so many wakes, about a minute, the pod releases its capacity for a while.
const MOST_WAKES: u32 = 10;
/// kube-scheduler clears a nomination when it fails, so one that stands is still to be tried.
const PATIENCE: Duration = Duration::from_secs(10);
/// kube-scheduler gets a message for each node, and a long one would make that megabytes.
const MOST_NODES_TOLD_WHY: usize = 500;

#[derive(Clone, Default)]
pub struct ExtenderBinding {
    pub nominated: Option<Name>,
    /// kube-scheduler has asked for the pod's binding, and Berth has agreed.
    pub is_approved: bool,
    back_off: WakeBackOff,
    woken_at: Time,
}

impl Control {
    /// The node that the pod may be bound to now.
    fn bindable_node(&self, id: PodId) -> Option<Name> {
        let (node, _, group) = self.engine.cluster().planned_binding(id)?;
        let is_recorded = group.is_none_or(|group| self.is_recorded(group));
        (is_recorded && self.engine.cluster().volume_wait(id).is_none()).then_some(node.clone())
    }

    pub(super) fn filter_managed(&mut self, id: Option<PodId>, nodes: &[&str]) -> FilterResult {
        let mut bindable = id.and_then(|id| self.bindable_node(id));
        if let Some((id, node)) = id.zip(bindable.as_ref())
            && self.pods.get(&id).and_then(|pod| pod.extender.as_ref()?.nominated.as_ref())
                == Some(node)
            && !nodes.iter().any(|offered| node == offered)
        {
            // kube-scheduler has tried that node, and has a rule of its own against it.
            self.engine.move_planned_binding(id, nodes);
            self.outbox.push(WriteKey::Wake(id));
            bindable = self.bindable_node(id);
        }
        let published = id.and_then(|id| self.reasons.get(Subject::Pod(id)));
        let why: Text = match (&bindable, published) {
            (Some(_), _) => "node(s) were not the one that Berth chose".into(),
            (None, Some(published)) if nodes.len() <= MOST_NODES_TOLD_WHY => {
                published.sentence.clone()
            }
            (None, _) => "node(s) were closed to it until its turn comes in Berth".into(),
        };
        let is_own = |node: &&str| bindable.as_ref().is_some_and(|own| own == node);
        FilterResult {
            refusals: nodes.iter().map(|node| (!is_own(node)).then(|| why.clone())).collect(),
            are_early: bindable.is_none() && id.is_none_or(|id| self.awaits_only_its_record(id)),
        }
    }

    fn awaits_only_its_record(&self, id: PodId) -> bool {
        self.engine.cluster().planned_binding(id).is_some()
            && self.engine.cluster().volume_wait(id).is_none()
    }

    pub(super) fn approve_managed(&mut self, id: PodId, node: &str) -> Result<(), String> {
        match self.bindable_node(id) {
            None => return Err("the pod's turn has not come in Berth".into()),
            Some(own) if own != node => {
                return Err(format!("Berth has chosen node {own} for the pod"));
            }
            Some(_) => {}
        }
        self.engine.binding_sent(id);
        self.pods
            .get_mut(&id)
            .and_then(|pod| pod.extender.as_mut())
            .into_iter()
            .for_each(|extender| extender.is_approved = true);
        Ok(())
    }

    /// Keeps the pod's nominated node equal to its planned one, for as long as kube-scheduler has
    /// it as unschedulable.
    pub(in crate::control) fn wake_managed(&mut self, id: PodId, now: Time) -> Option<Write> {
        let bindable = self.bindable_node(id);
        let pod = self.pods.get_mut(&id).filter(|pod| !pod.is_bound)?;
        let is_unschedulable = pod.shown.as_ref().is_some_and(|shown| shown.status == "False");
        let extender = pod.extender.as_mut().filter(|extender| !extender.is_approved)?;
        let mut patch =
            json!({"metadata": {"uid": pod.target.uid}, "status": {"nominatedNodeName": bindable}});
        let Some(node) = &bindable else {
            extender.back_off = WakeBackOff::default();
            // kube-scheduler would go on keeping capacity for the old nomination.
            return extender
                .nominated
                .is_some()
                .then(|| Write::PatchStatus(Kind::Pod, pod.target.key.clone(), patch));
        };
        let due = if extender.nominated == bindable {
            extender.woken_at + PATIENCE
        } else {
            extender.back_off.next
        };
        if now < due {
            self.outbox.push_at(due, WriteKey::Wake(id));
            return None;
        }
        if !is_unschedulable {
            return None;
        }
        if extender.back_off.wakes >= MOST_WAKES {
            self.hold_back(id, format!("kube-scheduler does not take it to node {node}"), now);
            self.outbox.push(WriteKey::Wake(id));
            return None;
        }
        extender.back_off.note_wake(now);
        extender.woken_at = now;
        patch["metadata"]["annotations"] = json!({WOKEN: now.0.to_string()});
        Some(Write::PatchStatus(Kind::Pod, pod.target.key.clone(), patch))
    }
}

impl ExtenderBinding {
    /// Forgets the wakes and the approval of a planned binding that has been withdrawn.
    pub fn start_over(&mut self) {
        *self = Self { nominated: self.nominated.clone(), ..Self::default() };
    }
}
