//! Workflows in WfFormat.

use serde_json::{Value, json};

use crate::command::{assert_figures, assert_says, node, simulate_text};

/// In the order of the file it takes 12 s on two cores, and by the longest path 11 s.
fn workflow() -> Value {
    let tasks = json!([{"id": "short_1"}, {"id": "SHORT 1"}, {"id": "head", "children": ["tail"]}, {"id": "tail", "parents": ["head"]}]);
    let runs = [("short_1", 1.0), ("SHORT 1", 1.0), ("head", 0.5), ("tail", 10.5)];
    let runs = runs.map(|(id, seconds)| json!({"id": id, "runtimeInSeconds": seconds}));
    let execution = json!({"tasks": runs, "machines": [{"cpu": {"coreCount": 2.0}}]});
    json!({"name": "Demo", "schemaVersion": "1.5", "workflow": {"specification": {"tasks": tasks}, "execution": execution}})
}

#[test]
fn a_workflow_runs_by_its_longest_path_on_the_cores_that_it_records() {
    let report = simulate_text(workflow().to_string()).report();
    assert_figures(&report, &[("durationSeconds", 11.0)]);
    assert_figures(&report["total"], &[("finished", 4.0)]);
}

#[test]
fn processors_or_nodes_replace_its_machines() {
    let run = || simulate_text(workflow().to_string());
    for one_core in [run().with("--processors 1"), run().file("nodes", node("n1", 1))] {
        assert_figures(&one_core.report(), &[("durationSeconds", 13.0)]);
    }
}

#[test]
fn a_wrong_workflow_is_refused_with_the_field() {
    for (pointer, value, cause) in [
        (
            "/specification/tasks/3/parents/0",
            json!("ghost"),
            r#"tasks[3].parents: no task has the id "ghost""#,
        ),
        ("/specification/tasks/3/parents/0", json!("tail"), "form a cycle"),
        ("/specification/tasks/0/id", json!("head"), "two tasks have the id"),
        ("/execution/tasks/0/id", json!("other"), "has no run of"),
        ("/execution/tasks/0/runtimeInSeconds", json!(-1), "runtimeInSeconds: it must be from 0"),
        ("/execution/machines", json!([]), "give --processors"),
        ("", json!({"tasks": []}), "Berth reads WfFormat 1.5"),
    ] {
        let mut file = workflow();
        *file["workflow"].pointer_mut(pointer).unwrap() = value;
        assert_says(&simulate_text(file.to_string()).error(), cause);
    }
}
