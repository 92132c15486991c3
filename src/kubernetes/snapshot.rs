//! Reads every object that Berth watches, once, and writes nothing.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::Client;
use kube::api::{ListParams, ObjectList};
use kube::core::Request;
use serde_json::Value;
use tokio::time::timeout;

use super::collection;
use crate::translate::objects::Kind;

const PAGE_SIZE: u32 = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);

pub async fn take(client: &Client) -> anyhow::Result<Vec<(Kind, Value)>> {
    let mut objects = Vec::new();
    for kind in Kind::ALL {
        let listed = list(client, kind).await;
        let listed = listed.with_context(|| format!("cannot list {}", kind.plural()))?;
        objects.extend(listed.into_iter().map(|object| (kind, object)));
    }
    Ok(objects)
}

async fn list(client: &Client, kind: Kind) -> anyhow::Result<Vec<Value>> {
    let mut objects = Vec::new();
    let (label_selector, field_selector) = kind.selectors();
    let mut parameters =
        ListParams { label_selector, field_selector, ..ListParams::default() }.limit(PAGE_SIZE);
    loop {
        let request = Request::new(collection(kind, "")).list(&parameters)?;
        let reply = timeout(PAGE_DEADLINE, client.request::<ObjectList<Value>>(request)).await;
        let page = match reply.map_err(|_| anyhow!("no answer in {PAGE_DEADLINE:?}"))? {
            Ok(page) => page,
            // Berth can be tried on a cluster before its CRDs are installed.
            Err(kube::Error::Api(status)) if status.code == 404 && kind.api_version() != "v1" => {
                return Ok(objects);
            }
            Err(kube::Error::Api(status)) => return Err(anyhow!(status.message)),
            Err(error) => return Err(error.into()),
        };
        objects.extend(page.items.into_iter().filter(Value::is_object).map(without_managed_fields));
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// They are often half of an object.
fn without_managed_fields(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    object
}
