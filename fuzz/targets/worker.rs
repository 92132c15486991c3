//! Whatever a worker says, to the leader that gave it its task or to the next, the books stay right and
//! another job succeeds. The same text goes through the worker's own parsers.
#![no_main]

use std::time::Duration;

use berth::control::{Caller, Settings};
use berth::engine::Time;
use berth::sim::Cluster;
use berth::sim::fields::{is_worker, key_of, phase_of, uid_of};
use berth::translate::kind::Kind;
use berth::translate::workers::protocol::Call;
use berth::worker::{log, variables};
use serde_json::{Value, json};

fn job(name: &str, run_time: &str) -> Value {
    let template = json!({
        "metadata": {"annotations": {"berth.dev/run-time": run_time}},
        "spec": {"containers": [{"name": "main", "command": ["run"]}]},
    });
    let stages = json!([
        {"name": "a", "tasks": 2, "workers": {"max": 1}},
        {"name": "b", "workers": {"max": 1}, "tasksFrom": {"stage": "a"}},
    ]);
    let stages = if name == "own" { stages } else { json!([stages[0]]) };
    json!({"metadata": {"name": name, "namespace": "default", "uid": name}, "spec": {"template": template, "stages": stages}})
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert_eq!(variables::expand(&text.replace('$', "$$"), |_| Some("x".into())), text);
    variables::expand(text, |name| Some(name.into()));
    let mut reader = log::Reader::new("w");
    text.lines().for_each(|line| drop(reader.read(line)));

    let Ok((restarts, calls)) = serde_json::from_str::<(bool, Vec<Call>)>(text) else { return };
    let mut cluster = Cluster::new(Settings::default(), Time(0));
    for (kind, object) in [
        (Kind::Namespace, json!({"metadata": {"name": "default"}})),
        (Kind::Node, json!({"metadata": {"name": "n"}, "status": {"allocatable": {"pods": 9}}})),
        (Kind::DagJob, job("own", "1h")),
        (Kind::DagJob, job("plain", "1s")),
    ] {
        cluster.store.create(kind, object, cluster.now);
    }
    cluster.run_until(cluster.now + Duration::from_secs(1));
    if restarts {
        cluster.restart();
    }
    let pod = cluster.store.list(Kind::Pod).find(|pod| is_worker(pod)).unwrap();
    let caller = Caller { pod: key_of(pod), uid: uid_of(pod).into() };
    calls.into_iter().for_each(|call| _ = cluster.call_as(&caller, call));
    cluster.run_until(cluster.now + Duration::from_secs(5));
    berth::engine::audit(cluster.control().engine()).unwrap();
    assert_eq!(cluster.store.list(Kind::DagJob).last().map(phase_of), Some("Succeeded"));
});
