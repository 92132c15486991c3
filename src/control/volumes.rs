//! Storage objects, and the writes that get a claim its volume.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::outbox::Next;
use super::{Control, Outcome, Target, Write, WriteKey};
use crate::engine::{Key, StorageFact, Time, VolumeChoice};
use crate::translate::kind::StorageKind;
use crate::translate::objects::{Kind, Meta};
use crate::translate::storage;

/// The claims and volumes, as last seen. Volumes have no namespace, so their keys differ.
#[derive(Default)]
pub struct Volumes(FxHashMap<Key, Target>);

impl Control {
    pub(super) fn apply_storage(&mut self, kind: Kind, (metadata, fact): (Meta, StorageFact)) {
        if matches!(kind, Kind::CLAIM | Kind::VOLUME) {
            self.volumes.0.insert(metadata.key(), Target::new(kind, &metadata));
        }
        self.engine.set_storage(metadata.key(), fact);
    }

    pub(super) fn forget_storage(&mut self, kind: StorageKind, key: Key) {
        if matches!(kind, StorageKind::Claim | StorageKind::Volume) {
            self.volumes.0.remove(&key);
        }
        self.engine.set_storage(key, storage::deleted(kind));
    }

    pub(super) fn volume_binding(&mut self, key: &Key) -> Option<Write> {
        let (choice, group) = self.engine.cluster().volume_choice(key)?;
        let claim = self.volumes.0.get(key)?;
        let write = match choice {
            VolumeChoice::Provision(node) => patch(claim, storage::select_node(node.clone())),
            VolumeChoice::Volume(name) => {
                let volume =
                    self.volumes.0.get(&Key { namespace: "".into(), name: name.clone() })?;
                patch(volume, storage::promise_to(key, &claim.uid))
            }
        };
        let is_early =
            group.is_some_and(|group| self.await_record(group, WriteKey::BindVolume(key.clone())));
        (!is_early).then_some(write)
    }

    /// The write is retried until the watch shows that there is nothing left to do.
    pub(super) fn conclude_volume_binding(
        &mut self,
        claim: &Key,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        if let Outcome::Invalid(message) | Outcome::Refused(message) = outcome
            && let Some(pod) = self.engine.cluster().first_consumer(claim)
        {
            let refusal = format!(
                "the API server refused its binding: for volume claim {}, {message}",
                claim.name
            );
            self.hold_back(pod, refusal, now);
        }
        Next::Retry
    }
}

/// The patch applies only to the version that was seen, since another scheduler may want the object
/// too.
fn patch(target: &Target, mut patch: Value) -> Write {
    patch["metadata"]["resourceVersion"] = json!(target.version);
    Write::Patch(target.kind, target.key.clone(), patch)
}
