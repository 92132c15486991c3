//! Allocates, reserves and releases pods' claims, one write at a time. Each write is to the version that the
//! watch has shown, and the next is built once it shows the result.

use itertools::Itertools;
use serde_json::{Value, json};

use super::ClaimEntry;
use crate::control::outbox::Next;
use crate::control::{Control, Outcome, Write, WriteKey};
use crate::engine::{
    ClaimUpdate, DeviceAllocation, Fingerprint, Key, MOST_PODS_ON_A_CLAIM, PodId, Text, Time,
};
use crate::translate::devices::allocation::Context;
use crate::translate::devices::{FINALIZER, pod_claims};
use crate::translate::objects::{Kind, Pod};

impl Control {
    pub(in crate::control) fn claim_write(&mut self, key: &Key, now: Time) -> Option<Write> {
        let cluster = self.engine.cluster();
        let pods = cluster.claim_update(key)?.reserves;
        let groups =
            pods.iter().filter_map(|&pod| cluster.planned_binding(pod)?.2).unique().collect_vec();
        if groups
            .into_iter()
            .any(|group| self.await_record(group, WriteKey::UpdateClaim(key.clone())))
        {
            return None;
        }
        self.next_write_to(key, self.engine.cluster().claim_update(key)?, now)
    }

    fn next_write_to(&self, key: &Key, update: ClaimUpdate, now: Time) -> Option<Write> {
        let (entry, mut allocation) = (self.devices.claims.get(key), update.allocation.cloned());
        if let Some((allocation, &pod)) = allocation.as_mut().zip(update.reserves.first())
            && self.engine.cluster()[pod].facts().extended_claim() == *key
            && let Some(write) = self.prepare_extended_claim(key, pod, allocation)
        {
            return Some(write);
        }
        let entry = entry?;
        if update.releases {
            return Some(
                entry.patch_status(
                    json!({"allocation": null, "reservedFor": null, "devices": null}),
                ),
            );
        }
        if allocation.is_some() && !entry.stored.finalizers.iter().any(|own| own == FINALIZER) {
            let finalizers =
                entry.stored.finalizers.iter().map(String::as_str).chain([FINALIZER]).collect_vec();
            let patch = entry.patch(json!({"metadata": {"finalizers": finalizers}}));
            return Some(Write::Patch(Kind::DEVICE_CLAIM, key.clone(), patch));
        }
        let kept = entry
            .stored
            .reserved_for
            .iter()
            .filter(|own| update.unreserves.iter().all(|uid| own["uid"] != ***uid));
        let new = update.reserves.iter().filter_map(|pod| self.pods.get(pod)).map(
            |pod| json!({"resource": "pods", "name": pod.target.key.name, "uid": pod.target.uid}),
        );
        // Those that fit go first, so that only the others are refused.
        let room = MOST_PODS_ON_A_CLAIM.saturating_sub(kept.clone().count()).max(1);
        let mut status = json!({"reservedFor": kept.cloned().chain(new.take(room)).collect_vec()});
        if let Some(allocation) = &allocation {
            status["allocation"] = self.as_status(allocation, entry, now)?;
        }
        Some(entry.patch_status(status))
    }

    /// The claim for a pod's extended resources must exist, and be listed in the pod's status, before it is
    /// allocated. This also gives the devices the names of that claim's requests.
    fn prepare_extended_claim(
        &self,
        key: &Key,
        id: PodId,
        allocation: &mut DeviceAllocation,
    ) -> Option<Write> {
        let (pod, facts) = (self.pods.get(&id)?, self.engine.cluster()[id].facts());
        allocation.devices = pod_claims::name_requests(&pod.extended_requests, &allocation.devices);
        if !self.devices.claims.contains_key(key) {
            let mut claim =
                pod_claims::extended_claim(key, &facts.key, &facts.uid, &allocation.devices);
            claim["metadata"]["finalizers"] = json!([FINALIZER]);
            return Some(Write::create(Kind::DEVICE_CLAIM, key.namespace.clone(), claim));
        }
        facts.listed_extended_claim().is_none().then(|| {
            let status =
                pod_claims::extended_status(key, &pod.extended_requests, &allocation.devices);
            Write::PatchStatus(
                Kind::Pod,
                facts.key.clone(),
                json!({"metadata": {"uid": facts.uid}, "status": status}),
            )
        })
    }

    /// Kubernetes 1.34 deallocates the claim for a pod's extended resources only when the pod is deleted.
    pub(in crate::control) fn delete_extended_claim_if_ended(&mut self, pod: &Pod) {
        if let Some(claim) =
            pod_claims::listed_extended_claim(pod).filter(|_| pod.status.has_ended())
        {
            self.outbox.push(WriteKey::DeleteClaim(claim, pod.metadata.uid.clone()));
        }
    }

    pub(in crate::control) fn claim_deletion(&self, key: &Key, owner: &Text) -> Option<Write> {
        let facts = self.engine.cluster().devices().facts_of(key)?;
        let entry = self
            .devices
            .claims
            .get(key)
            .filter(|_| facts.owner.as_ref() == Some(owner) && !facts.is_deleted)?;
        Some(Write::Delete(entry.target.clone()))
    }

    fn as_status(
        &self,
        allocation: &DeviceAllocation,
        entry: &ClaimEntry,
        now: Time,
    ) -> Option<Value> {
        let spec = serde_json::from_str(entry.stored.unallocated_spec.as_ref()?.get()).ok()?;
        let context = Context {
            spec: &spec,
            serial: Fingerprint::of((&entry.target.uid, &entry.target.version)),
            inventory: self.engine.cluster().inventory(),
            class_configs: &self.devices.class_configs,
            now,
        };
        Some(context.allocation(allocation))
    }

    pub(in crate::control) fn conclude_claim_write(
        &mut self,
        key: &Key,
        outcome: Outcome,
        now: Time,
    ) -> Next {
        match outcome {
            // The watch brings the claim's next version, and with it the next write.
            Outcome::Done(_) | Outcome::Conflict => return Next::Done,
            Outcome::Invalid(message) | Outcome::Refused(message) => {
                let pods = self.engine.cluster().claim_update(key).map(|own| own.reserves);
                for pod in pods.into_iter().flatten() {
                    let refusal = format!(
                        "the API server refused the devices of its claim {}: {message}",
                        key.name
                    );
                    self.hold_back(pod, refusal, now);
                }
            }
            _ => {}
        }
        Next::Retry
    }
}
