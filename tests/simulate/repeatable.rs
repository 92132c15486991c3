//! Hash keys and addresses differ from one process to the next, and decisions must not.

use fastrand::Rng;

use crate::command::*;

#[test]
fn processes_give_one_report_when_a_deep_guarantee_is_reclaimed() {
    let guarantee = "quotas: [{guaranteed: {cpu: 88}}]";
    let in_queue = |queue, times| format!("labels: {{berth.dev/queue: {queue}}}, {times}");
    let mut input = vec![
        resource("Queue", "borrower", "", ""),
        resource("Queue", "org", "", guarantee),
        resource("Queue", "team", "", &format!("parent: org, {guarantee}")),
        resource("Queue", "owner", "", &format!("parent: team, {guarantee}")),
    ];
    for index in 0..40 {
        input.push(node(&format!("n{index}"), 4));
        input.push(pod(&format!("b{index}"), 4, &in_queue("borrower", timed(0, 5000))));
    }
    let mut rng = Rng::with_seed(1);
    for index in 0..88 {
        input.push(pod(&format!("o{index}"), 1, &in_queue("owner", timed(10, rng.u32(100..3000)))));
    }
    let first = simulate(&input).report();
    assert_figures(&first["total"], &[("preemptions", 22.0)]);
    for _ in 0..3 {
        assert_eq!(simulate(&input).report(), first);
    }
}
