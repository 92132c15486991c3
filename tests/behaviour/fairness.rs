//! Random queue trees and workloads, judged second by second from the stored objects.

use std::collections::BTreeMap;

use berth::engine::Time;
use berth::translate::objects::{Kind, parse_time};
use itertools::Itertools;
use proptest::option;
use proptest::prelude::*;

use crate::properties::seeded;
use crate::world::World;

const NODES: usize = 3;
const NODE_CPU: u32 = 4;
const LAST_ARRIVAL: u32 = 60;
const GRACE: u32 = 5;
/// Each with its parent. The first two are the parents.
const QUEUES: [(&str, &str); 6] =
    [("ab", ""), ("cc", ""), ("a", "ab"), ("b", "ab"), ("c", "cc"), ("d", "")];

#[derive(Clone, Debug)]
struct Queue {
    is_under_parent: bool,
    weight: u32,
    priority: u32,
    guaranteed: Option<u32>,
    limit: Option<u32>,
}

/// No larger than the least limit, so all of it is feasible.
#[derive(Clone, Debug)]
struct Work {
    arrival: u32,
    queue: usize,
    priority: u32,
    /// Of a gang, in 1-CPU members.
    cpu: u32,
    is_gang: bool,
    seconds: u32,
    has_deadline: bool,
}

/// Without rights, nothing has a priority or a guarantee.
fn scenario(rights: bool) -> impl Strategy<Value = (Vec<Queue>, Vec<Work>)> {
    let levels = if rights { 3u32 } else { 1 };
    let queue =
        (any::<bool>(), 1..4u32, 0..levels, option::of(0..6u32), option::weighted(0.3, 6..10u32));
    let queue =
        queue.prop_map(move |(is_under_parent, weight, priority, guaranteed, limit)| Queue {
            is_under_parent,
            weight,
            priority,
            guaranteed: guaranteed.filter(|_| rights),
            limit,
        });
    let work = (0..LAST_ARRIVAL, 2..6usize, 0..levels, 1..7u32, any::<bool>(), 5..40u32, 0..8u32);
    let work = work.prop_map(|(arrival, queue, priority, cpu, is_gang, seconds, luck)| Work {
        arrival,
        queue,
        priority,
        cpu: if is_gang { cpu } else { cpu.min(NODE_CPU) },
        is_gang,
        seconds,
        has_deadline: luck > 0,
    });
    (prop::collection::vec(queue, QUEUES.len()), prop::collection::vec(work, 1..25))
}

/// Two queues with small work that is guaranteed, and large work that has the higher priority.
fn rivalry() -> impl Strategy<Value = (Vec<Queue>, Vec<Work>)> {
    scenario(true).prop_map(|(mut queues, mut work)| {
        for queue in &mut queues {
            (queue.guaranteed, queue.limit) = (Some(6), None);
        }
        for work in &mut work {
            (work.queue, work.is_gang) = (2 + work.queue % 2, true);
            work.cpu += 3 * work.priority;
        }
        (queues, work)
    })
}

/// Plays the owners of the work, which submit it again when it has been evicted.
struct Run {
    world: World,
    work: Vec<Work>,
    /// Whether work runs for ever.
    is_endless: bool,
    second: u32,
    /// By name.
    live: BTreeMap<String, usize>,
    submissions: Vec<u32>,
    starts: BTreeMap<String, Time>,
    promises: Vec<(String, Time)>,
    /// Each with its preemptor.
    evictions: Vec<(Time, String)>,
}

impl Run {
    fn new((queues, work): (Vec<Queue>, Vec<Work>), is_endless: bool) -> Self {
        let mut world = World::with_nodes(NODES, &format!("cpu: {NODE_CPU}"));
        for ((name, parent), queue) in QUEUES.iter().zip(queues) {
            let Queue { weight, priority, .. } = queue;
            let [guaranteed, limit] = [queue.guaranteed, queue.limit]
                .map(|cpu| cpu.map(|cpu| format!("cpu: {cpu}")).unwrap_or_default());
            let quotas = format!("[{{guaranteed: {{{guaranteed}}}, limit: {{{limit}}}}}]");
            let parent = if queue.is_under_parent && !parent.is_empty() { parent } else { "null" };
            let spec = format!("weight: {weight}, priority: {priority}, quotas: {quotas}");
            world.queue(name, &format!("{spec}, parent: {parent}"));
        }
        (0..3).for_each(|level| _ = world.class(&format!("p{level}"), level));
        let (live, submissions, starts, promises, evictions) = Default::default();
        Self { world, work, is_endless, second: 0, live, submissions, starts, promises, evictions }
    }

