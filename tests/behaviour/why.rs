//! What `berth why` suggests is applied to the running cluster, and must work there.

use berth::api::Edit;
use berth::control::{Outcome, Settings, Write};
use berth::inspect::{Answer, Replica, State, Target, TargetKind};
use berth::sim::input::{self, Source};
use berth::translate::objects::{Kind, Object};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::crowds::{NODES, endless, heavy};
use crate::world::{World, locate, yaml};

pub fn objects(world: &World) -> Vec<Object> {
    let store = &world.cluster.store;
    let objects = Kind::WATCHED.into_iter().flat_map(|kind| {
        store.list(kind).map(move |own| Object::parse(kind, &own.to_string()).unwrap())
    });
    objects.collect()
}

pub fn replica(world: &World) -> Replica {
    Replica::new(objects(world), Settings::default(), world.cluster.now)
}

pub fn why(world: &World, name: &str) -> Answer {
    let (kind, key) = locate(name);
    let target = Target::new(TargetKind::of(kind).unwrap(), key, world.uid(name).into());
    replica(world).why(&target)
}

/// The answer as its reader sees it, a line each.
pub fn lines(world: &World, name: &str) -> Vec<String> {
    let outline = why(world, name).outline(false);
    let lines = outline.sections.into_iter().flat_map(|section| section.lines);
    [outline.headline].into_iter().chain(lines.map(|line| line.text)).collect()
}

pub fn suggestions(world: &World, name: &str) -> Vec<String> {
    why(world, name).suggestions.into_iter().map(|suggestion| suggestion.text).collect()
}

#[derive(Clone, Debug)]
struct Work {
    /// None for a lone pod.
    bundles: Option<u32>,
    cpu: u32,
    queue: usize,
    is_urgent: bool,
    minutes: Option<u32>,
}

#[derive(Clone, Debug)]
struct Scene {
    nodes: Vec<u32>,
    /// Of the parent, and of its two children.
    limits: [Option<u32>; 3],
    work: Vec<Work>,
}

fn scene() -> impl Strategy<Value = Scene> {
    let work = (
        prop::option::weighted(0.4, 1..6u32),
        1..7u32,
        0..2usize,
        prop::bool::weighted(0.15),
        prop::option::of(5..60u32),
    );
    let work = work.prop_map(|(bundles, cpu, queue, is_urgent, minutes)| Work {
        bundles,
        cpu,
        queue,
        is_urgent,
        minutes,
    });
    let limits = prop::array::uniform3(prop::option::of(1..14u32));
    (prop::collection::vec(2..9u32, 1..5), limits, prop::collection::vec(work, 1..9))
        .prop_map(|(nodes, limits, work)| Scene { nodes, limits, work })
}

impl Scene {
    fn build(&self) -> World {
        let mut world = World::new();
        world.class("high", 10);
        for (index, cpu) in self.nodes.iter().enumerate() {
            world.node(&format!("n{index}"), &format!("cpu: {cpu}"));
        }
        let [parent, first, second] =
            self.limits.map(|limit| limit.map(|cpu| format!("cpu: {cpu}")).unwrap_or_default());
        world.queue("all", &format!("limit: {{{parent}}}"));
        world.queue("q0", &format!("parent: all, limit: {{{first}}}"));
        world.queue(
            "q1",
            &format!("parent: all, quotas: [{{partition: default, limit: {{{second}}}}}]"),
        );
        for (index, work) in self.work.iter().enumerate() {
            work.submit(&mut world, &self.name(index));
            world.settle();
        }
        world
    }

    fn name(&self, index: usize) -> String {
        format!("{}/w{index}", if self.work[index].bundles.is_some() { "group" } else { "pod" })
    }

    fn waiting_in(&self, world: &World) -> Vec<usize> {
        let waits =
            |name: &str| !world.get(name).is_null() && ["", "Pending"].contains(&world.phase(name));
        (0..self.work.len()).filter(|&index| waits(&self.name(index))).collect()
    }

