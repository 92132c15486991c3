//! A batch/v1 Job: how many pods it has yet to run, and the patches by which Berth stops and starts them.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::arrangement::Arrangement;
use super::conditions::timestamp;
use super::limits::MOST_BUNDLES;
use super::member::{GangName, SizedBy, gang_named_by};
use super::objects::{Condition, Meta, Parts, Pod, job_key, parse_time};
use super::{pod, ranges};
use crate::api::names::{annotation, label};
use crate::engine::{Key, Lifetime, Name, Text, Time};

/// The Job controller counts a pod's end only if the pod has this finalizer.
pub const TRACKING: &str = "batch.kubernetes.io/job-tracking";
/// Kubernetes' limit on the completions of a Job that lists its failed indexes.
const MOST_LISTED_INDEXES: usize = 100_000;

pub type BatchJob = Parts<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    parallelism: Option<u32>,
    completions: Option<u32>,
    suspend: bool,
    active_deadline_seconds: Option<u64>,
    template: Option<Box<RawValue>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    succeeded: u32,
    uncounted_terminated_pods: Uncounted,
    failed_indexes: String,
    start_time: Option<String>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Uncounted {
    succeeded: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub key: Key,
    pub uid: Text,
    pub created: Time,
    pub parallelism: usize,
    completions: Option<usize>,
    succeeded: usize,
    /// The indexes that have used up their retries.
    given_up: usize,
    /// When the Job completed, failed or was deleted.
    pub ended: Option<Time>,
    /// The UID of the JobSet that owns the Job.
    pub job_set: Option<Text>,
    pub is_suspended: bool,
    /// How long the Job lets its pods run in all.
    pub lifetime: Lifetime,
    /// The gang that the Job's template names.
    pub gang: Option<GangName>,
    /// Set if Berth resumes and suspends the Job. An error says why it cannot.
    pub admission: Option<Result<Admission, String>>,
}

/// What Berth needs in order to reserve room for a Job that has no pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    /// The pod template, as JSON.
    pub template: Text,
    /// The queue that the Job's own label names, for a template that names none.
    pub queue: Option<Name>,
}

/// Whether the Job has succeeded, and the condition that says so. None until it has ended.
pub fn end_of(job: &BatchJob) -> Option<(bool, &Condition)> {
    let mut holding = job.status.conditions.iter().filter(|own| own.status == "True");
    holding.find_map(|own| match own.kind.as_str() {
        "Complete" | "SuccessCriteriaMet" => Some((true, own)),
        "Failed" | "FailureTarget" => Some((false, own)),
        _ => None,
    })
}

impl Spec {
    pub fn is_suspended(&self) -> bool {
        self.suspend
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.active_deadline_seconds.map(Duration::from_secs)
    }

    fn template_text(&self) -> &str {
        self.template.as_deref().map_or("{}", RawValue::get)
    }

    pub fn template(&self) -> Pod {
        serde_json::from_str(self.template_text()).unwrap_or_default()
    }
}

impl Job {
    pub fn read(object @ BatchJob { metadata, spec, status }: &BatchJob) -> Self {
        let mut template = spec.template();
        template.metadata.namespace.clone_from(&metadata.namespace);
        let end = end_of(object)
            .map(|(_, own)| own.last_transition_time.as_deref())
            .or(metadata.deletion_timestamp.as_deref().map(Some));
        let started = status.start_time.as_deref().and_then(parse_time);
        let job = Self {
            key: metadata.key(),
            uid: metadata.uid.clone(),
            created: metadata.created(),
            parallelism: spec.parallelism.unwrap_or(1) as usize,
            completions: spec.completions.map(|count| count as usize),
            succeeded: status.succeeded as usize + status.uncounted_terminated_pods.succeeded.len(),
            given_up: ranges::parse(&status.failed_indexes, MOST_LISTED_INDEXES).count(),
            ended: end.map(|time| time.and_then(parse_time).unwrap_or_default()),
            job_set: metadata
                .controller()
                .filter(|own| own.kind == "JobSet")
                .map(|own| own.uid.clone()),
            is_suspended: spec.suspend,
            lifetime: match (spec.deadline(), started) {
                (None, _) => Lifetime::Unknown,
                (Some(most), Some(start)) if !spec.suspend => Lifetime::Until(start + most),
                (Some(most), _) => Lifetime::AtMost(most),
            },
            gang: gang_named_by(&template),
            admission: None,
        };
        // A Job that somebody else has started is theirs to suspend and to resume.
        let is_berths = metadata.annotation(annotation::ADMITTED).is_some()
            || (spec.suspend && started.is_none());
        let asks = |metadata: &Meta| {
            metadata.annotation(annotation::ADMIT).is_some_and(|value| value != "false")
        };
        let admission = (asks(metadata) || asks(&template.metadata)).then(|| {
            job.check_admission(metadata, &template, is_berths)?;
            Ok(Admission {
                template: spec.template_text().into(),
                queue: metadata.label(label::QUEUE).map(Name::from),
            })
        });
        Self { admission, ..job }
    }

