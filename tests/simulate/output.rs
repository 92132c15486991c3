//! The table, the SVG, and where they go.

use std::{fs, io};

use itertools::Itertools;

use crate::command::*;

fn two_pods_in(queue: &str) -> Simulation {
    let metadata = format!("labels: {{berth.dev/queue: {queue}}}, {}", timed(0, 90));
    simulate(&[
        node("n1", 2),
        resource("Queue", queue, "", ""),
        pod("a", 2, &metadata),
        pod("b", 1, &metadata),
    ])
}

fn svg_of(simulation: &Simulation) -> String {
    fs::read_to_string(simulation.folder.path().join("chart.svg")).unwrap()
}

#[test]
fn the_table_has_a_row_for_each_queue_and_a_pipe_gets_no_progress() {
    let (table, progress) = two_pods_in("team").ends_with(0);
    let rows = table.lines().map(|line| line.split_whitespace().join(" ")).collect_vec();
    assert_eq!(
        rows[1..],
        [
            "team 2 0 45s 1m 30s 1m 30s 0 75.0%",
            "TOTAL 2 0 45s 1m 30s 1m 30s 0 75.0%",
            "",
            "Simulated 3m."
        ]
    );
    assert_eq!(progress, "");
}

#[test]
fn pods_that_wait_for_one_reason_share_a_line() {
    let (table, _) = simulate(&[node("n1", 1), pod("a", 2, ""), pod("b", 2, "")]).ends_with(0);
    assert_says(&table, "Cannot finish:\n  Pod default/a and 1 more: ");
}

#[test]
fn the_svg_shows_usage_and_backlog() {
    let simulation = two_pods_in("team").with("--svg chart.svg");
    simulation.ends_with(0);
    let svg = svg_of(&simulation);
    let (usage, backlog) = svg.split_once("Backlog").unwrap();
    // Halfway along, usage falls from all to half, and the backlog from one of four to none.
    assert_says(usage, "400,0.0 400,75.0");
    assert_says(backlog, "400,112.5 400,150.0");
}

#[test]
fn a_name_stays_text_in_the_terminal_and_in_the_svg() {
    let simulation = two_pods_in(r#""<script>&\e[2J""#).with("--svg chart.svg");
    assert_says(&simulation.ends_with(0).0, r"<script>&\u{1b}[2J");
    let svg = svg_of(&simulation);
    assert_says(&svg, r"&lt;script&gt;&amp;\u{1b}[2J");
    assert!(!svg.contains("<script>") && !svg.contains('\u{1b}'));
}

#[test]
fn a_closed_pipe_is_no_error_and_the_svg_is_still_written() {
    let simulation = two_pods_in("team").file("other", "kind: Service").with("--svg chart.svg");
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let status = simulation.command().stdout(writer.try_clone().unwrap()).stderr(writer).status();
    assert!(status.unwrap().success());
    assert_says(&svg_of(&simulation), "</svg>");
}

#[test]
fn the_trace_log_shows_each_attempt_and_its_outcome() {
    let simulation = two_pods_in("team");
    let output = simulation.command().env("BERTH_LOG", "berth=trace").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    let outcomes = |pod: &str| {
        let attempts = log.lines().filter(|line| line.contains(pod));
        attempts.filter_map(|line| line.split("outcome=").nth(1)).dedup().join(" ")
    };
    assert_eq!(outcomes("default/a"), r#""start""#, "{log}");
    assert_eq!(outcomes("default/b"), r#""earmark" "start""#, "{log}");
}
