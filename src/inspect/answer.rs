//! The question that `berth why` asks, and its answer. The answer's JSON is a public format.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::api::Suggestion;
use crate::engine::report::Occupant;
use crate::engine::{Key, Text};
use crate::translate::objects::{Kind, Meta, Object};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum TargetKind {
    Pod,
    PlacementGroup,
    DagJob,
    /// Kubernetes' own.
    Job,
    /// Any other kind that may own pods, such as Deployment.
    #[serde(untagged)]
    Other(Text),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub kind: TargetKind,
    pub key: Key,
    pub uid: Text,
    /// The UIDs of what the target owns, directly or not, such as a Deployment's ReplicaSets.
    pub descendants: BTreeSet<Text>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Name {
    pub kind: TargetKind,
    pub namespace: String,
    pub name: Text,
    /// It is a group that Berth has made for pods.
    #[serde(skip)]
    pub is_gang: bool,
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

/// What a state leaves unsaid.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Detail {
    /// It has a node, and cannot start there.
    Stuck,
    /// It has a node, and its containers have not started yet.
    Starting,
    Crashing,
    Succeeded,
    Failed,
    NoPods,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    #[serde(flatten)]
    pub about: Name,
    pub state: State,
    pub detail: Option<Detail>,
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
    /// When the leader found the suggestions, if they are the ones that it has published.
    pub found_at: Option<String>,
    /// Preemptions and the like, the latest last.
    pub history: Vec<String>,
    pub notes: Vec<String>,
    /// The message is the one that Berth has published, which tells the place in line itself.
    #[serde(skip)]
    pub is_published: bool,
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
    /// Why the holder stays, where one would expect that it made way.
    pub obstruction: Option<String>,
    /// `holds`, as a sentence says it.
    #[serde(skip)]
    pub holds_in_words: Option<String>,
}

impl TargetKind {
    pub fn of(kind: Kind) -> Option<Self> {
        [Self::Pod, Self::PlacementGroup, Self::DagJob, Self::Job]
            .into_iter()
            .find(|own| own.watched() == Some(kind))
    }

    pub fn owns_pods(&self) -> bool {
        !matches!(self, Self::Pod | Self::PlacementGroup)
    }

    /// Whether its newest child replaces the older ones, as a Deployment's ReplicaSet does.
    pub fn rolls_out(&self) -> bool {
        matches!(self, Self::Other(kind) if **kind == *"Deployment")
    }

    /// Whether its Jobs come one after another. Any other owner's Jobs are parts of one run.
    pub fn runs_repeatedly(&self) -> bool {
        matches!(self, Self::Other(kind) if **kind == *"CronJob")
    }

    /// None for one that Berth does not watch.
    pub fn watched(&self) -> Option<Kind> {
        match self {
            Self::Pod => Some(Kind::Pod),
            Self::PlacementGroup => Some(Kind::PlacementGroup),
            Self::DagJob => Some(Kind::DagJob),
            Self::Job => Some(Kind::Job),
            Self::Other(_) => None,
        }
    }
}

impl fmt::Display for TargetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Other(kind) = self { kind.fmt(f) } else { write!(f, "{self:?}") }
    }
}

impl Target {
    pub fn new(kind: TargetKind, key: Key, uid: Text) -> Self {
        Self { kind, key, uid, descendants: BTreeSet::new() }
    }

    /// None unless it is a pod, a group, a DagJob or a Job.
    pub fn of(object: &Object) -> Option<Self> {
        let (kind, metadata) = object.identity();
        Some(Self::new(TargetKind::of(kind)?, metadata.key(), metadata.uid.clone()))
    }

    pub fn name(&self) -> Name {
        Name::new(self.kind.clone(), &self.key)
    }

    /// Events name a pod or a group that may be gone, so only its name says whose it was.
    pub fn may_have_made(&self, name: &str) -> bool {
        let Some(rest) = name.strip_prefix(&format!("{}-", self.key.name)) else { return false };
        match (&self.kind, rest.split('-').collect::<Vec<_>>().as_slice()) {
            (TargetKind::DagJob, [own, _, ..]) => self.uid.get(..5) == Some(own),
            (TargetKind::Job, [random]) => random.len() == 5,
            (TargetKind::Job, [index, random]) => index.parse::<u32>().is_ok() && random.len() == 5,
            _ => false,
        }
    }

    pub fn owns(&self, object: &Meta) -> bool {
        let mut owners = object.owner_references.iter().map(|owner| &owner.uid);
        object.namespace == *self.key.namespace && owners.any(|uid| self.is_or_owns(uid))
    }

    pub fn is_or_owns(&self, uid: &str) -> bool {
        *self.uid == *uid || self.descendants.contains(uid)
    }
}

impl Name {
    pub fn new(kind: TargetKind, key: &Key) -> Self {
        Self { kind, namespace: key.namespace.to_string(), name: key.name.clone(), is_gang: false }
    }

    pub fn noun(&self) -> String {
        match &self.kind {
            TargetKind::Pod => "pod".into(),
            TargetKind::PlacementGroup => if self.is_gang { "gang" } else { "group" }.into(),
            other => other.to_string(),
        }
    }
}

impl From<&Occupant> for Name {
    fn from(occupant: &Occupant) -> Self {
        let is_pod = matches!(occupant, Occupant::Pod(_));
        let kind = if is_pod { TargetKind::Pod } else { TargetKind::PlacementGroup };
        Self { is_gang: matches!(occupant, Occupant::Gang(_)), ..Self::new(kind, occupant.key()) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.noun(), self.namespace, self.name)
    }
}

impl Answer {
    pub fn new(target: &Target, state: State, message: impl Into<String>) -> Self {
        Self {
            about: target.name(),
            state,
            detail: None,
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
            is_published: true,
            found_at: None,
        }
    }

    pub fn with_detail(self, detail: Detail) -> Self {
        Self { detail: Some(detail), ..self }
    }

    /// The same answer, given for something that owns or contains its subject.
    pub fn on_behalf_of(self, owner: &Target) -> Self {
        Self { through: self.through.or(Some(self.about)), about: owner.name(), ..self }
    }
}