    /// Whether the work runs once these edits are made.
    fn starts_with(&self, index: usize, edits: &[Edit]) -> bool {
        let (mut world, name, mut work) =
            (self.build(), self.name(index), self.work[index].clone());
        let mut is_resubmitted = false;
        for Edit { field, queue, partition, node, to, .. } in edits {
            match (field.as_str(), queue) {
                ("limit", Some(queue)) => {
                    let limit = format!("limit: {{cpu: '{to}'}}");
                    let spec = partition.as_ref().map_or(limit.clone(), |own| {
                        format!("quotas: [{{partition: {own}, {limit}}}]")
                    });
                    world.patch(&format!("queue/{queue}"), &format!("spec: {{{spec}}}"));
                    continue;
                }
                ("nodes", _) => {
                    let like = node.as_ref().unwrap()[1..].parse::<usize>().unwrap();
                    for number in 0..to.parse().unwrap() {
                        world.node(&format!("new{number}"), &format!("cpu: {}", self.nodes[like]));
                    }
                    continue;
                }
                ("queue", _) => (work.queue, is_resubmitted) = (to[1..].parse().unwrap_or(2), true),
                ("count", _) => work.bundles = to.parse().ok(),
                ("request", _) => is_resubmitted = true,
                ("maxRuntime", _) => work.minutes = to.trim_end_matches('m').parse().ok(),
                ("priorityClassName", _) => work.is_urgent = true,
                other => panic!("nothing here calls for {other:?}"),
            }
            is_resubmitted |= work.bundles.is_none();
        }
        let mut manifest = work.manifest();
        if let Some(edit) = edits.iter().find(|edit| edit.field == "request") {
            let paths =
                ["/spec/containers/0/resources/requests/cpu", "/spec/bundles/0/resources/cpu"];
            paths
                .into_iter()
                .for_each(|path| _ = manifest.pointer_mut(path).map(|cpu| *cpu = json!(edit.to)));
        }
        if is_resubmitted {
            world.delete(&name).create(&name, manifest);
        } else if work.bundles.is_some() {
            world.patch(&name, &format!("spec: {}", manifest["spec"]));
        }
        ["Running", "Reserved"].contains(&world.settle().phase(&name))
    }
}

impl Work {
    fn manifest(&self) -> Value {
        let (queue, resources) = (["q0", "q1", "default"][self.queue], json!({"cpu": self.cpu}));
        let mut manifest = match self.bundles {
            Some(count) => {
                json!({"spec": {"queue": queue, "bundles": [{"name": "w", "count": count, "resources": resources}]}})
            }
            None => json!({
                "metadata": {"labels": {"berth.dev/queue": queue}},
                "spec": {"schedulerName": "berth", "restartPolicy": "Never", "containers": [{"resources": {"requests": resources}}]},
            }),
        };
        let runtime = match self.bundles {
            Some(_) => json!({"maxRuntime": self.minutes.map(|minutes| format!("{minutes}m"))}),
            None => json!({"activeDeadlineSeconds": self.minutes.map(|minutes| 60 * minutes)}),
        };
        json_patch::merge(&mut manifest["spec"], &runtime);
        json_patch::merge(
            &mut manifest["spec"],
            &json!({"priorityClassName": self.is_urgent.then_some("high")}),
        );
        manifest
    }

    fn submit(&self, world: &mut World, name: &str) {
        world.create(name, self.manifest());
    }
}

