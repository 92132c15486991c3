//! The kubelets of all nodes: they start, end and remove the pods that are bound to them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use serde_json::{Value, json};

use super::fields::{
    RESULT, annotation_of, condition, has_ended, is_task, is_terminating, is_worker, key_of,
    node_of, run_time, time, uid_of,
};
use super::store::Store;
use crate::engine::{Key, Text, Time};
use crate::translate::conditions::timestamp;
use crate::translate::objects::Kind;
use crate::translate::task::EARLY;

/// Between two failures of tasks in one worker.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Kubelets {
    /// What they will do, each to the pod with this UID.
    timers: BTreeSet<(Time, Key, String, Action)>,
    /// The UIDs of early tasks whose run time is over, and which wait for the rest of their inputs.
    awaiting_inputs: BTreeSet<String>,
    /// The UIDs of the pods that cannot be stopped.
    hung: BTreeSet<String>,
    /// The nodes that fail their pods, each with how long a pod survives there.
    failing: BTreeMap<Text, Duration>,
    /// The UIDs of the workers whose task such a node has just failed.
    failed_tasks: Vec<String>,
    /// How long a pod takes from its binding until it runs.
    startup: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Start,
    Succeed,
    ExceedDeadline,
    Fail,
    Remove,
}

impl Kubelets {
    pub fn set_startup(&mut self, startup: Duration) {
        self.startup = startup;
    }

