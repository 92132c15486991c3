//! The PodGroups of Volcano and scheduler-plugins.

use serde_json::json;

use crate::world::{World, yaml};

impl World {
    pub fn pod_group(&mut self, name: &str, spec: &str) -> &mut Self {
        self.create(&format!("volcano/{name}"), json!({"spec": yaml(spec)}))
    }

    pub fn joiner(&mut self, name: &str, requests: &str, group: &str) -> &mut Self {
        let task = name.trim_end_matches(char::is_numeric);
        let annotations =
            format!("scheduling.k8s.io/group-name: {group}, volcano.sh/task-spec: {task}");
        self.pod_with(name, requests, &format!("metadata: {{annotations: {{{annotations}}}}}"))
    }
}

#[test]
fn pods_wait_for_their_pod_group_and_for_min_member_which_may_change() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.joiner("w0", "cpu: 1", "g").joiner("w1", "cpu: 1", "g").settle();
    world.assert_says("w0", "PodGroup g does not exist");
    world.pod_group("g", "minMember: 3").settle().assert_says("w0", "2 of its 3 pods");
    assert_eq!(world.phase("volcano/g"), "Inqueue");
    world.patch("volcano/g", "spec: {minMember: 2}").settle();
    assert_eq!(
        *world.status("volcano/g"),
        yaml("phase: Running, running: 2, succeeded: 0, failed: 0")
    );
    world.succeed("w0").succeed("w1").settle();
    assert_eq!((world.phase("volcano/g"), world.get("group/g").is_null()), ("Completed", true));
}

#[test]
fn pods_beyond_min_member_run_as_room_allows_whatever_their_shape() {
    for least in [0, 1] {
        let mut world = World::with_nodes(1, "cpu: 4");
        world.pod_group("g", &format!("minMember: {least}")).joiner("head", "cpu: 1", "g").settle();
        world.joiner("w0", "cpu: 2", "g").joiner("w1", "cpu: 2", "g").settle();
        assert_eq!(world.running(""), ["head", "w0"]);
        world.assert_says("w1", "No node has room");
    }
}

#[test]
fn gang_has_each_task_that_min_task_member_names() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.pod_group("g", "minMember: 2, minTaskMember: {ps: 1, w: 1}");
    world
        .joiner("w0", "cpu: 1", "g")
        .joiner("w1", "cpu: 1", "g")
        .settle()
        .assert_says("w0", "minTaskMember");
    assert_eq!(world.joiner("ps0", "cpu: 1", "g").settle().running(""), ["ps0", "w0"]);
}

#[test]
fn drivers_start_only_with_room_for_their_executors_and_nobody_takes_that() {
    let mut world = World::with_nodes(2, "cpu: 3");
    for name in ["a", "b"] {
        world.pod_group(name, "minMember: 1, minResources: {cpu: 5}");
        world.joiner(&format!("{name}-driver"), "cpu: 1", name).settle();
    }
    world.pod("small0", "cpu: 1").settle().pod("small1", "cpu: 1").settle();
    assert_eq!(world.running("b"), Vec::<String>::new());

    world.joiner("a-exec0", "cpu: 2", "a").settle().restart().settle();
    world.joiner("a-exec1", "cpu: 2", "a").settle();
    assert_eq!(world.running("a"), ["a-driver", "a-exec0", "a-exec1"]);

    // The room of an executor that has ended is not reserved again.
    world.succeed("a-exec0").settle().restart().settle();
    assert_eq!((world.phase("group/a"), world.nodes_of("a").len()), ("Reserved", 1));
}

#[test]
fn replacement_for_a_gang_that_another_scheduler_started_waits_for_nobody() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world
        .pod_group("g", "minMember: 2")
        .joiner("w0", "cpu: 1", "g")
        .patch("w0", "spec: {nodeName: n0}");
    assert_eq!(world.joiner("w1", "cpu: 1", "g").settle().running(""), ["w0", "w1"]);
}

