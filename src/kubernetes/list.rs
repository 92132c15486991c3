//! One consistent read of a kind, a page at a time.

use std::time::Duration;

use anyhow::anyhow;
use kube::Client;
use kube::api::{ListParams, ObjectList};
use kube::core::Request;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::collection;
use crate::translate::objects::Kind;

pub const PAGE_SIZE: u32 = 2000;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Detail {
    Whole,
    Metadata,
}

pub struct Listing<T> {
    pub objects: Vec<T>,
    /// Of the whole store, when it was read.
    pub version: String,
}

/// A kind whose CRD is not installed has no objects.
pub async fn list<T: Clone + DeserializeOwned>(
    client: &Client,
    kind: Kind,
    detail: Detail,
) -> anyhow::Result<Listing<T>> {
    let mut listing = Listing { objects: Vec::new(), version: "0".into() };
    let (label_selector, field_selector) = kind.selectors();
    let mut parameters =
        ListParams { label_selector, field_selector, ..ListParams::default() }.limit(PAGE_SIZE);
    let all = Request::new(collection(kind, ""));
    loop {
        let request = match detail {
            Detail::Whole => all.list(&parameters)?,
            Detail::Metadata => all.list_metadata(&parameters)?,
        };
        let reply = timeout(PAGE_DEADLINE, client.request::<ObjectList<T>>(request)).await;
        let page = match reply.map_err(|_| anyhow!("no answer in {PAGE_DEADLINE:?}"))? {
            Ok(page) => page,
            Err(kube::Error::Api(status)) if is_absent(kind, status.code) => {
                return Ok(listing);
            }
            Err(kube::Error::Api(status)) => return Err(anyhow!(status.message)),
            Err(error) => return Err(error.into()),
        };
        listing.objects.extend(page.items);
        listing.version = page.metadata.resource_version.unwrap_or_default();
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(listing);
        }
    }
}

/// Berth can be tried on a cluster before its CRDs are installed.
fn is_absent(kind: Kind, code: u16) -> bool {
    (code == 404 && !kind.group().is_empty()) || (code == 403 && kind.is_optional())
}
