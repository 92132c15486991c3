//! Finds the work that a command line names.

use anyhow::{Result, anyhow, ensure};

use crate::inspect::Target;
use crate::kubernetes::owners::Owners;
use crate::kubernetes::reader::Reader;
use crate::translate::objects::{Kind, Object};

const ANY: &[Kind] = &[Kind::DagJob, Kind::Job, Kind::PlacementGroup, Kind::Pod];

/// `KIND/NAME`, or a name alone.
pub struct WorkName(String);

pub enum FoundWork<'a> {
    /// Of a kind that Berth reads.
    Object(Target, Box<Object>),
    /// Of another kind, such as a Deployment or a PyTorchJob.
    Owner(Target, Owners<'a>),
}

impl WorkName {
    /// Two words are a kind and a name.
    pub fn new(words: &[String]) -> Result<Self> {
        let are_two_names = words.len() > 1 && words.iter().any(|word| word.contains('/'));
        ensure!(!are_two_names, "name one piece of work at a time, as KIND/NAME");
        Ok(Self(words.join("/")))
    }

    fn kind_word(&self) -> Option<&str> {
        self.0.split_once('/').map(|(word, _)| word)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// None for a kind that only the cluster can resolve.
    pub fn kinds(&self) -> Option<&'static [Kind]> {
        self.kind_word().map_or(Some(ANY), kinds_called)
    }

    pub async fn find<'a>(&self, reader: &'a Reader) -> Result<Option<FoundWork<'a>>> {
        let Some(kinds) = self.kinds() else {
            let owners = Owners::discover(reader).await?;
            let target = owners.find(self.kind_word().unwrap_or_default(), self.name()).await?;
            return Ok(target.map(|target| FoundWork::Owner(target, owners)));
        };
        let object = find_of_kinds(reader, kinds, self.name()).await?;
        Ok(object.and_then(|own| Some(FoundWork::Object(Target::of(&own)?, own.into()))))
    }

    pub fn not_found(&self, reader: &Reader) -> anyhow::Error {
        let (work, namespace) = (&self.0, &reader.namespace);
        let hint =
            if work.contains('/') { "" } else { ", or give its kind, as in deployment/NAME" };
        anyhow!("there is no {work:?} in namespace {namespace}; choose another with -n{hint}")
    }
}

impl FoundWork<'_> {
    /// The work as a target among the objects that were listed after it was found.
    pub async fn among(self, listed: &mut Vec<Object>) -> Result<Target> {
        match self {
            Self::Object(target, object) => {
                // A list may come from a cache, which is a moment behind.
                listed.retain(|own| own.identity().1.uid != target.uid);
                listed.push(*object);
                Ok(target)
            }
            Self::Owner(mut target, owners) => {
                target.descendants = owners.descendants(&target, listed).await?;
                Ok(target)
            }
        }
    }
}

fn kinds_called(word: &str) -> Option<&'static [Kind]> {
    let word = word.to_lowercase();
    let (word, group) = word.split_once('.').unwrap_or((&word, ""));
    Some(match word.trim_end_matches('s') {
        "po" | "pod" => &[Kind::Pod],
        "pg" | "group" | "placementgroup" | "podgroup" | "gang" => &[Kind::PlacementGroup],
        "dj" | "dag" | "dagjob" => &[Kind::DagJob],
        "job" if group.ends_with("batch") => &[Kind::Job],
        "job" if group.is_empty() => &[Kind::DagJob, Kind::Job],
        _ => return None,
    })
}

/// The name of a DagJob, which may come with its kind.
pub fn job_name(work: &str) -> &str {
    let is_job = |kind| kinds_called(kind).is_some_and(|kinds| kinds.contains(&Kind::DagJob));
    work.split_once('/').filter(|(kind, _)| is_job(kind)).map_or(work, |(_, name)| name)
}

/// Of several kinds, one that may not be read is passed over.
async fn find_of_kinds(reader: &Reader, kinds: &[Kind], name: &str) -> Result<Option<Object>> {
    let mut failure = None;
    for &kind in kinds {
        match reader.get(kind, name).await {
            Ok(None) => {}
            Ok(found) => return Ok(found),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(None), Err)
}
