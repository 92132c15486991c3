//! Random DAGs under failures, lost nodes and restarts. What must hold is checked from the stored
//! objects, after every write.

use std::collections::BTreeSet;

use berth::engine::audit;
use berth::translate::objects::Kind;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::Value;

use crate::graphs::sized;
use crate::properties::seeded;
use crate::world::{World, is_alive};

const NODES: usize = 3;
const JOBS: [&str; 2] = ["j", "k"];

#[derive(Clone, Debug)]
struct Stage {
    tasks: usize,
    cpu: u32,
    is_gang: bool,
    is_local: bool,
    /// An earlier stage, with a percentage or else OneToOne.
    needs: Vec<(Index, Option<usize>)>,
}

#[derive(Clone, Debug)]
enum Action {
    Succeed(Index),
    Fail(Index),
    Delete(Index),
    Ready(usize, bool),
    Drill(usize, Option<usize>),
    Suspend(usize, bool),
    Retry(usize),
    Wait(u64),
    /// Berth is killed after this many more writes.
    Crash(usize),
}

fn stage() -> impl Strategy<Value = Stage> {
    let need = (any::<Index>(), select(vec![None, Some(0), Some(50), Some(100), Some(100)]));
    (
        1..4usize,
        1..3u32,
        prop::bool::weighted(0.25),
        any::<bool>(),
        prop::collection::vec(need, 0..3),
    )
        .prop_map(|(tasks, cpu, is_gang, is_local, needs)| Stage {
            tasks,
            cpu,
            is_gang,
            is_local,
            needs,
        })
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        8 => any::<Index>().prop_map(Action::Succeed),
        3 => any::<Index>().prop_map(Action::Fail),
        2 => any::<Index>().prop_map(Action::Delete),
        2 => (0..NODES, any::<bool>()).prop_map(|(node, is_ready)| Action::Ready(node, is_ready)),
        1 => (0..2usize, prop::option::of(0..NODES)).prop_map(|(job, node)| Action::Drill(job, node)),
        1 => (0..2usize, any::<bool>()).prop_map(|(job, is_on)| Action::Suspend(job, is_on)),
        1 => (0..2usize).prop_map(Action::Retry),
        8 => select(vec![0, 1, 5, 70]).prop_map(Action::Wait),
        3 => (0..12usize).prop_map(Action::Crash),
    ]
}

fn spec(stages: &[Stage], parallelism: Option<u8>) -> String {
    let mut written = stages.iter().enumerate().map(|(position, stage)| {
        let mut needs = stage.needs.iter().filter(|_| position > 0).map(|(parent, percent)| {
            let parent = parent.index(position);
            match percent {
                None if stages[parent].tasks == stage.tasks => format!("{{stage: s{parent}, edge: OneToOne}}"),
                _ => format!("{{stage: s{parent}, startAfterPercent: {}}}", percent.unwrap_or(100)),
            }
        });
        let Stage { tasks, cpu, is_gang, is_local, .. } = stage;
        let gang = if *is_gang { "gang: {}," } else { "" };
        let template = sized(*cpu).replace("{spec: {", "{spec: {terminationGracePeriodSeconds: 3, ");
        format!("{{name: s{position}, tasks: {tasks}, retries: 1, {gang} output: {{size: 1Gi, nodeLocal: {is_local}}}, needs: [{}], {template}}}", needs.join(", "))
    });
    let limit = parallelism.map(|most| format!("maxParallelism: {most},")).unwrap_or_default();
    format!("{limit} stages: [{}]", written.join(", "))
}

fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["labels"][format!("berth.dev/{key}")].as_str().unwrap_or_default()
}

/// Whether the stored results let the pod start, and whether they are all that it reads.
fn inputs(world: &World, pod: &Value) -> (bool, bool) {
    let stages =
        world.get(&format!("job/{}", label(pod, "job")))["spec"]["stages"].as_array().unwrap();
    let find = |name: &str| stages.iter().find(|stage| stage["name"] == name).unwrap();
    find(label(pod, "stage"))["needs"].as_array().unwrap().iter().fold(
        (true, true),
        |(ready, complete), need| {
            let parent = need["stage"].as_str().unwrap();
            let mut maps = world.cluster.store.list(Kind::ConfigMap);
            let data = maps.find(|map| {
                (label(map, "job"), label(map, "stage")) == (label(pod, "job"), parent)
            });
            let data = data.and_then(|map| map["data"].as_object()).cloned().unwrap_or_default();
            let percent = match need["startAfterPercent"].as_u64() {
                Some(_) => data.len() as u64 / 2 * 100 / find(parent)["tasks"].as_u64().unwrap(),
                None => 100 * u64::from(data.contains_key(label(pod, "task"))),
            };
            (
                ready && percent >= need["startAfterPercent"].as_u64().unwrap_or(100),
                complete && percent == 100,
            )
        },
    )
}

