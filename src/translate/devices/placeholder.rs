//! Placeholder claims: ResourceClaims that no pod uses, and that keep other schedulers off a bundle's idle devices.

use itertools::Itertools;
use serde_json::{Value, json};

use super::allocation::result;
use crate::api::names::{annotation, label};
use crate::engine::{AllocatedDevice, BundleId, Fingerprint, Key, MOST_DEVICES_IN_A_CLAIM, Text};
use crate::translate::objects::{Kind, Meta};

/// One bundle of one group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BundleSite {
    pub group: Key,
    pub group_uid: Text,
    pub bundle: BundleId,
}

pub struct Placeholder<'a> {
    pub key: Key,
    site: &'a BundleSite,
    devices: &'a [AllocatedDevice],
}

/// None for a claim that is no placeholder.
pub fn site(metadata: &Meta) -> Option<BundleSite> {
    let group_uid = metadata.label(label::PLACEHOLDER)?.into();
    let (name, kind, index) =
        metadata.annotation(annotation::HOLDS_BUNDLE)?.split('/').collect_tuple()?;
    let bundle = BundleId { kind: kind.parse().ok()?, index: index.parse().ok()? };
    Some(BundleSite { group: Key { name: name.into(), ..metadata.key() }, group_uid, bundle })
}

impl BundleSite {
    /// An allocation cannot be edited, so placeholders for other devices have other names.
    pub fn placeholders<'a>(
        &'a self,
        devices: &'a [AllocatedDevice],
    ) -> impl Iterator<Item = Placeholder<'a>> {
        devices.chunks(MOST_DEVICES_IN_A_CLAIM).enumerate().map(move |(position, devices)| {
            let held = devices.iter().fold(Fingerprint::of((self, position)), |all, own| {
                all.with((&own.id, &own.share))
            });
            let name = format!("{}-{:016x}", self.group.name, u64::from(held));
            Placeholder {
                key: Key { name: name.into(), ..self.group.clone() },
                site: self,
                devices,
            }
        })
    }
}

impl Placeholder<'_> {
    fn with_request_names(&self) -> impl Iterator<Item = AllocatedDevice> {
        let named = |(position, own): (usize, &AllocatedDevice)| AllocatedDevice {
            request: format!("device-{position}").into(),
            ..own.clone()
        };
        self.devices.iter().enumerate().map(named)
    }

    pub fn manifest(&self) -> Value {
        let BundleSite { group, group_uid, bundle } = self.site;
        let (owner, kind) = (Kind::PlacementGroup, Kind::DEVICE_CLAIM);
        let metadata = json!({
            "name": self.key.name,
            "labels": {label::PLACEHOLDER: group_uid},
            "annotations": {annotation::HOLDS_BUNDLE: format!("{}/{}/{}", group.name, bundle.kind, bundle.index)},
            "ownerReferences": [{"apiVersion": owner.api_version(), "kind": owner.name(), "name": group.name, "uid": group_uid, "controller": true}],
        });
        let requests = self
            .with_request_names()
            .map(|own| json!({"name": own.request, "exactly": {"deviceClassName": own.class}}));
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": {"devices": {"requests": requests.collect_vec()}}})
    }

    /// It has no finalizer and no reservation, so Kubernetes leaves it alone, and it goes at once when deleted.
    pub fn allocation(&self) -> Value {
        let results = self
            .with_request_names()
            .map(|own| result(&own, Fingerprint::of((&self.key, &own.request))));
        json!({"devices": {"results": results.collect_vec()}})
    }
}