/// The same edits, with this one a unit nearer to how things are.
fn one_unit_less(edits: &[Edit], position: usize) -> Option<Vec<Edit>> {
    let mut edits = edits.to_vec();
    let edit = &mut edits[position];
    let step = match edit.field.as_str() {
        "limit" | "nodes" => -1,
        "count" | "request" => 1,
        _ => return None,
    };
    edit.to = (edit.to.parse::<i32>().ok()? + step).to_string();
    Some(edits)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(40, |text| text.parse().unwrap()),
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_suggestion_starts_the_work_and_one_unit_less_does_not(scene in scene()) {
        let world = scene.build();
        for index in scene.waiting_in(&world) {
            let answer = why(&world, &scene.name(index));
            prop_assert_eq!(answer.state, State::Waiting, "w{}: {:?}", index, answer);
            for suggestion in &answer.suggestions {
                prop_assert!(scene.starts_with(index, &suggestion.edits), "w{index}: {suggestion:?}");
                for less in (0..suggestion.edits.len()).filter_map(|position| one_unit_less(&suggestion.edits, position)) {
                    prop_assert!(!scene.starts_with(index, &less), "w{index}: {less:?} will do, not only {suggestion:?}");
                }
            }
        }
    }

    #[test]
    fn work_that_only_a_limit_blocks_is_told_a_limit(mut scene in scene()) {
        scene.nodes = vec![500];
        let world = scene.build();
        for index in scene.waiting_in(&world) {
            let answer = why(&world, &scene.name(index));
            prop_assert!(answer.suggestions.iter().any(|own| own.edits[0].field == "limit"), "w{index}: {answer:?}");
        }
    }

    #[test]
    fn work_that_only_its_size_blocks_is_told_a_size(mut scene in scene()) {
        (scene.limits, scene.work) = ([None; 3], scene.work[..1].to_vec());
        let answer = why(&scene.build(), &scene.name(0));
        let has_size = answer.suggestions.iter().any(|own| ["count", "request"].contains(&&*own.edits[0].field));
        prop_assert_eq!(has_size, answer.state == State::Waiting, "{:?}", answer);
    }
}

#[test]
fn gang_at_a_limit_is_told_the_limit_and_the_size_that_would_do() {
    let mut world = World::with_nodes(10, "nvidia.com/gpu: 8");
    let gang = |count| {
        format!(
            "queue: research, bundles: [{{name: worker, count: {count}, resources: {{nvidia.com/gpu: 1}}}}]"
        )
    };
    world.queue("research", "limit: {nvidia.com/gpu: 64}").group("old", &gang(60)).settle();
    world.group("new", &gang(8)).settle();
    let expected = [
        "Raise the limit of queue research from 64 to 68 GPUs.",
        r#"Lower the count of its "worker" bundles from 8 to 4."#,
        "Submit it to queue default.",
    ];
    assert_eq!(suggestions(&world, "group/new"), expected);
    assert_eq!(why(&world, "group/new").holders[0].holds.as_deref(), Some("60 nvidia.com/gpu"));
}

#[test]
fn place_in_line_is_known_beyond_the_tenth_and_the_limit_covers_those_ahead() {
    let mut world = World::with_nodes(1, "cpu: 64");
    world.queue("q", "limit: {cpu: 1}");
    for index in 0..15 {
        world.pod_in(&format!("p{index:02}"), "cpu: 1", "q");
    }
    let answer = why(world.settle(), "p14");
    assert_eq!((answer.place_in_line, &*answer.suggestions[0].edits[0].to), (Some(14), "15"));
}

#[test]
fn stopped_queue_and_fractions_and_a_job_get_their_own_advice() {
    let mut world = World::with_nodes(1, "cpu: 1500m");
    world.queue("q", "state: Stopped").pod_in("held", "cpu: 1", "q").settle();
    assert_eq!(
        suggestions(&world, "held"),
        ["Set the state of queue q to Open.", "Submit it to queue default."]
    );
    world.pod("first", "cpu: 1").settle().pod("second", "cpu: 1").settle();
    assert_eq!(
        suggestions(&world, "second"),
        ["Submit it with 500m CPU in place of 1.", "Add 1 node like n0 to the cluster."]
    );

    let mut world = World::with_nodes(3, "cpu: 1");
    world.job("j", "stages: [{name: a, tasks: 4, gang: {}}]").settle();
    assert_eq!(
        suggestions(&world, "job/j"),
        ["Submit it as a gang of 3 pods in place of 4.", "Add 1 node like n0 to the cluster."]
    );
}

