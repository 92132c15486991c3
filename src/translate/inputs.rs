//! How a task's pod mounts the results that it needs, so that it starts with all of them or not at all.

use std::ops::Range;

use itertools::Itertools;
use serde_json::{Value, json};

use super::plan::Plan;
use super::quantity::resource_list;
use super::records::{self, StageRecords, TASKS_IN_A_SHARD, Version, node_key, parents};
use super::task_pod::Launch;
use crate::dag::{StageProgress, TaskId};
use crate::engine::thousandths;
use crate::engine::{Amount, MEMORY};

/// With more inputs, a pod names only the newest result of each ConfigMap, which keeps it small.
const MOST_INPUTS_NAMED: usize = 1000;
/// What a file that is not empty takes in a tmpfs.
const PAGE: usize = 4096;
const MEBIBYTE: usize = 1 << 20;

fn records_of<'a>(plan: &Plan, stage: usize, launch: &Launch<'a>) -> Option<&'a StageRecords> {
    launch.records?.get(&plan.graph.stages[stage].name)
}

/// For each parent stage, the sources of a projected volume. A kubelet does not start the pod while a
/// key that a source names is missing from its cache. What is yet to come is optional.
pub fn sources(plan: &Plan, task: TaskId, launch: &Launch) -> Vec<(usize, Vec<Value>)> {
    let count =
        |(parent, only): (usize, Option<usize>)| only.map_or(launch.tasks_in(plan, parent), |_| 1);
    let names_all = parents(plan, task).map(count).sum::<usize>() <= MOST_INPUTS_NAMED;
    let of_parents = parents(plan, task).map(|(stage, only)| {
        let parent = Parent {
            plan,
            stage,
            progress: launch.stage(stage),
            records: records_of(plan, stage, launch),
        };
        let tasks = launch.tasks_in(plan, stage);
        let shards = (0..tasks)
            .step_by(TASKS_IN_A_SHARD)
            .map(|first| first..tasks.min(first + TASKS_IN_A_SHARD));
        let sources = match only {
            Some(index) => parent.source_of_task(index).into_iter().collect(),
            None => shards
                .flat_map(|own| parent.sources_of_shard(own, names_all, launch.is_early))
                .collect(),
        };
        (stage, sources)
    });
    of_parents.collect()
}

/// A stage whose results a task reads. For a dry run nothing is known of it.
struct Parent<'a> {
    plan: &'a Plan,
    stage: usize,
    progress: Option<&'a StageProgress>,
    records: Option<&'a StageRecords>,
}

impl Parent<'_> {
    fn source_of_task(&self, index: usize) -> Option<Value> {
        let shard = index / TASKS_IN_A_SHARD;
        let keys = [index.to_string(), node_key(index)].into_iter().chain(self.update_key(shard));
        (!self.is_void(index))
            .then(|| self.source(shard, Some(keys.collect()), !self.is_done(index)))
    }

    fn sources_of_shard(
        &self,
        indexes: Range<usize>,
        names_all: bool,
        is_early: bool,
    ) -> Vec<Value> {
        let shard = indexes.start / TASKS_IN_A_SHARD;
        let (version, done) =
            (self.version(shard), indexes.clone().filter(|&index| self.is_done(index)));
        let required = |keys: Vec<String>| {
            let keys = keys.into_iter().chain(self.update_key(shard)).collect_vec();
            (!keys.is_empty()).then(|| self.source(shard, Some(keys), false))
        };
        if !is_early && indexes.into_iter().any(|index| self.is_void(index)) {
            let keys = done.flat_map(|index| [index.to_string(), node_key(index)]);
            return required(keys.collect()).into_iter().collect();
        }
        let named = match names_all {
            true => done.collect_vec(),
            false => {
                version.and_then(|own| own.newest).or_else(|| done.max()).into_iter().collect()
            }
        };
        // The kubelet reads the sources in order, so the whole ConfigMap is no older than the required keys.
        let required = required(named.iter().map(usize::to_string).collect());
        required.into_iter().chain([self.source(shard, None, version.is_none())]).collect()
    }

    fn source(&self, shard: usize, keys: Option<Vec<String>>, optional: bool) -> Value {
        let first_attempt = self.progress.map_or(0, |own| own.first_attempt);
        let name = records::name(self.plan, self.stage, shard, first_attempt);
        let mut source = json!({"name": name, "optional": optional});
        if let Some(keys) = keys {
            source["items"] = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
        }
        json!({"configMap": source})
    }

    fn version(&self, shard: usize) -> Option<Version> {
        self.records?.shards.get(&shard).copied()
    }

    fn update_key(&self, shard: usize) -> Option<String> {
        self.version(shard)?.update_key()
    }

    fn is_done(&self, index: usize) -> bool {
        self.progress.is_some_and(|own| own.succeeded[index])
    }

    /// A member may have left a result before its gang failed.
    fn is_void(&self, index: usize) -> bool {
        let has_ended = self.progress.is_some_and(|own| own.has_ended(index));
        has_ended && !self.is_done(index) && self.records.is_some_and(|own| own.has(index))
    }
}

/// A projected volume is a tmpfs no larger than its pod's memory limit. If the inputs would not fit,
/// this adds their size to the limit, and to the request, since the node does spend that memory.
pub fn make_room(plan: &Plan, task: TaskId, launch: &Launch, spec: &mut Value) {
    let needed = tmpfs_bytes(plan, task, launch).next_multiple_of(MEBIBYTE) as Amount;
    let limit_of = |holder: &Value| memory(&holder["resources"]["limits"]);
    let containers = spec["containers"].as_array().into_iter().flatten();
    let (limit, holder) = match limit_of(spec) {
        Some(limit) => (Some(limit), "/resources"),
        None => (containers.map(limit_of).sum(), "/containers/0/resources"),
    };
    if limit.is_none_or(|limit| needed <= limit) {
        return;
    }
    for list in ["limits", "requests"] {
        if let Some(list) = spec.pointer_mut(&format!("{holder}/{list}"))
            && let Some(before) = memory(list)
        {
            let after = resource_list(&[(MEMORY.clone(), before + needed)].into_iter().collect());
            list["memory"] = json!(after["memory"]);
        }
    }
}

fn tmpfs_bytes(plan: &Plan, task: TaskId, launch: &Launch) -> usize {
    let node = &plan.graph.stages[task.stage];
    let pages = node.needs.iter().map(|need| {
        // A worker's result may take many pages.
        let beyond = plan.pool_of(need.parent).map_or(0, |_| records::MOST_RESULT_BYTES / PAGE);
        if need.is_one_to_one() {
            return 2 + beyond;
        }
        let (parent, tasks) = (need.parent, launch.tasks_in(plan, need.parent));
        // A gang's bundles keep their size, so its pods must not grow from one attempt to the next.
        let records = records_of(plan, parent, launch).filter(|_| !node.is_gang);
        let files = (2 * tasks).saturating_sub(records.map_or(0, |own| own.empty_results)) + beyond;
        // To bring in a late result, the kubelet writes a new copy beside the old.
        if (tasks * need.percent).div_ceil(100) < tasks { 2 * files } else { files }
    });
    pages.sum::<usize>() * PAGE
}

/// The memory, in bytes, in a template's list of resources.
fn memory(list: &Value) -> Option<Amount> {
    let text = list["memory"].as_str().map_or_else(|| list["memory"].to_string(), String::from);
    Some(thousandths(text.trim()).ok()? / 1000)
}
