//! With `rebalanceAfter`, weights evict.

use crate::why::lines;
use crate::world::{World, in_queue};

const GRACE: &str = "spec: {terminationGracePeriodSeconds: 30}";

/// A Job of queue `flood` has all 8 CPUs, and more pods waiting.
fn flooded(flood: &str, team: &str) -> World {
    let mut world = World::with_nodes(2, "cpu: 4");
    world.queue("flood", flood).queue("team", team);
    world
        .batch_job(
            "flood",
            "parallelism: 20, completions: 20",
            &format!("{}, {GRACE}", in_queue("flood")),
        )
        .wait(100);
    world
}

fn running(world: &World) -> [usize; 2] {
    ["flood", "team"].map(|prefix| world.running(prefix).len())
}

#[test]
fn a_team_that_arrives_has_its_share_after_the_wait_and_the_grace_period_and_no_more() {
    for (weight, share) in [(1, 4), (3, 6)] {
        let mut world =
            flooded("rebalanceAfter: 30m", &format!("rebalanceAfter: 30m, weight: {weight}"));
        world.pods("team", 20, "cpu: 1", &in_queue("team")).wait(1799);
        assert!(world.preempted().is_empty());
        assert_eq!(running(world.wait(32)), [8 - share, share]);
        assert_eq!(world.restart().wait(7200).preempted().len(), share);
        assert!(world.told("Preempted")[0].1.contains("queue team has the smaller share"));
    }
}

#[test]
fn nobody_is_evicted_without_the_field_or_from_a_guarantee_or_a_higher_priority() {
    let with_field = "rebalanceAfter: 1m";
    for (flood, team) in [
        (with_field, ""),
        ("quotas: [{guaranteed: {cpu: 8}}]", with_field),
        ("priority: 1", with_field),
    ] {
        let mut world = flooded(flood, team);
        assert_eq!(
            running(world.pods("team", 8, "cpu: 1", &in_queue("team")).wait(600)),
            [8, 0],
            "{flood}"
        );
    }
}

#[test]
fn only_what_is_beyond_a_guarantee_is_taken() {
    let mut world = flooded("quotas: [{guaranteed: {cpu: 6}}]", "rebalanceAfter: 1m");
    assert_eq!(running(world.pods("team", 8, "cpu: 1", &in_queue("team")).wait(600)), [6, 2]);
}

#[test]
fn each_pod_waits_its_own_time() {
    let mut world = flooded("", "rebalanceAfter: 10m");
    world.pods("team-early", 2, "cpu: 1", &in_queue("team")).wait(300);
    assert_eq!(running(world.pods("team-late", 8, "cpu: 1", &in_queue("team")).wait(400)), [6, 2]);
    assert_eq!(running(world.wait(240)), [4, 4]);
}

#[test]
fn a_gang_evicts_only_if_its_queue_then_has_no_more_than_the_victims() {
    for (size, expected) in [(4, [4, 4]), (5, [8, 0])] {
        let mut world = flooded("", "rebalanceAfter: 1m");
        assert_eq!(running(world.gang("team", size, "queue: team").wait(600)), expected);
    }
}

#[test]
fn a_victim_that_would_leave_its_queue_with_less_stays() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("flood", "rebalanceAfter: 1m").queue("team", "rebalanceAfter: 1m");
    world.gang("flood", 8, "queue: flood").settle().pod_in("team0", "cpu: 1", "team").wait(600);
    assert_eq!(running(&world), [8, 0]);
}

#[test]
fn the_sibling_with_the_largest_share_loses_first() {
    let mut world = World::with_nodes(1, "cpu: 9");
    world.queue("large", "").queue("small", "").queue("team", "rebalanceAfter: 1m");
    world.pods("large", 6, "cpu: 1", &in_queue("large")).wait(600).pods(
        "small",
        3,
        "cpu: 1",
        &in_queue("small"),
    );
    world.settle().pods("team", 9, "cpu: 1", &in_queue("team")).wait(600);
    assert_eq!(["large", "small", "team"].map(|prefix| world.running(prefix).len()), [3, 3, 3]);
}

#[test]
fn a_disruption_budget_is_never_overridden_for_a_share() {
    let mut world = flooded("", "rebalanceAfter: 1m");
    let budget = "spec: {selector: {}}, status: {observedGeneration: 1, disruptionsAllowed: 0}";
    world.create("budget/all", crate::world::yaml(budget));
    assert_eq!(running(world.pods("team", 8, "cpu: 1", &in_queue("team")).wait(3600)), [8, 0]);
    assert!(world.told("PreemptionWarning").is_empty());
}

