//! Random DAGs under failures, lost nodes and restarts. What must hold is checked from the stored
//! objects, after every write.

use std::collections::{BTreeMap, BTreeSet};

use berth::engine::audit;
use berth::sim::fields::items;
use berth::translate::objects::Kind;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::properties::seeded;
use crate::random_jobs::random_job;
use crate::world::{World, is_alive};

const NODES: usize = 3;
const JOBS: [&str; 2] = ["j", "k"];

#[derive(Clone, Debug)]
enum Action {
    Succeed(Index),
    Fail(Index),
    Delete(Index),
    Ready(usize, bool),
    Drill(usize, Option<usize>),
    Suspend(usize, bool),
    /// With a stage to start over from.
    Retry(usize, Option<usize>),
    Wait(u64),
    /// Berth is killed after this many more writes.
    Crash(usize),
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        8 => any::<Index>().prop_map(Action::Succeed),
        3 => any::<Index>().prop_map(Action::Fail),
        2 => any::<Index>().prop_map(Action::Delete),
        2 => (0..NODES, any::<bool>()).prop_map(|(node, is_ready)| Action::Ready(node, is_ready)),
        1 => (0..2usize, prop::option::of(0..NODES)).prop_map(|(job, node)| Action::Drill(job, node)),
        1 => (0..2usize, any::<bool>()).prop_map(|(job, is_on)| Action::Suspend(job, is_on)),
        1 => (0..2usize, prop::option::of(0..3usize)).prop_map(|(job, from)| Action::Retry(job, from)),
        8 => select(vec![0, 1, 5, 70]).prop_map(Action::Wait),
        3 => (0..12usize).prop_map(Action::Crash),
    ]
}

fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["labels"][format!("berth.dev/{key}")].as_str().unwrap_or_default()
}

/// The spec and the status of a stage of the pod's job.
fn stage_of<'a>(world: &'a World, pod: &Value, name: &str) -> (&'a Value, &'a Value) {
    let job = world.get(&format!("job/{}", label(pod, "job")));
    let position = items(&job["spec"]["stages"]).position(|stage| stage["name"] == name).unwrap();
    (&job["spec"]["stages"][position], &job["status"]["stages"][position])
}

/// Whether a stage can succeed without all its tasks.
fn may_lack_tasks(world: &World, pod: &Value, stage: &Value) -> bool {
    let mut needs = items(&stage["needs"]).filter(|need| need["edge"] == "OneToOne");
    stage["toleratedFailures"].is_number()
        || needs.any(|need| {
            let (parent, _) = stage_of(world, pod, need["stage"].as_str().unwrap());
            need["after"] == "Failure" || may_lack_tasks(world, pod, parent)
        })
}

/// Whether the stored results let the pod start, and whether they are all that it reads.
fn inputs(world: &World, pod: &Value) -> (bool, bool) {
    let (stage, _) = stage_of(world, pod, label(pod, "stage"));
    let needs = items(&stage["needs"]).filter(|need| need["after"] == "Success");
    needs.fold((true, true), |(ready, complete), need| {
        let parent = need["stage"].as_str().unwrap();
        let (spec, status) = stage_of(world, pod, parent);
        let maps = world.cluster.store.list(Kind::ConfigMap).filter(|map| {
            let first_attempt = map["metadata"]["annotations"]["berth.dev/first-attempt"].as_str();
            (label(map, "job"), label(map, "stage")) == (label(pod, "job"), parent)
                && first_attempt.map(|own| own.parse().unwrap()) == status["firstAttempt"].as_u64()
        });
        let keys = maps.filter_map(|map| map["data"].as_object()).flat_map(|data| data.keys());
        let stored = keys.filter(|key| key.parse::<u32>().is_ok()).collect_vec();
        let tasks = status["tasks"].as_u64().or(spec["tasks"].as_u64()).unwrap_or(0);
        let percent = match need["startAfterPercent"].as_u64() {
            None => 100 * u64::from(stored.iter().any(|key| *key == label(pod, "task"))),
            Some(_) if may_lack_tasks(world, pod, spec) => 100,
            Some(_) => (100 * stored.len() as u64).checked_div(tasks).unwrap_or(100),
        };
        (
            ready && percent >= need["startAfterPercent"].as_u64().unwrap_or(100),
            complete && percent == 100,
        )
    })
}

fn is_early(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["berth.dev/early"].is_string()
}

/// What has been seen once, and must not change: each stage's size and each task's item, until it starts over.
#[derive(Default)]
struct Seen(BTreeMap<String, Value>);

impl Seen {
    fn note(&mut self, what: String, value: Value) {
        assert_eq!(*self.0.entry(what.clone()).or_insert(value.clone()), value, "{what}");
    }
}

fn check_fan_outs_and_finally(world: &World, pods: &[&Value], seen: &mut Seen) {
    for job in world.cluster.store.list(Kind::DagJob) {
        for stage in items(&job["status"]["stages"]) {
            let what =
                json!([job["metadata"]["name"], stage["name"], stage["firstAttempt"]]).to_string();
            if stage["tasks"].is_number() || seen.0.contains_key(&what) {
                seen.note(what, stage["tasks"].clone());
            }
        }
    }
    for pod in pods {
        let variable = |name: &str| {
            let mut variables = items(&pod["spec"]["containers"][0]["env"]);
            json!(variables.find(|own| own["name"] == name).map(|own| &own["value"]))
        };
        let (spec, status) = stage_of(world, pod, label(pod, "stage"));
        let what =
            json!([label(pod, "job"), spec["name"], status["firstAttempt"], label(pod, "task")]);
        seen.note(what.to_string(), json!([variable("BERTH_ITEM"), variable("BERTH_OUTCOME")]));
        if spec["finally"] == true {
            let status = world.status(&format!("job/{}", label(pod, "job")));
            let others = items(&status["stages"]).filter(|own| own["name"] != spec["name"]);
            let phases = others.map(|own| own["phase"].as_str().unwrap()).collect_vec();
            assert!(!phases.contains(&"Pending") && !phases.contains(&"Running"), "{status:#}");
            let has_failed = phases.contains(&"Failed") || status["deadlineExceeded"] == true;
            assert_eq!(variable("BERTH_OUTCOME"), if has_failed { "Failed" } else { "Succeeded" });
        }
    }
}

