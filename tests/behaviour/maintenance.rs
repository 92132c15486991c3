//! Nodes that must be empty at a given time.

use std::time::Duration;

use crate::batch_jobs::{URGENT, in_gang};
use crate::why::{lines, suggestions};
use crate::world::World;

const HOUR: u64 = 3600;

impl World {
    fn after(&self, seconds: u64) -> String {
        (self.cluster.now + Duration::from_secs(seconds)).to_string()
    }

    /// The window begins and ends so many seconds from now.
    fn maintain(&mut self, node: &str, start: u64, end: Option<u64>) -> &mut Self {
        let end = end.map(|end| self.after(end)).unwrap_or_default();
        self.announce(node, &format!("{}/{end}", self.after(start)))
    }

    fn announce(&mut self, node: &str, window: &str) -> &mut Self {
        let annotation = format!("berth.dev/maintenance: '{window}'");
        self.patch(&format!("node/{node}"), &format!("metadata: {{annotations: {{{annotation}}}}}"))
    }
}

fn within(seconds: u64) -> String {
    format!("spec: {{activeDeadlineSeconds: {seconds}, terminationGracePeriodSeconds: 30}}")
}

#[test]
fn only_work_that_is_gone_in_time_starts_before_a_window_and_the_rest_after_it() {
    let mut world = World::with_nodes(1, "cpu: 3");
    world.maintain("n0", HOUR, Some(2 * HOUR)).pod("endless", "cpu: 1");
    world.pod_with("long", "cpu: 1", &within(HOUR - 29)).pod_with(
        "short",
        "cpu: 1",
        &within(HOUR - 31),
    );
    assert_eq!(world.settle().running(""), ["short"]);
    world.wait(HOUR).pod_with("brief", "cpu: 1", &within(HOUR / 2));
    assert_eq!(world.restart().wait(HOUR - 10).running(""), [""; 0]);
    assert_eq!(world.wait(10).running(""), ["brief", "endless", "long"]);
}

#[test]
fn a_window_without_an_end_lasts_until_it_is_removed_and_evicts_nothing() {
    let mut world = World::with_nodes(1, "cpu: 4");
    world.pod("early", "cpu: 1").gang("g", 2, "").settle().maintain("n0", 60, None);
    assert_eq!(world.pod("late", "cpu: 1").wait(100 * HOUR).running(""), ["early", "g-0", "g-1"]);
    world.patch("node/n0", "metadata: {annotations: {berth.dev/maintenance: null}}");
    assert_eq!(world.settle().node_of("late"), Some("n0"));
}

#[test]
fn a_gang_goes_by_its_own_limit_on_time() {
    for (limit, starts) in [(HOUR / 2, true), (2 * HOUR, false)] {
        let mut world = World::with_nodes(1, "cpu: 6");
        world.maintain("n0", HOUR, None).gang("g", 2, &format!("maxRuntime: {limit}s"));
        let spec = format!("parallelism: 2, completions: 2, activeDeadlineSeconds: {limit}");
        world.batch_job("batch", &spec, &in_gang("batch", 2));
        world.job(
            "j",
            &format!("stages: [{{name: w, tasks: 2, gang: {{}}, maxRuntime: {limit}s}}]"),
        );
        assert_eq!(world.wait(10).running("").len(), if starts { 6 } else { 0 });
    }
}

#[test]
fn a_gang_leaves_a_node_with_a_window_when_it_next_restarts() {
    let mut world = World::with_nodes(3, "cpu: 1");
    world.job("j", "stages: [{name: w, tasks: 2, gang: {}}]").settle().maintain("n1", HOUR, None);
    assert_eq!(world.settle().nodes_running("j"), ["n0", "n1"]);
    assert_eq!(world.delete(&world.task("w-0-0")).settle().nodes_running("j"), ["n0", "n2"]);
}

#[test]
fn nobody_is_preempted_for_a_node_that_the_preemptor_may_not_use() {
    let mut world = World::with_nodes(1, "cpu: 1");
    world.class("high", 9).pod("low", "cpu: 1").settle().maintain("n0", HOUR, Some(2 * HOUR));
    assert_eq!(world.pod_with("urgent", "cpu: 1", URGENT).wait(HOUR).running(""), ["low"]);
    assert_eq!(world.wait(HOUR + 5).running(""), ["urgent"]);
}

#[test]
fn why_names_the_window_and_the_run_time_that_would_fit() {
    let mut world = World::with_nodes(1, "cpu: 1");
    let window = format!("window from {} to {}", world.after(HOUR), world.after(2 * HOUR));
    world.maintain("n0", HOUR, Some(2 * HOUR)).pod("p", "cpu: 1").settle();
    world.assert_says("p", &window);
    assert!(lines(&world, "p").concat().contains(&window));
    let advice = suggestions(&world, "p").concat();
    assert!(
        advice.contains("activeDeadlineSeconds: 3540") && advice.contains("maintenance"),
        "{advice}"
    );
}

#[test]
fn a_promised_start_allows_for_a_window_and_short_work_backfills_up_to_that() {
    let mut world = World::with_nodes(2, "cpu: 1");
    let reopening = world.after(3 * HOUR);
    world
        .maintain("n1", 2 * HOUR, Some(3 * HOUR))
        .pod_with("early", "cpu: 1", &within(HOUR))
        .settle();
    assert_eq!(world.gang("g", 2, "").settle().status("group/g")["promisedStart"], *reopening);
    world.pod("endless", "cpu: 1").pod_with("short", "cpu: 1", &within(HOUR + HOUR / 2));
    assert_eq!(world.settle().running(""), ["early", "short"]);
    assert_eq!(world.wait(3 * HOUR).running(""), ["g-0", "g-1"]);
}

#[test]
fn a_malformed_window_gets_one_event_and_closes_nothing() {
    for window in
        ["tomorrow", "2027-03-01T06:00:00", "2027-03-02T06:00:00Z/2027-03-01T06:00:00Z", "/"]
    {
        let mut world = World::with_nodes(1, "cpu: 1");
        world.announce("n0", window).pod("p", "cpu: 1").settle().label("node/n0", "a: b").settle();
        assert_eq!(
            (world.events("node/n0"), world.node_of("p")),
            (vec!["InvalidAnnotation"], Some("n0"))
        );
    }
}

#[test]
fn work_that_a_window_will_shut_out_does_not_take_an_earmark() {
    let of =
        |queue: &str, seconds| format!("{}, {}", crate::world::in_queue(queue), within(seconds));
    let mut world = World::with_nodes(1, "cpu: 4");
    world.queue("a", "").queue("b", "").queue("high", "priority: 1").maintain("n0", 2 * HOUR, None);
    world.pod_with("blocker", "cpu: 2", &of("a", 5400)).settle();
    world.pod_with("holder", "cpu: 4", &of("a", 600)).settle();
    world.pod_with("long", "cpu: 2", &of("b", 7000)).settle();
    world.pod_with("too-late", "cpu: 4", &of("high", HOUR)).settle();
    assert_eq!(world.running(""), ["blocker"]);
}
