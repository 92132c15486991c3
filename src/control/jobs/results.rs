//! Stores the result of each task that succeeds. Only then does the task count as done.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::run::Run;
use super::{JobWrite, Jobs};
use crate::api::names::label;
use crate::control::outbox::Next;
use crate::control::{Control, Outcome, Write, WriteKey};
use crate::dag::TaskId;
use crate::engine::{Key, Name, Text, Time};
use crate::translate::items;
use crate::translate::objects::{ConfigMap, Kind};
use crate::translate::records::{
    self, MOST_RESULT_BYTES, Records, TASKS_IN_A_SHARD, Version, WorkerRun,
};
use crate::translate::task::TaskPod;

/// Each write costs the API server the whole ConfigMap, so those of a larger stage are spaced out.
const MOST_TASKS_UNPACED: usize = 100;

/// The results that are yet to be stored, by stage and shard.
#[derive(Default)]
pub struct Unstored(BTreeMap<(usize, usize), Batch>);

#[derive(Default)]
struct Batch {
    /// The tasks that have ended, by index.
    endings: BTreeMap<usize, Ending>,
    /// The version that the shard's ConfigMap has with all these results. `sent` is that of the
    /// last write.
    wanted: Version,
    sent: Version,
}

struct Ending {
    number: u32,
    node: Name,
    result: Text,
    runtime: Option<Duration>,
    run: Option<WorkerRun>,
    is_sent: bool,
}

impl Run {
    pub fn note_result(
        &mut self,
        task: TaskId,
        pod: &TaskPod,
        run: Option<WorkerRun>,
        records: &mut Records,
        now: Time,
    ) {
        if pod.message.len() >= pod.result_limit && self.fails_for_cut_result(task, pod) {
            return;
        }
        let (node, records) = (pod.node.clone().unwrap_or_default(), records.of(&pod.stage));
        let runtime = pod.started.map(|started| pod.finished.unwrap_or(now).since(started));
        // An earlier leader stored this result. Its consumers may have pods already, which they
        // would lose in a wait for another write.
        if records.was_found(task.index, &node, &pod.message) {
            self.nodes_changed = true;
            return self.progress.store(task, pod.attempt.number, runtime);
        }
        let is_first = !records.has(task.index);
        records.set(task.index, node.clone(), &pod.message);
        if records.result_bytes > MOST_RESULT_BYTES {
            records.set(task.index, node, "");
            let cause = format!(
                "the results passed the limit of {} KiB for a stage",
                MOST_RESULT_BYTES >> 10
            );
            return self.progress.edit(task.stage).give_up(cause);
        }
        let ending = Ending {
            number: pod.attempt.number,
            node,
            result: pod.message.clone(),
            runtime,
            run,
            is_sent: false,
        };
        let shard = task.index / TASKS_IN_A_SHARD;
        let Batch { endings, wanted, .. } = self.unstored.0.entry((task.stage, shard)).or_default();
        endings.insert(task.index, ending);
        if is_first {
            wanted.newest = Some(task.index);
        } else {
            let stored = records.shards.get(&shard).and_then(|version| version.update);
            wanted.update = Some(stored.max(wanted.update).unwrap_or(0).saturating_add(1));
        }
        self.write_keys.push(JobWrite::Store(task.stage, shard));
    }

    /// Fails a task whose result has reached the kubelet's limit, since it may have been cut, and a
    /// retry would give the same. If no stage needs the result, this only warns, and returns false.
    fn fails_for_cut_result(&mut self, task: TaskId, pod: &TaskPod) -> bool {
        let cause = format!(
            "its result reached {} bytes, the limit at which the kubelet cuts it",
            pod.result_limit
        );
        let is_needed = !self.plan.graph.stages[task.stage].children.is_empty();
        if is_needed {
            self.progress.fail_for_good(task);
            self.note_failure(task, pod.node.as_ref(), &cause);
        } else if self.stages_with_cut_results.insert(task.stage) {
            let message = format!("Task {} of {} succeeded, but {cause}.", task.index, pod.stage);
            self.warnings.push(("ResultTruncated", message));
        }
        is_needed
    }
}

