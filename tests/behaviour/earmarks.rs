use serde_json::json;

use crate::world::{World, in_queue, locate};

const RUNS_80S: &str = "metadata: {annotations: {berth.dev/run-time: 80s}}";

fn deadline(seconds: u32) -> String {
    format!("spec: {{activeDeadlineSeconds: {seconds}}}")
}

/// One 8-CPU node whose pods end one by one. `feed` adds to the stream every five seconds, which
/// is twice as often as a pod ends.
fn assert_gang_is_not_starved(mut world: World, feed: impl Fn(&mut World, usize)) {
    for tick in 0..24 {
        if tick % 2 == 0 && tick < 16 {
            world
                .node("n0", "cpu: 0")
                .patch("node/n0", &format!("status: {{allocatable: {{cpu: {}}}}}", tick / 2 + 1));
        }
        feed(&mut world, tick);
        world.wait(5);
    }
    world.queue("default", "").gang("gang", 8, "");
    let mut earmarked_at = None;
    for tick in 24.. {
        feed(&mut world, tick);
        world.wait(5);
        if world.running("gang").len() == 8 {
            return assert!(earmarked_at.is_some() && world.preempted().is_empty());
        }
        if world.status("queue/default")["earmarks"][0]["uid"] == world.uid("group/gang") {
            earmarked_at.get_or_insert(tick);
        }
        assert!(tick < earmarked_at.map_or(1100, |since| since + 16), "the gang is starved");
    }
}

#[test]
fn a_stream_of_pods_does_not_starve_a_gang() {
    assert_gang_is_not_starved(World::new(), |world, tick| {
        world.pod_with(&format!("p{tick}"), "cpu: 1", RUNS_80S);
    });
}

#[test]
fn a_stream_from_an_equal_queue_does_not_starve_a_gang() {
    assert_gang_is_not_starved(World::new(), |world, tick| {
        let name = format!("p{tick}");
        world.queue("other", "").pod_with(&name, "cpu: 1", RUNS_80S);
        world.label(&name, "berth.dev/queue: other");
    });
}

#[test]
fn a_long_job_does_not_starve_a_gang() {
    assert_gang_is_not_starved(World::new(), |world, _| {
        world.job("j", &format!("stages: [{{name: s, tasks: 5000, template: {{{RUNS_80S}}}}}]"));
    });
}

#[test]
fn work_passes_an_earmark_only_if_it_cannot_delay_it() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod_with("holder", "cpu: 2", &deadline(100)).settle().gang("gang", 4, "").settle();
    world.pod("open-ended", "cpu: 1").pod_with("long", "cpu: 1", &deadline(200));
    world.pod_with("short", "cpu: 1", &deadline(50)).settle();
    assert_eq!(world.running(""), ["holder", "short"]);
    world.assert_says("long", "Earmarked");
    world.assert_says("long", "it is number 3 in line in queue default");
    let status = world.status("group/gang");
    let promise = (&json!(1), &json!("2027-01-15T08:01:40Z"));
    assert_eq!((&status["placeInLine"], &status["promisedStart"]), promise);
    assert_eq!(world.wait(91).running("gang").len(), 4);
}

#[test]
fn room_that_an_earmark_does_not_need_is_free_for_all() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod_with("holder", "cpu: 2", &deadline(100)).settle().gang("gang", 3, "").settle();
    assert_eq!(world.pods("p", 2, "cpu: 1", "").settle().running("p"), ["p0"]);
}

#[test]
fn the_shortest_work_backfills_first() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.pod_with("holder", "cpu: 1", &deadline(100)).pod_with("first", "cpu: 1", &deadline(10));
    world.settle().gang("gang", 2, "").settle();
    world.pod_with("longer", "cpu: 1", &deadline(60)).pod_with("shorter", "cpu: 1", &deadline(20));
    assert_eq!(world.wait(10).running(""), ["holder", "shorter"]);
}

