//! Random histories. What must hold is checked from the stored objects, apart from Berth's own books.

use std::collections::BTreeMap;

use berth::engine::audit;
use berth::translate::objects::Kind;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::world::{World, is_alive};

const NODES: u8 = 4;
const NODE_CPU: u64 = 4;
const LIMIT_CPU: u64 = 6;

#[derive(Clone, Debug)]
enum Action {
    Pod {
        cpu: u8,
        queue: u8,
    },
    Member {
        cpu: u8,
        group: u8,
    },
    Group {
        name: u8,
        cpu: u8,
        count: u8,
        strategy: u8,
        queue: u8,
    },
    Job {
        tasks: u8,
        queue: u8,
    },
    EndPod {
        which: u8,
        succeeds: bool,
    },
    DeletePod(u8),
    DeleteGroup(u8),
    Cordon(u8, bool),
    Wait(u8),
    /// Berth is killed after this many more writes.
    Crash(u8),
    /// These may rightly overbook, so only the recount is checked with them.
    Ready(u8, bool),
    DeleteNode(u8),
    AddNode(u8),
    Foreign {
        cpu: u8,
        node: u8,
    },
    Partition(u8, bool),
}

fn orderly_action() -> impl Strategy<Value = Action> {
    prop_oneof![
        3 => (1..4u8, 0..2u8).prop_map(|(cpu, queue)| Action::Pod { cpu, queue }),
        5 => (1..3u8, 0..3u8).prop_map(|(cpu, group)| Action::Member { cpu, group }),
        3 => (0..3u8, 1..3u8, 1..4u8, 0..4u8, 0..2u8)
            .prop_map(|(name, cpu, count, strategy, queue)| Action::Group { name, cpu, count, strategy, queue }),
        1 => (1..4u8, 0..2u8).prop_map(|(tasks, queue)| Action::Job { tasks, queue }),
        3 => any::<(u8, bool)>().prop_map(|(which, succeeds)| Action::EndPod { which, succeeds }),
        2 => any::<u8>().prop_map(Action::DeletePod),
        1 => (0..3u8).prop_map(Action::DeleteGroup),
        2 => (0..NODES, any::<bool>()).prop_map(|(node, is_on)| Action::Cordon(node, is_on)),
        4 => (0..80u8).prop_map(Action::Wait),
        3 => (0..8u8).prop_map(Action::Crash),
    ]
}

fn any_action() -> impl Strategy<Value = Action> {
    prop_oneof![
        16 => orderly_action(),
        2 => (0..NODES, any::<bool>()).prop_map(|(node, is_ready)| Action::Ready(node, is_ready)),
        1 => (0..NODES).prop_map(Action::DeleteNode),
        1 => (0..NODES).prop_map(Action::AddNode),
        1 => (1..4u8, 0..NODES).prop_map(|(cpu, node)| Action::Foreign { cpu, node }),
        1 => (0..NODES, any::<bool>()).prop_map(|(node, is_other)| Action::Partition(node, is_other)),
    ]
}

fn start() -> World {
    let mut world = World::with_nodes(NODES.into(), &format!("cpu: {NODE_CPU}"));
    world.queue("q0", &format!("limit: {{cpu: {LIMIT_CPU}}}")).queue("q1", "");
    world
}

fn act(world: &mut World, step: usize, action: &Action) {
    let name = format!("p{step}");
    let pick = |world: &World, which: u8| {
        let running = world.running("");
        running.get(usize::from(which) % running.len().max(1)).cloned().unwrap_or_default()
    };
    match *action {
        Action::Pod { cpu, queue } => world.pod_in(&name, &format!("cpu: {cpu}"), &format!("q{queue}")),
        Action::Member { cpu, group } => world
            .member(&name, &format!("cpu: {cpu}"), &format!("g{group}"))
            .patch(&name, "spec: {terminationGracePeriodSeconds: 20}"),
        Action::Group { name, cpu, count, strategy, queue } => {
            let strategy = ["Pack", "Spread", "StrictPack", "StrictSpread"][usize::from(strategy)];
            let bundles = format!("[{{name: b, count: {count}, resources: {{cpu: {cpu}}}}}]");
            world.group(&format!("g{name}"), &format!("queue: q{queue}, strategy: {strategy}, bundles: {bundles}"))
        }
        Action::Job { tasks, queue } => world.job(
            &format!("j{step}"),
            &format!("queue: q{queue}, stages: [{{name: a, tasks: {tasks}, retries: 1}}, {{name: b, needs: [{{stage: a}}]}}]"),
        ),
        Action::EndPod { which, succeeds: true } => world.succeed(&pick(world, which)),
        Action::EndPod { which, succeeds: false } => world.fail(&pick(world, which)),
        Action::DeletePod(which) => world.delete(&pick(world, which)),
        Action::DeleteGroup(group) => world.delete(&format!("group/g{group}")),
        Action::Cordon(node, is_on) => world.patch(&format!("node/n{node}"), &format!("spec: {{unschedulable: {is_on}}}")),
        Action::Wait(seconds) => world.wait(seconds.into()),
        Action::Crash(writes) => {
            world.cluster.step(writes.into());
            world.restart()
        }
        Action::Ready(node, is_ready) => world.set_ready(&format!("n{node}"), is_ready),
        Action::DeleteNode(node) => world.delete(&format!("node/n{node}")),
        Action::AddNode(node) => world.node(&format!("n{node}"), &format!("cpu: {NODE_CPU}")),
        Action::Foreign { cpu, node } => {
            world.pod_with(&name, &format!("cpu: {cpu}"), &format!("spec: {{schedulerName: other, nodeName: n{node}}}"))
        }
        Action::Partition(node, is_other) => {
            world.label(&format!("node/n{node}"), &format!("berth.dev/partition: p{is_other}"))
        }
    };
}

