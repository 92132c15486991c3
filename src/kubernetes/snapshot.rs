//! Reads every object that Berth watches, once, and writes nothing.

use anyhow::Context;
use kube::Client;
use serde_json::Value;

use super::list::{Reading, list};
use crate::api::names::label;
use crate::translate::objects::Kind;

pub async fn take(client: &Client) -> anyhow::Result<Vec<(Kind, Value)>> {
    let mut objects = Vec::new();
    for kind in Kind::WATCHED {
        let listing = list::<Value>(client, kind, "", Reading::Consistent).await;
        let listing = listing.with_context(|| format!("cannot list {}", kind.plural()))?;
        let listed = listing.objects.into_iter().filter(Value::is_object);
        // Their bundles hold that room.
        let listed =
            listed.filter(|object| object["metadata"]["labels"][label::PLACEHOLDER].is_null());
        objects.extend(listed.map(|object| (kind, without_managed_fields(object))));
    }
    Ok(objects)
}

/// They are often half of an object.
fn without_managed_fields(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    object
}
