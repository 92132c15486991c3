//! All that talks to an API server.

mod checkup;
mod clock;
pub mod drill;
mod handle;
mod lease;
mod list;
mod mirror;
mod operator;
mod permissions;
mod send;
pub mod snapshot;
pub mod unguard;
mod watch;

use anyhow::Context;
use kube::Client;

pub use handle::Handle;
pub use lease::Candidacy;
pub use operator::Operator;

use crate::translate::objects::Kind;

/// A client for the cluster that kubectl would use, or else the one that it runs in.
pub async fn connect() -> anyhow::Result<Client> {
    Ok(configuration().await?.try_into()?)
}

pub async fn configuration() -> anyhow::Result<kube::Config> {
    let config = kube::Config::infer().await;
    let mut config = config.context("found no cluster; set KUBECONFIG")?;
    // Control decides what to send again, from the state at that time.
    config.default_retry = false;
    tracing::info!("using the API server at {}", config.cluster_url);
    Ok(config)
}

/// The path of a kind's objects, in one namespace or in all.
fn collection(kind: Kind, namespace: &str) -> String {
    let root = if kind.api_version() == "v1" { "api" } else { "apis" };
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{}{scope}/{}", kind.api_version(), kind.plural())
}
