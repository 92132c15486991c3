//! Submits manifests to a replica, and to no cluster.

use serde_json::Value;

use super::Replica;
use super::answer::{Name, Target, TargetKind};
use crate::control::Event;
use crate::engine::{Key, Text};
use crate::sim::fields::{key_of, remove};
use crate::translate::objects::{Kind, Object, Pod, is_a_name};
use crate::translate::pod::node_of;

const JOB_NAME: &str = "batch.kubernetes.io/job-name";

impl Replica {
    /// Returns the work among them, with a Job in place of its pods. Anything else replaces its namesake.
    pub fn submit(&mut self, manifests: Vec<(Kind, Value)>) -> Result<Vec<Target>, String> {
        for (kind, mut manifest) in manifests {
            if matches!(kind, Kind::Pod | Kind::PlacementGroup | Kind::DagJob) {
                remove(&mut manifest, "", "status");
            }
            let name = key_of(&manifest).name;
            if !self.store.create(kind, manifest, self.now) && kind != Kind::PriorityClass {
                return Err(format!("{} {name} is there twice", kind.name()));
            }
        }
        let (events, mut targets) = (self.store.take_events(), Vec::new());
        for event in &events {
            if let Event::Applied(object) = event
                && let Some(target) = target_of(object).filter(|target| !targets.contains(target))
            {
                let name = Name::new(target.kind, &target.key);
                self.admit(&target, object).map_err(|problem| format!("{name} {problem}"))?;
                targets.push(target);
            }
        }
        events.into_iter().for_each(|event| self.deliver(event));
        self.settle();
        Ok(targets)
    }

    /// Refuses what the API server would, and what Berth would not place.
    fn admit(&self, target: &Target, object: &Object) -> Result<(), String> {
        let Key { namespace, name } = &target.key;
        let exists = self.objects.iter().map(Object::identity).any(|(kind, own)| {
            let own_name = match target.kind.watched() {
                Some(watched) => (kind == watched).then_some(&*own.name),
                None => own.label(JOB_NAME),
            };
            own_name == Some(name) && own.namespace == **namespace
        });
        match object {
            _ if !is_a_name(name) => {
                Err("needs a name of lower-case letters, digits, - and .".into())
            }
            _ if exists => {
                Err("exists already; ask about it by name, or give this one another".into())
            }
            Object::Pod(pod) => self.admit_pod(pod),
            _ => Ok(()),
        }
    }

    fn admit_pod(&self, pod: &Pod) -> Result<(), String> {
        let class = pod.spec.priority_class_name.as_deref().filter(|name| !name.is_empty());
        if let Some(class) =
            class.filter(|name| self.store.named(Kind::PriorityClass, name).is_none())
        {
            Err(format!("names the PriorityClass {class}, which does not exist"))
        } else if node_of(pod).is_some() {
            Err("has a nodeName, so no scheduler would place it".into())
        } else if !self.control.would_place(pod) {
            Err("is not for Berth; give it schedulerName: berth".into())
        } else {
            Ok(())
        }
    }
}

fn target_of(object: &Object) -> Option<Target> {
    let (kind, metadata) = object.identity();
    let (key, uid) = (metadata.key(), metadata.uid.clone());
    let kind = match (kind, metadata.controller()) {
        // A Job that is tried out has its name as its UID.
        (Kind::Pod, Some(owner)) if owner.kind == "Job" => {
            let key = Key { name: Text::clone(&owner.uid), ..key };
            return Some(Target { kind: TargetKind::Job, key, uid: owner.uid.clone() });
        }
        (Kind::Pod, _) => TargetKind::Pod,
        (Kind::PlacementGroup, _) => TargetKind::PlacementGroup,
        (Kind::DagJob, _) => TargetKind::DagJob,
        _ => return None,
    };
    Some(Target { kind, key, uid })
}
