//! The output of `kubectl get`, with work that is already under way.

use serde_json::{Value, json};

use crate::command::*;

fn list(items: &[Value]) -> Simulation {
    simulate_text(json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
}

fn listed_node(name: &str) -> Value {
    json!({"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"cpu": "1"}}})
}

/// It runs for 100 s, and was created at this second of a minute.
fn listed_pod(name: &str, second: u32) -> Value {
    json!({
        "kind": "Pod",
        "metadata": {
            "name": name,
            "creationTimestamp": format!("2026-01-01T00:00:{second:02}Z"),
            "annotations": {"berth.dev/run-time": "100s"},
        },
        "spec": {"schedulerName": "berth", "containers": [{"resources": {"requests": {"cpu": "1"}}}]},
    })
}

fn running_on(node: &str, mut pod: Value) -> Value {
    pod["spec"]["nodeName"] = json!(node);
    pod["status"] = json!({"phase": "Running", "startTime": pod["metadata"]["creationTimestamp"]});
    pod
}

#[test]
fn a_folder_stands_for_the_manifests_in_it() {
    let simulation = list(&[listed_node("n1")]).with(".");
    let write = |name, text| std::fs::write(simulation.folder.path().join(name), text).unwrap();
    write("pod.json", listed_pod("only", 0).to_string());
    write("notes.txt", "no manifest".to_owned());
    assert_figures(&simulation.report()["total"], &[("finished", 1.0)]);
}

#[test]
fn a_running_pod_has_only_the_rest_of_its_run_time_and_an_ended_one_is_not_counted() {
    let mut ended = running_on("n1", listed_pod("ended", 0));
    ended["status"]["phase"] = json!("Succeeded");
    let running = running_on("n1", listed_pod("running", 0));
    let report = list(&[listed_pod("waiting", 30), running, ended, listed_node("n1")]).report();
    assert_figures(&report["total"], &[("finished", 2.0), ("meanWaitSeconds", 70.0)]);
}

#[test]
fn another_schedulers_running_pod_takes_room_and_is_not_counted() {
    let mut foreign = running_on("n1", listed_pod("web", 0));
    foreign["spec"]["schedulerName"] = json!("default-scheduler");
    let report = list(&[listed_node("n1"), foreign, listed_pod("waiting", 0)]).report();
    assert_figures(&report["total"], &[("submitted", 1.0), ("maxWaitSeconds", 100.0)]);
}

/// A group that needs both nodes and holds one, with the member that runs there.
fn half_a_gang(name: &str, node: &str, second: u32) -> [Value; 2] {
    let mut member = running_on(node, listed_pod(&format!("{name}-0"), second));
    let time = member["metadata"]["creationTimestamp"].clone();
    let record = json!({"queue": "default", "group": {"name": name, "uid": name}, "bundle": {"name": "w", "index": 0}});
    member["metadata"]["labels"] = json!({"berth.dev/group": name});
    member["metadata"]["annotations"]["berth.dev/binding"] = json!(record.to_string());
    let group = json!({
        "kind": "PlacementGroup",
        "metadata": {"name": name, "uid": name, "creationTimestamp": time},
        "spec": {"bundles": [{"name": "w", "count": 2, "resources": {"cpu": "1"}}]},
        "status": {
            "phase": "Repairing",
            "queue": "default",
            "reservedAt": time,
            "placements": [{"bundle": "w", "node": node, "indexes": "0"}],
        },
    });
    [group, member]
}

#[test]
fn an_evicted_pod_is_submitted_again_and_counted_as_a_preemption() {
    let nodes = ["n1", "n2"].map(listed_node);
    let report =
        list(&[nodes, half_a_gang("early", "n1", 0), half_a_gang("late", "n2", 10)].concat())
            .report();
    assert_figures(
        &report["total"],
        &[("finished", 2.0), ("preemptions", 1.0), ("maxWaitSeconds", 90.0)],
    );
    assert_figures(&report, &[("durationSeconds", 190.0)]);
}
