//! The checker's own reading of the objects. It shares no code with Berth's.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::rc::Rc;

use berth::engine::{Key, Time};
use berth::sim::Change;
use berth::sim::fields::{
    annotation_of, condition, has_ended, is_for_berth, is_task, is_terminating, items, job_of,
    key_of, label_of, node_of, phase_of, time, uid_of,
};
use berth::translate::objects::Kind;
use serde_json::{Value, json};

use super::devices::{GPUS_IN_SLICE, claimed_by};

pub const GROUP: &str = "berth.dev/group";
pub const POD_GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";
pub const POD_GROUP_ANNOTATION: &str = "scheduling.k8s.io/group-name";
pub const QUEUE: &str = "berth.dev/queue";
pub const BINDING: &str = "berth.dev/binding";
pub const GUARD_NAMESPACE: &str = "berth";
pub const RESOURCES: [&str; 3] = ["cpu", "memory", "nvidia.com/gpu"];
pub const CPU: usize = 0;
pub const GPU: usize = 2;
/// The value of the PriorityClass `high`. All other work has 0.
pub const HIGH: i64 = 10;

/// Cores, bytes and GPUs. The simulation's sizes are small whole numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size(pub [i64; 3]);

/// One bundle of a group, on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub group_uid: String,
    pub kind: String,
    pub index: u64,
    pub node: String,
}

/// What keeps pods off each other's nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exclusion {
    HostPort,
    AntiAffinity,
}

/// A pod that has not ended.
pub struct Pod {
    pub json: Rc<Value>,
    pub uid: String,
    pub size: Size,
    pub node: Option<String>,
    /// As its binding records, or else as its label says.
    pub queue: Option<String>,
    pub group: Option<Key>,
    /// The UID of its batch/v1 Job.
    pub job: Option<String>,
    pub seat: Option<Seat>,
    pub priority: i64,
    pub created: Time,
    pub exclusion: Option<Exclusion>,
    pub is_foreign: bool,
    pub is_task: bool,
    pub is_terminating: bool,
}

pub struct Group {
    pub json: Rc<Value>,
    pub uid: String,
    pub queue: String,
    pub priority: i64,
    pub seats: Vec<(Seat, Size)>,
}

pub struct Node {
    pub json: Rc<Value>,
    pub size: Size,
    pub is_ready: bool,
}

#[derive(Default)]
pub struct Objects {
    /// Without the guard's placeholders.
    pub pods: BTreeMap<Key, Pod>,
    pub groups: BTreeMap<Key, Group>,
    pub nodes: BTreeMap<String, Node>,
    pub queues: BTreeMap<String, Rc<Value>>,
    pub jobs: BTreeMap<Key, Rc<Value>>,
    pub batch_jobs: BTreeMap<Key, Rc<Value>>,
}

impl Size {
    pub fn of(list: &Value) -> Self {
        Self(RESOURCES.map(|name| amount(&list[name]).unwrap_or(0)))
    }

    pub fn of_bundle(kind: &Value) -> Self {
        Self::of(&kind["resources"]) + claimed_by(kind)
    }

    pub fn to_json(self) -> Value {
        let asked = RESOURCES.into_iter().zip(self.0).filter(|&(_, amount)| amount > 0);
        asked.map(|(name, amount)| (name, json!(amount))).collect()
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.copies_in(room) > 0
    }

    pub fn copies_in(self, room: Self) -> i64 {
        let asked = self.0.into_iter().zip(room.0).filter(|&(each, _)| each > 0);
        asked.map(|(each, all)| all.max(0) / each).min().unwrap_or(i64::MAX)
    }

    pub fn times(self, count: i64) -> Self {
        Self(self.0.map(|amount| amount * count))
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other.times(-1)
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Self::add)
    }
}

pub fn amount(quantity: &Value) -> Option<i64> {
    quantity.as_i64().or_else(|| Some(quantity.as_str()?.parse().unwrap()))
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The UID of the batch/v1 Job that owns a pod or a group.
pub fn owning_job(object: &Value) -> Option<String> {
    job_of(object).map(|owner| text(&owner["uid"]))
}

/// Reads text such as `0-2,5`.
pub fn indexes(ranges: &Value) -> impl Iterator<Item = u64> {
    ranges.as_str().unwrap_or_default().split(',').filter(|range| !range.is_empty()).flat_map(
        |range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse().unwrap()..=last.parse().unwrap()
        },
    )
}

