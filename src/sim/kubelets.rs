//! The kubelets of all nodes: they start, end and remove the pods that are bound to them.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::store::{Store, has_ended, key_of};
use crate::engine::{Key, Time};
use crate::translate::conditions::timestamp;
use crate::translate::objects::Kind;

/// On a pod: how long it runs before it succeeds. Without it, a pod runs until its deadline.
pub const RUN_TIME: &str = "berth.dev/run-time";

#[derive(Default)]
pub struct Kubelets {
    /// What they will do, each to the pod with this UID.
    timers: BTreeSet<(Time, Key, String, Action)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Succeed,
    ExceedDeadline,
    Remove,
}

impl Kubelets {
    pub fn next_wake(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0)
    }

    /// What a kubelet does on seeing one of its pods.
    pub fn tend(&mut self, pod: &Value, store: &mut Store, now: Time) {
        if has_ended(pod) || !has_kubelet(pod, store) {
            return;
        }
        let next = if pod["metadata"]["deletionTimestamp"].is_string() {
            let grace = seconds(&pod["spec"]["terminationGracePeriodSeconds"]);
            Some((grace.unwrap_or_default(), Action::Remove))
        } else if pod["status"]["phase"] != "Running" {
            store.edit(Kind::Pod, &key_of(pod), |pod| {
                if !has_ended(pod) {
                    pod["status"]["phase"] = json!("Running");
                    pod["status"]["startTime"] = json!(timestamp(now));
                }
            });
            ending(pod)
        } else {
            None
        };
        if let Some((delay, action)) = next {
            self.timers.insert((now + delay, key_of(pod), uid_of(pod).into(), action));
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
                Action::Remove => store.remove(Kind::Pod, &key),
                _ if has_ended(pod) => {}
                Action::Succeed => {
                    store.edit(Kind::Pod, &key, |pod| pod["status"]["phase"] = json!("Succeeded"))
                }
                Action::ExceedDeadline => store.edit(Kind::Pod, &key, |pod| {
                    pod["status"]["phase"] = json!("Failed");
                    pod["status"]["reason"] = json!("DeadlineExceeded");
                }),
            }
        }
    }
}

/// How long after its start a pod ends, and how. On a tie it succeeds.
fn ending(pod: &Value) -> Option<(Duration, Action)> {
    let run_time = pod["metadata"]["annotations"][RUN_TIME].as_str();
    let run_time = run_time.and_then(|text| humantime::parse_duration(text).ok());
    let deadline = seconds(&pod["spec"]["activeDeadlineSeconds"]);
    let endings = [run_time.zip(Some(Action::Succeed)), deadline.zip(Some(Action::ExceedDeadline))];
    endings.into_iter().flatten().min()
}

fn has_kubelet(pod: &Value, store: &Store) -> bool {
    let key = pod["spec"]["nodeName"]
        .as_str()
        .map(|name| Key { namespace: "".into(), name: name.into() });
    key.and_then(|key| store.get(Kind::Node, &key)).is_some_and(|node| {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        !conditions.any(|condition| condition["type"] == "Ready" && condition["status"] != "True")
    })
}

fn seconds(field: &Value) -> Option<Duration> {
    field.as_u64().map(Duration::from_secs)
}

fn uid_of(pod: &Value) -> &str {
    pod["metadata"]["uid"].as_str().unwrap_or_default()
}
