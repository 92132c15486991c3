//! Joins a cluster's objects, files of manifests and a log into what is submitted, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::manifests::{self, Manifest};
use super::source::{InputError, Source};
use super::{batch_job, checks, defaults, periods, swf};
use crate::api::names::SCHEDULER;
use crate::api::names::annotation::MAINTENANCE;
use crate::engine::{Key, Time};
use crate::sim::fields::{
    RESULT, annotation_of, asks_for_admission, dag_job_in, fill, has_ended, is_for_berth, items,
    key_of, node_of, remove, time, uid_of,
};
use crate::text::counted;
use crate::translate::objects::Kind;

const WORK: [Kind; 5] =
    [Kind::PlacementGroup, Kind::DagJob, Kind::CronDagJob, Kind::Job, Kind::Pod];
/// The start of a run whose input has no timestamps. Only a CronDagJob depends on it: it is a Monday,
/// at midnight in UTC.
const ANY_START: Time = Time(1_000_080_000_000);

/// What the input may leave unsaid.
#[derive(Clone, Copy, Default)]
pub struct Assumptions {
    /// The size of a log's or a workflow's machine.
    pub processors: Option<u64>,
    pub run_time: Option<Duration>,
    /// A log's users and groups are taken as users and queues.
    pub has_users_and_groups: bool,
}

pub struct Submission {
    /// From the start of the run.
    pub after: Duration,
    pub kind: Kind,
    pub object: Value,
}

pub struct Scenario {
    pub(in crate::sim) start: Time,
    /// In order of time, as the jobs are.
    pub(in crate::sim) submissions: Vec<Submission>,
    jobs: Vec<swf::Job>,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

impl Scenario {
    /// About how many pieces of work there are.
    pub fn size(&self) -> u64 {
        let sizes = self.submissions.iter().map(|Submission { kind, object, .. }| match kind {
            Kind::Pod if is_for_berth(object) => 1,
            Kind::Job if !asks_for_admission(object) => batch_job::size(object),
            Kind::PlacementGroup | Kind::Job => 1,
            _ => items(&object["spec"]["stages"]).map(|s| s["tasks"].as_u64().unwrap_or(1)).sum(),
        });
        sizes.sum::<u64>() + self.jobs.len() as u64
    }

    /// A log's jobs become pods only as they arrive, since a log may have millions.
    pub(in crate::sim) fn into_arrivals(self) -> impl Iterator<Item = Submission> {
        let pods = self.jobs.into_iter().map(|job| Submission {
            after: job.submitted,
            kind: Kind::Pod,
            object: job.pod(),
        });
        self.submissions.into_iter().merge_by(pods, |a, b| a.after <= b.after)
    }
}

/// What has been read so far. An object replaces the one of the same name from an earlier input.
#[derive(Default)]
pub struct Inputs<'a> {
    assumptions: Assumptions,
    now: Option<Time>,
    manifests: Vec<Manifest<'a>>,
    positions: FxHashMap<(Kind, Key), usize>,
    jobs: Option<Vec<swf::Job>>,
    /// The CPUs on which its workflows were recorded.
    workflow_processors: Option<u64>,
    notes: Vec<String>,
}

impl<'a> Inputs<'a> {
    pub fn new(assumptions: Assumptions) -> Self {
        Self { assumptions, ..Self::default() }
    }

    pub fn add_cluster(&mut self, objects: Vec<(Kind, Value)>, now: Time) {
        self.now = Some(now);
        for (kind, mut object) in objects {
            object["kind"] = json!(kind.name());
            // No pod counts against a quota here, so its usage would never fall.
            if kind == Kind::ResourceQuota {
                continue;
            }
            if matches!(kind, Kind::DagJob | Kind::CronDagJob | Kind::Job) {
                // The API server stores a DagJob's templates unchecked, and a Job of any size.
                manifests::drop_nulls(&mut object);
                let checked = if kind == Kind::Job {
                    batch_job::check(&object)
                } else {
                    checks::templates(dag_job_in(&object))
                };
                if let Err(problem) = checked {
                    self.leave_out(kind, &key_of(&object), &problem);
                    continue;
                }
            }
            self.put(Manifest::new(kind, object));
        }
    }

