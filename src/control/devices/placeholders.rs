//! Keeps placeholder claims in step with the devices that bundles hold idle. A new placeholder is allocated
//! before an old one is deleted, so that no other scheduler finds a device free in between.

use itertools::Itertools;
use serde_json::json;

use crate::control::{Control, Write, WriteKey};
use crate::engine::GroupId;
use crate::translate::devices::placeholder::BundleSite;
use crate::translate::kind::Kind;

impl Control {
    /// None if the group is gone, or another has its name.
    pub(in crate::control) fn group_at(&self, site: &BundleSite) -> Option<GroupId> {
        let cluster = self.engine.cluster();
        cluster.group_id(&site.group).filter(|&id| cluster[id].facts().uid == site.group_uid)
    }

    pub(in crate::control) fn review_placeholder_claims(&mut self, site: BundleSite) {
        let held = self
            .group_at(&site)
            .and_then(|id| self.engine.cluster().devices().of_bundle(id, site.bundle));
        if held.is_some_and(|own| !own.idle().is_empty())
            || self.devices.placeholders.contains_key(&site)
        {
            self.outbox.push(WriteKey::PlaceholderClaims(site));
        }
    }

    pub(in crate::control) fn placeholder_claim_write(&self, site: &BundleSite) -> Option<Write> {
        let (cluster, group) = (self.engine.cluster(), self.group_at(site));
        if group.is_some_and(|id| cluster.keeps_placeholders(id, site.bundle)) {
            return None;
        }
        let held = group.and_then(|id| cluster.devices().of_bundle(id, site.bundle));
        let wanted = site.placeholders(held.map_or(&[], |own| own.idle())).collect_vec();
        let missing = wanted.iter().find_map(|own| match self.devices.claims.get(&own.key) {
            None => {
                Some(Write::create(Kind::DEVICE_CLAIM, own.key.namespace.clone(), own.manifest()))
            }
            Some(entry) => (!entry.is_allocated())
                .then(|| entry.patch_status(json!({"allocation": own.allocation()}))),
        });
        missing.or_else(|| {
            let mut present = self.devices.placeholders.get(site)?.iter();
            let stale = present.find(|key| wanted.iter().all(|own| own.key != **key))?;
            Some(Write::Delete(self.devices.claims.get(stale)?.target.clone()))
        })
    }
}