#[test]
fn pod_group_of_another_scheduler_is_left_alone() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.pod_group("empty", "minMember: 1").pod_group("theirs", "minMember: 1");
    world.joiner("w0", "cpu: 1", "theirs").patch("w0", "spec: {schedulerName: volcano}");
    assert_eq!(world.settle().cluster.writes, 0);

    world.cluster.settings.scope.scheduler_names.push("volcano".into());
    world.restart().settle();
    assert_eq!(
        (world.phase("volcano/empty"), world.phase("volcano/theirs")),
        ("Inqueue", "Running")
    );
}

#[test]
fn queue_comes_from_the_pod_group_and_a_long_name_or_a_bad_quantity_harms_nothing() {
    let (mut world, long) = (World::with_nodes(1, "cpu: 2"), "x".repeat(200));
    world.queue("q", "").pod_group(&long, "minMember: 1, queue: q").joiner("w0", "cpu: 1", &long);
    world.pod_group("bad", "minResources: {cpu: lots}").joiner("b0", "cpu: 1", "bad").settle();
    assert_eq!(world.cpu_used("q"), "1");
    world.assert_says("b0", "spec.minResources");
}

#[test]
fn pods_that_have_succeeded_count_only_for_their_own_controllers_gang() {
    let mut world = World::with_nodes(1, "cpu: 4");
    let join = |world: &mut World, pod: &str, job: &str| {
        let owner =
            format!("metadata: {{ownerReferences: [{{kind: Job, uid: {job}, controller: true}}]}}");
        world.joiner(pod, "cpu: 1", "g").patch(pod, &owner).settle().running("")
    };
    join(world.pod_group("g", "minMember: 2"), "w0", "first");
    assert_eq!(join(&mut world, "w1", "first"), ["w0", "w1"]);
    assert_eq!(join(world.succeed("w0").succeed("w1").settle(), "w2", "first"), ["w2"]);
    assert_eq!(join(world.succeed("w2").settle(), "w3", "rerun"), [""; 0]);
    assert_eq!(join(&mut world, "w4", "rerun"), ["w3", "w4"]);
}

#[test]
fn inqueue_is_granted_only_as_far_as_the_resource_quota_holds_groups_whole() {
    let mut world = World::with_nodes(1, "nvidia.com/gpu: 16");
    world.cluster.settings.scope.scheduler_names.push("volcano".into());
    world.restart().create("quota/q", yaml("spec: {hard: {requests.nvidia.com/gpu: 6}}"));
    for (name, gpus) in [("huge", 7), ("a", 5), ("b", 5), ("small", 1)] {
        world
            .pod_group(name, &format!("minMember: 1, minResources: {{nvidia.com/gpu: {gpus}}}"))
            .settle();
    }
    let phases = |world: &World| {
        ["huge", "a", "b", "small"].map(|name| world.phase(&format!("volcano/{name}")).to_owned())
    };
    assert_eq!(phases(world.restart().settle()), ["Pending", "Inqueue", "Pending", "Pending"]);
    assert!(
        world
            .told("ResourceQuota")
            .iter()
            .any(|(name, why)| *name == "huge" && why.contains("need 7"))
    );
    world.joiner("w0", "nvidia.com/gpu: 5", "a").wait(900);
    assert_eq!(phases(&world), ["Pending", "Running", "Pending", "Pending"]);
    assert_eq!(
        phases(world.succeed("w0").settle()),
        ["Pending", "Completed", "Inqueue", "Inqueue"]
    );

    // A group whose operator creates no pods holds up no other for long.
    world.pod_group("c", "minMember: 1, minResources: {nvidia.com/gpu: 5}").wait(310);
    assert_eq!(world.phase("volcano/c"), "Inqueue");
}