#[test]
fn running_pod_is_told_why_it_is_there() {
    let mut world = World::with_nodes(3, "cpu: 2");
    world.create("near", {
        let mut pod =
            Work { bundles: None, cpu: 1, queue: 0, is_urgent: false, minutes: None }.manifest();
        pod["metadata"] = yaml("annotations: {berth.dev/inputs: n2=10Gi}");
        pod
    });
    world.gang("g", 1, "").settle();
    assert!(why(&world, "near").message.contains("node n2, in partition default. Its rules, size and queue allow 3 of 3 nodes; that node has 10Gi of its input"));
    assert!(why(&world, "g-0").message.contains("where group g has reserved its bundle w 0"));
}

#[test]
fn advice_knows_that_an_earmark_is_on_room_although_a_limit_now_blocks_its_holder() {
    let work = |bundles, cpu, is_urgent: bool| Work {
        bundles,
        cpu,
        queue: 0,
        is_urgent,
        minutes: is_urgent.then_some(5),
    };
    let work = vec![
        work(Some(2), 3, false),
        work(None, 4, false),
        work(None, 4, true),
        work(None, 1, false),
    ];
    let scene = Scene { nodes: vec![7], limits: [None, Some(10), None], work };
    let mut smaller = Edit::default();
    (smaller.field, smaller.to) = ("request".into(), "2".into());
    assert!(!scene.starts_with(1, &[smaller]));
    assert!(suggestions(&scene.build(), "w1").iter().all(|text| !text.contains("CPU")));
}

#[test]
fn each_of_two_limits_is_the_least_beside_the_other() {
    let pod = |cpu, queue, minutes| Work { bundles: None, cpu, queue, is_urgent: false, minutes };
    let work = vec![pod(5, 1, None), pod(5, 0, Some(5)), pod(1, 1, None), pod(4, 1, None)];
    let scene = Scene { nodes: vec![4, 3, 3, 6], limits: [Some(3), None, Some(3)], work };
    let edits = why(&scene.build(), "w3").suggestions.remove(0).edits;
    assert!(scene.starts_with(3, &edits));
    assert!(
        (0..2).all(|at| !scene.starts_with(3, &one_unit_less(&edits, at).unwrap())),
        "{edits:?}"
    );
}

fn try_out(world: &World, manifests: &str) -> Result<Vec<Answer>, String> {
    let source = Source { name: "file".into(), text: manifests.into() };
    let mut replica = replica(world);
    let targets = replica.submit(input::objects(&source, "default").unwrap().0)?;
    Ok(targets.iter().map(|target| replica.why(target)).collect())
}

fn pod_manifest(name: &str, spec: &str) -> String {
    let containers = "containers: [{name: main, resources: {requests: {cpu: 1}}}]";
    format!("---\n{{kind: Pod, metadata: {{name: {name}}}, spec: {{{containers}, {spec}}}}}\n")
}

#[test]
fn file_that_would_not_be_placed_as_it_is_gets_the_cause() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod("old", "cpu: 1").settle();
    for (manifests, cause) in [
        (pod_manifest("old", "schedulerName: berth"), "exists already"),
        (pod_manifest("Bad_Name", "schedulerName: berth"), "lower-case"),
        (pod_manifest("p", "schedulerName: berth").repeat(2), "twice"),
        (pod_manifest("p", ""), "give it schedulerName: berth"),
        (pod_manifest("p", "schedulerName: berth, nodeName: n0"), "nodeName"),
        (pod_manifest("p", "schedulerName: berth, priorityClassName: none"), "does not exist"),
    ] {
        let problem = try_out(&world, &manifests).unwrap_err();
        assert!(problem.contains(cause), "{problem}");
    }
    let gated =
        try_out(&world, &pod_manifest("p", "schedulerName: berth, schedulingGates: [{name: g}]"));
    assert!(gated.unwrap()[0].message.contains("schedulingGates"));
}

#[test]
fn file_that_would_preempt_names_its_victims() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world
        .class("high", 10)
        .pod_with("safe", "cpu: 1", "spec: {priority: 20}")
        .gang("victim", 1, "")
        .settle();
    let answers =
        try_out(&world, &pod_manifest("p", "schedulerName: berth, priorityClassName: high"))
            .unwrap();
    let victims: Vec<_> = answers[0].holders.iter().map(|own| &*own.name.name).collect();
    assert_eq!((answers[0].reason.as_deref(), victims), (Some("Preempting"), vec!["victim"]));
}

