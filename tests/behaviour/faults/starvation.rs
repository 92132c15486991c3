//! While an endless stream of later work goes on, all earlier work starts.

use std::collections::BTreeMap;
use std::time::Duration;

use berth::engine::{Key, Time};
use berth::sim::fields::label_of;
use berth::translate::objects::Kind;
use serde_json::json;

use super::layout::{BORROWING_QUEUES, NODE_CPU, NodeSpec};
use super::objects::{Objects, Pod, Size};
use super::run::Run;
use super::work::Template;

const TICK: Duration = Duration::from_secs(10);
/// For so many ticks the stream fills the cluster, before the last of the earlier work comes.
const HEAD_START: usize = 3;
/// Earlier work starts more often than this. It is several times the longest run and grace period.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(1200);
/// In a queue with a small limit, each waiting worker takes its turn before later work, and that is slow to play.
const MOST_WORKERS: usize = 30;

/// The stream has the lowest priority and no guarantee, so no earlier work has fewer rights.
pub fn play(run: &mut Run) {
    let streams: Vec<_> = (0..run.rng.usize(1..=2))
        .map(|_| {
            let template = Template::draw(&mut run.rng, &run.layout);
            let size = Size([run.rng.i64(1..=2), 1, run.rng.i64(0..=1)]);
            let queue = BORROWING_QUEUES[run.rng.usize(..3).min(1)];
            Template {
                queue,
                is_high: false,
                size,
                pool: template.pool.filter(|&pool| pool == "gpu"),
                is_shielded: false,
                ..template
            }
        })
        .collect();
    if run.rng.bool() {
        block_a_side_node(run, &streams[0]);
    }
    let of_tasks = Key { namespace: streams[0].namespace.as_str().into(), name: "stream".into() };
    if run.rng.u8(..4) == 0 {
        let workers = run.rng.usize(1..=3 * run.layout.nodes.len()).min(MOST_WORKERS);
        let job = streams[0].stream_of_tasks("stream", workers);
        run.users().submit(&streams[0].namespace, job);
    }
    let (mut earlier, mut last_start) = (BTreeMap::new(), run.now);
    for tick in 0.. {
        feed(run, &streams, tick);
        let now = run.now;
        run.users()
            .finish_work(|pod, start| !is_on_side_node(pod) && has_run_enough(pod, start, now));
        if tick == HEAD_START {
            for index in 0..run.rng.usize(1..=2) {
                let mut template =
                    Template { is_high: false, ..Template::draw(&mut run.rng, &run.layout) };
                template.exclusion = template.exclusion.or(streams[0].exclusion);
                let work =
                    template.pods_or_gang(&format!("earlier{index}"), &mut run.rng, &run.layout);
                run.users().submit(&template.namespace, work);
            }
        }
        run.wait(TICK);
        let (waiting, before) = (waiting(&run.objects), earlier.len());
        match tick {
            ..HEAD_START => continue,
            HEAD_START => earlier = waiting,
            _ => earlier.retain(|uid, _| waiting.contains_key(uid)),
        }
        let Some(first) = earlier.values().find(|key| !is_of_stream_of_tasks(run, key)) else {
            return run.store.delete(Kind::DagJob, &of_tasks, run.now);
        };
        if earlier.len() != before {
            last_start = run.now;
        }
        assert!(run.now < last_start + LONGEST_STANDSTILL, "{} is starved", first.name);
    }
}

/// One pod runs on a node of its own throughout, and another waits for that node.
fn block_a_side_node(run: &mut Run, like: &Template) {
    let first = &run.layout.nodes[0];
    let mut node = NodeSpec { name: "side".into(), pool: "side", ..*first }.object(false);
    node["spec"] = json!({"taints": [{"key": "side", "effect": "NoSchedule"}]});
    run.users().submit("", vec![(Kind::Node, "side".into(), node)]);
    let template = Template {
        queue: "plain",
        size: Size([NODE_CPU, 0, 0]),
        pool: Some("side"),
        exclusion: None,
        deadline: None,
        ..like.clone()
    };
    let mut pod = template.pod();
    pod["spec"]["tolerations"] = json!([{"key": "side", "operator": "Exists"}]);
    run.users().submit(
        &like.namespace,
        ["side0", "side1"].map(|name| (Kind::Pod, name.into(), pod.clone())).into(),
    );
}

fn is_on_side_node(pod: &Pod) -> bool {
    pod.json["spec"]["nodeSelector"]["pool"] == "side"
}

/// Such a pod has its place in line, but need never start while other workers run its job's tasks.
fn is_of_stream_of_tasks(run: &Run, key: &Key) -> bool {
    let pod = run.objects.pods.get(key);
    pod.is_some_and(|pod| label_of(&pod.json, "berth.dev/job") == Some("stream"))
}

/// Pods run for 20 to 50 s, so that they do not all end together.
fn has_run_enough(pod: &Pod, start: Time, now: Time) -> bool {
    let ticks = 2 + pod.uid.bytes().map(u32::from).sum::<u32>() % 4;
    start + TICK * ticks <= now
}

/// Keeps a few pods of each stream waiting.
fn feed(run: &mut Run, streams: &[Template], tick: usize) {
    for (index, template) in streams.iter().enumerate() {
        let stream = format!("stream{index}");
        let waiting = run
            .objects
            .pods
            .values()
            .filter(|pod| pod.node.is_none() && label_of(&pod.json, "stream") == Some(&stream));
        for serial in waiting.count()..run.layout.nodes.len() {
            let mut pod = template.pod();
            pod["metadata"]["labels"]["stream"] = stream.as_str().into();
            run.users().submit(
                &template.namespace,
                vec![(Kind::Pod, format!("{stream}-{tick}-{serial}"), pod)],
            );
        }
    }
}

/// The pods and groups that wait, by UID.
fn waiting(objects: &Objects) -> BTreeMap<String, Key> {
    let pods = objects.pods.iter().filter(|(_, pod)| pod.node.is_none() && !is_on_side_node(pod));
    let groups = objects
        .groups
        .iter()
        .filter(|(_, group)| ["Pending", "Repairing"].contains(&group.phase()));
    let pods = pods.map(|(key, pod)| (pod.uid.clone(), key.clone()));
    pods.chain(groups.map(|(key, group)| (group.uid.clone(), key.clone()))).collect()
}
