//! Pods that the engine places and kube-scheduler binds. Such a pod is refused everywhere until its
//! turn has come. Then it is woken, nominated for its node, and refused everywhere else.

use std::time::Duration;

use serde_json::json;

use super::{Alarm, Verdicts, WOKEN};
use crate::control::{Control, Errand, Write};
use crate::engine::{Name, PodId, Subject, Text, Time};
use crate::translate::objects::Kind;

/// After so many wakes, about a minute, the pod gives its room back for a while.
const MOST_WAKES: u32 = 10;
/// kube-scheduler clears a nomination when it fails, so one that stands is still to be tried.
const PATIENCE: Duration = Duration::from_secs(10);
/// kube-scheduler gets a message for each node, and a long one would make that megabytes.
const MOST_NODES_TOLD_WHY: usize = 500;

#[derive(Clone, Default)]
pub struct Relay {
    pub nominated: Option<Name>,
    /// kube-scheduler has asked for its binding.
    pub is_cleared: bool,
    alarm: Alarm,
    woken_at: Time,
}

impl Control {
    /// The node that the pod may be bound to now.
    fn turn_of(&self, id: PodId) -> Option<Name> {
        let (node, _, group) = self.engine.cluster().planned_binding(id)?;
        let is_recorded = group.is_none_or(|group| self.is_recorded(group));
        (is_recorded && self.engine.cluster().volume_wait(id).is_none()).then_some(node.clone())
    }

    pub(super) fn filter_relayed(&mut self, id: Option<PodId>, nodes: &[&str]) -> Verdicts {
        let mut turn = id.and_then(|id| self.turn_of(id));
        if let Some((id, node)) = id.zip(turn.as_ref())
            && self.pods.get(&id).and_then(|pod| pod.relay.as_ref()?.nominated.as_ref())
                == Some(node)
            && !nodes.iter().any(|offered| node == offered)
        {
            // kube-scheduler has tried that node, and has a rule of its own against it.
            self.engine.move_planned_binding(id, nodes);
            self.outbox.push(Errand::Wake(id));
            turn = self.turn_of(id);
        }
        let notice = id.and_then(|id| self.notices.get(Subject::Pod(id)));
        let why: Text = match (&turn, notice) {
            (Some(_), _) => "node(s) were not the one that Berth chose".into(),
            (None, Some(notice)) if nodes.len() <= MOST_NODES_TOLD_WHY => notice.sentence.clone(),
            (None, _) => "node(s) were closed to it until its turn comes in Berth".into(),
        };
        let is_own = |node: &&str| turn.as_ref().is_some_and(|own| own == node);
        Verdicts {
            refusals: nodes.iter().map(|node| (!is_own(node)).then(|| why.clone())).collect(),
            are_early: turn.is_none() && id.is_none_or(|id| self.awaits_only_its_record(id)),
        }
    }

    fn awaits_only_its_record(&self, id: PodId) -> bool {
        self.engine.cluster().planned_binding(id).is_some()
            && self.engine.cluster().volume_wait(id).is_none()
    }

    pub(super) fn clear_relayed(&mut self, id: PodId, node: &str) -> Result<(), String> {
        match self.turn_of(id) {
            None => return Err("the pod's turn has not come in Berth".into()),
            Some(own) if own != node => {
                return Err(format!("Berth has chosen node {own} for the pod"));
            }
            Some(_) => {}
        }
        self.engine.binding_sent(id);
        self.pods
            .get_mut(&id)
            .and_then(|pod| pod.relay.as_mut())
            .into_iter()
            .for_each(|relay| relay.is_cleared = true);
        Ok(())
    }

    /// Keeps the pod's nomination equal to its plan, for as long as it sleeps in kube-scheduler.
    pub(in crate::control) fn wake_relayed(&mut self, id: PodId, now: Time) -> Option<Write> {
        let turn = self.turn_of(id);
        let pod = self.pods.get_mut(&id).filter(|pod| !pod.is_bound)?;
        let is_asleep = pod.shown.as_ref().is_some_and(|shown| shown.status == "False");
        let relay = pod.relay.as_mut().filter(|relay| !relay.is_cleared)?;
        let mut patch =
            json!({"metadata": {"uid": pod.target.uid}, "status": {"nominatedNodeName": turn}});
        let Some(node) = &turn else {
            relay.alarm = Alarm::default();
            // kube-scheduler would go on keeping that room for it.
            return relay
                .nominated
                .is_some()
                .then(|| Write::PatchStatus(Kind::Pod, pod.target.key.clone(), patch));
        };
        let due =
            if relay.nominated == turn { relay.woken_at + PATIENCE } else { relay.alarm.next };
        if now < due {
            self.outbox.push_at(due, Errand::Wake(id));
            return None;
        }
        if !is_asleep {
            return None;
        }
        if relay.alarm.rings >= MOST_WAKES {
            self.hold_back(id, format!("kube-scheduler does not take it to node {node}"), now);
            self.outbox.push(Errand::Wake(id));
            return None;
        }
        relay.alarm.ring(now);
        relay.woken_at = now;
        patch["metadata"]["annotations"] = json!({WOKEN: now.0.to_string()});
        Some(Write::PatchStatus(Kind::Pod, pod.target.key.clone(), patch))
    }
}

impl Relay {
    /// After its plan has come to nothing.
    pub fn start_over(&mut self) {
        *self = Self { nominated: self.nominated.clone(), ..Self::default() };
    }
}
