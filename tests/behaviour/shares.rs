//! What a queue has borrowed while a sibling waited counts against it later.

use std::time::Duration;

use berth::engine::UsageHalfLife;

use crate::why::lines;
use crate::world::{World, in_queue};

const HOUR: u64 = 3600;

/// The rest of a pod that runs for so many minutes in this queue.
pub fn running_for(minutes: u64, queue: &str) -> String {
    format!(
        "metadata: {{labels: {{berth.dev/queue: {queue}}}, annotations: {{berth.dev/run-time: {minutes}m}}}}"
    )
}

fn two_queues(weights: [u32; 2]) -> World {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("long", &format!("weight: {}", weights[0]));
    world.queue("short", &format!("weight: {}", weights[1]));
    world
}

/// Each queue keeps two jobs for the whole cluster waiting, which last two hours and a quarter of an hour.
/// Returns the first queue's hours over the second's.
fn ratio_over_a_week(mut world: World, restarts: bool) -> f64 {
    let (mut quarters, mut made) = ([0, 0], [0, 0]);
    for quarter in 0..7 * 24 * 4 {
        for (index, (queue, minutes)) in [("long", 120), ("short", 15)].into_iter().enumerate() {
            while made[index] < 2 || world.node_of(&format!("{queue}{}", made[index] - 2)).is_some()
            {
                world.pod_with(
                    &format!("{queue}{}", made[index]),
                    "cpu: 8",
                    &running_for(minutes, queue),
                );
                made[index] += 1;
            }
        }
        world.wait(HOUR / 8);
        quarters[usize::from(world.running("long").is_empty())] += 1;
        if restarts && quarter % 5 == 0 {
            world.restart();
        }
        world.wait(HOUR / 8);
    }
    f64::from(quarters[0]) / f64::from(quarters[1])
}

#[test]
fn queues_of_long_and_of_short_jobs_get_hours_by_their_weights() {
    for (weights, restarts) in [([1, 1], false), ([1, 1], true), ([1, 3], false), ([3, 1], false)] {
        let ratio = ratio_over_a_week(two_queues(weights), restarts);
        let relative = ratio / (f64::from(weights[0]) / f64::from(weights[1]));
        println!("weights {weights:?}: {ratio:.3}");
        assert!((1. / 1.15..=1.15).contains(&relative), "weights {weights:?} give {ratio}");
    }
}

#[test]
fn without_a_half_life_they_only_take_turns() {
    let mut world = two_queues([1, 1]);
    world.cluster.settings.usage_half_life = UsageHalfLife(Duration::ZERO);
    world.restart();
    assert!(ratio_over_a_week(world, false) > 7.);
}

fn share_seconds(world: &World, queue: &str) -> f64 {
    world.status(&format!("queue/{queue}"))["borrowed"][0]["shareSeconds"].as_f64().unwrap_or(0.)
}

#[test]
fn an_idle_cluster_is_free_and_so_is_one_whose_waiting_work_could_not_start_anyway() {
    let mut world = two_queues([1, 1]);
    world.queue("capped", "limit: {cpu: 1}").queue("closed", "state: Stopped");
    world.pod_in("weekend", "cpu: 8", "long").pod_in("own-backlog", "cpu: 8", "long").settle();
    world
        .pod_in("too-large", "cpu: 9", "short")
        .pod_in("over", "cpu: 2", "capped")
        .pod_in("shut-out", "cpu: 1", "closed");
    let kinds = "[{name: head, resources: {cpu: 1}}, {name: w, count: 99, resources: {cpu: 1}}]";
    world.group("mixed", &format!("queue: short, bundles: {kinds}"));
    world.gang("huge", 9, "queue: short").wait(48 * HOUR);
    world.succeed("weekend").pod_in("monday", "cpu: 8", "short").settle();
    assert_eq!(world.running(""), ["own-backlog"]);
    assert_eq!(share_seconds(&world, "long"), 0.);
}

