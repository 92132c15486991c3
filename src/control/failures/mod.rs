//! What Berth learns from the pods that fail: where their successors should not run, and which nodes are bad.
//!
//! | file | job |
//! |---|---|
//! | `work.rs` | the failures of one task, gang or controller, and what they prove |
//! | `log.rs` | all such work, rebuilt from the pods after a restart |
//! | `suspects.rs` | the evidence against each node, which is stored on the node |

mod log;
mod suspects;
mod work;

use serde_json::json;

pub use log::FailureLog;
pub use suspects::{Suspects, Suspicion};

use super::events::Severity;
use super::{Control, Write, WriteKey};
use crate::engine::{Name, PodFacts, PodId, Time};
use crate::translate::objects::{Kind, Pod};
use crate::translate::pod_run::{FailureKind, Lineage, PodRun, RunState};
use crate::translate::suspicion;

impl Control {
    /// For a pod that Berth places or placed, before the engine gets its facts.
    pub(super) fn follow_run(
        &mut self,
        id: PodId,
        pod: &Pod,
        lineage: Lineage,
        facts: Option<&mut PodFacts>,
        now: Time,
    ) {
        let is_listing = !self.is_caught_up();
        match facts.filter(|facts| facts.node.is_none()).and_then(|facts| facts.work.as_mut()) {
            // A waiting pod keeps the history that it came with, and so its class and its place in line.
            Some(work) => match self.engine.cluster().pod(id) {
                Some(known) => work.history = known.facts().history().cloned(),
                None => self.failures.note_waiting(id, lineage, is_listing),
            },
            None => {
                let state = RunState::of(pod, now);
                if (is_listing || self.failures.cares_for(id, lineage, &state))
                    && let Some(run) = PodRun::read(pod, lineage)
                {
                    self.failures.note(id, run, state);
                }
            }
        }
    }

    /// For a pod that Berth gives up on because it cannot start on its node.
    pub(super) fn note_stuck_pod(&mut self, id: PodId, cause: &str, now: Time) {
        if let Some(run) = self.run_of(id) {
            self.failures.note(
                id,
                run,
                RunState::Failed(now.rounded_down(), FailureKind::Stuck, cause.into()),
            );
        }
    }

    /// The peers of a member often crash before it is known that its node has gone silent.
    pub(super) fn excuse_peers_of(&mut self, node: &Name, now: Time) {
        let cluster = self.engine.cluster();
        let pods =
            cluster.nodes().find(node).into_iter().flat_map(|node| cluster.ledger().pods_on(node));
        let members: Vec<_> =
            pods.filter_map(|pod| self.run_of(pod)).filter(|run| run.is_in_bundle).collect();
        members.into_iter().for_each(|member| self.failures.note_silence(member, now));
    }

    fn run_of(&self, id: PodId) -> Option<PodRun> {
        let (pod, lineage) = (self.engine.cluster().pod(id)?, self.pods.get(&id)?.lineage);
        let PodFacts { key, node, started, .. } = pod.facts();
        Some(PodRun::new(
            lineage,
            key.clone(),
            node.clone()?,
            pod.record()?,
            started.unwrap_or_default(),
        ))
    }

    pub(super) fn review_failures(&mut self, now: Time) {
        for verdict in self.failures.review(now) {
            self.suspects.apply(verdict, now);
        }
        for (pod, history) in self.failures.take_histories(now) {
            self.engine.set_history(pod, history);
        }

        let Some(review) = self.suspects.review(self.nodes.count(), now) else { return };
        self.engine.set_suspects(review.suspects);
        for node in review.unwritten.into_iter().filter(|_| self.settings.reports) {
            self.outbox.push(WriteKey::Suspicion(node));
        }
        for (node, evidence) in review.newly_suspect {
            if let Some(target) = self.kept_nodes.target_of(&node).cloned() {
                let message = format!("Berth uses this node last, since {evidence}.");
                self.record_event(target, Severity::Warning, "NodeSuspect", message, now);
            }
        }
    }

    /// The patch applies only to the version that was seen, since an administrator may clear the node.
    pub(super) fn suspicion_patch(&self, node: &Name, now: Time) -> Option<Write> {
        let (target, evidence) =
            (self.kept_nodes.target_of(node)?, self.suspects.unwritten(node, now)?);
        let metadata = json!({"resourceVersion": target.version, "annotations": suspicion::annotations(&evidence)});
        Some(Write::Patch(Kind::Node, target.key.clone(), json!({"metadata": metadata})))
    }

    /// None for a node against which there is no evidence.
    pub fn suspicion_of(&self, node: &Name) -> Option<Suspicion> {
        self.suspects.of(node, self.engine.cluster().now())
    }
}
