//! What must hold of the tasks that workers are given.

use std::collections::BTreeSet;

use berth::control::WorkerReply;
use berth::engine::Time;
use berth::sim::fields::{annotation_of, items, label_of, time, uid_of};
use berth::sim::{Store, TaskEvent};
use berth::translate::objects::Kind;
use berth::translate::workers::protocol::Order;

use super::nodes::MAINTENANCE;
use super::objects::{Objects, indexes};

/// Every attempt that has started in a worker, with its job's UID.
#[derive(Default)]
pub struct Attempts(BTreeSet<(String, String)>);

impl Attempts {
    pub fn when_started(&mut self, TaskEvent { worker, assignment, .. }: &TaskEvent) {
        let (job, task) =
            (worker["metadata"]["ownerReferences"][0]["uid"].to_string(), assignment.task.name());
        assert!(self.0.insert((job, task.clone())), "{task} starts twice");
    }
}

/// `seen` is what the leader knows.
pub fn when_ordered(
    WorkerReply { uid, reply, .. }: &WorkerReply,
    seen: &Objects,
    store: &Store,
    now: Time,
) {
    let Order::Run(assignment) = &reply.order else { return };
    let (task, name) = (&assignment.task, assignment.task.name());
    let pod = seen.pods.values().find(|pod| *pod.uid == **uid).unwrap();
    let owner = &pod.json["metadata"]["ownerReferences"][0]["uid"];
    let job = seen.jobs.values().find(|job| *owner == uid_of(job)).unwrap();
    let stage_in =
        |part: &str| items(&job[part]["stages"]).find(|own| own["name"] == *task.stage).unwrap();
    let is_done =
        indexes(&stage_in("status")["succeededIndexes"]).any(|own| own == task.index as u64);
    assert!(
        !is_done || stage_in("spec")["output"].is_object(),
        "{name} runs a recorded task again"
    );
    assert_ne!(job["spec"]["suspend"], true, "{name} starts in a suspended job");

    let is_gone = store.list(Kind::DagJob).all(|job| *owner != uid_of(job));
    for inputs in assignment.inputs.iter().filter(|_| !is_gone) {
        let maps = || {
            store.list(Kind::ConfigMap).filter(|map| {
                map["metadata"]["ownerReferences"][0]["uid"] == *owner
                    && label_of(map, "berth.dev/stage") == Some(&inputs.stage)
            })
        };
        for input in inputs.tasks.iter().flatten() {
            let is_stored = maps().any(|map| map["data"].get(input.index.to_string()).is_some());
            assert!(is_stored, "{name} starts before {}/{} is stored", inputs.stage, input.index);
        }
    }

    let node = pod.node.as_ref().and_then(|name| seen.nodes.get(name));
    let window = node.and_then(|own| annotation_of(&own.json, MAINTENANCE)?.split_once('/'));
    if let Some([start, end]) = window.map(|(start, end)| [start, end].map(|own| time(&own.into())))
    {
        let is_clear = end.is_some_and(|end| end <= now)
            || assignment.limit.is_some_and(|own| Some(now + own) <= start);
        assert!(is_clear, "{name} could run into a maintenance window");
    }
}
