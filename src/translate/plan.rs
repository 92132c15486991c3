//! A DagJob's spec, checked and parsed.

use std::rc::Rc;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::objects::{Kind, Meta, Pod};
use super::pod::{group_size, problem};
use super::task_pod::{self, CONTAINER_LISTS, Launch};
use super::workers::pool::{self, Pool, StageWorkers};
use super::{duration, items, limits, locality, pod_group, positive, template, workspace};
use crate::api::names::{annotation, label};
use crate::api::{DagJobSpec, Stage};
use crate::dag::{Checkpoints, Controls, Graph, MOST_UNBOUND_PODS, TaskId};
use crate::engine::thousandths;
use crate::engine::{Amount, Key, Text};

pub struct Plan {
    pub key: Key,
    pub uid: Text,
    /// Every stage has its whole template here.
    pub spec: DagJobSpec,
    pub graph: Rc<Graph>,
    /// For a CronDagJob's run, in RFC 3339.
    pub scheduled_time: Option<String>,
    pub deadline: Option<Duration>,
    pub stages: Vec<StagePlan>,
    /// For each stage, the first stage whose pods have the same size and node rules.
    pub shapes: Vec<usize>,
    pub pools: Vec<Pool>,
}

pub struct StagePlan {
    pub max_runtime: Option<Duration>,
    pub expected_runtime: Option<Duration>,
    pub retries_reset_after: Option<Duration>,
    pub checkpoints: Checkpoints,
    pub output_bytes: Amount,
    /// The field that its template comes from.
    pub template_path: String,
    /// Those that the spec lists.
    pub items: Vec<Text>,
    pub workers: Option<StageWorkers>,
}

impl Plan {
    /// An error names the field.
    pub fn new(metadata: &Meta, mut spec: DagJobSpec) -> Result<Self, String> {
        limits::job(&spec)?;
        duration(spec.ttl_after_finished.as_deref(), "spec.ttlAfterFinished")?;
        workspace::check(&spec)?;
        let graph = Graph::new(&spec.stages)?;
        let stages =
            spec.stages.iter().enumerate().map(|(position, stage)| StagePlan::new(position, stage));
        let mut stages: Vec<_> = stages.try_collect()?;
        for position in 0..spec.stages.len() {
            spec.stages[position].template = template::of_stage(&spec, position)?;
        }
        let (pools, workers) =
            pool::of_job(&spec, &metadata.uid, |stage| stages[stage].template_path.clone())?;
        stages.iter_mut().zip(workers).for_each(|(stage, own)| stage.workers = own);
        let mut firsts = FxHashMap::default();
        let shapes = spec.stages.iter().enumerate();
        let plan = Self {
            key: metadata.key(),
            uid: metadata.uid.clone(),
            graph: Rc::new(graph),
            scheduled_time: metadata.annotation(annotation::SCHEDULED_TIME).map(String::from),
            deadline: positive(spec.deadline.as_deref(), "spec.deadline")?,
            stages,
            pools,
            shapes: shapes
                .map(|(position, stage)| *firsts.entry(shape_of(stage)).or_insert(position))
                .collect(),
            spec,
        };
        (0..plan.stages.len()).try_for_each(|stage| plan.check_template(stage))?;
        Ok(plan)
    }

    /// Whether both have the same templates, conditions and variables.
    pub fn has_templates_of(&self, other: &Self) -> bool {
        (&self.spec.stages, &self.spec.env) == (&other.spec.stages, &other.spec.env)
    }

    /// The time to live applies even to a job that cannot run.
    pub fn time_to_live(spec: &DagJobSpec) -> Option<Duration> {
        humantime::parse_duration(spec.ttl_after_finished.as_deref()?).ok()
    }

    pub fn controls(&self) -> Controls {
        let DagJobSpec { suspend, max_parallelism, fail_fast, .. } = self.spec;
        let max_parallelism = max_parallelism.map(|most| most.max(1) as usize);
        Controls { is_suspended: suspend, max_parallelism, fails_fast: fail_fast }
    }

    /// None if each of the stage's tasks has a pod of its own.
    pub fn pool_of(&self, stage: usize) -> Option<&Pool> {
        self.pool_index(stage).map(|index| &self.pools[index])
    }

    /// None for a stage without workers.
    pub fn pool_index(&self, stage: usize) -> Option<usize> {
        self.stages[stage].workers.as_ref().map(|own| own.pool)
    }

    /// How long a task of a stage with workers may run, as far as the job says.
    pub fn task_limit(&self, stage: usize) -> Option<Duration> {
        let in_template =
            self.spec.stages[stage].template["spec"]["activeDeadlineSeconds"].as_u64();
        self.stages[stage].max_runtime.into_iter().chain(in_template.map(Duration::from_secs)).min()
    }

    /// The queue that the job or the stage's template names.
    pub fn queue_of(&self, stage: usize) -> Option<&str> {
        self.spec.queue.as_deref().or_else(|| self.template_label(stage, label::QUEUE))
    }

    pub fn template_label(&self, stage: usize, key: &str) -> Option<&str> {
        let labels = &self.spec.stages[stage].template["metadata"]["labels"];
        labels[key].as_str().filter(|value| !value.is_empty())
    }

    /// The name that a stage's objects start with. It is unique to this job, even among those that
    /// have had its name.
    pub fn name_in(&self, stage: usize) -> String {
        format!("{}-{:.5}-{}", self.key.name, self.uid, self.spec.stages[stage].name)
    }

