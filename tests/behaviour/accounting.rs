//! The records behind `berth usage`.

use std::time::Duration;

use berth::inspect::{UsageBy, usage};
use berth::sim::fields::key_of;
use berth::translate::kind::Kind;
use serde_json::json;

use crate::shares::running_for;
use crate::why::objects;
use crate::world::World;

const HOME: &str = "berth-system";
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

fn world() -> World {
    let mut world = World::with_nodes(2, "cpu: 16, nvidia.com/gpu: 8");
    world.cluster.settings.scope.namespace = HOME.into();
    world.restart().queue("a", "").queue("b", "");
    world
}

/// Each row's name, with its hours: GPUs used and idle, then CPUs used and idle.
fn hours(world: &World, days: u64, by: UsageBy) -> Vec<(String, [f64; 4])> {
    let view = usage(&objects(world), HOME, Duration::from_secs(days * DAY), by, world.cluster.now);
    let rows = view.rows.into_iter().map(|row| {
        (
            row.name.to_string(),
            [row.hours.gpu, row.hours.idle_gpu, row.hours.cpu, row.hours.idle_cpu],
        )
    });
    rows.collect()
}

#[test]
fn used_and_idle_hours_are_counted_by_queue_and_by_namespace() {
    let mut world = world();
    world.pod_with("lone", "cpu: 500m, nvidia.com/gpu: 2", &running_for(90, "a"));
    world.group("g", "queue: b, maxRuntime: 2h, bundles: [{name: w, count: 2, resources: {cpu: 4, nvidia.com/gpu: 1}}]");
    world.member("m", "cpu: 3, nvidia.com/gpu: 1", "g").wait(5 * HOUR);
    let by_queue = [("a".into(), [3., 0., 0.75, 0.]), ("b".into(), [2., 2., 6., 10.])];
    assert_eq!(hours(&world, 7, UsageBy::Queue), by_queue);
    assert_eq!(hours(&world, 7, UsageBy::Namespace), [("default".into(), [5., 2., 6.75, 10.])]);
}

#[test]
fn days_without_a_change_need_no_write_and_a_restart_loses_nothing() {
    let mut world = world();
    world.pod_in("long", "nvidia.com/gpu: 1", "a").wait(HOUR);
    let writes = world.cluster.writes;
    world.wait(3 * DAY).restart().wait(2 * DAY - HOUR);
    assert_eq!(world.cluster.writes, writes);
    assert_eq!(hours(&world, 7, UsageBy::Queue)[0].1[0], 120.);
    world.succeed("long").wait(DAY);
    assert_eq!(hours(&world, 7, UsageBy::Queue)[0].1[0], 120.);
    // The clock began at 08:00, so this is from yesterday's midnight to 08:00.
    assert_eq!(hours(&world, 1, UsageBy::Queue)[0].1[0], 8.);
}

#[test]
fn work_that_ended_while_berth_was_down_stops_counting() {
    let mut world = world();
    world.pod_in("p", "nvidia.com/gpu: 1", "a").wait(HOUR);
    world.succeed("p").cluster.lose_changes();
    assert_eq!(hours(world.restart().wait(DAY), 7, UsageBy::Queue)[0].1[0], 1.);
}

#[test]
fn ninety_days_are_kept() {
    let mut world = world();
    world.pod_in("always", "cpu: 1", "a");
    for day in 0..100 {
        world.pod_with(&format!("p{day}"), "nvidia.com/gpu: 1", &running_for(60, "a")).wait(DAY);
    }
    assert_eq!(world.cluster.store.list(Kind::Usage).count(), 91);
    assert_eq!(hours(&world, 90, UsageBy::Queue)[0].1, [90., 0., 90. * 24. + 8., 0.]);
}

#[test]
fn a_record_in_a_tenants_namespace_does_not_count() {
    let mut world = world();
    world.pod_in("p", "nvidia.com/gpu: 1", "a").wait(HOUR).succeed("p").settle();
    let mut forged = world.cluster.store.list(Kind::Usage).next().unwrap().clone();
    let text = forged["data"]["usage.json"].as_str().unwrap().replace("3600", "9999");
    json_patch::merge(
        &mut forged,
        &json!({"metadata": {"namespace": "default", "uid": null}, "data": {"usage.json": text}}),
    );
    world.cluster.store.create(Kind::Usage, forged, world.cluster.now);
    world.restart().pod_in("q", "nvidia.com/gpu: 1", "a").wait(HOUR);
    assert_eq!(hours(&world, 7, UsageBy::Queue)[0].1[0], 2.);
}

#[test]
fn the_latest_record_is_made_again_if_it_is_deleted() {
    let mut world = world();
    world.pod_in("p", "nvidia.com/gpu: 1", "a").wait(HOUR);
    let key = key_of(world.cluster.store.list(Kind::Usage).next().unwrap());
    world.cluster.store.remove(Kind::Usage, &key);
    assert_eq!(hours(world.wait(HOUR), 7, UsageBy::Queue)[0].1[0], 2.);
}

#[test]
fn the_records_agree_with_the_simulator_across_restarts() {
    use berth::sim::input::{Assumptions, Inputs, Source};
    let (mut world, mut rng, mut manifests) = (world(), fastrand::Rng::with_seed(1), Vec::new());
    manifests.extend([Kind::Node, Kind::Queue].into_iter().flat_map(|kind| {
        world.cluster.store.list(kind).map(move |own| {
            let mut own = own.clone();
            own["kind"] = kind.name().into();
            own
        })
    }));
    for index in 0..200 {
        let (name, queue) = (format!("p{index}"), ["a", "b"][rng.usize(..2)]);
        let size = format!("cpu: {}, nvidia.com/gpu: {}", rng.u8(1..8), rng.u8(..5));
        world.pod_with(&name, &size, &running_for(rng.u64(1..300), queue));
        let mut pod = world.get(&name).clone();
        json_patch::merge(
            &mut pod,
            &json!({"kind": "Pod", "metadata": {"creationTimestamp": null, "annotations": {"berth.dev/submit-time": format!("{}m", 20 * index)}}}),
        );
        manifests.push(pod);
        world.wait(600);
        if index % 7 == 0 {
            world.restart();
        }
        world.wait(600);
    }
    let source = Source { name: "work".into(), text: itertools::join(manifests, "\n---\n") };
    let mut inputs = Inputs::new(Assumptions::default());
    inputs.add_file(&source).unwrap();
    let history = berth::sim::replay(
        inputs.into_scenario().unwrap(),
        Default::default(),
        Default::default(),
        |_, _| {},
    );
    let report = json!(berth::sim::output::Report::new(&history));
    for (queue, [gpu, _, cpu, _]) in hours(world.wait(3 * DAY), 30, UsageBy::Queue) {
        let row = &report["queues"][&queue];
        for (resource, recorded, capacity) in [("nvidia.com/gpu", gpu, 16.), ("cpu", cpu, 32.)] {
            let share = row["utilisation"][resource].as_f64().unwrap_or_else(|| panic!("{row}"));
            let simulated = share * capacity * report["durationSeconds"].as_f64().unwrap() / 3600.;
            println!("{queue} {resource}: {recorded} and {simulated}");
            assert!(
                (recorded / simulated - 1.).abs() < 0.01,
                "{queue} has {recorded} {resource}, not {simulated}"
            );
        }
    }
}
