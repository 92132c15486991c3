//! The results of a job's tasks. They are stored in ConfigMaps, which consumers mount: under the key
//! `<index>` is a task's result, and under `<index>.node` its node. A stored format.
//!
//! A kubelet mounts whatever version it has cached, and can only be told to insist on a key. So each
//! write adds a key: a task's first result, which an annotation names, or else `.update-<number>`.
//! An annotation for each task says which worker ran it, if one did.
//! A stage that starts over gets new ConfigMaps, named after its first attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::objects::{ConfigMap, Meta};
use super::plan::Plan;
use crate::dag::{MOST_TASKS_IN_A_STAGE, TaskId};
use crate::engine::{Amount, Fingerprint, Name, Text, Time};

/// With the longest node names and all of a stage's results, a shard stays under 1 MiB.
pub const TASKS_IN_A_SHARD: usize = 500;
pub const MOST_RESULT_BYTES: usize = 512 << 10;
/// The index of the result that was last added to a ConfigMap.
const NEWEST: &str = "berth.dev/newest-result";
const UPDATE_PREFIX: &str = ".update-";

/// Followed by a task's index.
const RUN_PREFIX: &str = "berth.dev/run.";

/// The stage's first attempt when the ConfigMap was made. Absent for 0.
const FIRST_ATTEMPT: &str = "berth.dev/first-attempt";

/// What is known of each stage's results and items.
#[derive(Default)]
pub struct Records {
    stages: FxHashMap<Name, StageRecords>,
    /// The ConfigMaps that still have data from before their stage started over.
    outdated: Vec<Text>,
}

#[derive(Default)]
pub struct StageRecords {
    first_attempt: u32,
    /// The names of the ConfigMaps that have been read.
    config_maps: BTreeSet<Text>,
    /// The items that it has taken from another stage, once they are stored.
    pub items: Option<Vec<Text>>,
    tasks: FxHashMap<usize, Record>,
    /// Fingerprints of the records that were read, and have not been set since.
    found: FxHashMap<usize, Fingerprint>,
    /// The runs that were read with those records.
    found_runs: BTreeMap<usize, WorkerRun>,
    /// Rises whenever a result is set.
    pub revision: u64,
    /// The shards whose ConfigMap exists.
    pub shards: BTreeMap<usize, Version>,
    pub result_bytes: usize,
    /// How many of the results are empty.
    pub empty_results: usize,
    on_nodes: FxHashMap<Name, Outputs>,
    tasks_on_nodes: FxHashMap<Name, FixedBitSet>,
}

/// The attempt that left a result, if a worker made it. It has no pod of its own to say so.
#[derive(Clone, Copy)]
pub struct WorkerRun {
    pub attempt: u32,
    pub worker: usize,
    pub started: Time,
    pub finished: Time,
}

impl WorkerRun {
    pub fn of_task(metadata: &Meta, index: usize) -> Option<Self> {
        let text = metadata.annotation(&format!("{RUN_PREFIX}{index}"))?;
        let (attempt, worker, started, finished) = serde_json::from_str(text).ok()?;
        Some(Self { attempt, worker, started: Time(started), finished: Time(finished) })
    }

    fn annotation(self, index: usize) -> (String, Value) {
        let numbers = json!([self.attempt, self.worker, self.started.0, self.finished.0]);
        (format!("{RUN_PREFIX}{index}"), numbers.to_string().into())
    }
}

/// The keys that tell one version of a ConfigMap from the older ones, which all lack at least one of them.
#[derive(Clone, Copy, Default)]
pub struct Version {
    /// The task whose first result was added last.
    pub newest: Option<usize>,
    /// Rises with each write that replaces a result.
    pub update: Option<u32>,
}

impl Version {
    /// Becomes the version that follows a write with the keys of `newer`.
    pub fn merge(&mut self, newer: Self) {
        *self =
            Self { newest: newer.newest.or(self.newest), update: newer.update.max(self.update) };
    }

    pub fn update_key(self) -> Option<String> {
        self.update.map(|number| format!("{UPDATE_PREFIX}{number}"))
    }
}

#[derive(Clone)]
struct Record {
    node: Name,
    result: Text,
    /// The size of its output, if its result gives one.
    bytes: Option<u64>,
}

/// The outputs of several tasks: the sum of the sizes that are given, and how many give none.
#[derive(Clone, Copy, Default)]
struct Outputs(Amount, Amount);

impl Record {
    fn outputs(&self) -> Outputs {
        Outputs(self.bytes.unwrap_or(0).into(), self.bytes.is_none().into())
    }
}