    pub fn take_failed_tasks(&mut self) -> Vec<String> {
        take(&mut self.failed_tasks)
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0)
    }

    /// The pod with this UID will be stuck terminating, as one is whose process cannot be killed.
    pub fn hang(&mut self, uid: String) {
        self.hung.insert(uid);
    }

    /// Has a node, which stays Ready, fail each of its pods after so long. None mends it.
    pub fn set_failing(
        &mut self,
        node: &Text,
        after: Option<Duration>,
        store: &mut Store,
        now: Time,
    ) {
        self.failing.remove(node);
        if let Some(after) = after {
            self.failing.insert(node.clone(), after);
            self.tend_all_on(&[node.clone()].into(), store, now);
        }
    }

    fn time_to_fail(&self, pod: &Value) -> Option<Duration> {
        self.failing.get(node_of(pod)?).copied().filter(|_| !is_terminating(pod))
    }

    /// What a kubelet does on seeing one of its pods.
    pub fn tend(&mut self, key: &Key, store: &mut Store, now: Time) {
        let pod = store.get(Kind::Pod, key);
        let Some(pod) = pod.filter(|pod| !has_ended(pod) && has_kubelet(pod, store)) else {
            return;
        };
        let uid = uid_of(pod).to_owned();
        if let Some(after) = self.time_to_fail(pod) {
            self.timers.insert((now + after, key.clone(), uid.clone(), Action::Fail));
        }
        let next = if is_terminating(pod) {
            let grace = seconds(&pod["metadata"]["deletionGracePeriodSeconds"])
                .or_else(|| seconds(&pod["spec"]["terminationGracePeriodSeconds"]));
            Some((now + grace.unwrap_or_default(), Action::Remove))
        } else if pod["status"]["phase"] != "Running" {
            match time(&pod["status"]["startTime"]) {
                None if !self.startup.is_zero() => Some((now + self.startup, Action::Start)),
                started => start(key, started.unwrap_or(now), store),
            }
        } else if !lacks_inputs(pod) && self.awaiting_inputs.remove(&uid) {
            Some((now, Action::Succeed))
        } else {
            // A task that started early gets its deadline later. Its start is known only to the second.
            let deadline = seconds(&pod["spec"]["activeDeadlineSeconds"]).filter(|_| is_task(pod));
            let due = time(&pod["status"]["startTime"])
                .zip(deadline)
                .map(|(start, deadline)| start + deadline);
            due.map(|due| (due + Duration::from_secs(1), Action::ExceedDeadline))
        };
        if let Some((due, action)) = next {
            self.timers.insert((due, key.clone(), uid, action));
        }
    }

    /// The same for all the pods of these nodes.
    pub fn tend_all_on(&mut self, nodes: &BTreeSet<Text>, store: &mut Store, now: Time) {
        let pods = store.list(Kind::Pod);
        let pods = pods.filter(|pod| node_of(pod).is_some_and(|node| nodes.contains(node)));
        for pod in pods.map(key_of).collect::<Vec<_>>() {
            self.tend(&pod, store, now);
        }
    }

    pub fn run_due(&mut self, store: &mut Store, now: Time) {
        while self.next_wake().is_some_and(|time| time <= now)
            && let Some((_, key, uid, action)) = self.timers.pop_first()
        {
            let pod = store.get(Kind::Pod, &key);
            let Some(pod) = pod.filter(|pod| uid_of(pod) == uid && has_kubelet(pod, store)) else {
                continue;
            };
            match action {
                Action::Remove if self.hung.contains(&uid) => {}
                Action::Remove => {
                    self.awaiting_inputs.remove(&uid);
                    store.remove(Kind::Pod, &key);
                }
                _ if has_ended(pod) => {}
                Action::Start if is_terminating(pod) || pod["status"]["phase"] == "Running" => {}
                Action::Start => {
                    let end = start(&key, now, store);
                    self.timers.extend(end.map(|(due, action)| (due, key, uid, action)));
                }
                Action::Succeed if lacks_inputs(pod) => drop(self.awaiting_inputs.insert(uid)),
                Action::Succeed => store.rewrite(Kind::Pod, &key, |pod| {
                    if let Some(result) = pod["metadata"]["annotations"].get(RESULT) {
                        let end = json!({"terminated": {"message": result}});
                        pod["status"]["containerStatuses"] =
                            json!([{"name": pod["spec"]["containers"][0]["name"], "state": end}]);
                    }
                    pod["status"]["phase"] = json!("Succeeded");
                }),
                Action::Fail if self.time_to_fail(pod).is_none() => {}
                // A worker outlives the task that fails.
                Action::Fail if is_worker(pod) => {
                    let again =
                        now + self.time_to_fail(pod).unwrap_or_default().max(SHORTEST_PAUSE);
                    self.failed_tasks.push(uid.clone());
                    self.timers.insert((again, key, uid, Action::Fail));
                }
                Action::Fail => store.rewrite(Kind::Pod, &key, |pod| {
                    let end = json!({"terminated": {"exitCode": 1, "finishedAt": timestamp(now)}});
                    pod["status"]["containerStatuses"] =
                        json!([{"name": pod["spec"]["containers"][0]["name"], "state": end}]);
                    pod["status"]["phase"] = json!("Failed");
                }),
                Action::ExceedDeadline => store.rewrite(Kind::Pod, &key, |pod| {
                    pod["status"]["phase"] = json!("Failed");
                    pod["status"]["reason"] = json!("DeadlineExceeded");
                }),
            }
        }
    }
}

/// Returns when the pod will end, and how.
fn start(key: &Key, start: Time, store: &mut Store) -> Option<(Time, Action)> {
    store.rewrite(Kind::Pod, key, |pod| {
        pod["status"]["phase"] = json!("Running");
        pod["status"]["startTime"] = json!(timestamp(start));
    });
    ending(store.get(Kind::Pod, key)?).map(|(delay, action)| (start + delay, action))
}

/// How long after its start a pod ends, and how. On a tie it succeeds.
fn ending(pod: &Value) -> Option<(Duration, Action)> {
    let deadline = seconds(&pod["spec"]["activeDeadlineSeconds"]);
    let endings =
        [run_time(pod).zip(Some(Action::Succeed)), deadline.zip(Some(Action::ExceedDeadline))];
    endings.into_iter().flatten().min()
}

fn lacks_inputs(pod: &Value) -> bool {
    is_task(pod) && annotation_of(pod, EARLY).is_some()
}

pub(super) fn has_kubelet(pod: &Value, store: &Store) -> bool {
    node_of(pod)
        .and_then(|name| store.named(Kind::Node, name))
        .is_some_and(|node| condition(node, "Ready").is_none_or(|ready| ready["status"] == "True"))
}

fn seconds(field: &Value) -> Option<Duration> {
    field.as_u64().map(Duration::from_secs)
}