    /// Notes that the run goes on without one of the cluster's objects.
    pub fn leave_out(&mut self, kind: Kind, Key { namespace, name }: &Key, cause: &str) {
        let slash = if kind.is_namespaced() { "/" } else { "" };
        self.notes.push(format!("left out {} {namespace}{slash}{name}: {cause}", kind.name()));
    }

    pub fn add_file(&mut self, source: &'a Source) -> Result<(), InputError> {
        if source.text.contains('\0') {
            Err(source.error(None, "it is not text in UTF-8; if it is compressed, unpack it first, or end its name in .gz"))
        } else if swf::is_log(source) {
            self.add_log(source)
        } else {
            self.add_manifests(source)
        }
    }

    pub fn into_scenario(mut self) -> Result<Scenario, InputError> {
        let has_nodes =
            |inputs: &Self| inputs.manifests.iter().any(|manifest| manifest.kind == Kind::Node);
        if let Some(recorded) = self.workflow_processors.filter(|_| !has_nodes(&self)) {
            let processors =
                self.assumptions.processors.or(Some(recorded).filter(|&count| count > 0));
            let processors = processors.ok_or(InputError(
                "the workflow records no machines; give --processors or a file of Nodes".into(),
            ))?;
            self.put(Manifest::new(Kind::Node, swf::machine(processors)));
        } else if self.assumptions.processors.is_some() && self.jobs.is_none() {
            return Err(InputError(
                "--processors is for a job log, or a workflow without Nodes, and there is neither"
                    .into(),
            ));
        }
        if self.assumptions.has_users_and_groups && self.jobs.is_none() {
            return Err(InputError(
                "--users-and-groups is for a job log, and there is none".into(),
            ));
        }
        if !has_nodes(&self) {
            let advice = "there are no nodes; add a file of Nodes, a job log or --from-cluster";
            return Err(InputError(advice.into()));
        }
        self.check_priority_classes()?;
        self.add_queues_of_log();
        self.add_namespaces();
        self.drop_pods_of_other_schedulers();
        self.free_pods_without_their_job();
        let start = self.start()?;
        let run_time = self.assumptions.run_time;
        let submissions = self.manifests.into_iter().map(|manifest| {
            let Manifest { kind, mut object, after, .. } = manifest;
            if !after.is_zero() {
                remove(&mut object, "/metadata", "creationTimestamp");
            }
            defaults::apply(kind, &mut object, run_time);
            if kind == Kind::Node {
                periods::date_window(&mut object, start);
            }
            Submission { after, kind, object }
        });
        // Work keeps its order, which breaks ties in age, and finds its PriorityClass in place.
        let submissions: Vec<_> =
            submissions.sorted_by_key(|s| (s.after, WORK.contains(&s.kind))).collect();
        self.notes.extend(submissions.iter().find_map(|own| missing_result(&own.object)));
        Ok(Scenario { start, submissions, jobs: self.jobs.unwrap_or_default(), notes: self.notes })
    }

    fn add_log(&mut self, source: &Source) -> Result<(), InputError> {
        if self.jobs.is_some() {
            return Err(source.error(None, "a run takes one log, and this is the second"));
        }
        let log = swf::parse(source, self.assumptions.has_users_and_groups)?;
        if log.jobs.is_empty() && log.dropped == 0 {
            return Err(
                source.error(None, "it has no jobs; each needs a line that ends in LF or CRLF")
            );
        }
        let processors = self.assumptions.processors.or(log.processors).ok_or_else(|| {
            source.error(None, "its header has neither MaxProcs nor MaxNodes; give --processors")
        })?;
        if log.dropped > 0 {
            let (file, jobs) = (&source.name, counted(log.dropped, "job"));
            self.notes
                .push(format!("{file}: left out {jobs} with no submit time, run time or size"));
        }
        self.put(Manifest::new(Kind::Node, swf::machine(processors)));
        self.jobs = Some(log.jobs);
        Ok(())
    }

