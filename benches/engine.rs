//! How long the engine takes to decide, without an API server.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use berth::engine::{
    BundleKind, CPU, Decision, Engine, GroupFacts, GroupId, Key, MEMORY, Name, NodeFacts,
    NodeRules, PODS, PodFacts, PodId, PodWork, QueueFacts, Quota, Resources, Shapes, Time,
};
use procfs::process::Process;

static NAMESPACE: LazyLock<Name> = LazyLock::new(|| "default".into());
const NODES: u64 = 5_000;
const PODS_PER_NODE: u64 = 8;
const ENDINGS: usize = 2_000;
const GANG: u64 = 500;
const RECLAIMS: usize = 9;

#[derive(Default)]
struct Bench {
    engine: Engine,
    shapes: Shapes,
    pods: u64,
    now: Time,
}

fn node_name(index: u64) -> Name {
    format!("node-{index}").as_str().into()
}

impl Bench {
    fn add_node(&mut self, index: u64, allocatable: Resources) {
        let facts = NodeFacts {
            maintenance: None,
            partition: "default".into(),
            labels: Vec::new(),
            taints: Vec::new(),
            soft_taints: Vec::new(),
            allocatable,
        };
        self.engine.set_node(&node_name(index), Some(facts));
    }

    fn add_pod(&mut self, request: &Resources, node: Option<Name>) -> PodId {
        self.add_pod_in(None, request, node)
    }

    fn add_pod_in(
        &mut self,
        queue: Option<Name>,
        request: &Resources,
        node: Option<Name>,
    ) -> PodId {
        self.pods += 1;
        let name = format!("pod-{}", self.pods);
        let facts = PodFacts {
            key: Key { namespace: NAMESPACE.clone(), name: name.as_str().into() },
            uid: name.into(),
            shape: self.shapes.get(request, NodeRules::default(), Default::default()),
            node: node.clone(),
            gone_by: None,
            grace: Duration::ZERO,
            lifetime: Default::default(),
            started: node.map(|_| self.now),
            labels: Default::default(),
            claims: Vec::new(),
            device_claims: Box::default(),
            work: Some(PodWork { queue, ..PodWork::default() }),
        };
        self.engine.set_pod(PodId(self.pods), Some(facts));
        PodId(self.pods)
    }

    fn decide(&mut self) -> Vec<Decision> {
        self.now = self.now + Duration::from_millis(10);
        while self.engine.is_busy() {
            self.engine.decide(self.now);
        }
        self.engine.take_decisions()
    }
}

/// Any waiting pod fits the room of the one that ends, so every shape wakes.
fn next_decision_on_a_full_cluster(waiting: u64, shapes: u64, queues: u64) {
    let mut bench = Bench::default();
    bench.engine.set_namespace(&"default".into(), Some(Default::default()));
    let size = |cpu, memory| Resources::from_iter([(CPU.clone(), cpu), (MEMORY.clone(), memory)]);
    let mut running = Vec::new();
    for node in 0..NODES {
        let mut allocatable = size(1000, 1 << 30).times(PODS_PER_NODE as u32);
        *allocatable.entry(&PODS) = 110;
        bench.add_node(node, allocatable);
        running.extend(
            (0..PODS_PER_NODE).map(|_| bench.add_pod(&size(1000, 1 << 30), Some(node_name(node)))),
        );
    }
    let queue = |index: u64| Name::from(&format!("queue-{}", index % queues));
    (0..queues)
        .for_each(|index| bench.engine.set_queue(&queue(index), Some(QueueFacts::default())));
    for pod in 0..waiting {
        // Each queue has as many different shapes as it can.
        let memory = i128::from(pod % shapes + 1) << 20;
        bench.add_pod_in(Some(queue(pod * queues / waiting)), &size(1000, memory), None);
    }
    assert_eq!(bench.decide(), []);

    let ending = running.iter().step_by(running.len() / ENDINGS);
    let mut times: Vec<Duration> = ending
        .map(|&pod| {
            let start = Instant::now();
            bench.engine.set_pod(pod, None);
            assert!(matches!(bench.decide()[..], [Decision::Bind(_)]));
            start.elapsed()
        })
        .collect();
    times.sort();
    println!(
        "{waiting} pods of {shapes} shapes in {queues} queues wait on {NODES} full nodes. From a pod's end to the next decision:"
    );
    println!(
        "  median {:.0?}, 99th percentile {:.0?}, of {ENDINGS}",
        times[ENDINGS / 2],
        times[ENDINGS * 99 / 100]
    );
}

