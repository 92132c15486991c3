//! Reads and writes etcd behind the API server's back, through its JSON gateway.

use std::collections::BTreeMap;

use anyhow::Result;
use http::Request;
use itertools::Itertools;
use k8s_openapi::ByteString;
use kube::{Client, Config};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// etcd's own limit.
const MOST_IN_A_TRANSACTION: usize = 128;

pub struct Etcd<'a> {
    pub(crate) url: &'a str,
}

impl Etcd<'_> {
    /// Has etcd forget every version but the latest.
    pub async fn compact(&self) -> Result<()> {
        let status: Value = self.call("maintenance/status", json!({})).await?;
        let latest = json!({"revision": status["header"]["revision"]});
        self.call::<Value>("kv/compaction", latest).await.map(drop)
    }

    /// Puts an object where the API server keeps it, with its UID, its age and every field. The API
    /// server reads JSON there, whatever the kind.
    pub async fn restore(&self, mut object: Value) -> Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let folder = match (&*text(&object["apiVersion"]), &*text(&object["kind"]).to_lowercase()) {
            (_, "node") => "minions".into(),
            (_, "service") => "services/specs".into(),
            (version, kind) if version.starts_with("berth.dev/") => format!("berth.dev/{kind}s"),
            (_, kind) => format!("{kind}s"),
        };
        let metadata = &object["metadata"];
        let parts = [folder, text(&metadata["namespace"]), text(&metadata["name"])];
        let key = format!("/registry/{}", parts.iter().filter(|part| !part.is_empty()).join("/"));
        json_patch::merge(&mut object, &json!({"metadata": {"resourceVersion": null}}));
        self.set_all([(&key, Some(&object.to_string().into_bytes()))]).await
    }

    /// All that the API server has stored, by key.
    pub(crate) async fn objects(&self) -> Result<BTreeMap<String, Vec<u8>>> {
        #[derive(Deserialize)]
        struct Range {
            kvs: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            key: ByteString,
            value: ByteString,
        }
        let all = json!({"key": bytes("/registry/"), "range_end": bytes("/registry0")});
        let Range { kvs } = self.call("kv/range", all).await?;
        kvs.into_iter().map(|own| Ok((String::from_utf8(own.key.0)?, own.value.0))).collect()
    }

    /// Deletes the keys that have no value.
    pub(crate) async fn set_all(
        &self,
        entries: impl IntoIterator<Item = (&String, Option<&Vec<u8>>)>,
    ) -> Result<()> {
        let operations = entries.into_iter().map(|(key, value)| match value {
            Some(value) => json!({"request_put": {"key": bytes(key), "value": bytes(value)}}),
            None => json!({"request_delete_range": {"key": bytes(key)}}),
        });
        for batch in operations.collect_vec().chunks(MOST_IN_A_TRANSACTION) {
            self.call::<Value>("kv/txn", json!({"success": batch})).await?;
        }
        Ok(())
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, body: Value) -> Result<T> {
        let request = Request::post(format!("/v3/{method}")).body(body.to_string().into_bytes())?;
        Ok(Client::try_from(Config::new(self.url.parse()?))?.request(request).await?)
    }
}

fn bytes(content: impl AsRef<[u8]>) -> ByteString {
    ByteString(content.as_ref().into())
}
