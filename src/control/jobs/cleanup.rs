//! Deletes pods, once the job's status has recorded what they did, and the job when its time is up.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::run::Run;
use super::{JobEntry, Jobs};
use crate::control::{Errand, Write};
use crate::dag::{Attempt, PodState, TaskId};
use crate::engine::{PodId, Time};
use crate::translate::job;
use crate::translate::task::{self, TaskPod};

/// Of a stage's pods that succeeded, and of those that did not. They stay for their logs.
const PODS_KEPT: usize = 100;

/// A stage, and whether its pods there succeeded.
type Shelf = (usize, bool);

#[derive(Default)]
pub struct EndedPods {
    /// By the order in which they ended.
    shelves: BTreeMap<Shelf, BTreeMap<u64, (PodId, TaskId, Attempt)>>,
    places: FxHashMap<PodId, (Shelf, u64)>,
    discarded: BTreeSet<PodId>,
    seen: u64,
}

impl Run {
    pub fn note_end(&mut self, id: PodId, pod: &TaskPod, exists: bool) {
        let ended = &mut self.ended;
        if !exists {
            ended.discarded.remove(&id);
            ended
                .places
                .remove(&id)
                .and_then(|(shelf, serial)| ended.shelves.get_mut(&shelf)?.remove(&serial));
        } else if let Some(task) = self.progress.task(&pod.stage, pod.index)
            && !pod.state.is_alive()
            && !pod.terminating
            && !ended.places.contains_key(&id)
        {
            let shelf = (task.stage, pod.state == PodState::Succeeded);
            ended.seen += 1;
            ended.places.insert(id, (shelf, ended.seen));
            ended.shelves.entry(shelf).or_default().insert(ended.seen, (id, task, pod.attempt));
        }
    }

    pub fn discard_old_pods(&mut self, has_ended: bool) -> Vec<PodId> {
        let mut going = Vec::new();
        for shelf in self.ended.shelves.values_mut().filter(|shelf| shelf.len() > PODS_KEPT) {
            let first_kept = shelf.keys().nth_back(PODS_KEPT - 1).copied().unwrap_or_default();
            let recorded = shelf.extract_if(..first_kept, |_, (_, task, attempt)| {
                let stage = &self.recorded[task.stage];
                has_ended
                    || stage.has_ended(task.index)
                    || stage.attempts.get(&task.index).is_some_and(|last| last > attempt)
            });
            going.extend(recorded.map(|(_, (id, ..))| id));
        }
        self.ended.discarded.extend(&going);
        going
    }
}

impl Jobs {
    pub(super) fn stop_sidecars(&self, id: PodId) -> Option<Write> {
        let (target, _) = self.pods.get(&id).filter(|(_, pod)| pod.has_lingering_sidecars)?;
        Some(Write::Patch(target.kind, target.key.clone(), task::stop_sidecars(&target.uid)))
    }

    /// Of a pod that its job has no more use for. Its attempt must be recorded first, or a restart
    /// could use that number again.
    pub fn deletion(&mut self, id: PodId) -> Option<Write> {
        let (target, pod) = self.pods.get(&id).filter(|(_, pod)| !pod.terminating)?;
        let run = self.entries.get_mut(&pod.job)?.run.as_mut().ok()?;
        if !run.ended.discarded.contains(&id) {
            let (task, number) =
                (run.alive.get(&id).filter(|pod| pod.is_going)?.task, pod.attempt.number);
            let is_recorded = run.recorded[task.stage]
                .attempts
                .get(&task.index)
                .is_some_and(|last| last.number >= number);
            if !is_recorded && !run.progress.stages[task.stage].has_ended(task.index) {
                run.awaiting_status.push(Errand::Remove(id));
                return None;
            }
        }
        Some(Write::Delete(target.clone()))
    }
}

impl JobEntry {
    pub fn expiry(&self) -> Option<Time> {
        Some(
            job::ended_at(&self.status.observed).filter(|_| self.has_ended())?
                + self.time_to_live?,
        )
    }
}
