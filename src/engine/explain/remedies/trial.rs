//! One set of changes, tried on a copy of the engine.

use itertools::Itertools;

use super::change::Change;
use crate::engine::cluster::{Cluster, Holder, PodPhase};
use crate::engine::explain::report::Occupant;
use crate::engine::model::{Ending, Name, Shapes, Subject, Workload};
use crate::engine::scheduler::Engine;

/// Changes that start a pod or group together.
#[derive(Clone, Debug, PartialEq)]
pub struct Remedy {
    pub changes: Vec<Change>,
    /// The work that would be preempted, each with its queue.
    pub victims: Vec<(Name, Occupant)>,
    /// The change adds nodes, and other work that waits would start on them too.
    pub starts_others: bool,
}

pub struct Trial {
    changes: Vec<Change>,
    engine: Engine,
    /// The subject, under the id that it has after the changes.
    subject: Subject,
}

impl Trial {
    pub fn new(
        original: &Engine,
        shapes: &mut Shapes,
        mut subject: Subject,
        is_editable: bool,
        changes: Vec<Change>,
    ) -> Self {
        let mut engine = original.clone();
        for change in &changes {
            subject = change.apply(&mut engine, shapes, subject, is_editable);
        }
        Self { changes, engine, subject }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Runs one scheduling pass. Returns whether the trial is over.
    pub fn advance(&mut self) -> bool {
        self.engine.settle_for_one_pass(self.engine.cluster().now())
    }

    /// None unless the changes have started the subject.
    pub fn remedy(self, original: &Engine) -> Option<Remedy> {
        let (before, after) = (original.cluster(), self.engine.cluster());
        if !has_capacity(after, self.subject) {
            return None;
        }
        let stays = |cluster: &Cluster, holder| {
            cluster.ledger().hold(holder).is_some_and(|hold| hold.ending != Ending::Leaving)
        };
        let lost = before.ledger().holds().filter(|&(holder, _)| {
            matches!(holder, Holder::Pod(_) | Holder::Admission(_))
                && stays(before, holder)
                && !stays(after, holder)
        });
        let victims = lost.filter_map(|(holder, hold)| {
            Some((hold.queue.clone()?, Occupant::holding(before, holder)?))
        });
        let victims = victims.sorted().dedup().collect();
        let new = after.ledger().holds().filter(|&(holder, _)| {
            matches!(holder, Holder::Pod(_) | Holder::Admission(_))
                && before.ledger().hold(holder).is_none()
        });
        let adds_nodes = matches!(self.changes[..], [Change::Nodes { to: 2.., .. }]);
        let starts_others = adds_nodes
            && !new.filter_map(|(holder, _)| Occupant::holding(after, holder)).all_equal();
        Some(Remedy { changes: self.changes, victims, starts_others })
    }
}

/// Whether a pod or group has its capacity, or a nomination for it.
pub fn has_capacity(cluster: &Cluster, subject: Subject) -> bool {
    match subject {
        Subject::Group(id) => {
            cluster.group(id).is_some_and(|group| group.is_whole())
                || cluster.nominations().has_any(Workload::Group(id))
        }
        Subject::Pod(id) => match cluster.pod(id).map(|pod| &pod.state().phase) {
            Some(&PodPhase::Pending(class)) => {
                let nominations = cluster.nominations().count(Workload::Pods(class));
                cluster
                    .class(class)
                    .is_some_and(|class| class.pods().take(nominations).contains(&id))
            }
            Some(PodPhase::OnNode { .. }) => true,
            Some(PodPhase::Blocked(_)) | None => false,
        },
    }
}
