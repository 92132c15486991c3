//! What everybody but Berth does to the cluster.

use std::time::Duration;

use berth::engine::{Key, Time};
use berth::sim::Kubelets;
use berth::sim::Store;
use berth::sim::Workers;
use berth::sim::fields::is_worker;
use berth::sim::fields::{annotation_of, key_of, label_of, phase_of, time};
use berth::translate::objects::Kind;
use berth::translate::task::EARLY;
use berth::translate::workers::protocol::End;
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::checks::lacks_its_gang;
use super::layout::{LIMITS, Layout};
use super::nodes::MAINTENANCE;
use super::objects::{GUARD_NAMESPACE, Group, Objects, POD_GROUP_ANNOTATION, Pod, QUEUE};
use super::weather::Weather;
use super::work::{MOST_BUNDLES, Submission, Template};
use super::{devices, sharing};

/// Longer than a victim may take.
pub const LONG_GRACE: u64 = 300;

pub struct Users<'a> {
    pub store: &'a mut Store,
    pub kubelets: &'a mut Kubelets,
    pub workers: &'a mut Workers,
    pub objects: &'a Objects,
    pub layout: &'a Layout,
    pub rng: &'a mut Rng,
    pub now: Time,
}

impl Users<'_> {
    pub fn found_cluster(&mut self) {
        let objects = self.layout.objects(self.rng);
        self.submit("", objects);
        for namespace in self.layout.namespaces.iter().filter(|_| self.layout.has_devices) {
            self.submit(namespace, devices::templates());
        }
        self.mend_nodes();
    }

    pub fn add_disruption_budgets(&mut self) {
        for namespace in &self.layout.namespaces {
            let status = json!({"observedGeneration": 1, "disruptionsAllowed": self.rng.u8(..2)});
            let budget = json!({"spec": {"selector": {"matchLabels": {"shielded": "true"}}}, "status": status});
            self.submit(namespace, vec![(Kind::PodDisruptionBudget, "shield".into(), budget)]);
        }
    }

    pub fn mend_nodes(&mut self) {
        for node in &self.layout.nodes {
            self.submit(
                "",
                vec![(Kind::Node, node.name.clone(), node.object(self.layout.has_devices))],
            );
            self.kubelets.set_failing(&node.name.as_str().into(), None, self.store, self.now);
            let sound = json!({"metadata": {"annotations": {MAINTENANCE: null}}, "spec": {"unschedulable": false}, "status": {"conditions": null}});
            self.patch(
                Kind::Node,
                &Key { namespace: "".into(), name: node.name.as_str().into() },
                &sound,
            );
        }
    }

    pub fn act(&mut self, serial: usize, weather: &Weather) {
        let (name, mut template) = (format!("w{serial}"), Template::draw(self.rng, self.layout));
        let namespace = template.namespace.clone();
        let work = match self.rng.u8(..28) {
            0..=4 => template.pods_or_gang(&name, self.rng, self.layout),
            5 if self.rng.bool() => template.pod_with_volume(&name),
            5 => {
                template.grace = LONG_GRACE;
                template.lone_pod(&name)
            }
            6..=7 => template.job(&name, self.rng, self.layout),
            8 => template.job_in_a_group(&name, self.layout),
            10 if self.rng.bool() => template.groups_with_room_to_grow(&name, self.layout),
            9 if weather.others_schedule => {
                let node = &self.layout.nodes[self.rng.usize(..self.layout.nodes.len())].name;
                let mut pod = Template { exclusion: None, has_claim: false, ..template }.pod();
                json_patch::merge(
                    &mut pod,
                    &json!({"metadata": {"labels": {QUEUE: null}}, "spec": {"schedulerName": "other", "nodeName": node}}),
                );
                vec![(Kind::Pod, name, pod)]
            }
            _ => return self.disturb(&name, serial.is_multiple_of(2), weather),
        };
        self.submit(&namespace, work);
    }

    fn disturb(&mut self, name: &str, is_on: bool, weather: &Weather) {
        if self.layout.shares_over_time && self.rng.u8(..6) == 0 {
            let (kind, patch) =
                (self.rng.choice(sharing::STEERED).unwrap(), sharing::any_hold_or_bump(self.rng));
            return self.edit_any(kind, &patch);
        }
        match self.rng.u8(..24) {
            0 => self.join_a_group(name),
            1..=4 => self.end_a_pod(json!({"phase": "Succeeded"})),
            5 => self.end_a_pod(json!({"phase": "Failed"})),
            6..=7 => self.delete_any(Kind::Pod),
            8 => self.delete_any(Kind::PlacementGroup),
            9 if self.rng.u8(..3) == 0 => self.delete_any(Kind::Job),
            9 if self.rng.u8(..3) == 0 => {
                let request = format!("{name}{}", if is_on { ",from=s0" } else { "" });
                self.edit_any(
                    Kind::DagJob,
                    &json!({"metadata": {"annotations": {"berth.dev/retry": request}}}),
                );
            }
            9 if self.rng.bool() => self.delete_any(Kind::DagJob),
            9 => self.edit_any(Kind::DagJob, &json!({"spec": {"suspend": is_on}})),
            10..=12 => self.resize_groups(),
            // Berth's next write to it conflicts.
            13 => {
                let kind = self
                    .rng
                    .choice([Kind::Pod, Kind::PlacementGroup, Kind::DagJob, Kind::Queue])
                    .unwrap();
                self.edit_any(kind, &json!({"metadata": {"annotations": {"touched": name}}}));
            }
            14 => self.edit_any(Kind::Node, &json!({"spec": {"unschedulable": is_on}})),
            15..=16 if weather.nodes_fail => self.fail_a_node(),
            18..=19 if weather.nodes_go_bad => self.spoil_a_node(),
            20 if weather.nodes_go_bad => {
                self.end_a_pod(json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"}))
            }
            21..=23 if weather.has_maintenance => self.announce_maintenance(),
            17 if weather.limits_change => {
                let limit = json!({"spec": {"limit": {"cpu": self.rng.i64(LIMITS)}}});
                self.patch(
                    Kind::Queue,
                    &Key { namespace: "".into(), name: "limited".into() },
                    &limit,
                );
            }
            _ => {}
        }
    }

    /// Ends the pods that have run long enough, and clears away what only its owner can. A task that
    /// lacks inputs does not end, and nor does a member whose gang lacks bundles.
    pub fn finish_work(&mut self, has_run_enough: impl Fn(&Pod, Time) -> bool) {
        let objects = self.objects;
        for key in objects
            .jobs
            .iter()
            .filter(|(_, job)| job["spec"]["suspend"] == true)
            .map(|(key, _)| key)
        {
            self.patch(Kind::DagJob, key, &json!({"spec": {"suspend": false}}));
        }
        for (key, pod) in &objects.pods {
            // A member whose bundle went with a lowered count runs on as a lone pod.
            let group = pod.group.as_ref().and_then(|key| objects.groups.get(key));
            let awaits_peers = group.is_some_and(|group| {
                group.phase() == "Repairing"
                    && group.seats.iter().any(|(seat, _)| pod.seat.as_ref() == Some(seat))
            });
            let may_end =
                is_running(pod) && !awaits_peers && annotation_of(&pod.json, EARLY).is_none();
            if may_end
                && time(&pod.json["status"]["startTime"])
                    .is_some_and(|start| has_run_enough(pod, start))
            {
                if is_worker(&pod.json) {
                    let result = if self.rng.u8(..4) == 0 { "[0]" } else { "[]" };
                    self.workers.end_task(&pod.uid, End::Succeeded(result.into()), self.now);
                    continue;
                }
                let mut status = json!({"phase": "Succeeded"});
                if pod.is_task {
                    // A task that runs again lists other items.
                    let count = if label_of(&pod.json, "berth.dev/task") == Some("0") {
                        self.rng.usize(..3)
                    } else {
                        0
                    };
                    let end = json!({"terminated": {"message": json!(vec![0; count]).to_string()}});
                    status["containerStatuses"] =
                        json!([{"name": pod.json["spec"]["containers"][0]["name"], "state": end}]);
                }
                self.patch(Kind::Pod, key, &json!({"status": status}));
            } else if pod.node.is_none() && lacks_its_gang(pod, objects, self.now) {
                match pod.group.as_ref().filter(|_| pod.is_task) {
                    Some(job) => self.store.delete(Kind::DagJob, job, self.now),
                    None => self.store.delete(Kind::Pod, key, self.now),
                }
            }
        }
        for (key, group) in objects.groups.iter().filter(|(_, group)| group.is_written()) {
            let is_done = ["Reserved", "Finished"].contains(&group.phase())
                && objects.members_of(key).next().is_none();
            if is_done || has_outgrown_its_partition(key, group, objects, self.layout) {
                self.store.delete(Kind::PlacementGroup, key, self.now);
            }
        }
    }

    pub fn submit(&mut self, namespace: &str, work: Submission) {
        let user = self.layout.shares_over_time.then(|| sharing::any_user(self.rng));
        for (kind, name, mut object) in work {
            if let Some(user) = user.as_ref().filter(|_| sharing::STEERED.contains(&kind)) {
                json_patch::merge(&mut object, user);
            }
            json_patch::merge(
                &mut object,
                &json!({"metadata": {"name": name, "namespace": namespace}}),
            );
            self.store.create(kind, object, self.now);
        }
    }

    /// Submits a pod again under this name, as its controller would.
    pub fn resubmit(&mut self, pod: &Value, name: String) {
        let kept = [
            "berth.dev/group-size",
            "berth.dev/segment-size",
            "berth.dev/segment-required",
            POD_GROUP_ANNOTATION,
        ];
        let annotations =
            Value::from_iter(kept.map(|key| (key, pod["metadata"]["annotations"][key].clone())));
        let mut again =
            json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
        json_patch::merge(
            &mut again,
            &json!({"metadata": {"annotations": annotations}, "spec": {"nodeName": null}}),
        );
        self.submit(&key_of(pod).namespace, vec![(Kind::Pod, name, again)]);
    }

    fn join_a_group(&mut self, name: &str) {
        let members = self
            .objects
            .pods
            .values()
            .filter(|pod| !pod.is_task && pod.job.is_none() && pod.group.is_some());
        if let Some(member) = self.rng.choice(members.collect_vec()) {
            self.resubmit(&member.json, name.into());
        }
    }

    /// Resizes one group, or raises all of them as far as each could go alone.
    fn resize_groups(&mut self) {
        let groups = self.objects.groups.iter().filter_map(|(key, group)| {
            Some((key, annotation_of(&group.json, MOST_BUNDLES)?.parse::<u32>().unwrap()))
        });
        let mut counts = groups.collect_vec();
        if self.rng.bool() {
            counts = Vec::from_iter(
                self.rng.choice(counts).map(|(key, most)| (key, self.rng.u32(1..=most))),
            );
        }
        for (key, count) in counts {
            self.store.edit(Kind::PlacementGroup, key, |group| {
                group["spec"]["bundles"][0]["count"] = count.into()
            });
        }
    }

    fn end_a_pod(&mut self, status: Value) {
        let running = self.objects.pods.iter().filter(|(_, pod)| is_running(pod));
        let Some((key, pod)) = self.rng.choice(running.collect_vec()) else { return };
        if is_worker(&pod.json) && self.rng.u8(..4) > 0 {
            let end = if status["phase"] == "Failed" {
                End::Exited(1)
            } else {
                End::Succeeded("[]".into())
            };
            self.workers.end_task(&pod.uid, end, self.now);
        } else {
            self.patch(Kind::Pod, key, &json!({"status": status}));
        }
    }

    fn fail_a_node(&mut self) {
        match self.rng.u8(..4) {
            0 => self.delete_any(Kind::Node),
            1 => self.mend_nodes(),
            _ => self.edit_any(
                Kind::Node,
                &json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
            ),
        }
    }

    fn spoil_a_node(&mut self) {
        let after = Duration::from_secs(self.rng.u64(1..30));
        if let Some(node) = self.any(Kind::Node) {
            self.kubelets.set_failing(&node.name, Some(after), self.store, self.now);
        }
    }

    /// Some windows begin and end during the storm, and some leave time for work with a deadline.
    fn announce_maintenance(&mut self) {
        let [lead, length] = [[0, 20, 500, 3000], [1, 20, 100, 3000]]
            .map(|seconds| Duration::from_secs(self.rng.choice(seconds).unwrap()));
        let start = self.now.rounded_down() + lead;
        let end = if self.rng.u8(..4) == 0 { String::new() } else { (start + length).to_string() };
        self.edit_any(
            Kind::Node,
            &json!({"metadata": {"annotations": {MAINTENANCE: format!("{start}/{end}")}}}),
        );
    }

    fn delete_any(&mut self, kind: Kind) {
        if let Some(key) = self.any(kind) {
            self.store.delete(kind, &key, self.now);
        }
    }

    fn edit_any(&mut self, kind: Kind, patch: &Value) {
        if let Some(key) = self.any(kind) {
            self.patch(kind, &key, patch);
        }
    }

    fn any(&mut self, kind: Kind) -> Option<Key> {
        let keys =
            self.store.list(kind).map(key_of).filter(|key| key.namespace != *GUARD_NAMESPACE);
        self.rng.choice(keys.collect_vec())
    }

    fn patch(&mut self, kind: Kind, key: &Key, patch: &Value) {
        self.store.edit(kind, key, |object| json_patch::merge(object, patch));
    }
}

fn is_running(pod: &Pod) -> bool {
    phase_of(&pod.json) == "Running" && !pod.is_terminating
}

/// Whether a group under repair has members that each need a node, and more of them than its partition has
/// nodes. It was placed before they came, and a written group never moves whole.
fn has_outgrown_its_partition(
    key: &Key,
    group: &Group,
    objects: &Objects,
    layout: &Layout,
) -> bool {
    let partition_of =
        |name: &str| layout.nodes.iter().find(|own| own.name == name).map(|own| own.partition);
    let held_in = group.seats.iter().map(|(seat, _)| partition_of(&seat.node)).all_equal_value();
    let nodes = held_in
        .map(|held_in| layout.nodes.iter().filter(|own| Some(own.partition) == held_in).count());
    let apart = objects.members_of(key).filter(|pod| pod.exclusion.is_some()).count();
    group.phase() == "Repairing"
        && group.json["spec"]["bundles"].as_array().is_some_and(|kinds| kinds.len() == 1)
        && nodes.is_ok_and(|nodes| nodes < apart)
}
