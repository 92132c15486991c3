//! Takes in what a job's pods do, and finds those that must be changed or deleted.

use std::collections::BTreeMap;

use super::JobWrite;
use super::run::Run;
use crate::dag::{PodState, TaskId};
use crate::engine::report::Confinement;
use crate::engine::{Engine, Name, PodId, Time};
use crate::translate::records::Records;
use crate::translate::task::TaskPod;

pub struct LivePod {
    pub task: TaskId,
    pub number: u32,
    pub is_bound: bool,
    pub confinement: Confinement,
    pub avoided_nodes: Vec<Name>,
    is_early: bool,
    pub is_on_lost_node: bool,
    /// The pod's deletion has been asked for.
    pub is_being_deleted: bool,
}

impl Run {
    /// A waiting pod whose rules are outdated is made again, since its node affinity cannot be changed.
    /// Rejections come and go too often for that, so outside a gang they only change its annotation.
    pub fn update_waiting_pods(&mut self, engine: &Engine) {
        let (mut confinements, mut avoided) = (BTreeMap::new(), BTreeMap::new());
        let (mut to_replace, mut to_annotate) = (Vec::new(), Vec::new());
        for (&id, pod) in &self.alive {
            if pod.is_bound || self.progress.must_go(pod.task, pod.number) {
                continue;
            }
            let stage = pod.task.stage;
            let alike = if self.plan.graph.stages[stage].is_gang {
                self.progress.gang_of(pod.task)
            } else {
                TaskId { stage, index: 0 }
            };
            let is_too_confined = !pod.confinement.is_none()
                && !pod.confinement.covers(
                    confinements.entry(alike).or_insert_with(|| self.confinement(alike, engine)),
                );
            let is_outdated = pod.avoided_nodes
                != *avoided.entry(stage).or_insert_with(|| self.avoided_nodes(stage));
            let may_annotate = !self.plan.graph.stages[stage].is_gang
                && pod.avoided_nodes.starts_with(&self.lost_nodes);
            if is_too_confined || (is_outdated && !may_annotate) {
                to_replace.push(pod.task);
            } else if is_outdated {
                to_annotate.push((id, stage));
            }
        }
        to_replace.into_iter().for_each(|task| self.progress.stop(task));
        for (id, stage) in to_annotate {
            self.alive.entry(id).and_modify(|pod| pod.avoided_nodes.clone_from(&avoided[&stage]));
            self.write_keys.push(JobWrite::AvoidNodes(id));
        }
    }

    pub fn observe(
        &mut self,
        id: PodId,
        mut pod: TaskPod,
        records: &mut Records,
        engine: &Engine,
        now: Time,
    ) {
        let Some(task) = self.progress.task(&pod.stage, pod.index) else { return };
        let number = pod.attempt.number;
        if self.plan.graph.stages[task.stage].is_gang {
            self.touched_gangs.insert(self.progress.gang_of(task));
        }
        if pod.state.is_alive() {
            let is_being_deleted =
                pod.terminating || self.alive.get(&id).is_some_and(|known| known.is_being_deleted);
            self.alive.insert(
                id,
                LivePod {
                    task,
                    number,
                    is_bound: pod.node.is_some(),
                    confinement: pod.confinement.clone(),
                    avoided_nodes: pod.avoided_nodes.clone(),
                    is_early: pod.is_early,
                    is_on_lost_node: pod
                        .node
                        .as_ref()
                        .is_some_and(|node| !engine.cluster().is_live(node)),
                    is_being_deleted,
                },
            );
        } else {
            self.alive.remove(&id);
        }
        if pod.has_lingering_sidecars {
            self.write_keys.push(JobWrite::StopSidecars(id));
        }
        // A pod that ended before a retry does not count after it.
        if pod.retry != self.retry {
            pod.attempt.failures = 0;
            pod.state = if pod.state.is_alive() { pod.state } else { PodState::Interrupted };
        }
        let node = pod.node.as_ref().filter(|_| pod.state == PodState::Running);
        if node.is_some_and(|node| !engine.cluster().is_live(node)) {
            pod.state = PodState::Interrupted;
        }
        self.note_trouble(id, &pod, now);
        if pod.state == PodState::Interrupted || (pod.terminating && pod.state.is_alive()) {
            self.progress.note_disruption(task, number, now);
        }
        let follows_a_failure = self.progress.has_failed_member(task);
        if !follows_a_failure {
            self.review_run_time(task, &pod, now);
        }
        if !self.progress.observe(task, pod.attempt, pod.state, now) {
            return;
        }
        self.progress.edit(task.stage).early.set(task.index, pod.is_early);
        if let Some(node) = pod.node.as_ref().filter(|_| pod.is_rejected) {
            self.rejections.note(task.stage, node, now);
        }
        match pod.state {
            _ if node.is_some_and(|node| self.is_lost(node, engine)) => {
                self.progress.lose_node(task)
            }
            PodState::Succeeded => self.note_result(task, &pod, None, records, now),
            PodState::Failed => self.note_failed_pod(task, &pod, follows_a_failure),
            _ if pod.terminating => self.progress.stop(task),
            _ => {}
        }
    }

    /// Returns the pods to delete.
    pub fn review_live_pods(&mut self) -> Vec<PodId> {
        let mut to_delete = Vec::new();
        for (&id, pod) in self.alive.iter_mut().filter(|(_, pod)| !pod.is_being_deleted) {
            pod.is_being_deleted =
                pod.is_on_lost_node || self.progress.must_go(pod.task, pod.number);
            to_delete.extend(pod.is_being_deleted.then_some(id));
            if pod.is_early && !self.progress.stages()[pod.task.stage].lacking[pod.task.index] {
                pod.is_early = false;
                self.write_keys.push(JobWrite::Release(id));
            }
        }
        to_delete
    }
}
