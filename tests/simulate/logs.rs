//! Logs in the Standard Workload Format.

use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;

use crate::command::*;

/// Each job is its submit time, its run time, its size and the time that it asked for.
fn log(header: &str, jobs: &[[f64; 4]]) -> String {
    let lines = (1..).zip(jobs).map(|(number, [submit, run, size, asked])| {
        format!("{number} {submit} 0 {run} {size} -1 -1 {size} {asked} -1 1 1 1 -1 -1 -1 -1 -1\n")
    });
    format!("{header}\n{}", lines.collect::<String>())
}

const TWO_JOBS: [[f64; 4]; 2] = [[1000.0, 10.0, 4.0, 60.0], [1000.0, 30.0, 4.0, 60.0]];

#[test]
fn the_size_comes_from_the_flag_else_max_procs_else_max_nodes() {
    let longest_wait =
        |simulation: Simulation| simulation.report()["total"]["maxWaitSeconds"].clone();
    let both = log("; MaxNodes: 4\n; MaxProcs: 8", &TWO_JOBS);
    assert_eq!(longest_wait(simulate_text(&both)), 0.0);
    assert_eq!(longest_wait(simulate_text(&both).with("--processors 4")), 10.0);
    assert_eq!(longest_wait(simulate_text(log(";MaxNodes: 4\n;MaxProcs: -1", &TWO_JOBS))), 10.0);
    assert_says(&simulate_text(log("", &TWO_JOBS)).error(), "give --processors");
}

#[test]
fn jobs_come_in_order_of_time_and_are_cut_at_the_time_asked() {
    let jobs = [[105.5, 2.25, 1.0, -1.0], [100.0, 50.0, 1.0, 20.0]];
    let report = simulate_text(log("; MaxProcs: 1", &jobs)).report();
    assert_figures(
        &report["total"],
        &[("finished", 2.0), ("timedOut", 1.0), ("maxWaitSeconds", 14.5)],
    );
    assert_figures(&report, &[("durationSeconds", 22.25)]);
}

#[test]
fn a_job_without_a_run_time_or_a_size_is_left_out_and_one_too_large_is_unfinished() {
    let jobs =
        [[0.0, 0.0, 1.0, 9.0], [0.0, 5.0, -1.0, 9.0], [0.0, 5.0, 3.0, 9.0], [1.0, 5.0, 2.0, 9.0]];
    let log = log("; MaxProcs: 2", &jobs);
    assert_says(&simulate_text(&log).notes(), "input: left out 2 jobs");
    let report = simulate_text(&log).report();
    assert_figures(
        &report["total"],
        &[("finished", 1.0), ("waiting", 1.0), ("maxWaitSeconds", 0.0)],
    );
    assert_eq!(report["unfinished"][0]["name"], "job-3-line-4");
}

#[test]
fn the_processors_used_stand_in_for_those_asked() {
    let report =
        simulate_text("; MaxProcs: 4\n1 0 0 5 3 -1 -1 -1 9 -1 1 1 1 -1 -1 -1 -1 -1").report();
    assert_figures(&report["total"]["utilisation"], &[("cpu", 0.75)]);
}

#[test]
fn a_large_machine_has_a_pod_slot_for_each_processor() {
    let report = simulate_text(log("; MaxProcs: 200", &[[0.0, 5.0, 1.0, 9.0]; 200])).report();
    assert_figures(&report["total"], &[("finished", 200.0), ("maxWaitSeconds", 0.0)]);
}

#[test]
fn crlf_tabs_blank_lines_and_latin_1_comments_are_ordinary() {
    let log = log("; MaxProcs: 4", &TWO_JOBS).replace('\n', "\r\n\r\n").replace(' ', "\t");
    let report = simulate_text([b"; Link\xf6ping\r\n", log.as_bytes()].concat()).report();
    assert_figures(&report["total"], &[("finished", 2.0), ("maxWaitSeconds", 10.0)]);
}

#[test]
fn a_bad_line_is_named() {
    let log = log("; MaxProcs: 4", &TWO_JOBS);
    let error = |text: String| simulate_text(text).error();
    assert_says(
        &error(log.replace(" 30 ", " NaN ")),
        "input, line 3: field 4 (run time): \"NaN\" is not",
    );
    assert_says(
        &error(log.replace(" 30 ", " 1e30 ")),
        "line 3: field 4 (run time): 1e30 s is over",
    );
    assert_says(&error(log + "3 1001 0 5"), "line 4: a job has 18 fields");
}

#[test]
fn a_log_whose_lines_cannot_be_told_apart_is_refused() {
    let text = log("; MaxProcs: 8", &TWO_JOBS).replace('\n', "\r");
    assert_says(&simulate_text(text).error(), "it has no jobs");
}

#[test]
fn a_gzipped_log_gives_the_same_report_and_a_cut_one_is_refused() {
    let (text, mut packed) = (log("; MaxProcs: 4", &TWO_JOBS), Vec::new());
    GzEncoder::new(text.as_bytes(), Compression::fast()).read_to_end(&mut packed).unwrap();
    let unpacking = |bytes| simulate_text("").file("log.swf.gz", bytes);
    assert_eq!(unpacking(&packed[..]).report(), simulate_text(&text).report());
    assert_says(&unpacking(&packed[..packed.len() - 9]).error(), "cannot read log.swf.gz");
}

#[test]
fn users_and_groups_become_users_and_queues_on_request() {
    let job = |user: i32, group: i32| {
        format!("1 0 0 10 1 -1 -1 1 60 -1 1 {user} {group} -1 -1 -1 -1 -1\n")
    };
    let text =
        format!("; MaxProcs: 8\n{}", [job(1, 7), job(1, 7), job(2, 7), job(-1, -1)].concat());
    let limit = "{apiVersion: berth.dev/v1alpha1, kind: Queue, metadata: {name: group-7}, spec: {perUser: {limit: {cpu: 1}}}}";
    let report = simulate_text(&text).file("queue.yaml", limit).with("--users-and-groups").report();
    assert_figures(&report["queues"]["default"], &[("finished", 1.0)]);
    assert_figures(&report["queues"]["group-7"], &[("finished", 3.0), ("maxWaitSeconds", 10.0)]);
    assert_figures(&report["total"], &[("meanWaitSeconds", 2.5)]);
    assert_eq!(simulate_text(&text).report()["queues"].as_object().unwrap().len(), 1);
    assert_says(&simulate(&[node("n1", 1)]).with("--users-and-groups").error(), "is for a job log");
}