impl Jobs {
    pub fn apply_records(&mut self, map: &ConfigMap) {
        let Some(uid) = map.metadata.controller_of_kind("DagJob").filter(|_| !map.data.is_empty())
        else {
            return;
        };
        self.record_owners.insert(map.metadata.key(), uid.clone());
        let records = self.records.entry(uid.clone()).or_default();
        if let Some((_, stage)) = map.metadata.stage() {
            records.for_config_map(&stage, &map.metadata).into_iter().for_each(|own| own.read(map));
        } else if let Some((stage, items)) = items::read(map)
            && let Some(records) = records.for_config_map(&stage, &map.metadata)
        {
            records.items.get_or_insert(items);
            self.wake(&uid);
        }
    }

    /// Leaves only the new results to be found by a stage's labels.
    pub(super) fn clear_results(&self, uid: &Text) -> Option<Write> {
        let run = self.run(uid).filter(|run| run.is_retry_recorded)?;
        let key =
            Key { name: self.records.get(uid)?.first_outdated()?.clone(), ..run.plan.key.clone() };
        Some(Write::Patch(
            Kind::ConfigMap,
            key,
            json!({"data": null, "metadata": {"labels": {label::STAGE: null}}}),
        ))
    }

    pub fn forget_records(&mut self, key: &Key) {
        if let Some(uid) =
            self.record_owners.remove(key).filter(|uid| !self.entries.contains_key(uid))
        {
            self.records.remove(&uid);
        }
    }

    pub(super) fn store(&mut self, uid: &Text, stage: usize, shard: usize) -> Option<Write> {
        let Run { plan, unstored, .. } =
            self.entries.get_mut(uid).filter(|entry| !entry.is_deleted)?.run.as_mut().ok()?;
        let Batch { endings, wanted, sent } = unstored.0.get_mut(&(stage, shard))?;
        endings.values_mut().for_each(|ending| ending.is_sent = true);
        *sent = *wanted;
        let tasks = endings
            .iter()
            .map(|(&index, ending)| (index, &ending.node, &*ending.result, ending.run));
        let patch = records::patch(tasks, *sent);
        let records = self.records.get_mut(uid)?.of(&plan.graph.stages[stage].name);
        let (name, namespace) = (
            records::name(plan, stage, shard, records.first_attempt()),
            plan.key.namespace.clone(),
        );
        if records.shards.contains_key(&shard) {
            return Some(Write::Patch(
                Kind::ConfigMap,
                Key { namespace, name: name.into() },
                patch,
            ));
        }
        let mut object = records::config_map(plan, stage, &name, records.first_attempt());
        json_patch::merge(&mut object, &patch);
        Some(Write::create(Kind::ConfigMap, namespace, object))
    }
}

impl Control {
    pub(super) fn conclude_clearing(&mut self, uid: &Text, outcome: &Outcome) -> Next {
        let next = outcome.retry_unless_settled();
        if let Some(records) = self.jobs.records.get_mut(uid).filter(|_| next == Next::Done) {
            records.forget_first_outdated();
            self.outbox.push(WriteKey::Job(uid.clone(), JobWrite::ClearResults));
        }
        next
    }

    pub(super) fn conclude_storing(
        &mut self,
        uid: &Text,
        stage: usize,
        shard: usize,
        outcome: &Outcome,
    ) -> Next {
        let run = self.jobs.entries.get_mut(uid).and_then(|entry| entry.run.as_mut().ok());
        let Some((run, records)) = run.zip(self.jobs.records.get_mut(uid)) else {
            return Next::Done;
        };
        let shards = &mut records.of(&run.plan.graph.stages[stage].name).shards;
        match outcome {
            Outcome::Done(_) | Outcome::Conflict => _ = shards.entry(shard).or_default(),
            Outcome::Gone => drop(shards.remove(&shard)),
            _ => {}
        }
        if !matches!(outcome, Outcome::Done(_)) {
            return Next::Retry;
        }
        let mut batch = run.unstored.0.remove(&(stage, shard)).unwrap_or_default();
        shards.entry(shard).or_default().merge(batch.sent);
        for (index, ending) in batch.endings.extract_if(.., |_, ending| ending.is_sent) {
            let is_lost = run.plan.graph.stages[stage].has_local_output
                && run.is_lost(&ending.node, &self.engine);
            run.progress.edit(stage).lost.set(index, is_lost);
            run.progress.store(TaskId { stage, index }, ending.number, ending.runtime);
        }
        run.unstored.0.extend((!batch.endings.is_empty()).then_some(((stage, shard), batch)));
        let is_large = run.progress.stages()[stage].tasks() > MOST_TASKS_UNPACED;
        self.jobs.wake(uid);
        if is_large { Next::Pause } else { Next::Done }
    }
}
