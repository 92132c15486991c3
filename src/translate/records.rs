//! The results of a job's tasks. They are stored in ConfigMaps, which consumers mount: under the key
//! `<index>` is a task's result, and under `<index>.node` its node. A stored format.
//!
//! A kubelet mounts whatever version it has cached, and can only be told to insist on a key. So each
//! write adds a key: a task's first result, which an annotation names, or else `.update-<number>`.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::objects::ConfigMap;
use super::plan::Plan;
use crate::dag::{Need, TaskId};
use crate::engine::{Amount, Fingerprint, Name};

/// With the longest node names and all of a stage's results, a shard stays under 1 MiB.
pub const TASKS_IN_A_SHARD: usize = 500;
pub const MOST_RESULT_BYTES: usize = 512 << 10;
/// The index of the result that was last added to a ConfigMap.
const NEWEST: &str = "berth.dev/newest-result";
const UPDATE_PREFIX: &str = ".update-";

/// What is known of each stage's results, except their text.
#[derive(Default)]
pub struct Records(FxHashMap<Name, StageRecords>);

#[derive(Default)]
pub struct StageRecords {
    tasks: FxHashMap<usize, Record>,
    /// Fingerprints of the records that were read, and have not been set since.
    found: FxHashMap<usize, Fingerprint>,
    /// The shards whose ConfigMap exists.
    pub shards: BTreeMap<usize, Version>,
    pub result_bytes: usize,
    /// How many of the results are empty.
    pub empty_results: usize,
    on_nodes: FxHashMap<Name, Outputs>,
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
    length: usize,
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
        let new = Record { node, length: result.len(), bytes: sized.map(|sized| sized.bytes) };
        let old = self.tasks.insert(index, new.clone());
        self.found.remove(&index);
        self.result_bytes =
            self.result_bytes + new.length - old.as_ref().map_or(0, |old| old.length);
        self.empty_results += usize::from(new.length == 0);
        self.empty_results -= usize::from(old.as_ref().is_some_and(|old| old.length == 0));
        for (record, sign) in old.map(|old| (old, -1)).into_iter().chain([(new, 1)]) {
            let (sum, own) =
                (self.on_nodes.entry(record.node.clone()).or_default(), record.outputs());
            *sum = Outputs(sum.0 + sign * own.0, sum.1 + sign * own.1);
        }
    }

    pub fn has(&self, index: usize) -> bool {
        self.tasks.contains_key(&index)
    }

    /// Reads the records in a ConfigMap, except those of tasks that have one already.
    pub fn read(&mut self, ConfigMap { metadata, data }: &ConfigMap) {
        let mut shard = None;
        for (key, result) in data {
            let Ok(index) = key.parse::<usize>() else { continue };
            // Another create may not reveal that the ConfigMap exists, since a full quota refuses
            // it first.
            self.shards.entry(index / TASKS_IN_A_SHARD).or_default();
            if !self.tasks.contains_key(&index)
                && let Some(node) = data.get(&node_key(index))
            {
                shard = Some(index / TASKS_IN_A_SHARD);
                self.set(index, Name::from(node), result);
                self.found.insert(index, fingerprint(node, result));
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

    pub fn node_of(&self, index: usize) -> Option<&Name> {
        self.tasks.get(&index).map(|record| &record.node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (usize, &Name)> {
        self.tasks.iter().map(|(&index, record)| (index, &record.node))
    }
}

impl Records {
    pub fn of(&mut self, stage: &Name) -> &mut StageRecords {
        self.0.entry(stage.clone()).or_default()
    }

    pub fn get(&self, stage: &Name) -> Option<&StageRecords> {
        self.0.get(stage)
    }

    /// The bytes that a task would read from each node. A node may come several times.
    pub fn input_bytes(&self, plan: &Plan, task: TaskId) -> Vec<(Name, Amount)> {
        let of_parents = parents(plan, task).filter_map(|(parent, only)| {
            let (records, usual) =
                (self.0.get(&plan.graph.stages[parent].name)?, plan.stages[parent].output_bytes);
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
    let reads =
        needs.map(|&(parent, need)| (parent, (need == Need::OwnIndex).then_some(task.index)));
    reads.sorted_unstable().dedup_by(|a, b| a.0 == b.0)
}

pub fn name(plan: &Plan, stage: usize, shard: usize) -> String {
    format!("{}-{shard}", plan.name_in(stage))
}

/// A merge patch that stores these tasks, each with its index, node and result.
pub fn patch<'a>(
    tasks: impl Iterator<Item = (usize, &'a Name, &'a str)>,
    version: Version,
) -> Value {
    let keys = tasks.flat_map(|(index, node, result)| {
        [(index.to_string(), json!(result)), (node_key(index), json!(node))]
    });
    let data: Map<_, _> = keys.chain(version.update_key().map(|key| (key, json!("")))).collect();
    let mut patch = json!({"data": data});
    if let Some(index) = version.newest {
        patch["metadata"] = json!({"annotations": {NEWEST: index.to_string()}});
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