impl StageRecords {
    pub fn set(&mut self, index: usize, node: Name, result: &str) {
        #[derive(Deserialize)]
        struct Sized {
            bytes: u64,
        }
        let sized = serde_json::from_str::<Sized>(result)
            .ok()
            .filter(|_| result.trim_start().starts_with('{'));
        let new = Record { node, result: result.into(), bytes: sized.map(|sized| sized.bytes) };
        let old = self.tasks.insert(index, new.clone());
        self.found.remove(&index);
        self.found_runs.remove(&index);
        self.revision += 1;
        self.result_bytes =
            self.result_bytes + result.len() - old.as_ref().map_or(0, |old| old.result.len());
        self.empty_results += usize::from(result.is_empty());
        self.empty_results -= usize::from(old.as_ref().is_some_and(|old| old.result.is_empty()));
        for (record, sign) in old.map(|old| (old, -1)).into_iter().chain([(new, 1)]) {
            let (sum, own) =
                (self.on_nodes.entry(record.node.clone()).or_default(), record.outputs());
            *sum = Outputs(sum.0 + sign * own.0, sum.1 + sign * own.1);
            let tasks = self.tasks_on_nodes.entry(record.node).or_default();
            tasks.grow(index + 1);
            tasks.set(index, sign > 0);
        }
    }

    pub fn has(&self, index: usize) -> bool {
        self.tasks.contains_key(&index)
    }

    /// Reads the records in a ConfigMap, except those of tasks that have one already.
    pub fn read(&mut self, ConfigMap { metadata, data }: &ConfigMap) {
        let mut shard = None;
        for (key, result) in data {
            let index = key.parse().ok().filter(|&index| index < MOST_TASKS_IN_A_STAGE);
            let Some(index) = index else { continue };
            // Another create may not reveal that the ConfigMap exists, since a full quota refuses
            // it first.
            self.shards.entry(index / TASKS_IN_A_SHARD).or_default();
            if !self.tasks.contains_key(&index)
                && let Some(node) = data.get(&node_key(index))
            {
                shard = Some(index / TASKS_IN_A_SHARD);
                self.set(index, Name::from(node), result);
                self.found.insert(index, fingerprint(node, result));
                self.found_runs.extend(WorkerRun::of_task(metadata, index).map(|own| (index, own)));
            }
        }
        if let Some(shard) = shard {
            let newest = metadata.annotation(NEWEST).and_then(|index| index.parse().ok());
            let updates =
                data.keys().filter_map(|key| key.strip_prefix(UPDATE_PREFIX)?.parse().ok());
            self.shards.entry(shard).or_default().merge(Version { newest, update: updates.max() });
        }
    }

    /// Whether an earlier process stored exactly this result.
    pub fn was_found(&self, index: usize, node: &Name, result: &str) -> bool {
        self.found.get(&index) == Some(&fingerprint(node, result))
    }

    /// The successes in workers that an earlier process stored.
    pub fn found_runs(&self) -> impl Iterator<Item = (usize, WorkerRun)> {
        self.found_runs.iter().map(|(&index, &run)| (index, run))
    }

    pub fn result_of(&self, index: usize) -> Option<&str> {
        self.tasks.get(&index).map(|record| &*record.result)
    }

    pub fn first_attempt(&self) -> u32 {
        self.first_attempt
    }

