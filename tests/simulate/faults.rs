//! Nodes that are down, fail their pods or have maintenance.

use crate::command::{
    assert_figures, assert_says, containers, node, pod, resource, simulate, timed,
};

fn node_with(name: &str, annotation: &str) -> String {
    node(name, 1)
        .replace("metadata: {", &format!("metadata: {{annotations: {{berth.dev/{annotation}}}, "))
}

/// A gang of two that needs 100 minutes.
fn training(checkpoint: &str) -> String {
    let template =
        format!("template: {{spec: {{terminationGracePeriodSeconds: 0, {}}}}}", containers(1));
    let stage = format!("name: w, tasks: 2, gang: {{}}, {template}, {checkpoint}");
    resource("DagJob", "job", &timed(0, 6000), &format!("stages: [{{{stage}}}]"))
}

const CLAIM: &str =
    "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: saves}, spec: {}}";
const EVERY_HALF_HOUR: &str = "checkpoint: {claimName: saves, interval: 30m}";

#[test]
fn a_gang_that_a_node_fails_resumes_elsewhere_from_its_last_checkpoint() {
    // The member fails a minute after the fault begins, and the retry comes a second later.
    for (checkpoint, lost) in [(EVERY_HALF_HOUR, 660.0), ("", 2460.0)] {
        let nodes = [node_with("n1", "failing: 40m/"), node("n2", 1), node("n3", 1)];
        let report =
            simulate(&[&nodes[..], &[CLAIM.into(), training(checkpoint)]].concat()).report();
        assert_figures(&report, &[("durationSeconds", 6001.0 + lost)]);
        assert_figures(
            &report["total"],
            &[("usefulSeconds", 12000.0), ("lostSeconds", 2.0 * lost), ("preemptions", 0.0)],
        );
    }
}

#[test]
fn a_gang_waits_for_a_node_that_is_down_and_the_table_gives_the_loss() {
    let input =
        [node_with("n1", "down: 40m/2h"), node("n2", 1), CLAIM.into(), training(EVERY_HALF_HOUR)];
    assert_figures(&simulate(&input).report(), &[("durationSeconds", 7200.0 + 4200.0)]);
    assert_says(&simulate(&input).ends_with(0).0, "3h 20m was useful");
}

#[test]
fn a_lone_pod_fails_with_its_node() {
    let report =
        simulate(&[node_with("n1", "failing: '0s/1h, 2h/3h'"), pod("p", 1, &timed(7300, 100))])
            .report();
    assert_figures(
        &report["total"],
        &[("failed", 1.0), ("usefulSeconds", 0.0), ("lostSeconds", 60.0)],
    );
}

#[test]
fn work_without_a_deadline_waits_for_the_end_of_maintenance() {
    let report =
        simulate(&[node_with("n1", "maintenance: 1h/2h"), pod("p", 1, &timed(0, 10))]).report();
    assert_figures(&report["total"], &[("maxWaitSeconds", 7200.0)]);
}

#[test]
fn a_period_that_cannot_be_read_is_named() {
    for (annotation, cause) in [
        ("down: 1h", "berth.dev/down: \"1h\" is not a period"),
        ("failing: 2h/1h", "does not end after its start"),
        ("maintenance: soon/", "berth.dev/maintenance"),
    ] {
        assert_says(&simulate(&[node_with("n1", annotation), pod("p", 1, "")]).error(), cause);
    }
}

#[test]
fn a_job_that_would_be_retried_for_ever_is_given_up() {
    let dag_job = training("retriesResetAfter: 30s");
    let template =
        format!("{{spec: {{schedulerName: berth, restartPolicy: Never, {}}}}}", containers(1));
    let job = format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: job, {}}}, spec: {{backoffLimit: 2000000000, template: {template}}}}}",
        timed(0, 6000)
    );
    for work in [dag_job, job] {
        let report =
            simulate(&[node_with("n1", "failing: 0s/"), node_with("n2", "failing: 0s/"), work])
                .report();
        assert_eq!(report["unfinished"][0]["reason"], "NoProgress");
    }
}
