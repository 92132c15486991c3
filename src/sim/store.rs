//! A virtual API server: objects as JSON, with the versions and preconditions that Berth relies on.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::{fill, has_ended, is_terminating, key_of};
use crate::control::{Event, Outcome, Target, Write};
use crate::engine::{Key, Time};
use crate::translate::conditions::timestamp;
use crate::translate::objects::{Kind, Object};

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<(Kind, Key), Rc<Value>>,
    version: u64,
    pub changes: Vec<Change>,
    pub events: Vec<Value>,
    pub admission: Option<Admission>,
}

/// Sees each write first, as a quota or a webhook does. A write that it answers is not carried out.
pub type Admission = Box<dyn FnMut(&Write) -> Option<Outcome>>;

#[derive(Clone)]
pub struct Change {
    pub kind: Kind,
    /// As the change left it.
    pub object: Rc<Value>,
    pub is_removal: bool,
}

impl Change {
    /// A watch has shown the last state of a removed object, as a change of its own.
    pub fn event(&self) -> Option<Event> {
        match self.is_removal {
            true => Some(Event::Deleted(self.kind, key_of(&self.object))),
            false => parse(self.kind, &self.object).map(Event::Applied),
        }
    }
}

pub(super) fn parse(kind: Kind, object: &Value) -> Option<Object> {
    match kind {
        // Most changes are of pods, and most of a pod is never read.
        Kind::Pod => Deserialize::deserialize(object).ok().map(Object::Pod),
        _ => Object::parse(kind, &serde_json::to_string(object).ok()?).ok(),
    }
}

impl Store {
    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Value> {
        self.objects.get(&(kind, key.clone())).map(Rc::as_ref)
    }