/// Every node is full of borrowers, and the gang needs half of the nodes whole.
fn reclaim_for_a_large_gang() -> Duration {
    let mut bench = Bench::default();
    bench.engine.set_namespace(&"default".into(), Some(Default::default()));
    let cpu = |cores: u64| Resources::from_iter([(&*CPU, i128::from(cores) * 1000)]);
    for node in 0..2 * GANG {
        bench.add_node(node, cpu(PODS_PER_NODE).iter().chain([(&*PODS, 110)]).collect());
        for _ in 0..PODS_PER_NODE {
            bench.add_pod(&cpu(1), Some(node_name(node)));
        }
    }
    let guaranteed = cpu(GANG * PODS_PER_NODE);
    let quota = Quota { partition: "default".into(), guaranteed, limit: Resources::default() };
    bench.engine.set_queue(
        &"owner".into(),
        Some(QueueFacts { quotas: vec![quota], ..QueueFacts::default() }),
    );
    bench.decide();

    let (resources, count) = (cpu(PODS_PER_NODE), GANG as u32);
    let shape = bench.shapes.get(&resources, NodeRules::default(), Default::default());
    let gang = GroupFacts {
        key: Key { namespace: "default".into(), name: "gang".into() },
        uid: "gang".into(),
        created: Time(bench.now.0 - 60_000),
        queue: Some("owner".into()),
        priority_class: None,
        settings: Default::default(),
        job: None,
        strategy: Default::default(),
        topology: Default::default(),
        stage: None,
        first_task: 0,
        kinds: vec![BundleKind {
            is_spare: false,
            name: "worker".into(),
            count,
            min_count: count,
            resources,
            shape,
        }],
        overflow: Default::default(),
        capture_children: false,
        is_implicit: false,
        room_for_placements: usize::MAX,
        max_runtime: None,
        idle_timeout: None,
        problem: None,
    };
    let start = Instant::now();
    bench.engine.set_group(GroupId(0), gang, Default::default());
    let decisions = bench.decide();
    let time = start.elapsed();
    let evictions = decisions.iter().filter(|decision| matches!(decision, Decision::Remove(_)));
    assert_eq!(evictions.count() as u64, GANG * PODS_PER_NODE);
    time
}

fn fill_a_huge_cluster() {
    const HUGE: u64 = 100_000;
    let (mut bench, start) = (Bench::default(), Instant::now());
    bench.engine.set_namespace(&"default".into(), Some(Default::default()));
    for node in 0..HUGE {
        bench.add_node(
            node,
            Resources::from_iter([
                (CPU.clone(), 32_000),
                (MEMORY.clone(), 128 << 30),
                (PODS.clone(), 110),
            ]),
        );
    }
    for shape in (0..10 * i128::from(HUGE)).map(|pod| pod % 1000) {
        let size =
            [(CPU.clone(), 100 * (1 + shape % 40)), (MEMORY.clone(), (1 + shape / 40) << 29)];
        bench.add_pod(&Resources::from_iter(size), None);
    }
    assert_eq!(bench.decide().len() as u64, bench.pods);
    println!("{} pods of 1000 shapes are taken in and placed on {HUGE} nodes:", bench.pods);
    let (time, status) = (start.elapsed(), Process::myself().and_then(|own| own.status()).unwrap());
    println!("  {time:.1?}, with a peak of {} MiB", status.vmhwm.unwrap() >> 10);
}

fn main() {
    next_decision_on_a_full_cluster(50_000, 500, 1);
    next_decision_on_a_full_cluster(100_000, 1000, 1000);
    fill_a_huge_cluster();
    let mut times: Vec<_> = (0..RECLAIMS).map(|_| reclaim_for_a_large_gang()).collect();
    times.sort();
    println!(
        "A gang reclaims {GANG} of {} full nodes, {PODS_PER_NODE} pods on each. From its arrival to the evictions:",
        2 * GANG
    );
    println!(
        "  median {:.0?}, slowest {:.0?}, of {RECLAIMS}",
        times[RECLAIMS / 2],
        times[RECLAIMS - 1]
    );
}
