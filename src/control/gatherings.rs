//! Groups made from annotated pods: made once enough pods exist, and deleted when they have ended.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;

use super::outbox::Next;
use super::{Control, Errand, Outcome, Write};
use crate::api::GroupPhase;
use crate::engine::{GroupId, Key, PodId, Reason, Time};
use crate::translate::group::{self, Applicant};
use crate::translate::objects::Kind;

/// The unbound pods that ask for one group.
#[derive(Default)]
pub struct Gathering {
    pods: BTreeMap<PodId, Applicant>,
    /// Why the API server would not make the group.
    refusal: Option<String>,
}

impl Gathering {
    /// The largest size that any of the pods names.
    fn size(&self) -> usize {
        self.pods.values().map(|pod| pod.group_size).max().unwrap_or(0)
    }

    fn is_complete(&self) -> bool {
        self.pods.len() >= self.size()
    }

    pub fn reason(&self, key: &Key) -> Option<Reason> {
        if self.is_complete() {
            let refusal = self.refusal.as_ref()?;
            return Some(Reason::Invalid(format!(
                "group {}, made from its pods: {refusal}",
                key.name
            )));
        }
        Some(Reason::Gathering {
            group: key.name.clone(),
            present: self.pods.len(),
            size: self.size(),
        })
    }
}

impl Control {
    /// Notes that a pod with this group's label came, changed or went.
    pub(super) fn set_applicant(&mut self, key: &Key, pod: PodId, applicant: Option<Applicant>) {
        match (applicant, self.gatherings.get_mut(key)) {
            (Some(applicant), _) => {
                drop(self.gatherings.entry(key.clone()).or_default().pods.insert(pod, applicant))
            }
            (None, Some(gathering)) => {
                gathering.pods.remove(&pod);
                if gathering.pods.is_empty() {
                    self.gatherings.remove(key);
                }
            }
            (None, None) => {}
        }
        self.outbox.push(Errand::Gather(key.clone()));
    }

    pub(super) fn gather(&mut self, key: &Key) -> Option<Write> {
        let gathering = self.gatherings.get(key);
        let Some(known) = self.known.get(&(Kind::PlacementGroup, key.clone())) else {
            let gathering = gathering.filter(|gathering| gathering.is_complete())?;
            let group = group::made_from(
                key,
                &gathering.pods.values().take(gathering.size()).collect_vec(),
            );
            return Some(Write::Create {
                kind: Kind::PlacementGroup,
                namespace: key.namespace,
                object: json!(group),
                dry_run: false,
            });
        };
        let id = GroupId(known.id);
        let entry = self.groups.get_mut(&id).filter(|entry| entry.is_made_from_pods)?;
        let is_short = self.engine.phase(id) == Some(GroupPhase::Pending)
            && gathering.is_some_and(|gathering| !gathering.is_complete())
            && !self.engine.has_running_members(key);
        if !entry.is_ending && !is_short && self.engine.has_members(key) {
            return None;
        }
        entry.is_ending = true;
        let target = entry.status.target.clone();
        self.end_group(id);
        Some(Write::Delete(target))
    }

    /// It is tried again until the watch shows that there is nothing left to do.
    pub(super) fn conclude_gathering(&mut self, key: &Key, outcome: Outcome, now: Time) -> Next {
        if let Some(gathering) = self.gatherings.get_mut(key) {
            gathering.refusal = match outcome {
                Outcome::Invalid(message) | Outcome::Refused(message) => Some(message),
                _ => None,
            };
            self.notices.note_change(now);
        }
        Next::Retry
    }
}
