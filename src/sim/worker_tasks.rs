//! Shows each attempt in a worker as the pod that it would have had, so that the report counts tasks either way.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::fields::{items, label_of, time, uid_of};
use super::store::{Change, Store};
use super::workers::{TaskEvent, job_of};
use crate::api::names::{SCHEDULER, annotation, label};
use crate::control::WaitingTask;
use crate::engine::Time;
use crate::translate::objects::Kind;
use crate::translate::workers::protocol::{End, StageInputs};

#[derive(Default)]
pub struct WorkerTasks {
    /// When a task last ended, by its job's UID, its stage and its index. None stands for any task of the stage.
    ends: FxHashMap<(String, String, Option<usize>), Time>,
}

impl WorkerTasks {
    /// Notes the end of a task in a job with workers, whether it had a pod or a worker.
    pub fn observe(&mut self, Change { object: pod, .. }: &Change, store: &Store, now: Time) {
        let has_workers =
            |job: &&Value| items(&job["spec"]["stages"]).any(|own| own["workers"].is_object());
        let stage = label_of(pod, label::STAGE);
        if let Some((stage, job)) =
            stage.and_then(|own| Some((own, job_of(pod, store).filter(has_workers)?)))
        {
            let index = label_of(pod, label::TASK).and_then(|own| own.parse().ok());
            self.ends.extend(
                [index, None].map(|index| ((uid_of(job).into(), stage.into(), index), now)),
            );
        }
    }

    /// The changes to that pod, each with its time. It waits from when the task had its inputs.
    pub fn as_changes(&self, event: &TaskEvent, store: &Store) -> Vec<(Change, Time)> {
        let (worker, task) = (&event.worker["metadata"], &event.assignment.task);
        let job = worker["ownerReferences"][0]["uid"].as_str().unwrap_or_default();
        let metadata = json!({
            "namespace": worker["namespace"],
            "ownerReferences": worker["ownerReferences"], "labels": worker["labels"],
            "annotations": {annotation::BINDING: worker["annotations"][annotation::BINDING]},
        });
        let pending = pending_pod(metadata, job, &task.stage, task.index, task.attempt);
        let change = |node, status, is_removal| {
            let mut pod = pending.clone();
            pod["spec"]["nodeName"] = node;
            pod["status"] = status;
            Change { kind: Kind::Pod, object: pod.into(), is_removal }
        };
        let on_node = |status, is_removal| {
            (change(event.worker["spec"]["nodeName"].clone(), status, is_removal), event.time)
        };
        match &event.end {
            None => {
                let waiting = change(json!(null), json!({}), false);
                vec![
                    (waiting, self.ready_at(event, store)),
                    on_node(json!({"phase": "Running"}), false),
                ]
            }
            Some(End::Succeeded(_)) => vec![on_node(json!({"phase": "Succeeded"}), false)],
            Some(End::TimedOut) => {
                vec![on_node(json!({"phase": "Failed", "reason": "DeadlineExceeded"}), false)]
            }
            Some(End::Exited(_) | End::Broke(_)) => {
                vec![on_node(json!({"phase": "Failed"}), false)]
            }
            Some(End::Stopped) => vec![on_node(json!({"phase": "Running"}), true)],
        }
    }

    fn ready_at(
        &self,
        TaskEvent { worker, assignment, time: start, .. }: &TaskEvent,
        store: &Store,
    ) -> Time {
        let Some(job) = job_of(worker, store) else { return *start };
        let only = |inputs: &StageInputs| match inputs.tasks.as_deref() {
            Some([one]) => Some(one.index),
            _ => None,
        };
        let earlier = assignment.inputs.iter().map(|own| (&own.stage, only(own)));
        let earlier = earlier.chain([(&assignment.task.stage, Some(assignment.task.index))]);
        let ends = earlier.filter_map(|(stage, index)| {
            self.ends.get(&(uid_of(job).into(), stage.clone(), index))
        });
        ends.copied().chain(time(&job["metadata"]["creationTimestamp"])).max().unwrap_or(*start)
    }
}

/// The pod of a task that has not got a worker.
pub fn as_pending_pod(WaitingTask { plan, id, queue }: &WaitingTask) -> Change {
    let labels = json!({label::JOB: plan.key.name, label::QUEUE: queue});
    let metadata = json!({"namespace": plan.key.namespace, "labels": labels});
    let pod = pending_pod(metadata, &plan.uid, &plan.spec.stages[id.stage].name, id.index, 0);
    Change { kind: Kind::Pod, object: pod.into(), is_removal: false }
}

/// Adds the name and the labels by which the journal knows the attempts of one task.
fn pending_pod(
    mut metadata: Value,
    job_uid: &str,
    stage: &str,
    index: usize,
    attempt: u32,
) -> Value {
    let name = format!("{job_uid}-{stage}-{index}-{attempt}");
    metadata["uid"] = name.as_str().into();
    metadata["name"] = name.into();
    metadata["labels"][label::STAGE] = stage.into();
    metadata["labels"][label::TASK] = index.to_string().into();
    json!({"kind": "Pod", "metadata": metadata, "spec": {"schedulerName": SCHEDULER}})
}
