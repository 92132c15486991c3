//! The whole operator, without I/O: events go in through [`Control::handle`], and writes come out of
//! [`Control::poll_write`]. The caller brings the time.

mod accounting;
mod advice;
mod bindings;
mod devices;
mod earmarks;
mod events;
mod evictions;
mod extension;
mod failures;
mod fair_queue;
mod gangs;
mod groups;
mod guard;
mod handover;
mod jobs;
mod kept_nodes;
mod metrics;
mod nodes;
mod outbox;
mod pending_allowance;
mod pods;
mod queries;
mod queues;
mod reasons;
mod refusals;
mod removals;
mod schedules;
mod settings;
mod status;
mod trouble;
mod unknown_outcome;
mod volumes;
mod write;
mod write_pools;

use std::collections::BTreeMap;
use std::time::Duration;

use accounting::{Accounting, conclude_usage_write};
use advice::Advising;
use devices::Devices;
use events::Events;
use extension::ForeignPods;
pub use extension::{BindResult, FilterResult};
pub use failures::Suspicion;
use failures::{FailureLog, Suspects};
use gangs::Gangs;
use groups::GroupEntry;
use guard::Guard;
use jobs::Jobs;
pub use jobs::{Caller, WaitingTask, WorkerReply};
use kept_nodes::KeptNodes;
pub use metrics::Metrics;
use nodes::Nodes;
pub use nodes::Outage;
pub use outbox::WriteKey;
use outbox::{Delay, Next, Outbox};
use pods::PodEntry;
use reasons::Reasons;
use rustc_hash::{FxHashMap, FxHashSet};
use schedules::Schedules;
pub use settings::{Settings, SharedSettings};
use status::StatusSlot;
use volumes::Volumes;
pub use write::{Outcome, Reply, Target, Write};

use crate::api::QueueStatus;
use crate::engine::{
    Decision, Engine, FilterFailure, GroupId, JobId, JobSettings, Key, Name, PodId, PriorityFacts,
    Reason, Removal, Shapes, Text, Time, filter_failures,
};
use crate::translate::batch_job::Admission;
use crate::translate::devices::placeholder::BundleSite;
use crate::translate::objects::{Kind, Meta, Object, job_key};
use crate::translate::{budget, resource_quota, work_settings};

#[derive(Debug)]
pub enum Event {
    /// A fresh list begins. What it does not bring has been deleted.
    ListStarted(Kind),
    ListEnded(Kind),
    Applied(Object),
    Deleted(Kind, Key),
    Wrote(WriteKey, Reply),
}

#[derive(Default)]
pub struct Control {
    settings: Settings,
    engine: Engine,
    shapes: Shapes,
    /// Every object that exists, with a number that rises in order of arrival.
    known: FxHashMap<(Kind, Key), Known>,
    arrivals: u64,
    /// For each list under way, the known objects that it has not brought yet.
    unlisted: BTreeMap<Kind, FxHashSet<Key>>,
    listed: FxHashSet<Kind>,
    nodes: Nodes,
    kept_nodes: KeptNodes,
    failures: FailureLog,
    suspects: Suspects,
    queues: FxHashMap<Name, StatusSlot<QueueStatus>>,
    pods: FxHashMap<PodId, PodEntry>,
    groups: FxHashMap<GroupId, GroupEntry>,
    gangs: Gangs,
    /// The dry runs in flight, each with what it is of. The Job may change before the answer comes.
    dry_runs: FxHashMap<Text, Admission>,
    foreign_pods: ForeignPods,
    guard: Guard,
    volumes: Volumes,
    devices: Devices,
    /// The removals in flight, each with the pod's queue. The pod may be gone before the answer
    /// comes.
    removals: FxHashMap<PodId, (Target, Removal, Option<Name>)>,
    jobs: Jobs,
    schedules: Schedules,
    accounting: Accounting,
    reasons: Reasons,
    advising: Advising,
    events: Events,
    outbox: Outbox,
}

struct Known {
    uid: Text,
    id: u64,
}

impl Control {
    pub fn new(settings: Settings) -> Self {
        Self {
            engine: Engine::new(
                Name::from(&settings.rack_label),
                settings.max_preemption_grace,
                settings.usage_half_life,
            ),
            settings,
            ..Self::default()
        }
    }