#[test]
fn a_group_with_a_max_runtime_backfills_and_is_ended_in_time() {
    let mut world = World::with_nodes(2, "cpu: 1");
    world.pod_with("holder", "cpu: 1", &deadline(100)).settle().gang("large", 2, "").settle();
    assert_eq!(world.gang("brief", 1, "maxRuntime: 1m").settle().running("brief").len(), 1);
    assert_eq!(world.restart().wait(60).phase("group/brief"), "Finished");
    assert_eq!(world.told("MaxRuntimeReached").len(), 1);
    assert_eq!(world.wait(31).running(""), ["large-0", "large-1"]);
}

#[test]
fn room_that_never_comes_free_is_not_waited_for() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod_with("service", "cpu: 1", "spec: {restartPolicy: Always}").settle();
    assert_eq!(world.gang("gang", 4, "").settle().pod("p", "cpu: 1").settle().running("p"), ["p"]);
}

#[test]
fn work_at_a_limit_earmarks_that_quota_and_not_the_nodes() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("q", "limit: {cpu: 2}").pod_in("holder", "cpu: 1", "q").settle();
    world.pod_in("large", "cpu: 2", "q").settle();
    world.pod_in("small", "cpu: 1", "q").pod("outsider", "cpu: 3").settle();
    assert_eq!(world.running(""), ["holder", "outsider"]);
    assert_eq!(world.status("queue/q")["earmarks"][0]["limitOf"], "q");
    assert_eq!(world.succeed("holder").succeed("outsider").settle().running(""), ["large"]);
}

#[test]
fn a_higher_priority_passes_an_earmark() {
    let mut world = World::with_nodes(1, "cpu: 2");
    world.pod("holder", "cpu: 1").settle().gang("gang", 2, "").settle();
    world.pod_with("urgent", "cpu: 1", "spec: {priority: 1}").settle();
    assert_eq!(world.running(""), ["holder", "urgent"]);
}

#[test]
fn a_waiting_gang_does_not_keep_members_from_overflowing() {
    let mut world = World::with_nodes(3, "cpu: 4");
    let bundles = "[{name: d, resources: {cpu: 1}}, {name: w, count: 4, resources: {cpu: 2}}]";
    world.group("g", &format!("bundles: {bundles}")).member("driver", "cpu: 1", "g");
    world.pods("worker", 4, "cpu: 2", "metadata: {labels: {berth.dev/group: g}}").settle();
    world.gang("large", 12, "").settle();
    world.pods("helper", 4, "cpu: 1", "metadata: {labels: {berth.dev/group: g}}").settle();
    assert_eq!(world.running("helper").len(), 3);
    assert_eq!(world.succeed("helper0").settle().running("helper3").len(), 1);
}

#[test]
fn an_idle_group_holds_nothing_until_a_member_comes() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.group("g", "idleTimeout: 1.5m, bundles: [{name: b, resources: {cpu: 1}}]").settle();
    assert_eq!(world.pod("p", "cpu: 1").wait(80).running(""), [""; 0]);
    assert_eq!(world.wait(10).restart().settle().running(""), ["p"]);
    assert_eq!(world.succeed("p").settle().phase("group/g"), "Idle");
    assert_eq!(world.member("m", "cpu: 1", "g").settle().running(""), ["m"]);
}

#[test]
fn an_earmark_outlasts_a_restart() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("busy", "").queue("fresh", "").pod_in("holder", "cpu: 2", "busy").settle();
    world.pod_in("large", "cpu: 4", "busy").settle().pod_in("small", "cpu: 1", "fresh").settle();
    assert_eq!(world.restart().settle().running(""), ["holder"]);
    assert_eq!(world.succeed("holder").settle().running(""), ["large"]);
}

#[test]
fn a_group_that_comes_within_its_guarantee_takes_over_a_borrowers_earmark() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.create("class/never", json!({"value": 0, "preemptionPolicy": "Never"}));
    world.queue("default", "").queue("owner", "quotas: [{guaranteed: {cpu: 4}}]");
    world.pod("other", "cpu: 6").pod_in("own", "cpu: 2", "owner").settle();
    world.pod("borrower", "cpu: 8").settle();
    let bundles = "bundles: [{name: w, count: 2, resources: {cpu: 2}}]";
    world.group("g", &format!("queue: owner, priorityClassName: never, {bundles}")).settle();
    assert_eq!(world.status("queue/default")["earmarks"][0]["uid"], world.uid("borrower"));
    let status = world.succeed("own").settle().status("queue/owner").clone();
    let earmark =
        json!({"kind": "PlacementGroup", "uid": world.uid("group/g"), "partition": "default"});
    assert_eq!(status["earmarks"][0], earmark);
}