fn check(world: &World, seen: &mut Seen) {
    let pods = world.cluster.store.list(Kind::Pod).filter(|pod| is_alive(pod)).collect_vec();
    let current = pods.iter().copied().filter(|pod| {
        let retry = &world.status(&format!("job/{}", label(pod, "job")))["retry"];
        pod["metadata"]["annotations"]["berth.dev/retry"] == *retry
    });
    let current = current.collect_vec();
    for pod in &current {
        let (is_ready, is_complete) = inputs(world, pod);
        assert!(
            is_ready && (is_complete || is_early(pod)),
            "{} came before its inputs",
            pod["metadata"]["name"]
        );
    }
    check_fan_outs_and_finally(world, &current, seen);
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

fn step(world: &mut World, seen: &mut Seen, most_writes: usize) {
    for _ in 0..most_writes {
        let is_done = world.cluster.step(1);
        check(world, seen);
        if is_done {
            return;
        }
    }
    assert!(most_writes < 1000, "it never comes to rest");
}

fn wait(world: &mut World, seen: &mut Seen, seconds: u64) {
    let end = world.cluster.now + std::time::Duration::from_secs(seconds);
    loop {
        step(world, seen, 1000);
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
            world.get(name)["metadata"]["deletionTimestamp"].is_null() && !is_early(world.get(name))
        })
        .collect()
}

/// A stage's first task lists up to three items, and others each time.
fn succeed(world: &mut World, pod: &str, serial: usize) {
    let count = if label(world.get(pod), "task") == "0" { serial % 4 } else { 0 };
    let state = json!({"terminated": {"message": json!(vec![serial; count]).to_string()}});
    world.patch(
        pod,
        &format!(
            "status: {{phase: Succeeded, containerStatuses: [{{name: main, state: {state}}}]}}"
        ),
    );
}

fn act(world: &mut World, seen: &mut Seen, serial: usize, action: &Action) {
    let pick = |pods: Vec<String>, index: &Index| {
        pods.get(index.index(pods.len().max(1))).cloned().unwrap_or_default()
    };
    let job = |job: usize| format!("job/{}", JOBS[job]);
    match action {
        Action::Succeed(which) => succeed(world, &pick(able_to_end(world), which), serial),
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
        Action::Retry(which, from)
            if ["Failed", "Succeeded"].contains(&world.phase(&job(*which))) =>
        {
            let from = from.map(|stage| format!(",from=s{stage}")).unwrap_or_default();
            world.patch(
                &job(*which),
                &format!("metadata: {{annotations: {{berth.dev/retry: 'r{serial}{from}'}}}}"),
            );
        }
        Action::Retry(..) => {}
        Action::Wait(seconds) => wait(world, seen, *seconds),
        Action::Crash(writes) => {
            step(world, seen, *writes);
            world.restart();
        }
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn every_job_ends_no_task_comes_before_its_inputs_and_nothing_stays_held(
        jobs in prop::array::uniform2(random_job()),
        actions in prop::collection::vec(action(), 0..100),
    ) {
        let (mut world, mut seen) = (World::with_nodes(NODES, "cpu: 2"), Seen::default());
        world.queue("default", "").bound_claim("files");
        for (name, spec) in JOBS.iter().zip(&jobs) {
            world.create(&format!("job/{name}"), json!({"spec": spec}));
        }
        let mending = (0..NODES).map(|node| Action::Ready(node, true)).chain((0..2).flat_map(|job| [Action::Drill(job, None), Action::Suspend(job, false)]));
        for (serial, action) in actions.into_iter().chain(mending).enumerate() {
            act(&mut world, &mut seen, serial, &action);
        }
        for round in 0.. {
            wait(&mut world, &mut seen, 20);
            let pods = able_to_end(&world);
            let has_ended = |job| ["Succeeded", "Failed"].contains(&world.phase(&format!("job/{job}")));
            if pods.is_empty() && (round > 20 || JOBS.into_iter().all(has_ended)) {
                break;
            }
            prop_assert!(round < 100, "tasks keep running again");
            pods.iter().for_each(|pod| succeed(&mut world, pod, round));
        }
        for job in JOBS.map(|job| format!("job/{job}")) {
            prop_assert!(["Succeeded", "Failed"].contains(&world.phase(&job)), "{:#}", world.status(&job));
            prop_assert!(!world.why(&job).contains("InvalidSpec"), "{}", world.why(&job));
            let last = items(&world.status(&job)["stages"]).find(|stage| stage["name"] == "last");
            prop_assert!(last.is_none_or(|own| own["succeeded"] == 1 || own["failed"] == 1), "finally did not run");
        }
        prop_assert_eq!(world.cluster.store.list(Kind::Pod).filter(|pod| is_alive(pod)).count(), 0);
        prop_assert_eq!((world.cpu_used("default"), world.cluster.store.list(Kind::PlacementGroup).count()), ("0", 0));
    }
}