    fn submit(&mut self, index: usize) {
        let Work { queue, priority, cpu, is_gang, seconds, has_deadline, .. } = self.work[index];
        let (name, queue) = (format!("w{index}x{}x", self.submissions.len()), QUEUES[queue].0);
        let has_deadline = has_deadline && !self.is_endless;
        let bound = |text: String| if has_deadline { text } else { String::new() };
        let run_time = if self.is_endless { 1_000_000 } else { seconds };
        let rest = |label: String, deadline: String| {
            format!(
                "metadata: {{labels: {{{label}}}, annotations: {{berth.dev/run-time: {run_time}s}}}}, \
                 spec: {{priorityClassName: p{priority}, terminationGracePeriodSeconds: {GRACE}, {deadline}}}"
            )
        };
        if is_gang {
            let bundles = format!("bundles: [{{name: b, count: {cpu}, resources: {{cpu: 1}}}}]");
            let limit = bound(format!("maxRuntime: {}s", seconds + 3));
            let spec =
                format!("queue: {queue}, priorityClassName: p{priority}, {bundles}, {limit}");
            let member = rest(format!("berth.dev/group: {name}"), String::new());
            self.world.group(&name, &spec).pods(&name, cpu as usize, "cpu: 1", &member);
        } else {
            let deadline = bound(format!("activeDeadlineSeconds: {}", seconds + 3));
            let rest = rest(format!("berth.dev/queue: {queue}"), deadline);
            self.world.pod_with(&name, &format!("cpu: {cpu}"), &rest);
        }
        self.submissions.push(self.second);
        self.live.insert(name, index);
    }

    fn tick(&mut self) {
        let second = self.second;
        for index in self.work.iter().positions(|work| work.arrival == second).collect_vec() {
            self.submit(index);
        }
        let now = self.world.cluster.now;
        self.world.wait(0);
        for (name, index) in self.live.clone() {
            let first = if self.work[index].is_gang { format!("{name}0") } else { name.clone() };
            if self.world.node_of(&first).is_some() {
                self.starts.entry(name.clone()).or_insert(now);
            }
            let is_evicted = self.world.get(&first).is_null();
            if is_evicted || self.world.phase(&first) == "Succeeded" {
                self.world.delete(&format!("group/{name}"));
                self.live.remove(&name);
            }
            if is_evicted {
                self.submit(index);
            }
        }
        self.world.wait(0);
        self.note_promises_and_evictions(now);
        self.world.cluster.run_until(Time(now.0 + 999));
        self.world.cluster.now = Time(now.0 + 1000);
        self.second += 1;
    }

    fn note_promises_and_evictions(&mut self, now: Time) {
        let store = &self.world.cluster.store;
        let queues = store.list(Kind::Queue);
        let earmarks = queues.filter_map(|queue| queue["status"]["earmarks"].as_array()).flatten();
        self.promises.extend(earmarks.filter_map(|earmark| {
            let mut work = store.list(Kind::Pod).chain(store.list(Kind::PlacementGroup));
            let work = work.find(|work| work["metadata"]["uid"] == earmark["uid"])?;
            Some((
                work["metadata"]["name"].as_str()?.into(),
                parse_time(earmark["promisedStart"].as_str()?)?,
            ))
        }));
        let told = self.world.told("Preempted").into_iter().skip(self.evictions.len());
        let preemptors = told.map(|(_, message)| message.split(' ').nth(3).unwrap().to_owned());
        self.evictions.extend(preemptors.map(|preemptor| (now, preemptor)));
    }

    fn until_done(mut self) -> Self {
        while self.second < LAST_ARRIVAL || !self.live.is_empty() {
            assert!(self.second < 3000, "{:?} never finished", self.live.keys());
            self.tick();
        }
        self
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn all_feasible_work_finishes_and_every_eviction_leads_to_a_start(scenario in scenario(true)) {
        let run = Run::new(scenario, false).until_done();
        let origin = run.world.cluster.now.0 - i64::from(run.second) * 1000;
        for (time, preemptor) in &run.evictions {
            let due = time.0 + i64::from(GRACE + 1) * 1000;
            let has_started = run.starts.get(preemptor).is_some_and(|start| start.0 <= due);
            // What displaces a preemptor arrives, or gets its right, while the victims leave.
            let is_in_time = |at: i64| (time.0..=due).contains(&at);
            let has_rival = run.submissions.iter().any(|&second| is_in_time(origin + i64::from(second) * 1000));
            let is_displaced = has_rival && run.starts.values().any(|start| (time.0..=due + i64::from(GRACE) * 1000).contains(&start.0));
            prop_assert!(has_started || is_displaced, "{preemptor} evicted in vain at {time}");
        }
    }

    #[test]
    fn among_equals_a_promised_start_is_kept(scenario in scenario(false)) {
        let run = Run::new(scenario, false).until_done();
        prop_assert!(run.evictions.is_empty());
        for (name, promised) in &run.promises {
            prop_assert!(run.starts[name] <= *promised, "{name} was promised {promised}, and started {}", run.starts[name]);
        }
    }

    #[test]
    fn once_arrivals_stop_evictions_stop(scenario in prop_oneof![scenario(true), rivalry()]) {
        let mut run = Run::new(scenario, true);
        (0..LAST_ARRIVAL + 100).for_each(|_| run.tick());
        let evictions = run.evictions.len();
        (0..50).for_each(|_| run.tick());
        prop_assert_eq!(&run.evictions[evictions..], []);
    }
}
