//! The order within a queue: `perUser` and `SmallestFirst`.

use crate::batch_jobs::in_gang;
use crate::why::lines;
use crate::world::World;

fn of(user: &str) -> String {
    format!("metadata: {{annotations: {{berth.dev/user: {user}}}}}")
}

fn with_queue(spec: &str) -> World {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("default", spec);
    world
}

#[test]
fn each_user_has_a_limit_and_work_without_a_user_counts_as_one() {
    let mut world = with_queue("perUser: {limit: {cpu: 2}}");
    world
        .pods("ann", 3, "cpu: 1", &of("ann"))
        .pods("bob", 3, "cpu: 1", &of("bob"))
        .pods("nobody", 3, "cpu: 1", "");
    assert_eq!(world.settle().running(""), ["ann0", "ann1", "bob0", "bob1", "nobody0", "nobody1"]);
    world.assert_says("ann2", "UserLimit: Queue default limits each user to 2 CPU, user ann has 2 CPU, and this needs 1 CPU.");
    assert_eq!(world.restart().settle().succeed("ann0").settle().running("ann"), ["ann1", "ann2"]);
}

#[test]
fn a_limit_covers_every_kind_of_work_and_the_queues_under_it() {
    let submissions: [fn(&mut World); 5] = [
        |world| _ = world.gang("w", 2, "").annotate("group/w", "berth.dev/user: ann"),
        |world| _ = world.gang_of_pods("w", 2, "cpu: 1", &of("ann")),
        |world| {
            _ = world
                .batch_job("w", "parallelism: 2, completions: 2", &in_gang("w", 2))
                .annotate("batch/w", "berth.dev/user: ann")
        },
        |world| _ = world.admitted_job("w", 2, &of("ann")),
        |world| {
            _ = world
                .job("w", "stages: [{name: s, tasks: 2, gang: {}}]")
                .annotate("job/w", "berth.dev/user: ann")
        },
    ];
    for (index, submit) in submissions.into_iter().enumerate() {
        let mut world = with_queue("parent: top");
        world.queue("top", "perUser: {limit: {cpu: 3}}").queue("other", "parent: top");
        world
            .pod_with("first", "cpu: 2", &of("ann"))
            .label("first", "berth.dev/queue: other")
            .settle();
        submit(&mut world);
        assert!(world.settle().running("w").is_empty(), "{index}");
        assert_eq!(world.succeed("first").settle().running("w").len(), 2, "{index}");
        world
            .pod_with("last", "cpu: 2", &of("ann"))
            .restart()
            .settle()
            .assert_says("last", "user ann has 2 CPU");
    }
}

#[test]
fn users_take_turns() {
    let mut world = with_queue("perUser: {}");
    world
        .pods("ann", 20, "cpu: 1", &of("ann"))
        .settle()
        .pods("bob", 20, "cpu: 1", &of("bob"))
        .settle();
    world.succeed_all("ann");
    assert_eq!(["ann", "bob"].map(|user| world.running(user).len()), [4, 4]);
}

#[test]
fn a_user_preempts_no_more_than_the_limit_lets_start() {
    let mut world = with_queue("perUser: {limit: {cpu: 3}}, quotas: [{guaranteed: {cpu: 8}}]");
    world
        .queue("other", "")
        .pods("borrower", 8, "cpu: 1", &crate::world::in_queue("other"))
        .settle();
    world.pods("ann", 8, "cpu: 1", &of("ann")).wait(60);
    assert_eq!((world.running("ann").len(), world.preempted().len()), (3, 3));
}

#[test]
fn what_members_take_beyond_their_bundles_counts_for_their_user() {
    let mut world = World::with_nodes(1, "cpu: 8, memory: 8Gi");
    world.queue("default", "perUser: {limit: {memory: 3Gi}}").pod("first", "memory: 2Gi");
    world.group("g", "bundles: [{name: w, resources: {cpu: 1}}]").settle();
    world.member("m", "cpu: 1, memory: 2Gi", "g").settle().assert_says("m", "UserLimit");
    assert_eq!(world.succeed("first").settle().running(""), ["m"]);
}

/// While `blocker` has the node, and `holder` its earmark, three pods come in order of falling size × run time.
fn three_in_line(spec: &str) -> World {
    let mut world = with_queue(spec);
    world.pod("blocker", "cpu: 8").settle();
    for (name, cpu, seconds) in [("large", 8, 1000), ("long", 5, 1200), ("small", 6, 100)] {
        world.pod_with(name, &format!("cpu: {cpu}"), &lasting(seconds)).settle();
    }
    world
}

fn order_of_starts(mut world: World) -> Vec<String> {
    world.succeed_all("");
    (0..3).flat_map(|_| (world.running(""), world.succeed_all("")).0).collect()
}

#[test]
fn smallest_first_goes_by_size_times_run_time_until_patience_ends() {
    assert_eq!(order_of_starts(three_in_line("")), ["large", "long", "small"]);
    assert_eq!(order_of_starts(three_in_line("order: SmallestFirst")), ["small", "long", "large"]);
    let mut world = three_in_line("order: SmallestFirst, patience: 1h");
    assert_eq!(world.status("small")["conditions"][1]["message"], "1");
    world.wait(3600);
    assert_eq!(order_of_starts(world), ["large", "long", "small"]);
}

fn lasting(seconds: u32) -> String {
    format!("spec: {{activeDeadlineSeconds: {seconds}}}")
}

