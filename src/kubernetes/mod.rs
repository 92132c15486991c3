//! All that talks to an API server.

mod checkup;
mod clock;
pub mod drill;
mod handle;
mod lease;
mod list;
pub mod live;
pub mod logs;
mod mirror;
mod operator;
pub mod owners;
mod permissions;
pub mod reader;
mod rivals;
mod send;
pub mod snapshot;
pub mod suspicion;
pub mod tokens;
pub mod unguard;
mod unparsed;
mod watch;
pub mod worker_service;

use std::time::Duration;

pub use clock::wall_time;
pub use handle::Handle;
use kube::core::Status;
pub use lease::Candidacy;
pub use operator::Operator;

use crate::translate::objects::{Kind, is_a_name};

/// The path of a kind's objects, in one namespace or in all.
fn collection(kind: Kind, namespace: &str) -> String {
    let root = if kind.api_version() == "v1" { "api" } else { "apis" };
    let is_scoped = kind.is_namespaced() && !namespace.is_empty();
    let scope = if is_scoped { format!("/namespaces/{namespace}") } else { String::new() };
    format!("/{root}/{}{scope}/{}", kind.api_version(), kind.plural())
}

/// The request's own result, unless the cluster keeps silent.
async fn in_time<T>(request: impl Future<Output = T>) -> anyhow::Result<T> {
    const DEADLINE: Duration = Duration::from_secs(30);
    let reply = tokio::time::timeout(DEADLINE, request).await;
    reply.map_err(|_| anyhow::anyhow!("the cluster gave no answer in {DEADLINE:?}"))
}

/// A proxy's JSON passes for a status that says nothing.
fn words_of(status: &Status) -> String {
    match status.message.as_str() {
        "" => "the API server, or a proxy before it, failed and gave no reason".into(),
        message => message.into(),
    }
}

/// The API server's own words, or what to do about its silence.
fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 401 => {
            anyhow::anyhow!("the cluster does not accept your credentials; log in again")
        }
        kube::Error::Api(status) if status.code == 403 => Forbidden(words_of(&status)).into(),
        kube::Error::Api(status) => anyhow::anyhow!(words_of(&status)),
        error @ (kube::Error::SerdeError(_) | kube::Error::FromUtf8(_)) => {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            anyhow::anyhow!("cannot decode the cluster's reply ({cause})")
        }
        other => {
            let cause = anyhow::Error::new(other).root_cause().to_string();
            anyhow::anyhow!("cannot reach the cluster ({cause}); check --context and --kubeconfig")
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(String);