#[test]
fn borrowing_is_integrated_exactly_and_survives_a_restart_without_a_write() {
    let mut world = World::with_nodes(1, "cpu: 8");
    world.queue("a", "quotas: [{guaranteed: {cpu: 2}}]").queue("b", "");
    world.pod_in("a0", "cpu: 6", "a").settle().pod_in("b0", "cpu: 8", "b").settle();
    let writes = world.cluster.writes;
    world.wait(12 * HOUR).restart().wait(12 * HOUR - 3);
    assert_eq!(world.cluster.writes, writes);
    world.succeed("a0").settle();
    let half_for_one_half_life = 0.5 * (24 * HOUR) as f64 / std::f64::consts::LN_2 / 2.;
    assert!((share_seconds(&world, "a") - half_for_one_half_life).abs() < 0.001);
}

#[test]
fn a_run_that_is_preempted_does_not_count_whether_or_not_it_has_checkpoints() {
    for annotations in ["", "berth.dev/checkpoint-interval: 1m"] {
        let mut world = two_queues([1, 1]);
        world.queue("owner", "quotas: [{guaranteed: {cpu: 4}}]");
        world.pod_in("stays", "cpu: 4", "long").settle();
        world.pod_in("victim", "cpu: 4", "long").annotate("victim", annotations).settle();
        world.pod_in("waits", "cpu: 8", "short").wait(HOUR);
        world.pod_in("reclaims", "cpu: 4", "owner").settle();
        assert_eq!(world.preempted(), ["victim"]);
        assert!(
            (1770.0..1780.).contains(&share_seconds(&world, "long")),
            "{}",
            share_seconds(&world, "long")
        );
    }
}

#[test]
fn a_queue_cannot_clear_its_past_by_preempting_its_own_work() {
    let mut world = two_queues([1, 1]);
    world
        .class("high", 9)
        .pod_in("first", "cpu: 8", "long")
        .settle()
        .pod_in("waits", "cpu: 8", "short")
        .wait(HOUR);
    world
        .pod_with(
            "urgent",
            "cpu: 8",
            &format!("{}, spec: {{priorityClassName: high}}", in_queue("long")),
        )
        .settle();
    world.succeed("urgent").settle();
    assert_eq!(world.preempted(), ["first"]);
    assert!(share_seconds(&world, "long") > 3500.);
}

#[test]
fn why_gives_the_numbers_of_both_queues() {
    let mut world = two_queues([1, 2]);
    world.pod_in("first", "cpu: 8", "long").settle();
    world.pod_in("second", "cpu: 8", "long").pod_in("other", "cpu: 8", "short").wait(HOUR);
    let expected = "Queue short also has work waiting, and goes first by its share of partition default. Queue short, of \
        weight 2, holds 0%. Queue long, of weight 1, holds 100%, and what it borrowed while others waited counts as the \
        whole partition for 59m.";
    assert!(
        lines(&world, "second").iter().any(|line| line == expected),
        "{:#?}",
        lines(&world, "second")
    );
    assert!(!lines(&world, "other").concat().contains("goes first"));
}

fn false_conditions(world: &World, queue: &str) -> Vec<String> {
    let conditions =
        world.status(&format!("queue/{queue}"))["conditions"].as_array().unwrap().iter();
    conditions
        .filter(|own| own["status"] == "False")
        .map(|own| own["reason"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn guarantees_beyond_the_cluster_get_a_condition_until_nodes_come() {
    let mut world = two_queues([1, 1]);
    world
        .queue("a", "quotas: [{guaranteed: {cpu: 6}}]")
        .queue("b", "quotas: [{guaranteed: {cpu: 6}}]")
        .settle();
    assert_eq!(false_conditions(&world, "a"), ["GuaranteesExceedCluster"]);
    assert!(false_conditions(&world, "long").is_empty());
    world.node("more", "cpu: 4").settle();
    assert!(false_conditions(&world, "a").is_empty());
}

#[test]
fn a_queue_whose_work_is_stranded_by_a_child_gets_a_condition() {
    let mut world = two_queues([1, 1]);
    world
        .pods("p", 2, "cpu: 8", &in_queue("long"))
        .settle()
        .queue("child", "parent: long")
        .settle();
    assert_eq!(false_conditions(&world, "long"), ["WorkStranded"]);
    world.label("p1", "berth.dev/queue: child").settle();
    assert!(false_conditions(&world, "long").is_empty());
}
