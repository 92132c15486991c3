//! One seed's history: a storm, a calm in which Berth must mend everything, a trial of one of its two
//! promises, and a drain.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use berth::control::{Caller, Outcome, WorkerReply, Write, WriteKey};
use berth::engine::{Time, audit};
use berth::sim::fields::{condition, is_task, items, key_of, uid_of};
use berth::sim::{Change, JobController, Kubelets, Store, Workers, resource_claims, volumes};
use berth::translate::objects::Kind;
use berth::translate::workers::protocol::{Call, End};
use fastrand::Rng;
use itertools::Itertools;
use serde_json::Value;

use super::layout::Layout;
use super::leader::Leader;
use super::nodes::{few_are_suspect, segments_are_together};
use super::objects::{Objects, owning_job};
use super::overbooking::{Account, Surprises, assert_none_grew, overbooked};
use super::users::Users;
use super::weather::{Weather, happens};
use super::workers::Attempts;
use super::{batch_jobs, checks, devices, reclaims, sharing, starvation, workers};

const MOST_ACTIONS_FOR_EACH_NODE: usize = 10;
/// A storm's cost grows with its actions times its leaders, and these keep the largest ones affordable.
const MOST_ACTIONS: usize = 300;
const MOST_LEADERS: usize = 25;
/// As in production: a killed process's writes land within this, and the next lists after it.
const LATE_WRITE_GRACE: Duration = Duration::from_millis(200);
/// Longer than any back-off, any late write and the time that it takes to lose a node.
const CALM: Duration = Duration::from_secs(150);
const PAUSE_AFTER_FAILED_CALL: Duration = Duration::from_millis(500);
const MOST_STEPS_IN_A_WAIT_FOR_EACH_NODE: usize = 5_000;
/// Longer than any back-off of a task.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(900);

pub struct Run {
    pub rng: Rng,
    pub now: Time,
    pub layout: Layout,
    pub store: Store,
    /// What the store holds, as the checker reads it.
    pub objects: Objects,
    pub kubelets: Kubelets,
    workers: Workers,
    attempts: Attempts,
    job_controller: JobController,
    /// The pods that have gone after an eviction, other than tasks and Jobs' pods.
    pub evicted: Vec<Rc<Value>>,
    /// When a lone pod was last evicted, or a group preempted.
    pub last_preemption: Option<Time>,
    /// When a pod was last bound, or a group reserved.
    pub last_start: Option<Time>,
    weather: Weather,
    leader: Leader,
    leaders: usize,
    /// By when they arrive, and then in the order of sending.
    messages: BTreeMap<(Time, usize), Message>,
    sent: usize,
    surprises: Surprises,
    /// What running pods overbooked when the present leader began.
    inherited: BTreeSet<Account>,
    is_replay: bool,
}

enum Message {
    /// With its key, if the present leader waits for the reply.
    Request(Option<WriteKey>, Write),
    Reply(WriteKey, Outcome),
    Call(Caller, Call),
    Order(WorkerReply),
}

