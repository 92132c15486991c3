//! Reads every object that Berth watches, once, and writes nothing.

use anyhow::Context;
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::list::{Reading, list};
use crate::api::names::label;
use crate::engine::Key;
use crate::translate::objects::{Kind, Parts};

#[derive(Default)]
pub struct Snapshot {
    pub objects: Vec<(Kind, Value)>,
    /// Each object that could not be decoded, with the cause.
    pub unreadable: Vec<(Kind, Key, String)>,
}

pub async fn take(client: &Client) -> anyhow::Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    for kind in Kind::for_decisions() {
        // Each is decoded by itself, so that one tenant's object cannot fail the list.
        let listing = list::<Box<RawValue>>(client, kind, "", Reading::Consistent).await;
        for json in listing.with_context(|| format!("cannot list {}", kind.plural()))?.objects {
            match serde_json::from_str(json.get()).map(Value::Object) {
                // A placeholder's bundle holds that room.
                Ok(object) if !object["metadata"]["labels"][label::PLACEHOLDER].is_null() => {}
                Ok(object) => snapshot.objects.push((kind, without_managed_fields(object))),
                Err(error) => snapshot.unreadable.push((kind, key_in(&json), error.to_string())),
            }
        }
    }
    Ok(snapshot)
}

/// Skips the spec and the status, which serde_json can do at any depth.
fn key_in(json: &RawValue) -> Key {
    let parts = serde_json::from_str::<Parts<IgnoredAny, IgnoredAny>>(json.get());
    parts.unwrap_or_default().metadata.key()
}

/// They are often half of an object.
fn without_managed_fields(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    object
}