    fn add_manifests(&mut self, source: &'a Source) -> Result<(), InputError> {
        let contents = manifests::parse(source, "default")?;
        self.workflow_processors = self.workflow_processors.max(contents.processors);
        for (kind, count) in contents.skipped {
            let objects = counted(count, "object");
            self.notes.push(format!("{}: skipped {objects} of kind {kind}", source.name));
        }
        let mut seen = FxHashSet::default();
        for manifest in contents.manifests {
            let (kind, key) = (manifest.kind, key_of(&manifest.object));
            if !seen.insert((kind, key.clone())) {
                let problem = format!(
                    "metadata.name: this is the file's second {} {}",
                    kind.name(),
                    key.name
                );
                return Err(blame(&manifest, &problem));
            }
            self.put(manifest);
        }
        Ok(())
    }

    fn put(&mut self, mut new: Manifest<'a>) {
        let next = self.manifests.len();
        let position = *self.positions.entry((new.kind, key_of(&new.object))).or_insert(next);
        let Some(old) = self.manifests.get_mut(position) else { return self.manifests.push(new) };
        // As after `kubectl apply`, a node keeps its size, and a group its room and its members.
        if new.kind != Kind::Pod {
            for (parent, field) in
                [("", "status"), ("/metadata", "uid"), ("/metadata", "creationTimestamp")]
            {
                let kept = remove(&mut old.object, parent, field);
                if let Some((kept, parent)) = kept.zip(new.object.pointer_mut(parent)) {
                    fill(&mut parent[field], kept);
                }
            }
        }
        *old = new;
    }

    /// The API server refuses a pod whose class does not exist. One that has a priority got past it.
    fn check_priority_classes(&self) -> Result<(), InputError> {
        for manifest in self.manifests.iter().filter(|manifest| manifest.origin.is_some()) {
            let spec = &dag_job_in(&manifest.object)["spec"];
            let templates = items(&spec["stages"]).map(|stage| &stage["template"]["spec"]);
            let specs = templates
                .chain([spec, &spec["template"]["spec"]])
                .filter(|spec| spec["priority"].is_null());
            for name in specs.filter_map(|spec| spec["priorityClassName"].as_str()) {
                let class = (Kind::PriorityClass, Key { namespace: "".into(), name: name.into() });
                let is_built_in = name.is_empty() || name.starts_with("system-");
                if !is_built_in && !self.positions.contains_key(&class) {
                    let problem =
                        format!("spec.priorityClassName: no PriorityClass is named {name}");
                    return Err(blame(manifest, &problem));
                }
            }
        }
        Ok(())
    }

    /// A file's own Queue of the same name stays.
    fn add_queues_of_log(&mut self) {
        let queues =
            self.jobs.iter().flatten().filter_map(swf::Job::queue).collect::<BTreeSet<_>>();
        for name in queues {
            let queue =
                json!({"kind": "Queue", "metadata": {"name": name}, "spec": {"perUser": {}}});
            if !self.positions.contains_key(&(Kind::Queue, key_of(&queue))) {
                self.put(Manifest::new(Kind::Queue, queue));
            }
        }
    }

    fn add_namespaces(&mut self) {
        let used = self.positions.keys().map(|(_, key)| key.namespace.clone());
        for name in
            used.filter(|name| !name.is_empty()).chain(["default".into()]).collect::<BTreeSet<_>>()
        {
            let namespace = json!({"metadata": {"name": name}});
            if !self.positions.contains_key(&(Kind::Namespace, key_of(&namespace))) {
                self.put(Manifest::new(Kind::Namespace, namespace));
            }
        }
    }

