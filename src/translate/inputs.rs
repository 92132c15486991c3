//! How a task's pod mounts the results that it needs, so that it starts with all of them or not at all.

use itertools::Itertools;
use serde_json::{Value, json};

use super::plan::Plan;
use super::quantity::{resource_list, thousandths};
use super::records::{self, StageRecords, TASKS_IN_A_SHARD, node_key, parents};
use super::task_pod::Launch;
use crate::dag::TaskId;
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
    let of_parents = parents(plan, task).map(|(parent, only)| {
        let (tasks, records) = (launch.tasks_in(plan, parent), records_of(plan, parent, launch));
        let (stage, version) = (launch.stage(parent), |shard| records?.shards.get(&shard).copied());
        let is_done = |index| stage.is_some_and(|own| own.succeeded[index]);
        // A member may have left a result before its gang failed.
        let is_void = |index| {
            !is_done(index) && stage.is_some_and(|own| own.has_ended(index)) && records.is_some_and(|own| own.has(index))
        };
let source = |shard, keys: Option<Vec<String>>, optional: bool| {
            let mut source =
                json!({"name": records::name(plan, parent, shard, stage.map_or(0, |own| own.first_attempt)), "optional": optional});
            if let Some(keys) = keys {
                source["items"] = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
            }
            json!({"configMap": source})
        };
        if only.is_some_and(is_void) { return (parent, Vec::new()); }
if let Some(index) = only {
            let shard = index / TASKS_IN_A_SHARD;
            let update = version(shard).and_then(|version| version.update_key());
            let keys = [index.to_string(), node_key(index)].into_iter().chain(update).collect();
            return (parent, vec![source(shard, Some(keys), !is_done(index))]);
        }
        let shards = (0..tasks.div_ceil(TASKS_IN_A_SHARD)).flat_map(|shard| {
            let (first, version) = (shard * TASKS_IN_A_SHARD, version(shard));
            let indexes = first..tasks.min(first + TASKS_IN_A_SHARD);
let done = indexes.clone().filter(|&index| is_done(index));
let update = version.and_then(|version| version.update_key());
if !launch.is_early && indexes.into_iter().any(is_void) {
    let keys = done.flat_map(|index| [index.to_string(), node_key(index)]).chain(update).collect_vec();
    return Vec::from_iter((!keys.is_empty()).then(|| source(shard, Some(keys), false)));
}
let named = match names_all {
                true => done.collect_vec(),
                false => {
                    version.and_then(|own| own.newest).or_else(|| done.max()).into_iter().collect()
                }
            }; let keys = named.iter().map(usize::to_string).chain(update).collect_vec();
            // The kubelet reads the sources in order, so the whole ConfigMap is no older than the
            // required keys.
            let required_keys = (!keys.is_empty()).then(|| source(shard, Some(keys), false));
            required_keys.into_iter().chain([source(shard, None, version.is_none())]).collect()
        });
        (parent, shards.collect())
    });
    of_parents.collect()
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
        if need.is_one_to_one() {
            return 2;
        }
        let (parent, tasks) = (need.parent, launch.tasks_in(plan, need.parent));
        // A gang's bundles keep their size, so its pods must not grow from one attempt to the next.
        let records = records_of(plan, parent, launch).filter(|_| !node.is_gang);
        let files = (2 * tasks).saturating_sub(records.map_or(0, |own| own.empty_results));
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