impl Exclusion {
    pub fn of(pod: &Value) -> Option<Self> {
        let has_port = pod["spec"]["containers"][0]["ports"].is_array().then_some(Self::HostPort);
        has_port.or(label_of(pod, "apart").map(|_| Self::AntiAffinity))
    }
}

impl Seat {
    pub fn in_record(record: &Value, node: &str) -> Option<Self> {
        let index = record["bundle"]["index"].as_u64()?;
        Some(Self {
            group_uid: text(&record["group"]["uid"]),
            kind: text(&record["bundle"]["name"]),
            index,
            node: node.into(),
        })
    }
}

impl Pod {
    fn read(json: &Rc<Value>) -> Option<Self> {
        let (pod, key) = (&**json, key_of(json));
        if has_ended(pod) || key.namespace == *GUARD_NAMESPACE {
            return None;
        }
        let record = annotation_of(pod, BINDING)
            .map_or(Value::Null, |own| serde_json::from_str(own).unwrap());
        let container = &pod["spec"]["containers"][0];
        let group = (record["group"]["name"].as_str().or(label_of(pod, GROUP)))
            .or(label_of(pod, POD_GROUP_LABEL))
            .or(annotation_of(pod, POD_GROUP_ANNOTATION));
        Some(Self {
            uid: uid_of(pod).into(),
            size: Size::of(&container["resources"]["requests"]) + claimed_by(&pod["spec"]),
            node: node_of(pod).map(String::from),
            queue: record["queue"].as_str().or(label_of(pod, QUEUE)).map(String::from),
            group: group.map(|name| Key { name: name.into(), ..key }),
            job: owning_job(pod),
            seat: node_of(pod).and_then(|node| Seat::in_record(&record, node)),
            priority: pod["spec"]["priority"].as_i64().unwrap_or(0),
            created: time(&pod["metadata"]["creationTimestamp"])?,
            exclusion: Exclusion::of(pod),
            is_foreign: !is_for_berth(pod),
            is_task: is_task(pod),
            is_terminating: is_terminating(pod),
            json: json.clone(),
        })
    }
}

impl Group {
    fn read(json: &Rc<Value>) -> Self {
        let (spec, status) = (&json["spec"], &json["status"]);
        let seats = items(&status["placements"]).flat_map(|own| {
            let kind = items(&spec["bundles"]).find(|kind| kind["name"] == own["bundle"]);
            let size = kind.map(Size::of_bundle).unwrap_or_default();
            indexes(&own["indexes"]).map(move |index| {
                (
                    Seat {
                        group_uid: uid_of(json).into(),
                        kind: text(&own["bundle"]),
                        index,
                        node: text(&own["node"]),
                    },
                    size,
                )
            })
        });
        Self {
            uid: uid_of(json).into(),
            queue: status["queue"].as_str().or(spec["queue"].as_str()).unwrap_or("default").into(),
            priority: if spec["priorityClassName"] == "high" { HIGH } else { 0 },
            seats: seats.collect(),
            json: json.clone(),
        }
    }

    pub fn phase(&self) -> &str {
        Some(phase_of(&self.json)).filter(|phase| !phase.is_empty()).unwrap_or("Pending")
    }

    /// By a user, and not by Berth.
    pub fn is_written(&self) -> bool {
        label_of(&self.json, "berth.dev/made-from-pods")
            .or(label_of(&self.json, "berth.dev/job"))
            .is_none()
    }
}

impl Node {
    pub fn partition(&self) -> &str {
        label_of(&self.json, "berth.dev/partition").unwrap_or("default")
    }

    /// Whether a pod's spec, or a kind of bundle, may use the node.
    pub fn takes(&self, spec: &Value) -> bool {
        let mut wanted = spec["nodeSelector"].as_object().into_iter().flatten();
        wanted.all(|(key, value)| self.json["metadata"]["labels"][key] == *value)
            && (label_of(&self.json, "pool") != Some("side")
                || spec["nodeSelector"]["pool"] == "side")
    }
}