/// The CPU that the stored objects book on each node and in each queue.
fn booked(world: &World) -> BTreeMap<String, u64> {
    let store = &world.cluster.store;
    let mut booked = BTreeMap::new();
    let mut book = |owners: [&Value; 2], cpu| {
        owners.iter().for_each(|owner| {
            *booked.entry(owner.as_str().unwrap().to_owned()).or_default() += cpu
        });
    };
    let mut idle = BTreeMap::new();
    for group in store.list(Kind::PlacementGroup) {
        for placement in group["status"]["placements"].as_array().into_iter().flatten() {
            for run in placement["indexes"].as_str().unwrap().split(',') {
                let ends = run.split('-').map(|end| end.parse::<u64>().unwrap()).collect_vec();
                for index in ends[0]..=ends[ends.len() - 1] {
                    let cpu = group["spec"]["bundles"][0]["resources"]["cpu"].as_u64().unwrap();
                    book([&placement["node"], &group["status"]["queue"]], cpu);
                    idle.insert(
                        (
                            group["metadata"]["uid"].to_string(),
                            index,
                            placement["node"].to_string(),
                        ),
                        cpu,
                    );
                }
            }
        }
    }
    for pod in store.list(Kind::Pod).filter(|pod| is_alive(pod)) {
        let Some(record) = pod["metadata"]["annotations"]["berth.dev/binding"].as_str() else {
            continue;
        };
        let record: Value = serde_json::from_str(record).unwrap();
        let (node, cpu) = (
            &pod["spec"]["nodeName"],
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_u64().unwrap(),
        );
        let seat = record["bundle"]["index"]
            .as_u64()
            .map(|index| (record["group"]["uid"].to_string(), index, node.to_string()));
        match seat.and_then(|seat| idle.get_mut(&seat)) {
            Some(idle) => *idle = idle.checked_sub(cpu).expect("members fit their bundle"),
            None => book([node, &record["queue"]], cpu),
        }
    }
    booked
}

/// With all faults mended and all else cleared away, every job ends and nothing stays held.
fn assert_drains(world: &mut World) {
    for node in 0..NODES {
        for action in
            [Action::AddNode(node), Action::Ready(node, true), Action::Cordon(node, false)]
        {
            act(world, 0, &action);
        }
    }
    for group in 0..3 {
        act(world, 0, &Action::DeleteGroup(group));
    }
    while !world.wait(30).running("").is_empty() {
        for pod in world.running("") {
            world.succeed(&pod);
        }
    }
    for job in world.cluster.store.list(Kind::DagJob) {
        assert!(
            ["Succeeded", "Failed"].contains(&job["status"]["phase"].as_str().unwrap()),
            "{job:#}"
        );
    }
    for queue in ["q0", "q1"] {
        let status = world.status(&format!("queue/{queue}"));
        assert_eq!(
            (world.cpu_used(queue), &status["waiting"], &status["running"]),
            ("0", &0.into(), &0.into())
        );
    }
}

pub fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn the_ledger_equals_a_recount_after_any_events(actions in prop::collection::vec(any_action(), 0..70)) {
        let mut world = start();
        for (step, action) in actions.iter().enumerate() {
            act(&mut world, step, action);
            prop_assert_eq!(audit(world.cluster.control().engine()), Ok(()));
        }
        assert_drains(&mut world);
    }

    #[test]
    fn no_node_or_limit_is_overbooked_after_any_write(actions in prop::collection::vec(orderly_action(), 0..60)) {
        let mut world = start();
        for (step, action) in actions.iter().enumerate() {
            act(&mut world, step, action);
            world.cluster.step(step % 3);
            for (owner, cpu) in booked(&world) {
                let most = match owner.as_str() { "q0" => LIMIT_CPU, "q1" => u64::MAX, _ => NODE_CPU };
                prop_assert!(cpu <= most, "{owner} has {cpu} CPU booked at step {step}");
            }
        }
    }
}