#[test]
fn the_earmark_of_a_queue_with_a_smaller_share_is_not_put_off_but_that_of_the_flood_is() {
    for (holder, expected) in [("third", [8, 0]), ("flood", [4, 4])] {
        let mut world = World::with_nodes(2, "cpu: 4");
        world.queue("flood", "").queue("third", "").queue("team", "rebalanceAfter: 1m");
        world.pods("flood", 8, "cpu: 1", &in_queue("flood")).settle();
        world.gang("whole", 8, &format!("queue: {holder}")).settle();
        assert_eq!(running(world.pods("team", 8, "cpu: 1", &in_queue("team")).wait(600)), expected);
    }
}

#[test]
fn an_earmark_that_waits_only_for_the_smaller_queue_is_not_put_off() {
    let mut world = World::with_nodes(2, "cpu: 4");
    world.queue("flood", "").queue("team", "rebalanceAfter: 1m");
    let service = format!("{}, spec: {{restartPolicy: Always}}", in_queue("flood"));
    world.pod_with("service", "cpu: 4", &service).settle();
    world.pod_in("team-first", "cpu: 1", "team").settle().pod_in("wide", "cpu: 4", "flood");
    world.settle().pod_in("team-next", "cpu: 1", "team").wait(600);
    assert_eq!(world.running("team"), ["team-first"]);
    assert_eq!(world.succeed("team-first").settle().running("wide"), ["wide"]);
}

#[test]
fn work_that_came_after_an_earmark_does_not_open_it_to_rebalancing() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("flood", "").queue("team", "rebalanceAfter: 1m");
    world.pod_in("team-first", "cpu: 1", "team").pod_with(
        "timed",
        "cpu: 1",
        &format!("{}, spec: {{activeDeadlineSeconds: 7200}}", in_queue("team")),
    );
    world.settle().pod_in("wide", "cpu: 8", "flood").wait(10);
    let short = format!("{}, spec: {{activeDeadlineSeconds: 3600}}", in_queue("flood"));
    world.pods("backfilled", 6, "cpu: 1", &short).wait(10);
    world.pod_in("team-next", "cpu: 1", "team").wait(600);
    assert_eq!(world.running("backfilled").len(), 6);
    assert_eq!(world.running("team"), ["team-first"]);
}

#[test]
fn work_that_started_in_its_turn_while_the_team_waited_runs_for_a_while() {
    for (after, seconds) in [("0", 60), ("10m", 600)] {
        let mut world = World::with_nodes(2, "cpu: 4");
        world.queue("flood", "quotas: [{guaranteed: {cpu: 4}}]");
        world.queue("team", &format!("rebalanceAfter: '{after}'"));
        world.pod_in("guaranteed", "cpu: 4", "flood").settle();
        world.pod_in("blocker", "cpu: 4", "team").settle().pod_in("wide", "cpu: 4", "flood");
        world.settle();
        world.pod_in("team0", "cpu: 1", "team").wait(900).succeed("blocker").wait(seconds - 5);
        assert_eq!(world.running("wide"), ["wide"], "{after}");
        let turn = format!("while it waited first runs for {}m.", seconds / 60);
        assert!(lines(&world, "team0").concat().contains(&turn));
        assert_eq!(world.wait(40).running("team"), ["team0"], "{after}");
    }
}

#[test]
fn services_lose_to_rebalancing_on_earmarked_nodes_too() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("flood", "").queue("third", "").queue("team", "rebalanceAfter: 1m");
    let service = format!("{}, spec: {{restartPolicy: Always}}", in_queue("flood"));
    world.pod_in("third", "cpu: 2", "third").pods("flood", 6, "cpu: 1", &service).settle();
    world.pod_in("wide", "cpu: 2", "flood").settle();
    assert_eq!(running(world.pods("team", 2, "cpu: 1", &in_queue("team")).wait(120)), [4, 2]);
    assert_eq!(world.succeed("third").settle().running("wide"), ["wide"]);
}

#[test]
fn room_for_which_a_sibling_has_evicted_its_own_work_is_not_taken() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("flood", "").queue("team", "rebalanceAfter: '0'");
    let with = |spec: &str| format!("{}, spec: {{{spec}}}", in_queue("flood"));
    world.pod_with("low", "cpu: 4", &with("terminationGracePeriodSeconds: 30"));
    world.pod_with("other", "cpu: 4", &with("priority: 5, terminationGracePeriodSeconds: 30"));
    world.settle().pod_with("urgent", "cpu: 4", &with("priority: 5")).wait(10);
    world.pod_in("team0", "cpu: 1", "team").wait(35);
    assert_eq!(world.running("urgent"), ["urgent"]);
}
