//! One read of a kind, a page at a time.

use kube::Client;
use kube::api::{ListMeta, ListParams};
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{collection, in_time, plainly};
use crate::translate::objects::Kind;

pub const PAGE_SIZE: u32 = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Consistent,
    /// Only the objects' metadata.
    ConsistentMetadata,
    /// From the API server's cache, which is quicker and may be a moment behind.
    Cached,
}

pub struct Listing<T> {
    pub objects: Vec<T>,
    /// Of the whole store, when it was read. None if the kind is not served.
    pub version: Option<String>,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// In one namespace, or with none in all. A kind whose CRD is not installed has no objects.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    kind: Kind,
    namespace: &str,
    reading: Reading,
) -> anyhow::Result<Listing<T>> {
    let mut listing = Listing { objects: Vec::new(), version: None };
    let (label_selector, field_selector) = kind.selectors();
    let parameters = ListParams { label_selector, field_selector, ..ListParams::default() };
    let mut parameters = if reading == Reading::Cached {
        parameters.match_any()
    } else {
        parameters.limit(PAGE_SIZE)
    };
    let all = Request::new(collection(kind, namespace));
    loop {
        let request = match reading {
            Reading::ConsistentMetadata => all.list_metadata(&parameters)?,
            _ => all.list(&parameters)?,
        };
        let page = match in_time(client.request::<Page<T>>(request)).await? {
            Ok(page) => page,
            Err(kube::Error::Api(status)) if is_absent(kind, status.code) => return Ok(listing),
            // The cache of a new CRD is still being filled.
            Err(kube::Error::Api(status)) if status.code == 429 && parameters.limit.is_none() => {
                parameters =
                    ListParams { resource_version: None, version_match: None, ..parameters }
                        .limit(PAGE_SIZE);
                continue;
            }
            Err(error) => return Err(plainly(error)),
        };
        listing.objects.extend(page.items.into_iter().flatten());
        listing.version = page.metadata.resource_version;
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