impl Objects {
    pub fn apply(&mut self, Change { kind, object, is_removal }: &Change) {
        fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        let (key, json) = (key_of(object), Some(object).filter(|_| !is_removal));
        match kind {
            Kind::Pod => set(&mut self.pods, key, json.and_then(Pod::read)),
            Kind::PlacementGroup => set(&mut self.groups, key, json.map(Group::read)),
            Kind::Queue => set(&mut self.queues, key.name.to_string(), json.cloned()),
            Kind::DagJob => set(&mut self.jobs, key, json.cloned()),
            Kind::Job => set(&mut self.batch_jobs, key, json.cloned()),
            Kind::Node => {
                let node = json.map(|json| Node {
                    json: json.clone(),
                    size: Size::of(&json["status"]["allocatable"])
                        + Size([
                            0,
                            0,
                            amount(&json["metadata"]["annotations"][GPUS_IN_SLICE]).unwrap_or(0),
                        ]),
                    is_ready: condition(json, "Ready").is_none(),
                });
                set(&mut self.nodes, key.name.to_string(), node);
            }
            _ => {}
        }
        if let Some(job) = owning_job(object) {
            self.regroup_pods_of(&job);
        }
    }

    /// Two Jobs may name one gang, so a Job's waiting pods are in the group that the Job owns, if any.
    fn regroup_pods_of(&mut self, job: &str) {
        let owned = self
            .groups
            .iter()
            .find(|(_, group)| owning_job(&group.json).is_some_and(|own| own == job));
        for (key, pod) in self
            .pods
            .iter_mut()
            .filter(|(_, pod)| pod.node.is_none() && pod.job.as_deref() == Some(job))
        {
            let missing =
                label_of(&pod.json, GROUP).map(|_| Key { name: job.into(), ..key.clone() });
            pod.group = owned.map(|(key, _)| key.clone()).or(missing);
        }
    }

    pub fn batch_job(&self, uid: &str) -> Option<&Value> {
        self.batch_jobs.values().map(Rc::as_ref).find(|job| uid_of(job) == uid)
    }

    pub fn clear(&mut self, kind: Kind) {
        match kind {
            Kind::Pod => self.pods.clear(),
            Kind::PlacementGroup => self.groups.clear(),
            Kind::Queue => self.queues.clear(),
            Kind::DagJob => self.jobs.clear(),
            Kind::Job => self.batch_jobs.clear(),
            Kind::Node => self.nodes.clear(),
            _ => {}
        }
    }

    pub fn members_of<'a>(&'a self, group: &'a Key) -> impl Iterator<Item = &'a Pod> + Clone {
        self.pods.values().filter(move |pod| pod.group.as_ref() == Some(group))
    }

    /// A queue, and then its parent if it has one.
    pub fn lineage<'a>(&'a self, queue: &'a str) -> impl Iterator<Item = &'a str> + Clone {
        std::iter::successors(Some(queue), |queue| {
            self.queues.get(*queue)?["spec"]["parent"].as_str()
        })
    }

    pub fn cpu_limit(&self, queue: &str) -> Option<i64> {
        amount(&self.queues.get(queue)?["spec"]["limit"]["cpu"])
    }

    /// All that is held: by each pod on a node, and by each bundle beyond what its members take.
    pub fn holdings(&self) -> Vec<Holding<'_>> {
        let mut idle = BTreeMap::new();
        for group in self.groups.values() {
            idle.extend(group.seats.iter().map(|(seat, size)| (seat, (group, *size))));
        }
        let mut holdings = Vec::new();
        for pod in self.pods.values() {
            let Some(node) = &pod.node else { continue };
            let bundle = pod.seat.as_ref().and_then(|seat| idle.get_mut(seat));
            let group = bundle.map(|(group, left)| {
                *left = Size((*left - pod.size).0.map(|amount| amount.max(0)));
                *group
            });
            holdings.push(Holding {
                node,
                queue: pod.queue.as_deref(),
                size: pod.size,
                pod: Some(pod),
                group,
            });
        }
        holdings.extend(idle.into_iter().map(|(seat, (group, size))| Holding {
            node: &seat.node,
            queue: Some(&group.queue),
            size,
            pod: None,
            group: Some(group),
        }));
        holdings
    }
}

pub struct Holding<'a> {
    pub node: &'a str,
    pub queue: Option<&'a str>,
    pub size: Size,
    /// None for the idle part of a bundle.
    pub pod: Option<&'a Pod>,
    /// The group in whose bundle it lies.
    pub group: Option<&'a Group>,
}
