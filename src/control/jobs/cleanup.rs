//! Deletes pods, once the job's status has recorded what they did, and the job when its time is up.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use rustc_hash::FxHashMap;

use super::run::Run;
use super::status::after_status;
use super::{JobEntry, Jobs};
use crate::control::outbox::Outbox;
use crate::control::{Write, WriteKey};
use crate::dag::{Attempt, PodState, TaskId};
use crate::engine::{PodId, Time};
use crate::translate::job;
use crate::translate::task::{self, TaskPod};

/// How many of a stage's succeeded pods are kept for their logs, and how many of its other ended
/// pods.
pub const PODS_KEPT: usize = 100;

/// A stage, and whether its pods there succeeded.
type Bucket = (usize, bool);

#[derive(Default)]
pub struct EndedPods {
    /// Each bucket's pods, in the order in which they ended.
    buckets: BTreeMap<Bucket, BTreeMap<u64, (PodId, TaskId, Attempt)>>,
    places: FxHashMap<PodId, (Bucket, u64)>,
    /// The buckets that have more pods than are kept.
    overfull: BTreeSet<Bucket>,
    /// Pods that still run although their stage has started over.
    outdated: Vec<PodId>,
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
                .and_then(|(bucket, serial)| ended.buckets.get_mut(&bucket)?.remove(&serial));
        } else if self.progress.is_from_before_a_new_start(&pod.stage, pod.attempt)
            && pod.state.is_alive()
        {
            // The stage may no longer have its task.
            ended.outdated.push(id);
        } else if let Some(task) = self.progress.task(&pod.stage, pod.index)
            && !pod.state.is_alive()
            && !pod.terminating
            && !ended.places.contains_key(&id)
        {
            let bucket = (task.stage, pod.state == PodState::Succeeded);
            ended.seen += 1;
            ended.places.insert(id, (bucket, ended.seen));
            let pods = ended.buckets.entry(bucket).or_default();
            pods.insert(ended.seen, (id, task, pod.attempt));
            ended.overfull.extend((pods.len() > PODS_KEPT).then_some(bucket));
        }
    }

    pub fn discard_old_pods(&mut self, has_ended: bool) -> Vec<PodId> {
        let mut to_delete = take(&mut self.ended.outdated);
        for key in take(&mut self.ended.overfull) {
            let bucket = self.ended.buckets.entry(key).or_default();
            let first_kept = bucket.keys().nth_back(PODS_KEPT - 1).copied().unwrap_or_default();
            let recorded = bucket.extract_if(..first_kept, |_, (_, task, attempt)| {
                let stage = &self.recorded[task.stage];
                has_ended
                    || stage.has_ended(task.index)
                    || attempt.number < stage.first_attempt
                    || stage.attempts.get(&task.index).is_some_and(|last| last > attempt)
            });
            to_delete.extend(recorded.map(|(_, (id, ..))| id));
            self.ended.overfull.extend((bucket.len() > PODS_KEPT).then_some(key));
        }
        self.ended.discarded.extend(&to_delete);
        to_delete
    }
}

impl Jobs {
    pub(super) fn stop_sidecars(&self, id: PodId) -> Option<Write> {
        let (target, _) = self.pods.get(&id).filter(|(_, pod)| pod.has_lingering_sidecars)?;
        Some(Write::Patch(target.kind, target.key.clone(), task::stop_sidecars(&target.uid)))
    }

    /// Deletes a pod that its job has no more use for. Its attempt must be recorded first, or a
    /// restart could use that number again.
    pub fn deletion(&self, id: PodId, outbox: &mut Outbox) -> Option<Write> {
        let (target, pod) = self.pods.get(&id).filter(|(_, pod)| !pod.terminating)?;
        let Ok(run) = &self.entries.get(&pod.job)?.run else {
            return pod.state.is_alive().then(|| Write::Delete(target.clone()));
        };
        if !run.ended.discarded.contains(&id) && !run.workers.is_discarded(id) {
            let (task, number) =
                (run.alive.get(&id).filter(|pod| pod.is_being_deleted)?.task, pod.attempt.number);
            let is_recorded = run.recorded[task.stage]
                .attempts
                .get(&task.index)
                .is_some_and(|last| last.number >= number);
            let stage = &run.progress.stages()[task.stage];
            if !is_recorded && !stage.has_ended(task.index) {
                after_status(outbox, &pod.job, WriteKey::Remove(id));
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
