//! Plays Kubernetes' controller for ResourceClaims: it makes them from templates, and deallocates them when
//! their pods have ended.

use itertools::Itertools;
use serde_json::{Value, json};

use super::fields::{has_ended, items, key_of, remove, uid_of};
use super::store::{Change, Store};
use crate::engine::{Key, Time};
use crate::translate::devices::FINALIZER;
use crate::translate::kind::{DeviceKind, Kind};

const TEMPLATE: Kind = Kind::Device(DeviceKind::Template);

/// What it does on seeing a change.
pub fn tend(Change { kind, object, is_removal }: &Change, store: &mut Store, now: Time) {
    match *kind {
        // The garbage collector also finds a claim that the pod's status does not list yet.
        Kind::Pod if *is_removal => {
            let pod = key_of(object);
            let start = Key { name: format!("{}-extended-resources-", pod.name).into(), ..pod };
            let extended = store.keys_starting_with(Kind::DEVICE_CLAIM, &start);
            claims_of(object).chain(extended).for_each(|claim| review_claim(&claim, store));
        }
        // As in Kubernetes 1.34, the claim for its extended resources is overlooked.
        Kind::Pod if has_ended(object) => {
            let extended = &object["status"]["extendedResourceClaimStatus"]["resourceClaimName"];
            let claims = claims_of(object).filter(|claim| *extended != *claim.name);
            claims.for_each(|claim| review_claim(&claim, store));
        }
        Kind::Pod if object["spec"]["resourceClaims"].is_array() => {
            make_claims(&key_of(object), store, now)
        }
        TEMPLATE => {
            let pods = store.list(Kind::Pod).filter(|pod| pod["spec"]["resourceClaims"].is_array());
            pods.map(key_of).collect_vec().iter().for_each(|pod| make_claims(pod, store, now));
        }
        Kind::DEVICE_CLAIM => review_claim(&key_of(object), store),
        _ => {}
    }
}

fn beside(object: &Value, name: &Value) -> Option<Key> {
    Some(Key { name: name.as_str()?.into(), ..key_of(object) })
}

/// The claims that a pod's spec and status name.
pub fn claims_of(pod: &Value) -> impl Iterator<Item = Key> {
    let entries =
        items(&pod["spec"]["resourceClaims"]).chain(items(&pod["status"]["resourceClaimStatuses"]));
    let entries = entries.chain([&pod["status"]["extendedResourceClaimStatus"]]);
    entries.filter_map(|entry| beside(pod, &entry["resourceClaimName"]))
}

fn make_claims(key: &Key, store: &mut Store, now: Time) {
    let Some(pod) = store.get(Kind::Pod, key).filter(|pod| !has_ended(pod)) else { return };
    let mut statuses = items(&pod["status"]["resourceClaimStatuses"]).cloned().collect_vec();
    let unmade = items(&pod["spec"]["resourceClaims"])
        .filter(|entry| statuses.iter().all(|own| own["name"] != entry["name"]));
    let claims = unmade.filter_map(|entry| {
        let template = store.get(TEMPLATE, &beside(pod, &entry["resourceClaimTemplateName"])?)?;
        let name = format!("{}-{}-{:.5}", key.name, entry["name"].as_str()?, uid_of(pod));
        let owner =
            json!({"kind": "Pod", "name": key.name, "uid": uid_of(pod), "controller": true});
        let metadata =
            json!({"namespace": key.namespace, "name": name, "ownerReferences": [owner]});
        let spec = template["spec"]["spec"].as_object().cloned().unwrap_or_default();
        Some((
            json!({"name": entry["name"], "resourceClaimName": name}),
            json!({"metadata": metadata, "spec": spec}),
        ))
    });
    for (status, claim) in claims.collect_vec() {
        store.create(Kind::DEVICE_CLAIM, claim, now);
        statuses.push(status);
        store.edit(Kind::Pod, key, |pod| pod["status"]["resourceClaimStatuses"] = json!(statuses));
    }
}

fn review_claim(key: &Key, store: &mut Store) {
    let Some(claim) = store.get(Kind::DEVICE_CLAIM, key) else { return };
    let is_alive = |named: &Value| {
        let pod = beside(claim, &named["name"]).and_then(|own| store.get(Kind::Pod, &own));
        pod.is_some_and(|pod| named["uid"] == uid_of(pod) && !has_ended(pod))
    };
    let reserved = items(&claim["status"]["reservedFor"]);
    let (kept, dropped): (Vec<_>, Vec<_>) =
        reserved.cloned().partition(|own| own["resource"] != "pods" || is_alive(own));
    let is_orphan = items(&claim["metadata"]["ownerReferences"])
        .any(|own| own["kind"] == "Pod" && !is_alive(own));
    if is_orphan && kept.is_empty() {
        store.remove(Kind::DEVICE_CLAIM, key);
    } else if !dropped.is_empty() {
        store.edit(Kind::DEVICE_CLAIM, key, |claim| {
            if kept.is_empty()
                && items(&claim["metadata"]["finalizers"]).contains(&json!(FINALIZER))
            {
                remove(claim, "/status", "allocation");
                remove(claim, "/metadata", "finalizers");
            }
            claim["status"]["reservedFor"] = kept.into();
        });
    }
}