    /// The metadata of an object that the job owns.
    pub fn metadata(&self, stage: usize, name: &str) -> Value {
        json!({
            "name": name,
            "namespace": self.key.namespace,
            "labels": {label::JOB: self.key.name, label::STAGE: self.spec.stages[stage].name},
            "ownerReferences": [{
                "apiVersion": Kind::DagJob.api_version(), "kind": Kind::DagJob.name(),
                "name": self.key.name, "uid": self.uid, "controller": true, "blockOwnerDeletion": true,
            }],
        })
    }

    /// Names a stage's template in a message about the pod that it gives.
    pub fn template_field(&self, stage: usize) -> String {
        match &*self.stages[stage].template_path {
            template::SHARED => {
                format!("{}, as stage {} uses it", template::SHARED, self.spec.stages[stage].name)
            }
            own => own.into(),
        }
    }

    /// The pod that stands for a stage's in a dry run.
    pub fn sample(&self, stage: usize) -> Result<Value, String> {
        task_pod::manifest(self, TaskId { stage, index: 0 }, &Launch::default())
    }

    /// Finds what would make a stage's pods wait for ever, or what the API server refuses without
    /// naming the field.
    fn check_template(&self, stage: usize) -> Result<(), String> {
        let (manifest, path) = (self.sample(stage)?, &self.stages[stage].template_path);
        if let Some(problem) = bad_quantity(&manifest["spec"]) {
            return Err(format!("{path}.spec.{problem}"));
        }
        // What does not parse is left for the API server to name.
        let Ok(pod) = serde_json::from_str::<Pod>(&manifest.to_string()) else { return Ok(()) };
        let too_many =
            group_size(&pod.metadata).ok().flatten().filter(|&size| size > MOST_UNBOUND_PODS);
        let too_many = too_many.map(|size| {
            format!(
                "annotation {}: a job has at most {MOST_UNBOUND_PODS} unbound pods, not {size}",
                annotation::GROUP_SIZE
            )
        });
        let in_a_group = pod_group::joined_by(&pod).and(self.pool_of(stage));
        let in_a_group = in_a_group.map(|_| "workers cannot join a PodGroup".to_owned());
        problem(&pod)
            .or(too_many)
            .or(in_a_group)
            .map_or(Ok(()), |problem| Err(format!("{path}: {problem}")))
    }
}

impl StagePlan {
    fn new(position: usize, stage: &Stage) -> Result<Self, String> {
        let path = format!("spec.stages[{position}]");
        locality::wait(stage.locality_wait.as_deref(), &format!("{path}.localityWait"))?;
        let interval =
            stage.checkpoint.as_ref().and_then(|checkpoint| checkpoint.interval.as_deref());
        let interval = duration(interval, &format!("{path}.checkpoint.interval"))?;
        let size = stage
            .output
            .as_ref()
            .and_then(|output| output.size.as_ref())
            .map_or("0", |size| &size.0);
        Ok(Self {
            workers: None,
            template_path: template::path(position, stage),
            items: items::of_spec(stage.items.as_deref().unwrap_or_default())
                .map_err(|problem| format!("{path}.items{problem}"))?,
            retries_reset_after: positive(
                stage.retries_reset_after.as_deref(),
                &format!("{path}.retriesResetAfter"),
            )?,
            checkpoints: match stage.checkpoint {
                Some(_) => interval.map_or(Checkpoints::AtUnknownTimes, Checkpoints::Every),
                None => Checkpoints::Never,
            },
            max_runtime: positive(stage.max_runtime.as_deref(), &format!("{path}.maxRuntime"))?,
            expected_runtime: duration(
                stage.expected_runtime.as_deref(),
                &format!("{path}.expectedRuntime"),
            )?,
            output_bytes: thousandths(size)
                .map_err(|error| format!("{path}.output.size: {size:?} {error}"))?
                / 1000,
        })
    }

    /// The activeDeadlineSeconds of a pod whose inputs are complete after it has run for so long.
    pub fn deadline_seconds(&self, elapsed: Duration, own: Option<i64>) -> Option<i64> {
        let seconds =
            self.max_runtime.map(|most| most.saturating_add(elapsed).as_millis().div_ceil(1000));
        seconds.map(|seconds| seconds.min(i32::MAX as u128) as i64).into_iter().chain(own).min()
    }
}

fn shape_of(stage: &Stage) -> String {
    let spec = &stage.template["spec"];
    let containers =
        CONTAINER_LISTS.iter().flat_map(|list| spec[list].as_array().into_iter().flatten());
    let rules = ["resources", "nodeSelector", "affinity", "tolerations"].map(|field| &spec[field]);
    containers.map(|container| &container["resources"]).chain(rules).join(" ")
}

fn bad_quantity(pod_spec: &Value) -> Option<String> {
    let containers = CONTAINER_LISTS.into_iter().flat_map(|list| {
        let containers = pod_spec[list].as_array().into_iter().flatten().enumerate();
        containers.map(move |(index, container)| (format!("{list}[{index}].resources"), container))
    });
    let holders = containers.chain([("resources".into(), pod_spec)]);
    holders.cartesian_product(["requests", "limits"]).find_map(|((path, holder), list)| {
        holder["resources"][list].as_object()?.iter().find_map(|(name, value)| {
            let text = value.as_str()?;
            let error = thousandths(text.trim()).err()?;
            Some(format!("{path}.{list}.{name}: {text:?} {error}"))
        })
    })
}