fn check(world: &World) {
    let pods = world.cluster.store.list(Kind::Pod).filter(|pod| is_alive(pod)).collect_vec();
    for pod in &pods {
        assert!(inputs(world, pod).0, "{} came before its inputs", pod["metadata"]["name"]);
    }
    // Only a member on a node that was given up as lost may outlive its attempt.
    let is_on_sound_node = |pod: &&&Value| {
        pod["spec"]["nodeName"]
            .as_str()
            .is_some_and(|node| world.status(&format!("node/{node}"))["conditions"].is_null())
    };
    let members =
        pods.iter().filter(is_on_sound_node).filter(|pod| !label(pod, "group").is_empty());
    let attempts = members.map(|pod| {
        (label(pod, "group"), pod["metadata"]["name"].as_str().unwrap().rsplit('-').next())
    });
    assert!(
        attempts.collect::<BTreeSet<_>>().iter().map(|attempt| attempt.0).all_unique(),
        "two attempts run side by side"
    );
}

fn step(world: &mut World, most_writes: usize) {
    for _ in 0..most_writes {
        let is_done = world.cluster.step(1);
        check(world);
        if is_done {
            return;
        }
    }
    assert!(most_writes < 1000, "it never comes to rest");
}

fn wait(world: &mut World, seconds: u64) {
    let end = world.cluster.now + std::time::Duration::from_secs(seconds);
    loop {
        step(world, 1000);
        if world.cluster.now == end {
            return audit(world.cluster.control().engine()).unwrap();
        }
        world.cluster.now = world.cluster.next_wake().map_or(end, |time| time.min(end));
    }
}

/// A task that started early ends only once it has all its inputs.
fn able_to_end(world: &World) -> Vec<String> {
    let running = world.running("").into_iter();
    running
        .filter(|name| {
            world.get(name)["metadata"]["deletionTimestamp"].is_null()
                && inputs(world, world.get(name)).1
        })
        .collect()
}

fn act(world: &mut World, serial: usize, action: &Action) {
    let pick = |pods: Vec<String>, index: &Index| {
        pods.get(index.index(pods.len().max(1))).cloned().unwrap_or_default()
    };
    let job = |job: usize| format!("job/{}", JOBS[job]);
    match action {
        Action::Succeed(which) => _ = world.succeed(&pick(able_to_end(world), which)),
        Action::Fail(which) => _ = world.fail(&pick(world.running(""), which)),
        Action::Delete(which) => _ = world.delete(&pick(world.running(""), which)),
        Action::Ready(node, is_ready) => _ = world.set_ready(&format!("n{node}"), *is_ready),
        Action::Drill(which, node) => {
            let nodes = node.map_or("null".into(), |node| format!("n{node}"));
            world.patch(
                &job(*which),
                &format!("metadata: {{annotations: {{berth.dev/lost-nodes: {nodes}}}}}"),
            );
        }
        Action::Suspend(which, is_on) => {
            _ = world.patch(&job(*which), &format!("spec: {{suspend: {is_on}}}"))
        }
        Action::Retry(which) if world.phase(&job(*which)) == "Failed" => {
            world.patch(
                &job(*which),
                &format!("metadata: {{annotations: {{berth.dev/retry: r{serial}}}}}"),
            );
        }
        Action::Retry(_) => {}
        Action::Wait(seconds) => wait(world, *seconds),
        Action::Crash(writes) => {
            step(world, *writes);
            world.restart();
        }
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn every_job_ends_no_task_comes_before_its_inputs_and_nothing_stays_held(
        jobs in prop::array::uniform2((prop::collection::vec(stage(), 1..5), prop::option::weighted(0.25, 1..4u8))),
        actions in prop::collection::vec(action(), 0..60),
    ) {
        let mut world = World::with_nodes(NODES, "cpu: 2");
        world.queue("default", "");
        for (name, (stages, parallelism)) in JOBS.iter().zip(&jobs) {
            world.job(name, &spec(stages, *parallelism));
        }
        let mending = (0..NODES).map(|node| Action::Ready(node, true)).chain((0..2).flat_map(|job| [Action::Drill(job, None), Action::Suspend(job, false)]));
        for (serial, action) in actions.into_iter().chain(mending).enumerate() {
            act(&mut world, serial, &action);
        }
        for round in 0.. {
            wait(&mut world, 20);
            let pods = able_to_end(&world);
            if pods.is_empty() {
                break;
            }
            prop_assert!(round < 100, "tasks keep running again");
            pods.iter().for_each(|pod| _ = world.succeed(pod));
        }
        for job in JOBS.map(|job| format!("job/{job}")) {
            prop_assert!(["Succeeded", "Failed"].contains(&world.phase(&job)), "{:#}", world.status(&job));
        }
        prop_assert_eq!(world.cluster.store.list(Kind::Pod).filter(|pod| is_alive(pod)).count(), 0);
        prop_assert_eq!((world.cpu_used("default"), world.cluster.store.list(Kind::PlacementGroup).count()), ("0", 0));
    }
}