/// In the queue `default`, which has no object and so no status, `large` holds the earmark.
fn earmarked_without_a_queue_status(large: impl FnOnce(&mut World)) -> World {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("fresh", "").pod("holder", "cpu: 2").settle();
    large(&mut world);
    world.settle().pod_in("small", "cpu: 1", "fresh").settle();
    world
}

#[test]
fn a_pods_earmark_is_resumed_whatever_its_sentence_says() {
    let mut world = earmarked_without_a_queue_status(|world| _ = world.pod("large", "cpu: 4"));
    let (kind, key) = locate("large");
    world.cluster.store.edit(kind, &key, |pod| {
        let conditions = pod["status"]["conditions"].as_array_mut().unwrap();
        let scheduled = conditions.iter_mut().find(|own| own["type"] == "PodScheduled").unwrap();
        scheduled["message"] = "Other words.".into();
    });
    assert_eq!(world.restart().settle().running(""), ["holder"]);
}

#[test]
fn a_groups_earmark_is_resumed_whatever_its_sentence_says() {
    let bundles = "bundles: [{name: w, count: 1, resources: {cpu: 4}}]";
    let mut world = earmarked_without_a_queue_status(|world| _ = world.group("large", bundles));
    let (kind, key) = locate("group/large");
    world.cluster.store.edit(kind, &key, |group| {
        group["status"]["conditions"][0]["message"] = "Other words.".into();
    });
    assert_eq!(world.restart().settle().running(""), ["holder"]);
}

#[test]
fn an_earmark_that_format_version_1_stored_in_a_sentence_is_resumed() {
    let mut world = earmarked_without_a_queue_status(|world| _ = world.pod("large", "cpu: 4"));
    let message = "It does not fit; it is first in line in queue default, and has an earmark.";
    let condition = format!("{{type: PodScheduled, status: 'False', message: '{message}'}}");
    world.patch("large", &format!("status: {{conditions: [{condition}]}}"));
    assert_eq!(world.restart().settle().running(""), ["holder"]);
}

#[test]
fn a_pod_shows_its_place_in_line_only_until_it_is_bound() {
    let mut world = earmarked_without_a_queue_status(|world| _ = world.pod("large", "cpu: 4"));
    let in_line = |world: &World| {
        let conditions = world.status("large")["conditions"].as_array().unwrap();
        conditions.iter().find(|own| own["type"] == "berth.dev/InLine").cloned()
    };
    let shown = in_line(&world).unwrap();
    assert_eq!((&shown["reason"], &shown["message"]), (&json!("Earmarked"), &json!("1")));
    assert_eq!(in_line(world.succeed("holder").settle()), None);
}

#[test]
fn a_place_in_line_follows_even_where_the_sentence_is_cut_before_it() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod("holder", "cpu: 4").settle();
    let long_names = (0..8).map(|index| format!("{}.io/r{index}: 1", "x".repeat(200)));
    let requests = format!("cpu: 4, {}", long_names.collect::<Vec<_>>().join(", "));
    world.node("large", &requests).pod("large-holder", &requests).settle();
    world.pod("first", "cpu: 4").settle().pod("second", &requests).settle();
    let place = |world: &World| {
        let conditions = world.status("second")["conditions"].as_array().unwrap();
        conditions.iter().find(|own| own["type"] == "berth.dev/InLine").unwrap()["message"].clone()
    };
    assert_eq!(place(&world), "2");
    assert_eq!(place(world.delete("first").settle()), "1");
}

