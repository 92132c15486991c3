//! Runs a scenario from one instant to the next, until nothing more can happen.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cluster::Cluster;
use super::fields::{condition, is_worker, key_of};
use super::input::Scenario;
use super::journal::{Journal, Transition, Work, queue_of};
use super::meter::Meter;
use super::node_faults::NodeFaults;
use super::owners::Owners;
use super::progress::{PodTime, Progress};
use super::store::{Change, Store};
use super::worker_tasks::{WorkerTasks, as_pending_pod};
use crate::api::names::condition::READY;
use crate::control::Settings;
use crate::engine::{Name, Time};
use crate::translate::objects::Kind;

/// Control tries some things again for ever. When nothing else is to come, and this many of its
/// wake-ups in a row have changed nothing, the run is over.
const MOST_FRUITLESS_WAKES: usize = 1000;
/// Enough for control to publish the reason of all that waits.
const TIME_TO_EXPLAIN: Duration = Duration::from_secs(10);

/// What happened in a run.
pub struct History {
    pub(super) start: Time,
    /// When work last came, started or went.
    pub(super) end: Time,
    pub(super) work: Vec<Work>,
    pub(super) meter: Meter,
    pub(super) pod_time: BTreeMap<Name, PodTime>,
    /// What is left at the end, with Berth's reasons for what still waits.
    pub(super) store: Store,
}

impl History {
    /// What is wrong with the queues at the end.
    pub fn queue_flaws(&self) -> impl Iterator<Item = String> {
        self.store.list(Kind::Queue).filter_map(|queue| {
            let ready = condition(queue, READY).filter(|ready| ready["status"] == "False")?;
            Some(format!("queue {}: {}", key_of(queue).name, ready["message"].as_str()?))
        })
    }
}

/// All that follows the changes for the report.
#[derive(Default)]
struct Books {
    journal: Journal,
    meter: Meter,
    progress: Progress,
    worker_tasks: WorkerTasks,
    ended: u64,
}

impl Books {
    /// A worker's pod holds capacity, but only its tasks count as work.
    fn observe(
        &mut self,
        change: &Change,
        store: &mut Store,
        faults: &NodeFaults,
        now: Time,
    ) -> Option<Transition> {
        self.meter.observe(change, now);
        if change.kind == Kind::Pod && is_worker(&change.object) {
            self.meter.follow(queue_of(&change.object, store));
            return None;
        }
        self.count(change, store, faults, now)
    }

    fn count(
        &mut self,
        change: &Change,
        store: &mut Store,
        faults: &NodeFaults,
        now: Time,
    ) -> Option<Transition> {
        let (transition, queue) = self.journal.observe(change, store, now).unzip();
        queue.into_iter().for_each(|queue| self.meter.follow(queue));
        if transition == Some(Transition::Ended) {
            self.ended += 1;
            self.worker_tasks.observe(change, store, now);
        }
        self.progress.observe(change, store, faults, now);
        transition
    }
}

/// `on_progress` hears how many pieces of work have ended, and the virtual time elapsed.
pub fn replay(
    scenario: Scenario,
    settings: Settings,
    pod_startup: Duration,
    mut on_progress: impl FnMut(u64, Duration),
) -> History {
    let start = scenario.start;
    let mut cluster = Cluster::new(Settings { reports: false, ..settings }, start);
    cluster.kubelets.set_startup(pod_startup);
    let mut owners = Owners::new(&scenario.submissions, start);
    let mut faults = NodeFaults::new(&scenario.submissions, start);
    let mut arrivals = scenario.into_arrivals().peekable();
    let (mut books, mut fruitless_wakes) = (Books::default(), 0);
    loop {
        let now = cluster.now;
        owners.release_due(&mut cluster.store, now);
        while let Some(submission) = arrivals.next_if(|next| start + next.after <= now) {
            cluster.store.create(submission.kind, submission.object, now);
        }
        faults.run_due(&mut cluster);
        cluster.step_watched(usize::MAX, |change, store| {
            let transition = books.observe(change, store, &faults, now);
            owners.answer(change, transition, store, now);
        });
        for event in cluster.workers.take_events() {
            for (change, time) in books.worker_tasks.as_changes(&event, &cluster.store) {
                books.count(&change, &mut cluster.store, &faults, time);
            }
        }
        books.meter.read(cluster.control().engine(), now);
        on_progress(books.ended, now.since(start));

        let arrival = arrivals.peek().map(|next| start + next.after);
        let outside =
            [arrival, owners.next_wake(), faults.next_wake(), cluster.next_outside_wake()];
        let outside = outside.into_iter().flatten().min();
        let is_fruitless = outside.is_none() && books.journal.last_change < now;
        fruitless_wakes = if is_fruitless { fruitless_wakes + 1 } else { 0 };
        let own = cluster.control().next_wake();
        // The last time there is stands for never.
        let own = own.filter(|time| time.0 < i64::MAX && fruitless_wakes < MOST_FRUITLESS_WAKES);
        let Some(next) = outside.into_iter().chain(own).min() else { break };
        cluster.now = next;
    }
    let Books { mut journal, meter, progress, .. } = books;
    let end = start.max(journal.last_change).max(meter.last_change);
    for task in cluster.control().tasks_awaiting_workers() {
        journal.observe(&as_pending_pod(&task), &cluster.store, end);
    }
    History {
        start,
        end,
        work: journal.into_work(),
        meter,
        pod_time: progress.by_queue,
        store: with_reasons(cluster),
    }
}

/// Reasons cost more than decisions, so they are worked out once, for what is left.
fn with_reasons(mut cluster: Cluster) -> Store {
    cluster.control.begin_reports(cluster.now);
    cluster.run_until(cluster.now + TIME_TO_EXPLAIN);
    cluster.store
}
