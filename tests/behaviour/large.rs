//! Random histories that are large enough to reach what small ones never do: a deep tree of queues,
//! a crowd behind one earmark, topology, and groups whose searches are throttled.

use fastrand::Rng;
use serde_json::json;

use crate::world::{World, in_queue};

struct History {
    world: World,
    rng: Rng,
    leaves: Vec<String>,
    /// The pods and groups that have not been ended.
    submitted: Vec<String>,
    serial: usize,
}

impl History {
    fn new(seed: u64, nodes: usize, queues: usize) -> Self {
        let (mut world, mut rng) = (World::with_nodes(nodes, "cpu: 8"), Rng::with_seed(seed));
        for node in 0..nodes {
            let labels = format!("rack: r{}, block: b{}", node / 4, node / 16);
            world.label(&format!("node/n{node}"), &labels);
        }
        // Queue i lies under queue i / 2, so the second half are the leaves.
        for queue in 1..=queues {
            let share = (nodes * 8) >> queue.ilog2();
            let parent = if queue > 1 { format!("parent: q{},", queue / 2) } else { String::new() };
            let terms = match rng.u8(..6) {
                0 | 1 => format!("quotas: [{{guaranteed: {{cpu: {}}}}}]", share / 2),
                2 => format!("limit: {{cpu: {}}}", share * 2),
                3 => format!("priority: {}", rng.u8(..3)),
                _ => format!("weight: {}", rng.u8(1..4)),
            };
            world.queue(&format!("q{queue}"), &format!("{parent} {terms}"));
        }
        world.class("high", 10);
        let leaves = (queues / 2 + 1..=queues).map(|queue| format!("q{queue}")).collect();
        Self { world, rng, leaves, submitted: Vec::new(), serial: 0 }
    }

    fn submit(&mut self) {
        let Self { world, rng, .. } = self;
        self.serial += 1;
        let (name, queue) = (format!("w{}", self.serial), rng.choice(&self.leaves).unwrap());
        if rng.u8(..4) > 0 {
            let spec = match rng.u8(..8) {
                0 => "priorityClassName: high".into(),
                1..4 => format!("activeDeadlineSeconds: {}", rng.u32(20..900)),
                _ => String::new(),
            };
            let rest = format!("{}, spec: {{{spec}}}", in_queue(queue));
            world.pod_with(&name, &format!("cpu: {}", rng.u8(1..=8)), &rest);
            return self.submitted.push(name);
        }
        let terms = [
            "topology: {required: rack}",
            "topology: {preferred: [block, rack]}",
            "strategy: StrictSpread",
            "maxRuntime: 5m",
            "priorityClassName: high",
        ];
        let (count, cpu) = (rng.u8(2..6), rng.u8(2..=8));
        let bundles = format!("bundles: [{{name: w, count: {count}, resources: {{cpu: {cpu}}}}}]");
        world.group(&name, &format!("queue: {queue}, {bundles}, {}", rng.choice(terms).unwrap()));
        for member in 0..rng.u8(..=count) {
            world.member(&format!("{name}-{member}"), &format!("cpu: {cpu}"), &name);
        }
        self.submitted.push(format!("group/{name}"));
    }

    fn submit_heavy_group(&mut self) {
        self.serial += 1;
        let name = format!("group/w{}", self.serial);
        let mut group = crate::crowds::heavy(|kind| json!({"cpu": 1 + kind % 7}));
        group["spec"]["queue"] = json!(self.rng.choice(&self.leaves));
        self.world.create(&name, group);
        self.submitted.push(name);
    }

    fn end_some(&mut self, count: usize) {
        for _ in 0..count.min(self.submitted.len()) {
            let name = self.submitted.swap_remove(self.rng.usize(..self.submitted.len()));
            self.world.delete(&name);
        }
    }

    /// Every wait audits the engine.
    fn churn(&mut self, rounds: usize) {
        for _ in 0..rounds {
            let count = if self.rng.u8(..15) == 0 { 50 } else { self.rng.usize(1..4) };
            self.end_some(count);
            (0..count).for_each(|_| self.submit());
            self.world.wait(self.rng.u64(..4));
        }
    }

    fn running(&self) -> usize {
        self.world.running("w").len()
    }
}

fn seeds(by_default: u64) -> std::ops::Range<u64> {
    0..std::env::var("LARGE_SEEDS").map_or(by_default, |text| text.parse().unwrap())
}

#[test]
fn a_crowded_deep_tree_passes_every_audit() {
    for seed in seeds(1) {
        let mut history = History::new(seed, 32, 63);
        (0..200).for_each(|_| history.submit());
        history.churn(40);
        assert!(history.running() >= 16, "seed {seed}: only {} pods run", history.running());
    }
}

#[test]
fn heavy_groups_on_a_full_cluster_pass_every_audit() {
    // These seeds include one in which the search budget runs out while an earmark could move.
    for seed in seeds(3) {
        let mut history = History::new(seed, crate::crowds::NODES, 15);
        (0..500).for_each(|_| history.submit());
        history.world.wait(1);
        (0..6).for_each(|_| history.submit_heavy_group());
        history.churn(8);
        assert!(history.running() >= 160, "seed {seed}: only {} pods run", history.running());
    }
}
