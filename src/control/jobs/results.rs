//! Stores the result of each task that succeeds. Only then does the task count as done.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::run::Run;
use super::{JobErrand, Jobs};
use crate::control::outbox::Next;
use crate::control::{Control, Outcome, Write};
use crate::dag::TaskId;
use crate::engine::{Key, Name, Text, Time};
use crate::translate::objects::{ConfigMap, Kind};
use crate::translate::records::{self, MOST_RESULT_BYTES, Records, TASKS_IN_A_SHARD};
use crate::translate::task::TaskPod;

/// Each write costs the API server the whole ConfigMap, so those of a larger stage are spaced out.
const MOST_TASKS_UNPACED: usize = 100;

/// By stage and shard, and then by index.
#[derive(Default)]
pub struct Unstored(BTreeMap<(usize, usize), BTreeMap<usize, Ending>>);

struct Ending {
    number: u32,
    node: Name,
    result: Text,
    runtime: Option<Duration>,
    is_sent: bool,
}

impl Run {
    pub fn note_result(&mut self, task: TaskId, pod: &TaskPod, records: &mut Records, now: Time) {
        let (node, records) = (pod.node.unwrap_or_default(), records.of(pod.stage));
        let runtime = pod.started.map(|started| pod.finished.unwrap_or(now).since(started));
        // Its consumers may have pods already, which a wait for another write would cost them.
        if records.was_found(task.index, node, &pod.message) {
            self.nodes_changed = true;
            return self.progress.store(task, pod.attempt.number, runtime);
        }
        records.set(task.index, node, &pod.message);
        if records.result_bytes > MOST_RESULT_BYTES {
            records.set(task.index, node, "");
            let cause = format!(
                "the results passed the limit of {} KiB for a stage",
                MOST_RESULT_BYTES >> 10
            );
            return self.progress.give_up(task.stage, cause);
        }
        let ending = Ending {
            number: pod.attempt.number,
            node,
            result: pod.message.clone(),
            runtime,
            is_sent: false,
        };
        let shard = task.index / TASKS_IN_A_SHARD;
        self.unstored.0.entry((task.stage, shard)).or_default().insert(task.index, ending);
        self.errands.push(JobErrand::Store(task.stage, shard));
    }
}

impl Jobs {
    pub fn apply_records(&mut self, ConfigMap { metadata, data }: &ConfigMap) {
        if let Some((uid, stage)) = metadata.stage() {
            self.record_owners.insert(metadata.key(), uid.clone());
            self.records.entry(uid).or_default().of(stage).read(data);
        }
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
        let endings = unstored.0.get_mut(&(stage, shard))?;
        endings.values_mut().for_each(|ending| ending.is_sent = true);
        let data = records::data(
            endings.iter().map(|(&index, ending)| (index, ending.node, &*ending.result)),
        );
        let (name, namespace) = (records::name(plan, stage, shard), plan.key.namespace);
        if self.records.get_mut(uid)?.of(plan.graph.stages[stage].name).shards.contains(&shard) {
            return Some(Write::Patch(
                Kind::ConfigMap,
                Key { namespace, name: name.into() },
                json!({"data": data}),
            ));
        }
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": plan.metadata(stage, &name), "data": data});
        Some(Write::create(Kind::ConfigMap, namespace, object))
    }
}

impl Control {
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
        let shards = &mut records.of(run.plan.graph.stages[stage].name).shards;
        match outcome {
            Outcome::Done(_) | Outcome::Conflict => drop(shards.insert(shard)),
            Outcome::Gone => drop(shards.remove(&shard)),
            _ => {}
        }
        if !matches!(outcome, Outcome::Done(_)) {
            return Next::Retry;
        }
        let mut endings = run.unstored.0.remove(&(stage, shard)).unwrap_or_default();
        for (index, ending) in endings.extract_if(.., |_, ending| ending.is_sent) {
            let is_lost = run.plan.graph.stages[stage].has_local_output
                && run.is_lost(ending.node, &self.engine);
            run.progress.stages[stage].lost.set(index, is_lost);
            run.progress.store(TaskId { stage, index }, ending.number, ending.runtime);
        }
        run.unstored.0.extend((!endings.is_empty()).then_some(((stage, shard), endings)));
        let is_large = run.plan.graph.stages[stage].tasks > MOST_TASKS_UNPACED;
        self.jobs.wake(uid);
        if is_large { Next::Pause } else { Next::Done }
    }
}
