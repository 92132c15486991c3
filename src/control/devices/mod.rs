//! The objects of Dynamic Resource Allocation, and the writes to ResourceClaims.
//!
//! | file | job |
//! |---|---|
//! | `claims.rs` | allocates, reserves and releases pods' claims |
//! | `contests.rs` | holds a binding back while another scheduler may be allocating the same devices |
//! | `placeholders.rs` | keeps placeholder claims in step with bundles' idle devices |

mod claims;
mod contests;
mod placeholders;

use std::collections::BTreeSet;

use contests::Contests;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{Control, Target, Write, WriteKey};
use crate::engine::{DeviceFact, Key, Name, PodId, Time, remove_from};
use crate::translate::devices::placeholder::{self, BundleSite};
use crate::translate::devices::{self, DeviceObject, StoredClaim, pod_claims};
use crate::translate::kind::{DeviceKind, Kind};
use crate::translate::objects::Pod;

#[derive(Default)]
pub struct Devices {
    class_configs: FxHashMap<Name, Vec<Value>>,
    claims: FxHashMap<Key, ClaimEntry>,
    placeholders: FxHashMap<BundleSite, BTreeSet<Key>>,
    contests: Contests,
}

struct ClaimEntry {
    target: Target,
    stored: StoredClaim,
    site: Option<BundleSite>,
}

impl ClaimEntry {
    fn is_allocated(&self) -> bool {
        self.stored.unallocated_spec.is_none()
    }

    /// A patch leaves alone the fields that Berth does not know. It applies only to the version that was seen.
    fn patch(&self, mut patch: Value) -> Value {
        patch["metadata"]["uid"] = json!(self.target.uid);
        patch["metadata"]["resourceVersion"] = json!(self.target.version);
        patch
    }

    fn patch_status(&self, status: Value) -> Write {
        Write::PatchStatus(
            Kind::DEVICE_CLAIM,
            self.target.key.clone(),
            self.patch(json!({"status": status})),
        )
    }
}

impl Devices {
    pub fn next_wake(&self) -> Option<Time> {
        self.contests.next_wake()
    }
}

/// Several API versions of a kind may be served at once, and each has its own watch.
fn engine_key(kind: DeviceKind, key: Key) -> Key {
    match kind {
        DeviceKind::TaintRule(_) => {
            Key { namespace: Kind::Device(kind).api_version().into(), ..key }
        }
        _ => key,
    }
}

impl Control {
    pub(super) fn apply_device_object(
        &mut self,
        kind: DeviceKind,
        object: DeviceObject,
        now: Time,
    ) {
        let DeviceObject { metadata, fact, class_config, claim } = object;
        let key = metadata.key();
        if kind == DeviceKind::Class {
            self.devices.class_configs.insert(Name::from(&key.name), class_config);
        }
        if let (Some(stored), DeviceFact::Claim(Some(facts))) = (claim, &fact) {
            let site = facts.placeholder_for.as_ref().and_then(|_| placeholder::site(&metadata));
            let before = self.forget_claim(&key);
            let target = Target::new(Kind::DEVICE_CLAIM, &metadata);
            let entry = ClaimEntry { target, stored, site };
            match &entry.site {
                Some(site) => {
                    self.devices.placeholders.entry(site.clone()).or_default().insert(key.clone());
                    self.outbox.push(WriteKey::PlaceholderClaims(site.clone()));
                }
                None if entry.is_allocated() && !before.is_some_and(|own| own.is_allocated()) => {
                    self.note_allocation(&key, now)
                }
                None => {}
            }
            self.devices.claims.insert(key.clone(), entry);
        }
        self.engine.set_device_fact(engine_key(kind, key), fact);
    }

    pub(super) fn forget_device_object(&mut self, kind: DeviceKind, key: Key) {
        match kind {
            DeviceKind::Class => _ = self.devices.class_configs.remove(&Name::from(&key.name)),
            DeviceKind::Claim => _ = self.forget_claim(&key),
            _ => {}
        }
        self.engine.set_device_fact(engine_key(kind, key), devices::deleted(kind));
    }

    fn forget_claim(&mut self, key: &Key) -> Option<ClaimEntry> {
        let entry = self.devices.claims.remove(key)?;
        if let Some(site) = &entry.site {
            remove_from(&mut self.devices.placeholders, site, key);
            self.outbox.push(WriteKey::PlaceholderClaims(site.clone()));
        }
        Some(entry)
    }

    /// Takes None for a pod that is gone, or that no other scheduler has yet to place.
    pub(super) fn set_rival_pod(&mut self, id: PodId, pod: Option<&Pod>) {
        self.devices.contests.set_rival(id, pod.is_some_and(pod_claims::asks_for_devices));
    }
}
