//! DagJobs whose graph depends on results, and schedules.

use crate::command::*;

const EXAMPLE: &str = include_str!("../../manifests/pipeline/nightly.yaml");

fn nightly(annotations: &str) -> Simulation {
    let template = format!(
        "  jobTemplate:\n    metadata: {{annotations: {{berth.dev/run-time: 1m, {annotations}}}}}\n"
    );
    simulate(&[node("n1", 1), EXAMPLE.replace("  jobTemplate:\n", &template)])
}

#[test]
fn annotations_give_the_results_that_shape_a_job() {
    let finished = |accuracy: &str| {
        let report = nightly(&format!(
            "berth.dev/result.list: '[1, 2]', berth.dev/result.evaluate: '{accuracy}'"
        ))
        .report();
        assert_eq!(report["unfinished"].as_array().unwrap().len(), 0, "{report:#}");
        report["total"]["finished"].clone()
    };
    assert_eq!([finished("0.95"), finished("0.5")], [7, 6]);
}

#[test]
fn a_missing_or_misplaced_result_is_named() {
    let (report, notes) = nightly("").ends_with(0);
    assert_says(&notes, "give them with the job's annotation berth.dev/result.list");
    assert_says(&report, "is empty");
    assert_says(
        &nightly("berth.dev/result.lists: '[]'").error(),
        "write it as berth.dev/result.STAGE",
    );
}

#[test]
fn a_schedule_starts_runs_for_its_run_time() {
    let hourly = |policy: &str| {
        let job = format!(
            "{{metadata: {{annotations: {{berth.dev/run-time: 90m}}}}, spec: {{template: {{spec: {{{}}}}}, stages: [{{name: a}}]}}}}",
            containers(1)
        );
        let spec = format!("schedule: '@hourly', concurrencyPolicy: {policy}, jobTemplate: {job}");
        simulate(&[node("n1", 2), resource("CronDagJob", "c", &timed(0, 5 * 3600), &spec)]).report()
    };
    assert_figures(&hourly("Allow")["total"], &[("finished", 5.0), ("timedOut", 0.0)]);
    assert_figures(&hourly("Forbid")["total"], &[("finished", 3.0)]);
    assert_figures(&hourly("Replace")["total"], &[("finished", 5.0), ("timedOut", 4.0)]);
}

#[test]
fn a_stages_own_resources_replace_those_of_the_jobs_template() {
    let spec = format!(
        "template: {{spec: {{{}}}}}, stages: [{{name: a, tasks: 2, resources: {{limits: {{cpu: 2}}}}}}]",
        containers(1)
    );
    let report = simulate(&[node("n1", 2), resource("DagJob", "j", &timed(0, 10), &spec)]).report();
    assert_figures(&report, &[("durationSeconds", 20.0)]);
}
