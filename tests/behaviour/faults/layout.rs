//! The cluster of one seed: its nodes, namespaces and queues. Most are small, so that seeds are quick.

use std::time::Duration;

use berth::control::Settings;
use berth::engine::{HOSTNAME, MaxPreemptionGrace, UsageHalfLife, ZONE};
use berth::translate::objects::Kind;
use berth::translate::placeholder::Template;
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::objects::{CPU, GPU, GUARD_NAMESPACE, HIGH, RESOURCES, Size};
use super::{devices, sharing};

pub const MAX_PREEMPTION_GRACE: Duration = Duration::from_secs(40);
/// The CPU limits that the queue `limited` may have. No work there is larger than the least.
pub const LIMITS: std::ops::Range<i64> = 6..11;
/// `a` and `b` are children of `org`.
pub const GUARANTEED_QUEUES: [&str; 3] = ["a", "b", "c"];
pub const BORROWING_QUEUES: [&str; 2] = ["limited", "plain"];
pub const NODE_CPU: i64 = 4;
pub const NODE_GPU: i64 = 2;
pub const NODE_MEMORY: i64 = 16;

pub struct Layout {
    pub nodes: Vec<NodeSpec>,
    pub namespaces: Vec<String>,
    /// The GPUs come through Dynamic Resource Allocation.
    pub has_devices: bool,
    /// Queues have the settings of `sharing.rs`, and work has users.
    pub shares_over_time: bool,
    half_life: UsageHalfLife,
    has_guard: bool,
    /// Few leaders publish suggestions, since trying them takes most of a run's time.
    advises: bool,
}

pub struct NodeSpec {
    pub name: String,
    pub pool: &'static str,
    pub partition: &'static str,
    pub rack: usize,
    pub size: Size,
}

impl Layout {
    pub fn draw(rng: &mut Rng) -> Self {
        let count = match rng.u32(..5000) {
            0 => rng.usize(41..=200),
            1..10 => rng.usize(13..=40),
            10..150 => rng.usize(6..=12),
            _ => rng.usize(3..=5),
        };
        let (with_gpus, partitioning, racks) =
            (rng.usize(2..=count), rng.u8(..4), rng.usize(1..=1 + count / 3));
        let nodes = (0..count).map(|index| {
            let (pool, gpus) = if index < with_gpus { ("gpu", NODE_GPU) } else { ("cpu", 0) };
            let partition = match partitioning {
                0 => pool,
                1 => ["even", "odd"][index % 2],
                _ => "default",
            };
            NodeSpec {
                name: format!("n{index}"),
                pool,
                partition,
                rack: index % racks,
                size: Size([NODE_CPU, NODE_MEMORY, gpus]),
            }
        });
        let namespaces = (0..rng.usize(1..=3)).map(|index| format!("team{index}")).collect();
        let (has_guard, advises) = (rng.u8(..4) == 0, rng.clone().u8(..20) == 0);
        let has_devices = rng.clone().fork().u8(..4) == 0;
        let mut apart = rng.clone().fork().fork();
        let (shares_over_time, half_life) = (apart.u8(..3) == 0, sharing::half_life(&mut apart));
        Self {
            nodes: nodes.collect(),
            namespaces,
            has_devices,
            shares_over_time,
            half_life,
            has_guard,
            advises,
        }
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings {
            max_preemption_grace: MaxPreemptionGrace(MAX_PREEMPTION_GRACE),
            guard: self.has_guard.then(|| Template { image: "berth".into(), priority_class: None }),
            advises: self.advises,
            usage_half_life: self.half_life,
            ..Settings::default()
        };
        settings.scope.namespace = GUARD_NAMESPACE.into();
        settings
    }

    pub fn partitions(&self) -> Vec<&'static str> {
        self.nodes.iter().map(|node| node.partition).unique().collect()
    }

    /// All but the nodes.
    pub fn objects(&self, rng: &mut Rng) -> Vec<(Kind, String, Value)> {
        let storage =
            json!({"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"});
        let mut objects = vec![
            (Kind::PriorityClass, "high".into(), json!({"value": HIGH})),
            (Kind::STORAGE_CLASS, "disk".into(), storage),
        ];
        objects
            .extend(self.namespaces.iter().map(|name| (Kind::Namespace, name.clone(), json!({}))));
        if self.has_devices {
            objects.extend(devices::class());
            let with_gpus = self.nodes.iter().filter(|node| node.size.0[GPU] > 0);
            objects.extend(with_gpus.flat_map(|node| devices::slice(&node.name, node.size.0[GPU])));
        }
        let resource = if rng.u8(..3) == 0 { CPU } else { GPU };
        let tenths = rng
            .choice([[5, 0, 5], [5, 5, 0], [3, 3, 4], [3, 2, 3], [10, 0, 0], [0, 0, 7]])
            .unwrap();
        let quotas = |tenths: i64| {
            let quotas = self.partitions().into_iter().map(|partition| {
                let all: Size = self.nodes.iter().filter(|node| node.partition == partition).map(|node| node.size).sum();
                let share = all.0[resource] * tenths / 10;
                json!({"partition": partition, "guaranteed": if share > 0 { json!({RESOURCES[resource]: share}) } else { json!({}) }})
            });
            quotas.collect_vec()
        };
        let of_parent = if rng.bool() { quotas(10 - tenths[2]) } else { Vec::new() };
        let mut queues = [
            ("org", json!({"quotas": of_parent})),
            ("a", json!({"parent": "org", "quotas": quotas(tenths[0]), "weight": rng.u8(1..=2)})),
            ("b", json!({"parent": "org", "quotas": quotas(tenths[1])})),
            ("c", json!({"quotas": quotas(tenths[2])})),
            ("limited", json!({"limit": {"cpu": LIMITS.start}})),
            ("plain", json!({})),
        ];
        for (name, spec) in queues.iter_mut().filter(|_| self.shares_over_time) {
            sharing::add_settings(name, spec, rng);
        }
        objects
            .extend(queues.map(|(name, spec)| (Kind::Queue, name.into(), json!({"spec": spec}))));
        objects
    }
}

impl NodeSpec {
    pub fn object(&self, has_devices: bool) -> Value {
        let in_slice = if has_devices { self.size.0[GPU] } else { 0 };
        let mut allocatable = (self.size - Size([0, 0, in_slice])).to_json();
        allocatable["pods"] = 110.into();
        let labels = json!({HOSTNAME: self.name, "pool": self.pool, "berth.dev/partition": self.partition, ZONE: format!("r{}", self.rack)});
        let annotations = json!({devices::GPUS_IN_SLICE: in_slice.to_string()});
        json!({"metadata": {"labels": labels, "annotations": annotations}, "status": {"allocatable": allocatable}})
    }
}
