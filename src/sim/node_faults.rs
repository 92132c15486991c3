//! Takes nodes down, or has them fail their pods, in the periods that their annotations give.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use serde_json::json;

use super::Cluster;
use super::fields::{DOWN, FAILING, has_ended, key_of, node_of};
use super::input::{Submission, periods};
use crate::engine::{Key, Text, Time};
use crate::translate::conditions::timestamp;
use crate::translate::objects::Kind;

/// How long a pod survives on a node that fails its pods.
const TIME_TO_FAIL: Duration = Duration::from_secs(60);
/// How long Kubernetes leaves pods on a node that is down, by default.
const EVICTED_AFTER: Duration = Duration::from_secs(300);
const NEVER: Time = Time(i64::MAX);

#[derive(Default)]
pub struct NodeFaults {
    nodes: BTreeMap<Text, Faults>,
    /// When each node's state may change.
    timers: BTreeSet<(Time, Text)>,
}

/// The periods may overlap.
#[derive(Default)]
struct Faults {
    down: Vec<Range<Time>>,
    failing: Vec<Range<Time>>,
    down_since: Option<Time>,
}

impl NodeFaults {
    pub fn new(submissions: &[Submission], start: Time) -> Self {
        let mut all = Self::default();
        for Submission { object, after, .. } in
            submissions.iter().filter(|own| own.kind == Kind::Node)
        {
            let [down, failing] = [DOWN, FAILING].map(|key| {
                let own = periods::of(object, key).unwrap_or_default().into_iter();
                own.map(|own| {
                    start + own.start.max(*after)..own.end.map_or(NEVER, |end| start + end)
                })
                .collect::<Vec<_>>()
            });
            let (name, evictions) =
                (key_of(object).name, down.iter().map(|own| own.start + EVICTED_AFTER));
            let times =
                down.iter().chain(&failing).flat_map(|own| [own.start, own.end]).chain(evictions);
            all.timers.extend(times.filter(|&time| time < NEVER).map(|time| (time, name.clone())));
            if !(down.is_empty() && failing.is_empty()) {
                all.nodes.insert(name, Faults { down, failing, down_since: None });
            }
        }
        all
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0)
    }

    /// Since when a node has been of no use, if it is now or was until now.
    pub fn faulty_since(&self, node: &str, now: Time) -> Option<Time> {
        let Faults { down, failing, .. } = self.nodes.get(node)?;
        down.iter()
            .chain(failing)
            .filter(|own| own.start <= now && now <= own.end)
            .map(|own| own.start)
            .min()
    }

    pub fn run_due(&mut self, cluster: &mut Cluster) {
        let now = cluster.now;
        while self.next_wake().is_some_and(|time| time <= now)
            && let Some((_, name)) = self.timers.pop_first()
            && let Some(faults) = self.nodes.get_mut(&name)
        {
            let [is_down, is_failing] =
                [&faults.down, &faults.failing].map(|own| own.iter().any(|own| own.contains(&now)));
            cluster.kubelets.set_failing(
                &name,
                is_failing.then_some(TIME_TO_FAIL),
                &mut cluster.store,
                now,
            );
            // No pod outlives the time that its node was down.
            if faults.down_since.is_some_and(|since| !is_down || since + EVICTED_AFTER <= now) {
                let pods = cluster
                    .store
                    .list(Kind::Pod)
                    .filter(|pod| node_of(pod) == Some(&name) && !has_ended(pod));
                pods.map(key_of)
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|pod| cluster.store.remove(Kind::Pod, pod));
            }
            if is_down != faults.down_since.is_some() {
                faults.down_since = is_down.then_some(now);
                let status = if is_down { "Unknown" } else { "True" };
                let ready = json!([{"type": "Ready", "status": status, "lastTransitionTime": timestamp(now)}]);
                let key = Key { namespace: "".into(), name };
                cluster.store.edit(Kind::Node, &key, |node| node["status"]["conditions"] = ready);
            }
        }
    }
}