    /// A listing may have pods without their Job. They are then submitted again like any others.
    fn free_pods_without_their_job(&mut self) {
        let jobs = self.manifests.iter().filter(|manifest| manifest.kind == Kind::Job);
        let jobs: FxHashSet<_> = jobs.map(|job| uid_of(&job.object).to_owned()).collect();
        for Manifest { object, .. } in &mut self.manifests {
            let owners =
                object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
            for owner in owners.into_iter().flatten().filter(|owner| owner["kind"] == "Job") {
                if !owner["uid"].as_str().is_some_and(|uid| jobs.contains(uid)) {
                    remove(owner, "", "apiVersion");
                }
            }
        }
    }

    /// Those that are on a node stay, since they take room.
    fn drop_pods_of_other_schedulers(&mut self) {
        let mut dropped: BTreeMap<Key, usize> = BTreeMap::new();
        self.manifests.retain(|Manifest { kind, object, .. }| {
            let is_placed =
                node_of(object).is_some_and(|node| !node.is_empty()) || has_ended(object);
            let pods = match kind {
                Kind::Pod if !is_for_berth(object) && !is_placed => 1,
                // In a listing, the Job's pods are counted themselves.
                Kind::Job
                    if !is_for_berth(&object["spec"]["template"])
                        && object["status"].is_object() =>
                {
                    return false;
                }
                Kind::Job if !is_for_berth(&object["spec"]["template"]) => {
                    batch_job::size(object) as usize
                }
                _ => return true,
            };
            dropped.insert(key_of(object), pods);
            false
        });
        if let Some(Key { namespace, name }) = dropped.keys().next() {
            self.notes.push(format!(
                "left out {} for another scheduler, such as {namespace}/{name}; Berth places only \
                 pods with schedulerName: {SCHEDULER}",
                counted(dropped.values().sum(), "pod")
            ));
        }
    }

    /// A window with dates means nothing in a run that has none.
    fn start(&self) -> Result<Time, InputError> {
        let dated = self
            .manifests
            .iter()
            .find(|own| own.kind == Kind::Node && periods::has_dated_window(&own.object));
        match (self.now.or_else(|| self.latest_timestamp()), dated) {
            (None, Some(node)) => {
                let advice = "nothing in the input says what time it is; write the window as times after the start, such as 2h/6h";
                Err(blame(node, &format!("metadata.annotations.{MAINTENANCE}: {advice}")))
            }
            (start, _) => Ok(start.unwrap_or(ANY_START)),
        }
    }

    /// The closest that a listing of a cluster comes to saying when it was made.
    fn latest_timestamp(&self) -> Option<Time> {
        let fields = ["/metadata/creationTimestamp", "/status/startTime", "/status/reservedAt"];
        let objects = self.manifests.iter().map(|manifest| &manifest.object);
        objects.flat_map(|object| fields.map(|field| time(object.pointer(field)?))).flatten().max()
    }
}

/// A note if a DagJob has a stage that reads results, and the simulation has none to give.
fn missing_result(object: &Value) -> Option<String> {
    let stages = || items(&dag_job_in(object)["spec"]["stages"]);
    let read = stages().flat_map(|stage| {
        let when = stage["when"].as_str().unwrap_or_default();
        let needs = items(&stage["needs"]).filter_map(|need| need["stage"].as_str());
        needs
            .filter(move |name| {
                [".", "['", "[\""].iter().any(|lead| when.contains(&format!("results{lead}{name}")))
            })
            .chain(stage["tasksFrom"]["stage"].as_str())
    });
    let read: FxHashSet<_> = read.collect();
    let silent = stages().filter(|stage| annotation_of(&stage["template"], RESULT).is_none());
    let stage =
        silent.filter_map(|stage| stage["name"].as_str()).find(|name| read.contains(name))?;
    Some(format!(
        "{} reads the results of its stage {stage}, which are empty here; give them with the job's annotation {RESULT}.{stage}",
        key_of(object).name
    ))
}

fn blame(manifest: &Manifest, problem: &str) -> InputError {
    manifest.origin.as_ref().map_or_else(|| InputError(problem.into()), |o| o.error(problem))
}
