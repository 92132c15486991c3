//! The same DagJob with a pod for each task, and with workers.

use serde_json::Value;

use crate::command::*;

const WORKERS: &str = "workers: {max: 4}";

/// Tasks take 1 s, and pods 3 s to start, on one node of 4 CPUs.
fn report_on(stages: &str) -> Value {
    let container = "{name: main, command: [run], resources: {requests: {cpu: 1}}}";
    let spec = format!("template: {{spec: {{containers: [{container}]}}}}, stages: [{stages}]");
    let job = resource("DagJob", "j", &timed(0, 1), &spec);
    simulate(&[node("n1", 4), job]).with("--pod-startup 3s").report()
}

#[test]
fn workers_pay_for_a_pods_start_only_once() {
    for (workers, seconds) in [("", 40.0), (WORKERS, 13.0)] {
        let report = report_on(&format!("{{name: a, tasks: 40, {workers}}}"));
        assert_figures(&report, &[("durationSeconds", seconds)]);
        assert_figures(&report["total"], &[("submitted", 40.0), ("finished", 40.0)]);
    }
}

#[test]
fn tasks_whose_worker_never_fits_count_as_waiting() {
    for workers in ["", WORKERS] {
        let large = format!("resources: {{requests: {{cpu: 8}}}}, {workers}");
        let report = report_on(&format!(
            "{{name: a, tasks: 10, {large}}}, {{name: b, needs: [{{stage: a}}], {workers}}}"
        ));
        for figures in [&report["total"], &report["queues"]["default"]] {
            assert_figures(figures, &[("submitted", 10.0), ("waiting", 10.0)]);
        }
    }
}