#[test]
fn job_is_not_given_the_history_of_a_longer_name() {
    let target = |kind| Target::new(kind, locate("etl").1, "abcde-f".into());
    let (dag, batch) = (target(TargetKind::DagJob), target(TargetKind::Job));
    assert!(dag.may_have_made("etl-abcde-load-0-0") && batch.may_have_made("etl-3-x7k2p"));
    assert!(!dag.may_have_made("etl-other-2") && !batch.may_have_made("etl-other-2"));
}

#[test]
fn a_heavy_group_gets_advice_however_much_its_neighbours_have_cost() {
    let mut world = World::with_nodes(NODES, "cpu: 4");
    let mut limited = heavy(|_| json!({"cpu": 1}));
    limited["spec"]["queue"] = json!("small");
    world.queue("small", "state: Stopped").create("group/endless", endless()).wait(1);
    world.create("group/heavy", limited).settle();
    assert_eq!(suggestions(&world, "group/heavy")[0], "Set the state of queue small to Open.");
}

#[test]
fn work_that_has_room_but_is_refused_is_not_said_to_be_starting() {
    let is_refused = |write: &Write| matches!(write, Write::Bind { .. } | Write::Create { .. });
    let gang = "metadata: {labels: {berth.dev/group: g}, annotations: {berth.dev/group-size: '1'}}";
    let mut world = World::with_nodes(1, "cpu: 4");
    world.refuse(is_refused, Outcome::Refused("not now".into()));
    world.pod("lone", "cpu: 1").pod_with("member", "cpu: 1", gang).settle();
    for (pod, reason) in [("lone", "BindingRefused"), ("member", "GroupRefused")] {
        let answer = why(&world, pod);
        assert_eq!((answer.state, answer.reason.as_deref()), (State::Waiting, Some(reason)));
        assert!(answer.message.contains("not now"), "{}", answer.message);
    }
}

#[test]
fn suggestion_says_whose_work_it_would_evict() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.class("high", 10).queue("owner", "quotas: [{partition: default, guaranteed: {cpu: 1}}]");
    world.pod("teammate", "cpu: 1").settle();
    world.group("idle", "bundles: [{name: w, resources: {cpu: 1}}]").settle();
    world.gang_of_pods("pair", 2, "cpu: 1", "").pod("mine", "cpu: 1").settle();
    let priority = "Submit it with priorityClassName: high. That would evict group default/idle and \
        pod default/teammate of your own queue default.";
    assert!(
        suggestions(&world, "pair0").contains(&priority.into()),
        "{:?}",
        suggestions(&world, "pair0")
    );
    let queue =
        "Submit it to queue owner. That would evict group default/idle of your own queue default.";
    assert!(
        suggestions(&world, "mine").contains(&queue.into()),
        "{:?}",
        suggestions(&world, "mine")
    );
}

#[test]
fn gang_is_told_of_a_looser_topology_and_a_looser_strategy() {
    let mut world = World::with_nodes(4, "cpu: 1");
    world.label_nodes("rack", "aabb");
    world.gang_of_pods(
        "racked",
        3,
        "cpu: 1",
        "metadata: {annotations: {berth.dev/topology-required: rack}}",
    );
    world.gang("tight", 2, "strategy: StrictPack").settle();
    for (name, text) in [
        ("racked0", "Submit it with the topology rack as preferred in place of required."),
        ("racked0", "Add 1 node like n0 to the cluster."),
        ("group/tight", "Submit it with the strategy Pack in place of StrictPack."),
    ] {
        assert!(
            suggestions(&world, name).contains(&text.into()),
            "{:?}",
            suggestions(&world, name)
        );
    }
}

#[test]
fn queue_that_does_not_take_the_namespace_is_not_suggested() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world
        .queue("default", "limit: {cpu: 0}")
        .queue("theirs", "namespaceSelector: {matchLabels: {team: x}}");
    world.pod("mine", "cpu: 1").settle();
    assert_eq!(suggestions(&world, "mine"), ["Raise the limit of queue default from 0 to 1 CPU."]);
}