#[test]
fn spare_bundles_lie_where_the_first_pods_may_run() {
    let mut world = World::with_nodes(3, "cpu: 4");
    world.label_nodes("pool", "sss").node("large", "cpu: 64");
    let join = |world: &mut World, pod: &str, app: usize| {
        _ = world
            .joiner(pod, "cpu: 1", &format!("app{app}"))
            .patch(pod, "spec: {nodeSelector: {pool: s}}");
    };
    for app in 0..9 {
        join(
            world.pod_group(&format!("app{app}"), "minMember: 1, minResources: {cpu: 7}"),
            &format!("driver{app}"),
            app,
        );
    }
    for app in 0..9 {
        assert_eq!(world.settle().running("driver"), [format!("driver{app}")]);
        (0..6).for_each(|executor| join(&mut world, &format!("executor{app}{executor}"), app));
        assert_eq!(world.settle().running("executor").len(), 6);
        world.succeed_all("");
    }
}

#[test]
fn spare_bundles_that_could_never_lie_beside_the_driver_go_elsewhere() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world
        .label_nodes("pool", "d")
        .node("large", "cpu: 64")
        .pod_group("g", "minMember: 1, minResources: {cpu: 7}");
    world.joiner("driver", "cpu: 1", "g").patch("driver", "spec: {nodeSelector: {pool: d}}");
    assert_eq!(world.settle().running(""), ["driver"]);
}

#[test]
fn a_late_pod_gets_the_spare_bundle_that_lies_where_it_may_run() {
    for pool in ["a", "b"] {
        let mut world = World::with_nodes(3, "cpu: 4");
        world.label_nodes("pool", "aab").pod_group("g", "minMember: 1, minResources: {cpu: 12}");
        world.joiner("first", "cpu: 4", "g").patch("first", "spec: {nodeSelector: {pool: a}}");
        world.settle().joiner("second", "cpu: 4", "g");
        world.patch("second", &format!("spec: {{nodeSelector: {{pool: {pool}}}}}")).settle();
        assert_eq!(world.running(""), ["first", "second"], "{pool}");
    }
}

#[test]
fn executors_find_memory_held_whatever_the_spark_operator_makes_of_jvm_sizes() {
    // Three JVMs of 512m, and three of 4g, which it leaves out.
    for (sent, each) in [("memory: 1536m", 896), ("", 4506)] {
        let mut world =
            World::with_nodes(1, &format!("cpu: 8, memory: {}Mi, nvidia.com/gpu: 2", 3 * each));
        world.pod_group("g", &format!("minMember: 1, minResources: {{cpu: 3, {sent}}}"));
        let size = format!("cpu: 1, memory: {each}Mi");
        world.joiner("driver", &size, "g").settle().pod("rival", "memory: 850Mi").settle();
        for executor in ["executor0", "executor1"] {
            world.joiner(executor, &format!("{size}, nvidia.com/gpu: 1"), "g").settle();
        }
        assert_eq!(world.running(""), ["driver", "executor0", "executor1"], "{sent}");
    }
}

#[test]
fn guess_that_never_fits_is_dropped_although_the_nodes_were_cordoned_when_it_was_made() {
    let mut world = World::with_nodes(1, "cpu: 8, memory: 1Gi");
    world.patch("node/n0", "spec: {unschedulable: true}");
    world.pod_group("g", "minMember: 1, minResources: {cpu: 3}");
    world.joiner("driver", "cpu: 1, memory: 1Gi", "g").wait(60);
    world.patch("node/n0", "spec: {unschedulable: false}").wait(60);
    assert_eq!(world.running(""), ["driver"]);
}

#[test]
fn workers_start_with_room_kept_for_a_launcher_that_is_made_later() {
    for launcher in [0, 3] {
        let mut world = World::with_nodes(1, &format!("cpu: {}", 8 + launcher));
        world.pod_group("g", &format!("minMember: 5, minResources: {{cpu: {}}}", 8 + launcher));
        (0..4).for_each(|index| _ = world.joiner(&format!("worker{index}"), "cpu: 2", "g"));
        world.wait(5).pod("rival", "cpu: 1").wait(900).restart().settle();
        assert_eq!(world.running("").len(), 4);
        assert!(
            world
                .joiner("launcher", &format!("cpu: {launcher}"), "g")
                .settle()
                .node_of("launcher")
                .is_some()
        );
    }
}