    /// The changes since this was last called, as a watch would bring them.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.changes).iter().filter_map(Change::event).collect()
    }

    /// An object of a kind that has no namespace.
    pub fn named(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.get(kind, &Key { namespace: "".into(), name: name.into() })
    }

    pub fn list(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        let first = (kind, Key { namespace: "".into(), name: "".into() });
        self.objects
            .range(first..)
            .take_while(move |(name, _)| name.0 == kind)
            .map(|(_, object)| &**object)
    }

    /// The keys in a namespace whose names begin with that of `start`.
    pub fn keys_starting_with(&self, kind: Kind, start: &Key) -> Vec<Key> {
        let later = self.objects.range((kind, start.clone())..).map(|(name, _)| name);
        let alike = later.take_while(|(own, key)| {
            (*own, &key.namespace) == (kind, &start.namespace) && key.name.starts_with(&*start.name)
        });
        alike.map(|(_, key)| key.clone()).collect()
    }

    /// Returns false if it exists already.
    pub fn create(&mut self, kind: Kind, mut object: Value, now: Time) -> bool {
        let key = key_of(&object);
        if self.get(kind, &key).is_some() {
            return false;
        }
        let metadata = &mut object["metadata"];
        fill(&mut metadata["uid"], json!(format!("{:016x}", (self.version + 1).reverse_bits())));
        fill(&mut metadata["creationTimestamp"], json!(timestamp(now)));
        fill(&mut metadata["generation"], json!(1));
        if kind == Kind::Pod {
            self.give_priority(&mut object);
        }
        self.objects.insert((kind, key.clone()), Rc::default());
        self.rewrite(kind, &key, |stored| *stored = object);
        true
    }

    pub fn edit(&mut self, kind: Kind, key: &Key, change: impl FnOnce(&mut Value)) {
        let Some(before) = self.get(kind, key) else { return };
        let mut object = before.clone();
        change(&mut object);
        if object["spec"] != before["spec"] {
            object["metadata"]["generation"] =
                json!(before["metadata"]["generation"].as_i64().unwrap_or(0) + 1);
        }
        if object != *before {
            self.rewrite(kind, key, |stored| *stored = object);
        }
    }

    /// For a change that is certain, and so needs no copy to compare with. It leaves the generation alone.
    pub(super) fn rewrite(&mut self, kind: Kind, key: &Key, change: impl FnOnce(&mut Value)) {
        let Some(stored) = self.objects.get_mut(&(kind, key.clone())) else { return };
        let object = Rc::make_mut(stored);
        change(object);
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        self.changes.push(Change { kind, object: stored.clone(), is_removal: false });
    }

    /// A pod on a node stays, terminating, until its kubelet removes it.
    pub fn delete(&mut self, kind: Kind, key: &Key, now: Time) {
        self.delete_with_grace(kind, key, None, now);
    }

    /// A pod that is terminating already has its grace period only ever shortened.
    fn delete_with_grace(&mut self, kind: Kind, key: &Key, grace: Option<Duration>, now: Time) {
        let is_running = |pod: &Value| pod["spec"]["nodeName"].is_string() && !has_ended(pod);
        if kind == Kind::Pod && self.get(kind, key).is_some_and(is_running) {
            self.edit(kind, key, |pod| {
                let own = pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(0);
                let (seconds, metadata) =
                    (grace.map_or(own, |grace| grace.as_secs()), &mut pod["metadata"]);
                if metadata["deletionGracePeriodSeconds"]
                    .as_u64()
                    .is_none_or(|before| seconds < before)
                {
                    metadata["deletionTimestamp"] =
                        json!(timestamp(now + Duration::from_secs(seconds)));
                    metadata["deletionGracePeriodSeconds"] = json!(seconds);
                }
            });
        } else {
            self.remove(kind, key);
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        let removed = self.objects.remove(&(kind, key.clone()));
        self.changes.extend(removed.map(|object| Change { kind, object, is_removal: true }));
    }

    pub fn write(&mut self, write: Write, now: Time) -> Outcome {
        if let Some(outcome) = self.admission.as_mut().and_then(|admission| admission(&write)) {
            return outcome;
        }
        let done = match write {
            Write::Bind { pod, node, annotations } => self
                .find(&pod)
                .and_then(|object| {
                    object["spec"]["nodeName"].is_null().then_some(()).ok_or(Outcome::Conflict)
                })
                .map(|()| {
                    self.rewrite(Kind::Pod, &pod.key, |object| {
                        object["spec"]["nodeName"] = json!(node);
                        json_patch::merge(
                            object,
                            &json!({"metadata": {"annotations": annotations}}),
                        );
                        set_condition(object, json!({"type": "PodScheduled", "status": "True"}));
                    });
                }),
            Write::Status(target, status) => {
                return self.edit_version(&target, |object| object["status"] = status);
            }
            Write::PodConditions(pod, conditions) => {
                return self.edit_version(&pod, |object| {
                    conditions.into_iter().for_each(|own| set_condition(object, own))
                });
            }
            Write::Patch(kind, key, patch) | Write::PatchStatus(kind, key, patch) => self
                .get(kind, &key)
                .ok_or(Outcome::Gone)
                .and_then(|object| {
                    let holds = |field: &&str| {
                        patch["metadata"]
                            .get(field)
                            .is_none_or(|given| *given == object["metadata"][field])
                    };
                    ["uid", "resourceVersion"]
                        .iter()
                        .all(holds)
                        .then_some(())
                        .ok_or(Outcome::Conflict)
                })
                .map(|()| self.edit(kind, &key, |object| json_patch::merge(object, &patch))),
            Write::Purge(pod) => self
                .get(Kind::Pod, &pod)
                .map(drop)
                .ok_or(Outcome::Gone)
                .map(|()| self.remove(Kind::Pod, &pod)),
            Write::Create { kind, namespace, mut object, dry_run } => {
                object["metadata"]["namespace"] = json!(namespace);
                (dry_run || self.create(kind, object, now)).then_some(()).ok_or(Outcome::Conflict)
            }
            Write::DryRun(_, mut pod) => {
                self.give_priority(&mut pod);
                return Outcome::Done(pod.to_string().into());
            }
            Write::Delete(target) => {
                self.find(&target).map(drop).map(|()| self.delete(target.kind, &target.key, now))
            }
            Write::DeleteVictim(pod, grace) => self
                .find(&pod)
                .map(drop)
                .map(|()| self.delete_with_grace(Kind::Pod, &pod.key, Some(grace), now)),
            Write::Evict(pod, grace) => self.use_budget(&pod).map(|()| {
                let condition = json!({"type": "DisruptionTarget", "status": "True"});
                self.edit(Kind::Pod, &pod.key, |object| set_condition(object, condition));
                self.delete_with_grace(Kind::Pod, &pod.key, grace, now);
            }),
            Write::Event { event, .. } => {
                self.events.push(event);
                Ok(())
            }
        };
        done.err().unwrap_or(Outcome::Done("".into()))
    }

    /// No controller gives an eviction back to a budget here.
    fn use_budget(&mut self, pod: &Target) -> Result<(), Outcome> {
        let object = self.find(pod)?;
        let labels =
            serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default();
        let selecting = self.list(Kind::PodDisruptionBudget).find(|budget| {
            let selector =
                serde_json::from_value::<LabelSelector>(budget["spec"]["selector"].clone());
            key_of(budget).namespace == pod.key.namespace
                && selector.is_ok_and(|s| Selector::try_from(s).is_ok_and(|s| s.matches(&labels)))
        });
        let Some(budget) =
            selecting.filter(|_| object["status"]["phase"] == "Running" && !is_terminating(object))
        else {
            return Ok(());
        };
        let allowed = budget["status"]["disruptionsAllowed"].as_u64().unwrap_or(0);
        let left = allowed
            .checked_sub(1)
            .ok_or(Outcome::Protected("its disruption budget allows no eviction".into()))?;
        self.edit(Kind::PodDisruptionBudget, &key_of(budget), |budget| {
            budget["status"]["disruptionsAllowed"] = json!(left)
        });
        Ok(())
    }

    fn give_priority(&self, pod: &mut Value) {
        if let Some(class) = self.priority_class(&pod["spec"]) {
            pod["spec"]["priority"] = class["value"].clone();
            if let Some(policy) = class.get("preemptionPolicy") {
                pod["spec"]["preemptionPolicy"] = policy.clone();
            }
        }
    }

    fn priority_class(&self, pod_spec: &Value) -> Option<&Value> {
        match pod_spec["priorityClassName"].as_str() {
            Some(name) => self.named(Kind::PriorityClass, name),
            None if pod_spec["priority"].is_number() => None,
            None => self.list(Kind::PriorityClass).find(|class| class["globalDefault"] == true),
        }
    }

    fn find(&self, target: &Target) -> Result<&Value, Outcome> {
        let object = self.get(target.kind, &target.key).ok_or(Outcome::Gone)?;
        if object["metadata"]["uid"] == *target.uid { Ok(object) } else { Err(Outcome::Conflict) }
    }

    fn edit_version(&mut self, target: &Target, change: impl FnOnce(&mut Value)) -> Outcome {
        let version = |object: &Value| {
            object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into()
        };
        match self.find(target).map(version) {
            Ok(version) if target.version == version => self.edit(target.kind, &target.key, change),
            Ok(_) => return Outcome::Conflict,
            Err(outcome) => return outcome,
        }
        self.find(target).map(version).map_or_else(|outcome| outcome, Outcome::Done)
    }
}

fn set_condition(pod: &mut Value, condition: Value) {
    let conditions = &mut pod["status"]["conditions"];
    let mut others = conditions.as_array().cloned().unwrap_or_default();
    others.retain(|other| other["type"] != condition["type"]);
    others.extend(Some(condition).filter(|own| own["$patch"] != "delete"));
    *conditions = Value::Array(others);
}
