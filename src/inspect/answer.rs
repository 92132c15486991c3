//! The question that `berth why` asks, and its answer. The answer's JSON is a public format.

use std::fmt;

use serde::Serialize;

use crate::engine::{Key, Text};
use crate::translate::objects::{Kind, Meta};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum TargetKind {
    Pod,
    PlacementGroup,
    DagJob,
    /// Kubernetes' own.
    Job,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub kind: TargetKind,
    pub key: Key,
    /// Of a job, by which its pods name it.
    pub uid: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Name {
    pub kind: TargetKind,
    pub namespace: String,
    pub name: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    Waiting,
    /// Nothing is in its way.
    Starting,
    Running,
    Ended,
    /// It has been deleted, and only its events are left.
    Gone,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    #[serde(flatten)]
    pub about: Name,
    pub state: State,
    /// The group or the pod that the rest is about, if that is not the one asked about.
    pub through: Option<Name>,
    pub reason: Option<String>,
    pub message: String,
    pub queue: Option<String>,
    pub place_in_line: Option<usize>,
    pub has_earmark: bool,
    pub promised_start: Option<String>,
    pub holders: Vec<Holder>,
    /// Beyond those that are named.
    pub more_holders: usize,
    pub suggestions: Vec<Suggestion>,
    /// Preemptions and the like, the latest last.
    pub history: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    #[serde(flatten)]
    pub name: Name,
    /// None for another scheduler's pod.
    pub queue: Option<String>,
    /// None if it has an earmark, and holds nothing yet.
    pub holds: Option<String>,
    pub ends_by: Option<String>,
}

/// Edits that start the work together.
#[derive(Clone, Debug, Serialize)]
pub struct Suggestion {
    pub text: String,
    pub preempts: bool,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Edit {
    /// limit, state, count, request, overflow, maxRuntime or priorityClassName.
    pub field: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    pub to: String,
}

impl TargetKind {
    pub fn is_job(self) -> bool {
        matches!(self, Self::DagJob | Self::Job)
    }

    /// None for one that Berth does not watch.
    pub fn watched(self) -> Option<Kind> {
        match self {
            Self::Pod => Some(Kind::Pod),
            Self::PlacementGroup => Some(Kind::PlacementGroup),
            Self::DagJob => Some(Kind::DagJob),
            Self::Job => None,
        }
    }
}

impl Target {
    /// Events name a pod or a group that may be gone, so only its name says whose it was.
    pub fn may_have_made(&self, name: &str) -> bool {
        let Some(rest) = name.strip_prefix(&format!("{}-", self.key.name)) else { return false };
        match (self.kind, rest.split('-').collect::<Vec<_>>().as_slice()) {
            (TargetKind::DagJob, [own, _, ..]) => self.uid.get(..5) == Some(own),
            (TargetKind::Job, [random]) => random.len() == 5,
            (TargetKind::Job, [index, random]) => index.parse::<u32>().is_ok() && random.len() == 5,
            _ => false,
        }
    }

    pub fn owns(&self, pod: &Meta) -> bool {
        pod.namespace == *self.key.namespace
            && pod.controller().is_some_and(|owner| owner.uid == self.uid)
    }
}

impl Name {
    pub fn new(kind: TargetKind, key: &Key) -> Self {
        Self { kind, namespace: key.namespace.to_string(), name: key.name.clone() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.kind {
            TargetKind::Pod => "pod",
            TargetKind::PlacementGroup => "group",
            TargetKind::DagJob => "DagJob",
            TargetKind::Job => "Job",
        };
        write!(f, "{noun} {}/{}", self.namespace, self.name)
    }
}

impl Answer {
    pub fn new(target: &Target, state: State, message: impl Into<String>) -> Self {
        Self {
            about: Name::new(target.kind, &target.key),
            state,
            through: None,
            reason: None,
            message: message.into(),
            queue: None,
            place_in_line: None,
            has_earmark: false,
            promised_start: None,
            holders: Vec::new(),
            more_holders: 0,
            suggestions: Vec::new(),
            history: Vec::new(),
            notes: Vec::new(),
        }
    }
}