#[test]
fn work_that_comes_within_its_guarantee_passes_an_earmark_even_in_a_crowd() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.node("small", "cpu: 1").queue("default", "minRuntime: 1h");
    world.queue("owner", "quotas: [{guaranteed: {cpu: 2}}]");
    world.pod("holder", "cpu: 6").pod_in("own", "cpu: 1", "owner").settle();
    world.pod("large", "cpu: 8").settle();
    for index in 0..20 {
        world.pod(&format!("crowd{index}"), &format!("cpu: {}m", 1100 + index));
    }
    assert_eq!(world.pod_in("asker", "cpu: 2", "owner").settle().node_of("asker"), None);
    assert_eq!(world.succeed("own").settle().node_of("asker"), Some("n0"));
}

#[test]
fn moving_one_earmark_aside_does_not_give_away_the_quota_of_two_others() {
    let mut world = World::with_nodes(4, "cpu: 4");
    let on = |pool: &str, queue: &str| {
        format!("{}, spec: {{nodeSelector: {{{pool}}}}}", in_queue(queue))
    };
    world.label_nodes("pool", "abcc").queue("limited", "limit: {cpu: 7}").queue("other", "");
    for (node, cpu) in [4, 4, 2, 2].into_iter().enumerate() {
        let endless = on(&format!("kubernetes.io/hostname: n{node}"), "other");
        world.pod_with(&format!("endless{node}"), &format!("cpu: {cpu}"), &endless).settle();
    }
    world.pod_with("a", "cpu: 4", &on("pool: a", "limited")).settle();
    world.pod_with("b", "cpu: 3", &on("pool: b", "limited")).settle();
    world.pod_with("movable", "cpu: 4", &on("pool: c", "other")).settle();
    for node in ["n2", "n3"] {
        let small = on(&format!("kubernetes.io/hostname: {node}"), "limited");
        assert_eq!(world.pod_with(node, "cpu: 1", &small).settle().node_of(node), None);
    }
}

#[test]
fn a_gang_keeps_its_earmark_when_a_second_rack_appears() {
    let mut world = World::with_nodes(1, "cpu: 8");
    let (zone, tainted) =
        ("topology.kubernetes.io/zone", "spec: {taints: [{key: k, effect: NoSchedule}]}");
    world.label("node/n0", &format!("{zone}: a")).pod("first", "cpu: 4").settle();
    world.gang_of_pods("g", 2, "cpu: 4", "").settle();
    world.node("far", "cpu: 1").patch("node/far", tainted).pod_with(
        "filler",
        "cpu: 1",
        "spec: {nodeName: far}",
    );
    world.pod_with("later", "cpu: 1", "spec: {tolerations: [{key: k, operator: Exists}]}").settle();
    world.label("node/far", &format!("{zone}: b")).settle();
    assert_eq!(world.queue("other", "").settle().running("later"), [""; 0]);
    assert_eq!(world.succeed("first").settle().running("g"), ["g0", "g1"]);
}

#[test]
fn a_group_that_needs_two_partitions_is_not_starved_by_earmarks_that_open_in_turn() {
    let mut world = World::with_nodes(2, "cpu: 2, memory: 99");
    world.label_nodes("berth.dev/partition", "ab");
    for serial in 0..80 {
        let size = format!("cpu: 1, memory: {}", 1 + serial % 7);
        world.pod(&format!("stream{serial:02}"), &size).wait(5);
        if serial == 11 {
            let kinds = "[{name: head, resources: {cpu: 2}}, {name: tail, resources: {cpu: 2}}]";
            world.group("wide", &format!("bundles: {kinds}"));
        } else if let Some(oldest) = world.running("stream").first().filter(|_| serial > 11) {
            world.succeed(oldest);
        }
    }
    assert_eq!(world.phase("group/wide"), "Reserved");
}

#[test]
fn work_gets_the_earmark_of_a_second_partition_once_the_service_there_is_gone() {
    let mut world = World::with_nodes(2, "cpu: 4, memory: 9");
    world
        .label_nodes("berth.dev/partition", "ab")
        .queue("default", "")
        .pod("blocker", "cpu: 4")
        .settle();
    world.pod_with("service", "cpu: 1", "spec: {restartPolicy: Always}").pod("finite", "cpu: 3");
    world.settle().pod("first", "cpu: 4, memory: 1").settle().pod("second", "cpu: 4").settle();
    world.delete("service").wait(5);
    assert_eq!(world.status("queue/default")["earmarks"][1]["uid"], world.uid("second"));
}