    /// Whether every watched kind has been listed once. Until then Berth decides nothing.
    pub fn is_caught_up(&self) -> bool {
        self.listed.len() == Kind::WATCHED.len()
    }

    /// Whether a node has the guard's taint, or is about to.
    pub fn is_handing_over(&self) -> bool {
        self.guard.has_handovers()
    }

    /// Turns on [`Settings::reports`] in a `Control` that started without them.
    pub fn begin_reports(&mut self, now: Time) {
        self.settings.reports = true;
        self.jobs.wake_all();
        self.reasons.note_change(now);
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// See [`filter_failures`].
    pub fn filter_failures(
        &mut self,
        pod: Key,
    ) -> Result<Vec<(Name, Vec<FilterFailure>)>, Box<Reason>> {
        let id = self.known.get(&(Kind::Pod, pod)).map(|known| PodId(known.id));
        self.engine.refresh_profiles();
        id.map_or(Ok(Vec::new()), |id| filter_failures(self.engine.cluster(), id))
    }

    pub fn handle(&mut self, event: Event, now: Time) {
        match event {
            Event::ListStarted(kind) => {
                let keys = self.known.keys().filter(|(known, _)| *known == kind);
                self.unlisted.insert(kind, keys.map(|(_, key)| key.clone()).collect());
            }
            Event::ListEnded(kind) => {
                for key in itertools::sorted(self.unlisted.remove(&kind).unwrap_or_default()) {
                    self.forget(kind, key, now);
                }
                if self.listed.insert(kind) && self.is_caught_up() {
                    self.restore_earmarks();
                }
            }
            Event::Applied(object) => self.apply(object, now),
            Event::Deleted(kind, key) => self.forget(kind, key, now),
            Event::Wrote(write_key, Reply { outcome, retry_after }) => {
                self.show_refusal(&write_key, &outcome, now);
                let is_throttled = matches!(outcome, Outcome::Unknown(_)) && !retry_after.is_zero();
                let outcome = self.outbox.combined_outcome(&write_key, outcome, now);
                let next = self.conclude(&write_key, outcome, now);
                return self.outbox.finish(
                    write_key,
                    next,
                    Delay { retry_after, is_throttled },
                    now,
                );
            }
        }
        self.reasons.note_change(now);
        self.foreign_pods.note_change(now);
    }

    /// Acts on the events so far and on the time. Call it before [`Self::poll_write`].
    pub fn decide(&mut self, now: Time) {
        if !self.is_caught_up() {
            return;
        }
        self.outbox.release_due(now);
        self.age_nodes(now);
        self.end_contests(now);
        self.advance_jobs(now);
        self.review_failures(now);
        self.review_gangs(now);
        // Time alone can change why a workload waits, as when its back-off ends.
        if self.engine.next_wake().is_some_and(|time| time <= now) {
            self.reasons.note_change(now);
        }
        self.engine.decide(now);
        self.direct_workers(now);
        for decision in self.engine.take_decisions() {
            match decision {
                Decision::Bind(pod) => self.outbox.push(WriteKey::Bind(pod)),
                Decision::Remove(pod) => self.outbox.push(WriteKey::Remove(pod)),
                Decision::Warn(pod) => self.warn(pod, now),
                Decision::BindVolume(claim) => self.outbox.push(WriteKey::BindVolume(claim)),
                Decision::UpdateClaim(claim) => self.outbox.push(WriteKey::UpdateClaim(claim)),
                Decision::HoldDevices(group, group_uid, bundle) => {
                    self.review_placeholder_claims(BundleSite { group, group_uid, bundle })
                }
                Decision::GaveUp(group, why) => self.group_gave_up(group, why, now),
                Decision::GroupChanged(group) => self.group_changed(group, now),
                Decision::BundlesMoved { group, from, cause } => {
                    self.bundles_moved(group, &from, cause, now)
                }
                Decision::BundlesLost { group, node, count, loss } => {
                    self.bundles_lost(group, node, count, loss, now)
                }
            }
            self.reasons.note_change(now);
        }
        self.review_gangs(now);
        self.review_guard(now);
        self.review_foreign_pods(now);
        if !self.settings.reports {
            return;
        }
        self.account_for_usage(now);
        self.explain_waits(now);
        self.advise(now);
        for queue in self.engine.take_changed_queues() {
            self.outbox.push(WriteKey::QueueStatus(queue));
        }
    }

    /// The next write to send. Its outcome must come back as [`Event::Wrote`].
    pub fn poll_write(&mut self, now: Time) -> Option<(WriteKey, Write)> {
        while self.is_caught_up() {
            for write_key in self.outbox.take_unsorted() {
                self.outbox.sort_in(self.namespace_of(&write_key).unwrap_or_default(), write_key);
            }
            let (namespace, write_key) = self.outbox.pop()?;
            if let Some(write) = self.prepare(&write_key, now) {
                return Some((self.outbox.start(namespace, write_key, now), write));
            }
            self.outbox.discard(&write_key);
        }
        None
    }

    /// When to call [`Self::decide`] if no event comes first. It may be in the past.
    pub fn next_wake(&self) -> Option<Time> {
        let at_once = (self.engine.is_busy() || self.jobs.is_busy()).then_some(Time::default());
        let timers = [
            self.engine.next_wake(),
            self.outbox.next_wake(),
            self.nodes.next_wake(),
            self.failures.next_wake(),
            self.suspects.next_wake(),
            self.jobs.next_wake(),
            self.gangs.next_wake(),
            self.guard.next_wake(),
            self.devices.next_wake(),
            self.foreign_pods.next_wake(),
            self.reasons.next_wake().filter(|_| self.settings.reports),
            self.advising.next_wake(),
        ];
        timers.into_iter().chain([at_once]).flatten().min().filter(|_| self.is_caught_up())
    }

    fn apply(&mut self, object: Object, now: Time) {
        let (kind, metadata) = object.identity();
        let (key, uid) = (metadata.key(), metadata.uid.clone());
        if let Some(unlisted) = self.unlisted.get_mut(&kind) {
            unlisted.remove(&key);
        }
        let name = (kind, key);
        if self.known.get(&name).is_some_and(|known| known.uid != uid) {
            self.forget(kind, name.1.clone(), now);
        }
        self.arrivals += 1;
        let id = self.known.entry(name).or_insert(Known { uid, id: self.arrivals }).id;
        match object {
            Object::Namespace(namespace) => {
                let (name, labels) =
                    (Name::from(&namespace.metadata.name), namespace.metadata.labels);
                if self.engine.set_namespace(&name, Some(labels)) {
                    self.jobs.wake_all();
                }
            }
            Object::PriorityClass(class) => {
                let facts = PriorityFacts {
                    value: class.value,
                    is_default: class.global_default,
                    never_preempts: class.preemption_policy.is_never(),
                };
                self.engine.set_priority_class(Name::from(&class.metadata.name), Some(facts));
            }
            Object::PodDisruptionBudget(object) => {
                self.engine.set_disruption_budget(object.metadata.key(), budget::facts(*object));
            }
            Object::Node(node) => self.apply_node(&node, now),
            Object::Storage(kind, object) => self.apply_storage(kind, *object),
            Object::Device(kind, object) => self.apply_device_object(kind, *object, now),
            Object::Queue(queue) => self.apply_queue(*queue),
            Object::PlacementGroup(group) => self.apply_group(GroupId(id), *group, now),
            Object::ConfigMap(records) => self.jobs.apply_records(&records),
            Object::Usage(record) => self.apply_usage_record(&record),
            Object::Event(event) if event.tells_of_a_stuck_pod() => self.apply_warning(&event, now),
            Object::Event(_) | Object::Service(_) => {}
            Object::DagJob(job) => {
                self.set_job_settings(&job.metadata, None);
                self.apply_job(*job);
            }
            Object::CronDagJob(schedule) => self.apply_schedule(*schedule),
            Object::Job(job) => {
                self.set_job_settings(&job.metadata, job.spec.deadline());
                self.apply_batch_job(&job, now);
            }
            Object::ResourceQuota(quota) => self.apply_resource_quota(
                &quota.metadata.key(),
                resource_quota::allowances(&quota),
                now,
            ),
            Object::PodGroup(kind, object) => self.apply_pod_group(kind, *object),
            Object::Pod(pod) => self.apply_pod(PodId(id), &pod, now),
        }
    }

    fn set_job_settings(&mut self, job: &Meta, deadline: Option<Duration>) {
        let settings = JobSettings { work: work_settings::read(job), deadline };
        self.engine.set_job_settings(JobId::of(&job_key(&job.namespace, &job.uid)), Some(settings));
    }

    fn forget(&mut self, kind: Kind, key: Key, now: Time) {
        let name = || Name::from(&key.name);
        let Some(Known { uid, id }) = self.known.remove(&(kind, key.clone())) else { return };
        if matches!(kind, Kind::Job | Kind::DagJob) {
            self.engine.set_job_settings(JobId::of(&job_key(&key.namespace, &uid)), None);
        }
        match kind {
            Kind::Namespace => _ = self.engine.set_namespace(&name(), None),
            Kind::PriorityClass => self.engine.set_priority_class(name(), None),
            Kind::PodDisruptionBudget => self.engine.set_disruption_budget(key, None),
            Kind::Node => self.forget_node(&name()),
            Kind::Storage(kind) => self.forget_storage(kind, key),
            Kind::Device(kind) => self.forget_device_object(kind, key),
            Kind::Queue => self.forget_queue(&name()),
            Kind::PlacementGroup => self.forget_group(GroupId(id), now),
            Kind::DagJob => self.forget_job(&job_key(&key.namespace, &uid)),
            Kind::CronDagJob => self.schedules.forget(&job_key(&key.namespace, &uid)),
            Kind::Job => self.forget_batch_job(&job_key(&key.namespace, &uid), now),
            Kind::ResourceQuota => self.apply_resource_quota(&key, Vec::new(), now),
            Kind::ConfigMap => self.jobs.forget_records(&key),
            Kind::Usage => self.forget_usage_record(&key),
            Kind::Event | Kind::Service => {}
            Kind::PodGroup(kind) => self.forget_pod_group(kind, &key),
            Kind::Pod => {
                self.guard.forget_placeholder(&key);
                self.forget_pod(PodId(id), now);
            }
        }
    }

    /// The namespace whose share of the write pools a write uses. None for cluster-scoped objects,
    /// which share one.
    fn namespace_of(&self, write_key: &WriteKey) -> Option<Name> {
        use WriteKey::*;
        match write_key {
            Bind(pod) | Deadline(pod) | Resume(pod) | Remove(pod) | Track(pod) | Warn(pod)
            | Wake(pod) | PodCondition(pod) => {
                Some(self.pods.get(pod)?.target.key.namespace.clone())
            }
            GroupStatus(group) => Some(self.groups.get(group)?.status.target.key.namespace.clone()),
            ImplicitGroup(key)
            | BindVolume(key)
            | UpdateClaim(key)
            | DeleteClaim(key, _)
            | PodGroupStatus(key, _) => Some(key.namespace.clone()),
            PlaceholderClaims(site) => Some(site.group.namespace.clone()),
            JobStatus(job)
            | Job(job, _)
            | DryRun(job)
            | Suspend(job)
            | Schedule(job)
            | ScheduleStatus(job) => Some(job.split_once('/')?.0.into()),
            Taint(_) | Placeholder(..) | Usage(_) => {
                Some(Name::from(&self.settings.scope.namespace))
            }
            Event(id) => self.events.namespace_of(*id),
            QueueStatus(_) | KeepNode(_) | WriteKey::Suspicion(_) => None,
        }
    }

    /// Builds the write for a key from the present state. None if no write is needed, or not yet.
    fn prepare(&mut self, write_key: &WriteKey, now: Time) -> Option<Write> {
        match write_key {
            WriteKey::GroupStatus(group) => self.group_status(*group, now),
            WriteKey::QueueStatus(queue) => self.queue_status(queue, now),
            WriteKey::JobStatus(job) => self.job_status(job, now),
            WriteKey::Schedule(key) => self.schedule_write(key, now),
            WriteKey::ScheduleStatus(key) => self.schedules.status(key, now),
            WriteKey::ImplicitGroup(key) => self.implicit_group_write(key, now),
            WriteKey::BindVolume(claim) => self.volume_binding(claim),
            WriteKey::UpdateClaim(claim) => self.claim_write(claim, now),
            WriteKey::DeleteClaim(claim, owner) => self.claim_deletion(claim, owner),
            WriteKey::PlaceholderClaims(site) => self.placeholder_claim_write(site),
            WriteKey::Bind(pod) => self.binding(*pod, now),
            WriteKey::Deadline(pod) => self.deadline_patch(*pod),
            WriteKey::Wake(pod) if self.foreign_pods.has(*pod) => self.wake_foreign_pod(*pod, now),
            WriteKey::Wake(pod) => self.wake_managed(*pod, now),
            WriteKey::Taint(node) => self.taint(node),
            WriteKey::KeepNode(node) => self.kept_nodes.patch(node),
            WriteKey::Suspicion(node) => self.suspicion_patch(node, now),
            WriteKey::Placeholder(site, name) => self.placeholder(site, name, now),
            WriteKey::PodGroupStatus(name, kind) => self.pod_group_status(name, *kind, now),
            WriteKey::DryRun(job) => self.dry_run(job, now),
            WriteKey::Suspend(job) => self.suspension(job),
            WriteKey::Track(pod) => self.tracking(*pod),
            WriteKey::Resume(pod) => {
                self.resume(*pod);
                None
            }
            WriteKey::Remove(pod) => self.removal(*pod, now),
            WriteKey::Warn(pod) => self.warning(*pod),
            WriteKey::Job(job, write_key) => self.prepare_for_job(job, *write_key, now),
            WriteKey::PodCondition(pod) => self.pod_condition(*pod, now),
            WriteKey::Usage(id) => self.usage_write(*id),
            WriteKey::Event(id) => self.events.write(*id),
        }
    }

    fn conclude(&mut self, write_key: &WriteKey, outcome: Outcome, now: Time) -> Next {
        match write_key {
            WriteKey::GroupStatus(group) => {
                self.groups.get_mut(group).map_or(Next::Done, |g| g.status.conclude(&outcome))
            }
            WriteKey::QueueStatus(queue) => self
                .queues
                .get_mut(queue)
                .map_or(Next::Done, |status| status.conclude(&outcome).paced()),
            WriteKey::JobStatus(job) => self.jobs.conclude_status(job, &outcome).paced(),
            WriteKey::Schedule(key) => self.conclude_schedule_write(key, &outcome, now),
            WriteKey::ScheduleStatus(key) => self.schedules.conclude_status(key, &outcome).paced(),
            WriteKey::ImplicitGroup(key) => self.conclude_implicit_group(key, outcome, now),
            WriteKey::Bind(pod) => self.conclude_binding(*pod, outcome, now),
            WriteKey::Deadline(pod) => self.conclude_deadline(*pod, outcome, now),
            WriteKey::BindVolume(claim) => self.conclude_volume_binding(claim, outcome, now),
            WriteKey::UpdateClaim(claim) => self.conclude_claim_write(claim, outcome, now),
            WriteKey::Resume(_) => Next::Done,
            WriteKey::Remove(pod) => self.conclude_removal(*pod, &outcome, now),
            WriteKey::Job(job, write_key) => self.conclude_for_job(job, *write_key, outcome, now),
            // After a conflict the watch brings the object's next version, which queues the write
            // again.
            WriteKey::Taint(_)
            | WriteKey::KeepNode(_)
            | WriteKey::Suspicion(_)
            | WriteKey::Suspend(_)
            | WriteKey::Track(_)
                if outcome == Outcome::Conflict =>
            {
                Next::Done
            }
            WriteKey::Wake(pod) if self.foreign_pods.has(*pod) && outcome.problem().is_some() => {
                self.foreign_pods.reject(*pod);
                Next::Done
            }
            WriteKey::Placeholder(site, name) => self.conclude_placeholder(site, name, &outcome),
            WriteKey::PodGroupStatus(name, kind) => {
                self.conclude_pod_group_status(name, *kind, &outcome)
            }
            WriteKey::DryRun(job) => self.conclude_dry_run(job, outcome, now),
            WriteKey::Wake(_)
            | WriteKey::Taint(_)
            | WriteKey::KeepNode(_)
            | WriteKey::Suspicion(_)
            | WriteKey::Suspend(_)
            | WriteKey::Track(_)
            | WriteKey::Warn(_)
            | WriteKey::DeleteClaim(..)
            | WriteKey::PlaceholderClaims(_)
            | WriteKey::PodCondition(_) => outcome.retry_unless_settled(),
            WriteKey::Usage(_) => conclude_usage_write(&outcome),
            WriteKey::Event(id) => self.events.conclude(*id, &outcome),
        }
    }
}