    pub fn node_of(&self, index: usize) -> Option<&Name> {
        self.tasks.get(&index).map(|record| &record.node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (usize, &Name)> {
        self.tasks.iter().map(|(&index, record)| (index, &record.node))
    }
}

impl Records {
    pub fn of(&mut self, stage: &Name) -> &mut StageRecords {
        self.stages.entry(stage.clone()).or_default()
    }

    pub fn get(&self, stage: &Name) -> Option<&StageRecords> {
        self.stages.get(stage)
    }

    /// Forgets what a stage has recorded before this attempt.
    pub fn start_over(&mut self, stage: &Name, first_attempt: u32) {
        if first_attempt > self.get(stage).map_or(0, |own| own.first_attempt) {
            let old =
                replace(self.of(stage), StageRecords { first_attempt, ..StageRecords::default() });
            self.outdated.extend(old.config_maps);
        }
    }

    /// The records that a stage's ConfigMap belongs to. None if it is from before the stage started over.
    pub fn for_config_map(&mut self, stage: &Name, metadata: &Meta) -> Option<&mut StageRecords> {
        let first_attempt =
            metadata.annotation(FIRST_ATTEMPT).and_then(|text| text.parse().ok()).unwrap_or(0);
        self.start_over(stage, first_attempt);
        if self.of(stage).first_attempt > first_attempt {
            self.outdated.push(metadata.name.clone());
            return None;
        }
        let records = self.of(stage);
        records.config_maps.insert(metadata.name.clone());
        Some(records)
    }

    /// The next ConfigMap to empty.
    pub fn first_outdated(&self) -> Option<&Text> {
        self.outdated.first()
    }

    pub fn forget_first_outdated(&mut self) {
        self.outdated.drain(..self.outdated.len().min(1));
    }

    /// Those of a stage's tasks that have their input on this node: that of their own parents or, if they
    /// have none, the most bytes of a stage that they read whole.
    pub fn near(&self, plan: &Plan, stage: usize, node: &Name, tasks: &FixedBitSet) -> FixedBitSet {
        let (needs, mut near) = (&plan.graph.stages[stage].needs, FixedBitSet::new());
        let has_own_parents = needs.iter().any(|need| need.is_one_to_one());
        for need in needs.iter().filter(|need| need.is_one_to_one() == has_own_parents) {
            let Some(records) = self.get(&plan.graph.stages[need.parent].name) else { continue };
            let usual = plan.stages[need.parent].output_bytes;
            let bytes = |Outputs(given, others): &Outputs| given + others * usual;
            if has_own_parents {
                records.tasks_on_nodes.get(node).into_iter().for_each(|own| near.union_with(own));
            } else if let Some(own) = records.on_nodes.get(node).map(bytes).filter(|&own| own > 0)
                && records.on_nodes.values().all(|other| bytes(other) <= own)
            {
                return tasks.clone();
            }
        }
        &near & tasks
    }

    /// The bytes that a task would read from each node. A node may come several times.
    pub fn input_bytes(&self, plan: &Plan, task: TaskId) -> Vec<(Name, Amount)> {
        let of_parents = parents(plan, task).filter_map(|(parent, only)| {
            let (records, usual) = (
                self.stages.get(&plan.graph.stages[parent].name)?,
                plan.stages[parent].output_bytes,
            );
            let outputs = match only {
                Some(index) => records
                    .tasks
                    .get(&index)
                    .map(|own| (own.node.clone(), own.outputs()))
                    .into_iter()
                    .collect_vec(),
                None => records
                    .on_nodes
                    .iter()
                    .map(|(node, &outputs)| (node.clone(), outputs))
                    .collect(),
            };
            Some(
                outputs
                    .into_iter()
                    .map(move |(node, Outputs(given, others))| (node, given + others * usual)),
            )
        });
        of_parents.flatten().collect()
    }
}

/// The parent stages of a task, each with the one index that the task reads there, or None for all.
pub fn parents(plan: &Plan, task: TaskId) -> impl Iterator<Item = (usize, Option<usize>)> {
    let needs = plan.graph.stages[task.stage].needs.iter();
    let reads = needs.map(|need| (need.parent, need.is_one_to_one().then_some(task.index)));
    reads.sorted_unstable().dedup_by(|a, b| a.0 == b.0)
}

pub fn name(plan: &Plan, stage: usize, shard: usize, first_attempt: u32) -> String {
    match first_attempt {
        0 => format!("{}-{shard}", plan.name_in(stage)),
        _ => format!("{}-{shard}.from-{first_attempt}", plan.name_in(stage)),
    }
}

/// A stage's ConfigMap, without its data.
pub fn config_map(plan: &Plan, stage: usize, name: &str, first_attempt: u32) -> Value {
    let mut metadata = plan.metadata(stage, name);
    if first_attempt > 0 {
        metadata["annotations"] = json!({FIRST_ATTEMPT: first_attempt.to_string()});
    }
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
}

/// A merge patch that stores these tasks, each with its index, node, result and run.
pub fn patch<'a>(
    tasks: impl Iterator<Item = (usize, &'a Name, &'a str, Option<WorkerRun>)>,
    version: Version,
) -> Value {
    let (mut data, mut annotations) = (Map::new(), Map::new());
    for (index, node, result, run) in tasks {
        data.extend([(index.to_string(), json!(result)), (node_key(index), json!(node))]);
        annotations.extend(run.map(|own| own.annotation(index)));
    }
    data.extend(version.update_key().map(|key| (key, json!(""))));
    annotations.extend(version.newest.map(|index| (NEWEST.into(), index.to_string().into())));
    let mut patch = json!({"data": data});
    if !annotations.is_empty() {
        patch["metadata"] = json!({"annotations": annotations});
    }
    patch
}

/// It takes plain text, since a [`Name`] hashes differently.
fn fingerprint(node: &str, result: &str) -> Fingerprint {
    Fingerprint::of((node, result))
}

pub fn node_key(index: usize) -> String {
    format!("{index}.node")
}