impl Run {
    pub fn new(seed: u64, is_replay: bool) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Time(1_800_000_000_000));
        let (weather, layout) = (Weather::draw(&mut rng), Layout::draw(&mut rng));
        Self {
            leader: Leader::new(layout.settings(), |_| now),
            leaders: 1,
            rng,
            now,
            layout,
            store: Store::default(),
            objects: Objects::default(),
            kubelets: Kubelets::default(),
            workers: Workers::default(),
            attempts: Attempts::default(),
            job_controller: JobController::default(),
            evicted: Vec::new(),
            last_preemption: None,
            last_start: None,
            weather,
            messages: BTreeMap::new(),
            sent: 0,
            surprises: Surprises::default(),
            inherited: BTreeSet::new(),
            is_replay,
        }
    }

    pub fn play(mut self) {
        let storm = self.weather;
        self.note(|| format!("{storm:?}"));
        self.users().found_cluster();
        // A late binding is undone by an eviction, which a disruption budget could forbid.
        if !storm.has_late_writes() {
            self.users().add_disruption_budgets();
        }
        self.spread_changes();
        let most = MOST_ACTIONS.min(MOST_ACTIONS_FOR_EACH_NODE * self.layout.nodes.len());
        let most = self.rng.usize(5..=most);
        for serial in 0..self.rng.usize(5..=most) {
            self.observe_surprises();
            self.users().act(serial, &storm);
            let most = self.rng.choice([0, 50, 50, 2000, 2000, 80_000]).unwrap_or_default();
            let pause = Duration::from_millis(self.rng.u64(..=most));
            self.wait(pause);
        }
        self.note(|| "calm".into());
        self.weather = Weather::default();
        self.observe_surprises();
        self.users().mend_nodes();
        sharing::end_holds_and_bumps(&mut self.store);
        self.wait(CALM);
        checks::when_calm(&self.objects, &storm, &self.inherited);
        if self.layout.has_devices {
            devices::when_calm(&self.store);
        }
        assert!(few_are_suspect(&self.leader.control, &self.objects), "too many nodes are suspect");
        self.note(|| "trial".into());
        if self.rng.bool() {
            starvation::play(&mut self)
        } else {
            reclaims::play(&mut self)
        }
        self.note(|| "drain".into());
        self.drain();
        checks::when_drained(&self.store);
        devices::when_drained(&self.store);
        sharing::when_drained(&self.store, self.now);
        let sent = self.sent;
        self.wait(CALM);
        assert_eq!(self.sent, sent, "Berth writes while nothing changes");
    }

    /// Ends all work as it starts, until nothing more does.
    fn drain(&mut self) {
        let (start, mut last_change) = (self.now, self.now);
        while self.now < last_change + LONGEST_STANDSTILL {
            assert!(self.now < start + 100 * LONGEST_STANDSTILL, "work keeps running again");
            self.users().finish_work(|_, _| true);
            let terminating = self.objects.pods.iter().filter(|(_, pod)| pod.is_terminating);
            terminating.for_each(|(key, _)| self.store.remove(Kind::Pod, key));
            if self.store.changes.is_empty()
                && self.workers.next_wake().is_none_or(|time| time > self.now)
            {
                self.advance(CALM / 3);
            } else {
                self.advance(Duration::from_secs(5));
                last_change = self.now;
            }
        }
    }

    pub fn users(&mut self) -> Users<'_> {
        let Self { store, kubelets, workers, objects, layout, rng, now, .. } = self;
        Users { store, kubelets, workers, objects, layout, rng, now: *now }
    }

    fn observe_surprises(&mut self) {
        let nodes = self.layout.nodes.iter().map(|node| node.name.clone());
        self.surprises.observe(&self.objects, nodes, self.now);
    }

    fn note(&self, text: impl FnOnce() -> String) {
        if self.is_replay {
            println!("{:>8} ms  {}", self.now.0 % 100_000_000, text());
        }
    }

    /// Lets time pass, and then audits the engine.
    pub fn wait(&mut self, time: Duration) {
        self.advance(time);
        audit(self.leader.control.engine()).unwrap();
    }

    pub fn advance(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..MOST_STEPS_IN_A_WAIT_FOR_EACH_NODE * self.layout.nodes.len() {
            self.step();
            let message = self.messages.keys().next().map(|first| first.0);
            let wakes = [
                self.leader.next_wake(),
                self.kubelets.next_wake(),
                self.workers.next_wake(),
                self.job_controller.next_wake(),
                message,
            ];
            match wakes.into_iter().flatten().min().filter(|&next| next <= end) {
                Some(next) => self.now = self.now.max(next),
                None => return self.now = end,
            }
        }
        panic!("it never comes to rest");
    }

    fn step(&mut self) {
        self.kubelets.run_due(&mut self.store, self.now);
        while let Some(first) =
            self.messages.first_entry().filter(|first| first.key().0 <= self.now)
        {
            match first.remove() {
                Message::Reply(write_key, outcome) => {
                    self.leader.hear(write_key, outcome, self.now)
                }
                Message::Request(write_key, write) => self.land(write_key, write),
                Message::Call(caller, call) => self.land_call(&caller, call),
                Message::Order(reply) => self.workers.hear(reply, &mut self.store, self.now),
            }
        }
        self.spread_changes();
        self.send_calls();
        let was_caught_up = self.leader.control.is_caught_up();
        self.leader.take_in(&self.store, &self.weather, &mut self.rng, self.now);
        if !was_caught_up && self.leader.control.is_caught_up() {
            self.inherited = overbooked(&self.objects, |own| own.pod.is_some());
        }
        self.leader.control.decide(self.now);
        self.send_orders();
        while let Some((write_key, write)) = self.leader.poll_write(self.now) {
            self.note(|| format!("sends {write_key:?}"));
            checks::when_sent(&write, &mut self.leader.view, self.now);
            self.send(write_key, write);
            if happens(&mut self.rng, self.weather.crash) {
                self.replace_leader(LATE_WRITE_GRACE);
            } else if happens(&mut self.rng, self.weather.deposed) {
                self.surprises.note_deposed_leader(self.now);
                self.replace_leader(Duration::from_secs(30));
            }
        }
    }

    /// A worker may give up on a call that still arrives.
    fn send_calls(&mut self) {
        for uid in self.kubelets.take_failed_tasks() {
            self.workers.end_task(&uid, End::Exited(1), self.now);
        }
        for (caller, call) in self.workers.run_due(&self.store, self.now) {
            self.note(|| format!("{} calls: {call:?}", caller.pod.name));
            let is_given_up = happens(&mut self.rng, self.weather.turned_away);
            if is_given_up {
                self.workers.hang_up(&caller.uid, call.serial, self.now + PAUSE_AFTER_FAILED_CALL);
            }
            if !is_given_up || self.rng.bool() {
                self.post(Duration::ZERO, Message::Call(caller, call));
            }
        }
        let events = self.workers.take_events();
        events
            .iter()
            .filter(|own| own.end.is_none())
            .for_each(|own| self.attempts.when_started(own));
    }

    fn land_call(&mut self, caller: &Caller, call: Call) {
        let serial = call.serial;
        if !self.leader.control.hear_worker(caller, call, Duration::MAX) {
            self.workers.hang_up(&caller.uid, serial, self.now + PAUSE_AFTER_FAILED_CALL);
        }
    }

    fn send_orders(&mut self) {
        for reply in self.leader.control.take_worker_replies() {
            self.note(|| format!("tells {}: {:?}", reply.uid, reply.reply));
            workers::when_ordered(&reply, &self.leader.view.objects, &self.store, self.now);
            match happens(&mut self.rng, self.weather.reply_lost) {
                true => self.workers.hang_up(
                    &reply.uid,
                    reply.serial,
                    self.now + PAUSE_AFTER_FAILED_CALL,
                ),
                false => self.post(Duration::ZERO, Message::Order(reply)),
            }
        }
    }

    fn post(&mut self, after: Duration, message: Message) {
        self.sent += 1;
        let due = self.now + after + self.weather.delay(&mut self.rng);
        self.messages.insert((due, self.sent), message);
    }

    fn send(&mut self, write_key: WriteKey, write: Write) {
        let (Weather { turned_away, reply_lost, repeated, overdue, .. }, at_once) =
            (self.weather, Duration::ZERO);
        let unknown = |why: &str| Message::Reply(write_key.clone(), Outcome::Unknown(why.into()));
        if happens(&mut self.rng, turned_away) {
            // Only a dry run may be believed that an object is invalid.
            let is_dry_run = matches!(write, Write::Create { dry_run: true, .. });
            let refusal =
                if is_dry_run || self.rng.bool() { Outcome::Refused } else { Outcome::Invalid };
            let forbidden = Message::Reply(write_key.clone(), refusal("forbidden".into()));
            let reply = if self.rng.bool() { forbidden } else { unknown("too many requests") };
            self.post(at_once, reply);
        } else if happens(&mut self.rng, reply_lost) {
            self.post(at_once, Message::Request(None, write));
            self.post(at_once, unknown("connection reset"));
        } else if happens(&mut self.rng, overdue) {
            let lateness = Duration::from_millis(self.rng.u64(..20_000));
            self.post(lateness, Message::Request(None, write));
            self.post(at_once, unknown("timed out"));
        } else {
            if happens(&mut self.rng, repeated) {
                self.post(at_once, Message::Request(None, write.clone()));
            }
            self.post(at_once, Message::Request(Some(write_key), write));
        }
    }

    fn land(&mut self, write_key: Option<WriteKey>, write: Write) {
        self.spread_changes();
        let may_book = match &write {
            Write::Status(target, _) => target.kind == Kind::PlacementGroup,
            write => matches!(write, Write::Bind { .. }),
        };
        let before = (may_book && !self.surprises.may_have_late_writes(self.now))
            .then(|| self.surprises.excess(&self.objects, self.now));
        if !self.surprises.may_have_late_writes(self.now) {
            batch_jobs::when_landing(&write, &self.objects);
            if self.layout.has_devices {
                devices::when_landing(&write, &self.store);
            }
        }
        match &write {
            Write::Bind { .. } => self.last_start = Some(self.now),
            Write::Event { event, .. } if event["reason"] == "Reserved" => {
                self.last_start = Some(self.now)
            }
            Write::Event { event, .. }
                if event["reason"] == "Preempted" && event["involvedObject"]["kind"] != "Pod" =>
            {
                self.last_preemption = Some(self.now)
            }
            Write::Evict(pod, _) | Write::DeleteVictim(pod, _)
                if self.objects.pods.get(&pod.key).is_some_and(|pod| pod.group.is_none()) =>
            {
                self.last_preemption = Some(self.now)
            }
            _ => {}
        }
        let outcome = self.store.write(write, self.now);
        self.note(|| format!("lands {write_key:?}: {outcome:?}"));
        write_key.into_iter().for_each(|write_key| {
            self.post(Duration::ZERO, Message::Reply(write_key, outcome.clone()))
        });
        self.spread_changes();
        for (key, group) in self.objects.groups.iter().filter(|_| may_book) {
            assert!(
                segments_are_together(group, &self.objects),
                "a segment of {} is split",
                key.name
            );
        }
        if let Some(before) = before {
            assert_none_grew(&before, &self.surprises.excess(&self.objects, self.now));
        }
    }

    /// Its writes that are on their way are lost, or land within this time.
    fn replace_leader(&mut self, within: Duration) {
        self.note(|| format!("the leader is gone, and its writes land within {within:?}"));
        for ((_, serial), message) in take(&mut self.messages) {
            match message {
                Message::Request(_, write) if happens(&mut self.rng, 800) => {
                    let due = self.now + within.mul_f64(self.rng.f64());
                    self.messages.insert((due, serial), Message::Request(None, write));
                }
                Message::Order(reply) if self.rng.bool() => {
                    self.workers.hear(reply, &mut self.store, self.now)
                }
                _ => {}
            }
        }
        self.workers.hang_up_all(self.now + PAUSE_AFTER_FAILED_CALL);
        self.leaders += 1;
        if self.leaders == MOST_LEADERS {
            (self.weather.crash, self.weather.deposed) = (0, 0);
        }
        self.leader = Leader::new(self.layout.settings(), |_| {
            self.now + LATE_WRITE_GRACE + self.weather.delay(&mut self.rng)
        });
    }

    fn spread_changes(&mut self) {
        loop {
            if self.store.changes.is_empty() {
                self.job_controller.run_due(&mut self.store, self.now);
            }
            if self.store.changes.is_empty() {
                return;
            }
            for change in take(&mut self.store.changes) {
                self.job_controller.observe(&change, self.now);
                self.workers.observe(&change, self.now);
                checks::when_a_job_changes(&change, &self.objects);
                self.note(|| describe(&change));
                self.leader.watch(&change, &self.weather, &mut self.rng, self.now);
                self.objects.apply(&change);
                self.tend_pods(&change);
                resource_claims::tend(&change, &mut self.store, self.now);
                self.collect_garbage(&change);
            }
        }
    }

    fn tend_pods(&mut self, Change { kind, object, is_removal }: &Change) {
        let (key, store) = (key_of(object), &mut self.store);
        match kind {
            Kind::Pod
                if *is_removal
                    && condition(object, "DisruptionTarget").is_some()
                    && !is_task(object)
                    && owning_job(object).is_none() =>
            {
                self.evicted.push(object.clone())
            }
            _ if *is_removal => {}
            &(Kind::CLAIM | Kind::VOLUME) => volumes::tend(*kind, object, store, self.now),
            Kind::Pod => self.kubelets.tend(&key, store, self.now),
            Kind::Node => self.kubelets.tend_all_on(&[key.name].into(), store, self.now),
            _ => {}
        }
    }

    /// The Job controller deletes the pods of a Job that is gone, and Berth its group.
    fn collect_garbage(&mut self, change: &Change) {
        let is_orphan = |store: &Store, object: &Value| {
            items(&object["metadata"]["ownerReferences"]).any(|owner| {
                owner["kind"] == "DagJob"
                    && store.list(Kind::DagJob).all(|job| owner["uid"] != uid_of(job))
            })
        };
        if (change.kind == Kind::DagJob && change.is_removal)
            || is_orphan(&self.store, &change.object)
        {
            for kind in
                [Kind::Pod, Kind::PlacementGroup, Kind::ConfigMap, Kind::Service, Kind::CLAIM]
            {
                let orphans = self.store.list(kind).filter(|object| is_orphan(&self.store, object));
                for key in orphans.map(key_of).collect_vec() {
                    self.store.delete(kind, &key, self.now);
                }
            }
        }
    }
}

fn describe(Change { kind, object, is_removal }: &Change) -> String {
    let name = format!("{} {}", kind.name(), key_of(object).name);
    if *is_removal { format!("{name} is removed") } else { format!("{name} is {object}") }
}