#[test]
fn a_gang_follows_a_lowered_min_member_and_min_resources() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod_group("g", "minMember: 4, minResources: {cpu: 4}");
    (0..4).for_each(|index| _ = world.joiner(&format!("w{index}"), "cpu: 1", "g"));
    world.settle().pod("other", "cpu: 2").delete("w2").delete("w3").wait(600);
    assert_eq!(world.node_of("other"), None);
    world.patch("volcano/g", "spec: {minMember: 2, minResources: {cpu: 2}}").settle();
    assert_eq!(world.running(""), ["other", "w0", "w1"]);
}

const IN_NATIVE_GROUP: &str = "spec: {schedulingGroup: {podGroupName: g}}";

#[test]
fn kubernetes_own_pod_group_gives_the_size_and_the_domain_and_is_told_of_the_start() {
    let mut world = World::with_nodes(3, "cpu: 1");
    world
        .label_nodes("rack", "abc")
        .pods("p", 2, "cpu: 1", IN_NATIVE_GROUP)
        .settle()
        .assert_says("p0", "PodGroup g does not exist");
    let spec = "spec: {schedulingPolicy: {gang: {minCount: 2}}, schedulingConstraints: {topology: [{key: rack}]}}";
    assert!(world.create("native/g", yaml(spec)).settle().running("").is_empty());
    assert_eq!(world.label("node/n2", "rack: a").settle().nodes_running("p"), ["n0", "n2"]);
    assert_eq!(world.status("native/g")["conditions"][0]["type"], "PodGroupInitiallyScheduled");
}

#[test]
fn the_pods_of_a_basic_pod_group_are_lone_pods() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world
        .create("native/g", yaml("spec: {schedulingPolicy: {basic: {}}}"))
        .pods("p", 3, "cpu: 1", IN_NATIVE_GROUP)
        .settle();
    assert_eq!((world.running("").len(), world.get("group/g").is_null()), (2, true));
}

#[test]
fn a_hard_rule_that_berth_cannot_honour_makes_the_pods_wait_and_say_so() {
    let volcano = "metadata: {annotations: {scheduling.k8s.io/group-name: g}}";
    for (object, spec, pod, rule) in [
        (
            "volcano/g",
            "networkTopology: {highestTierAllowed: 1}",
            volcano,
            "a hard spec.networkTopology",
        ),
        (
            "volcano/g",
            "subGroupPolicy: [{subGroupSize: 2, networkTopology: {highestTierAllowed: 1}}]",
            volcano,
            "spec.subGroupPolicy",
        ),
        ("native/g", "resourceClaims: [{name: gpus}]", IN_NATIVE_GROUP, "spec.resourceClaims"),
        (
            "native/g",
            "parentCompositePodGroupName: p",
            IN_NATIVE_GROUP,
            "spec.parentCompositePodGroupName",
        ),
        ("native/g", "", "spec: {workloadRef: {name: w}}", "spec.workloadRef"),
    ] {
        let mut world = World::with_nodes(1, "cpu: 2");
        world.create(object, json!({"spec": yaml(spec)})).pod_with("p", "cpu: 1", pod).settle();
        world.assert_says("p", "UnsupportedRule");
        world.assert_says("p", rule);
    }
    let mut world = World::with_nodes(1, "cpu: 2");
    assert_eq!(
        world
            .pod_group("g", "networkTopology: {mode: soft}")
            .joiner("p", "cpu: 1", "g")
            .settle()
            .running(""),
        ["p"]
    );
}

#[test]
fn a_gang_whose_other_members_a_resource_quota_refuses_does_not_start_without_them() {
    let mut world = World::with_nodes(1, "cpu: 10");
    world.create("quota/q", yaml("spec: {hard: {cpu: 6}}, status: {used: {cpu: 6}}"));
    world.create("plugins/g", yaml("spec: {minMember: 5, minResources: {cpu: 5}}"));
    world.pods("w", 3, "cpu: 1", "metadata: {labels: {scheduling.x-k8s.io/pod-group: g}}").wait(60);
    world.assert_says("w0", "3 of its 5 pods");
    assert_eq!(world.patch("quota/q", "status: {used: {cpu: 3}}").settle().running("").len(), 3);
}