    fn check_admission(
        &self,
        metadata: &Meta,
        template: &Pod,
        is_berths: bool,
    ) -> Result<(), String> {
        let problem = |cause: &str| Err(format!("annotation {}: {cause}", annotation::ADMIT));
        let Some(value) = metadata.annotation(annotation::ADMIT).filter(|&value| value != "false")
        else {
            return problem("it belongs on the Job itself, and not on spec.template");
        };
        if let Some(key) = Arrangement::read(metadata)?.any_annotation() {
            return Err(format!("annotation {key}: it belongs on spec.template"));
        }
        let is_whole = match self.gang.as_ref().map(|gang| gang.sized_by) {
            Some(SizedBy::Annotation(size)) => size <= self.parallelism,
            Some(SizedBy::PodGroup(_)) => false,
            None => template.metadata.label(label::GROUP).is_none(),
        };
        match pod::problem(template) {
            _ if value != "true" => {
                problem(&format!("{value:?} is neither \"true\" nor \"false\""))
            }
            _ if !is_berths => problem("it is for a Job that is created with suspend: true"),
            Some(problem) => Err(format!("spec.template: {problem}")),
            _ if self.job_set.is_some() => problem("a JobSet suspends and resumes its Jobs itself"),
            _ if !is_whole => problem(
                "it is for a Job that is a whole gang by itself, and this one's pods join a larger group",
            ),
            _ if self.width() > MOST_BUNDLES => {
                problem(&format!("the limit on the pods that run at once is {MOST_BUNDLES}"))
            }
            None => Ok(()),
        }
    }

    /// How the Job's pods and its group name it.
    pub fn id(&self) -> Text {
        job_key(&self.key.namespace, &self.uid)
    }

    pub fn admitted(&self) -> Option<&Admission> {
        self.admission.as_ref()?.as_ref().ok()
    }

    pub fn has_succeeded(&self) -> bool {
        self.ended.is_some() && self.succeeded >= self.completions.unwrap_or(1)
    }

    /// How many pods the Job runs at once in its first round.
    pub fn width(&self) -> usize {
        self.parallelism.min(self.completions.unwrap_or(usize::MAX))
    }

    /// How many more of the Job's pods must succeed. The status lags behind the pods, so this also takes
    /// how many of those are known to have succeeded, and how many are active.
    pub fn pods_to_run(&self, succeeded: usize, active: usize) -> usize {
        let succeeded = self.succeeded.max(succeeded);
        match self.completions {
            _ if self.ended.is_some() => 0,
            Some(completions) => completions.saturating_sub(succeeded + self.given_up),
            // Such a Job creates no more pods once one has succeeded.
            None if succeeded > 0 => active.min(self.parallelism),
            None => self.parallelism,
        }
    }
}

/// A patch that suspends or resumes a Job, if that is still at this version.
pub fn suspension(version: &str, is_suspended: bool) -> Value {
    // The admission policy tells Berth's suspension from a user's by this value.
    let admitted = (!is_suspended).to_string();
    let metadata =
        json!({"resourceVersion": version, "annotations": {annotation::ADMITTED: admitted}});
    json!({"metadata": metadata, "spec": {"suspend": is_suspended}})
}

/// Whether a pod's end counts for its Job. Berth removes the Job's finalizer before an eviction, which
/// would otherwise count as a failure, and puts it back if the pod stays.
#[derive(Clone, Debug)]
pub struct Tracking {
    other_finalizers: Vec<String>,
    /// Berth has removed the finalizer.
    pub is_lifted: bool,
}

impl Tracking {
    /// None for a pod that no Job tracks, or whose deletion has been counted already.
    pub fn read(pod: &Meta) -> Option<Self> {
        pod.batch_job()?;
        let is_lifted = pod.annotation(annotation::UNTRACKED).is_some();
        let is_tracked = is_lifted || pod.finalizers.iter().any(|own| own == TRACKING);
        let other_finalizers =
            pod.finalizers.iter().filter(|&own| own != TRACKING).cloned().collect();
        (is_tracked && pod.deletion_timestamp.is_none())
            .then_some(Self { other_finalizers, is_lifted })
    }

    /// The patch has the time, so that it makes a new version and a late [`Self::restore`] fails.
    pub fn lift(&self, version: &str, now: Time) -> Value {
        json!({"metadata": {
            "resourceVersion": version, "finalizers": self.other_finalizers,
            "annotations": {annotation::UNTRACKED: timestamp(now)},
        }})
    }

    pub fn restore(&self, version: &str) -> Value {
        let finalizers: Vec<_> =
            self.other_finalizers.iter().map(String::as_str).chain([TRACKING]).collect();
        json!({"metadata": {"resourceVersion": version, "finalizers": finalizers, "annotations": {annotation::UNTRACKED: null}}})
    }
}