#[test]
fn smaller_work_passes_an_earmark_until_its_holder_has_waited_for_patience() {
    for (wait, is_promised, expected) in
        [(60, false, vec!["blocker", "small"]), (3660, true, vec!["blocker"])]
    {
        let mut world = with_queue("order: SmallestFirst, patience: 1h");
        world.pod_with("blocker", "cpu: 4", &lasting(7200)).settle();
        world.gang("large", 8, "maxRuntime: 10h").wait(wait);
        assert_eq!(world.status("group/large")["promisedStart"].is_string(), is_promised);
        let says_why_not =
            lines(&world, "group/large").concat().contains("smaller work may pass it");
        assert_eq!(says_why_not, !is_promised);
        assert_eq!(
            world.pod_with("small", "cpu: 1", &lasting(9000)).settle().running(""),
            expected
        );
    }
}

#[test]
fn a_users_smaller_work_does_not_take_the_earmark_of_another_user() {
    let mut world = with_queue("order: SmallestFirst, perUser: {}");
    world.pod_with("blocker", "cpu: 4", &of("ann")).settle();
    world.pod_with("large", "cpu: 8", &of("bob")).settle();
    assert_eq!(world.pod_with("small", "cpu: 1", &of("ann")).settle().running(""), ["blocker"]);
}

#[test]
fn a_users_small_pods_do_not_starve_their_gang_unless_that_could_never_start() {
    for (service, expected) in [(false, [4, 0]), (true, [0, 3])] {
        let mut world = with_queue("perUser: {limit: {cpu: 4}}");
        world.pod_with(
            "first",
            "cpu: 1",
            if service { "spec: {restartPolicy: Always}" } else { "" },
        );
        world
            .pod("second", "cpu: 1")
            .settle()
            .gang("gang", 4, "")
            .settle()
            .pods("small", 9, "cpu: 1", "")
            .settle();
        if !service {
            world.assert_says(
                "small0",
                "has 2 CPU and waits for 4 CPU that go first, and this needs 1 CPU",
            );
            world.succeed("first").settle();
        }
        world.succeed("second").settle();
        assert_eq!(["gang", "small"].map(|prefix| world.running(prefix).len()), expected);
    }
}

#[test]
fn a_pod_stays_charged_to_its_user_when_it_loses_its_job() {
    let mut world = with_queue("perUser: {limit: {cpu: 1}}");
    world.batch_job("j", "", "").annotate("batch/j", "berth.dev/user: ann").settle();
    world.patch("j-0", "metadata: {ownerReferences: null}").pod_with("more", "cpu: 1", &of("ann"));
    world.restart().settle().assert_says("more", "user ann has 1 CPU");
}

#[test]
fn work_gives_up_its_earmark_when_its_user_reaches_the_limit() {
    let mut world = with_queue("perUser: {limit: {cpu: 4}}");
    world.pod_with("bob", "cpu: 4", &of("bob")).pod_with("cy", "cpu: 1", &of("cy")).settle();
    world.pod_with("ann-wide", "cpu: 4", &of("ann")).settle();
    world.pod_with("dan", "cpu: 1", &of("dan")).settle();
    world.pod_with("ann-urgent", "cpu: 1", &format!("{}, spec: {{priority: 5}}", of("ann")));
    assert_eq!(world.settle().running(""), ["ann-urgent", "bob", "cy", "dan"]);
}

#[test]
fn users_who_hold_less_do_not_starve_one_who_holds_more() {
    let mut world = with_queue("perUser: {}");
    world.pod_with("notebook", "cpu: 2", &of("ann")).settle();
    for serial in 0..60 {
        world
            .pod_with(&format!("stream{serial:02}"), "cpu: 1", &of(&format!("user{serial}")))
            .wait(5);
        if serial == 8 {
            world.pod_with("wide", "cpu: 6", &of("ann"));
        } else if let Some(oldest) = world.running("stream").first().filter(|_| serial > 8) {
            world.succeed(oldest);
        }
    }
    assert_eq!(world.running("wide"), ["wide"]);
}

#[test]
fn work_that_services_shut_out_does_not_unseat_its_users_other_work_until_they_go() {
    let mut world = with_queue("perUser: {limit: {cpu: 4}}");
    world.queue("other", "");
    for (user, cpu) in [("bob", "cpu: 3"), ("cy", "cpu: 2")] {
        world.pod_with(user, cpu, &format!("{}, spec: {{restartPolicy: Always}}", of(user)));
    }
    world.pod_with("dan", "cpu: 2", &of("dan")).settle();
    world.pod_with("ann-wide", "cpu: 4", &of("ann")).settle();
    world.pod_with("ann-next", "cpu: 3", &of("ann")).settle().pod_in("small", "cpu: 1", "other");
    assert_eq!(world.settle().queue("new", "").settle().running(""), ["bob", "cy", "dan"]);
    world.delete("bob").settle().pod_with("ann-late", "cpu: 1", &of("ann")).succeed("dan");
    assert_eq!(world.settle().running("ann"), ["ann-next"]);
    assert_eq!(world.succeed("ann-next").settle().running("ann"), ["ann-wide"]);
}

#[test]
fn an_earmark_that_ends_during_the_attempt_of_larger_work_goes_to_the_smaller() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("default", "order: SmallestFirst, limit: {cpu: 99}").queue("other", "");
    world.pod("blocker", "cpu: 3").settle().pod_in("holder", "cpu: 4", "other").settle();
    world.pod("small", "cpu: 2").settle();
    let service = "spec: {schedulerName: other, nodeName: n0, restartPolicy: Always}";
    world.pod_with("service", "cpu: 1", service).pod("large", "cpu: 3").wait(5);
    assert_eq!(world.status("queue/default")["earmarks"][0]["uid"], world.uid("small"));
}
