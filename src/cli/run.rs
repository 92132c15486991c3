//! `berth run`.

use std::io::IsTerminal;
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing_subscriber::EnvFilter;

use crate::api::names::label;
use crate::control::{Control, Settings};
use crate::engine::ZONE;
use crate::kubernetes;

#[derive(clap::Args)]
pub struct Options {
    /// Where to serve /healthz and /readyz
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    /// The node label whose value is the node's partition
    #[arg(long, env = "BERTH_PARTITION_LABEL", value_name = "KEY", default_value = label::PARTITION)]
    partition_label: String,
    /// The node label whose value is the node's rack, for data locality
    #[arg(long, env = "BERTH_RACK_LABEL", value_name = "KEY", default_value = ZONE)]
    rack_label: String,
    /// How long a node may be not Ready before its work is placed elsewhere
    #[arg(long, env = "BERTH_NODE_LOST_AFTER", value_name = "DURATION", default_value = "60s")]
    node_lost_after: humantime::Duration,
    /// Only false is accepted: run one Berth for each cluster
    #[arg(long, env = "BERTH_LEADER_ELECT", value_name = "BOOL", default_value = "false")]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    leader_elect: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(options: Options) -> anyhow::Result<()> {
    ensure!(
        !options.leader_elect,
        "Berth has no leader election: run one replica, with --leader-elect=false"
    );
    let filter = EnvFilter::try_from_env("BERTH_LOG").unwrap_or_else(|_| "berth=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let client = kubernetes::connect().await.context("found no cluster; set KUBECONFIG")?;
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {}; choose another --listen", options.listen))?;
    tracing::info!("health checks on {}", listener.local_addr()?);
    let (set_ready, is_ready) = watch::channel(false);
    tokio::spawn(axum::serve(listener, health_checks(is_ready)).into_future());

    let settings = Settings {
        partition_label: options.partition_label,
        rack_label: options.rack_label,
        node_lost_after: options.node_lost_after.into(),
        ..Settings::default()
    };
    kubernetes::run(client, Control::new(settings), set_ready, stop).await;
    Ok(())
}

fn health_checks(is_ready: watch::Receiver<bool>) -> Router {
    let readiness = async move || match *is_ready.borrow() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not yet caught up with the cluster\n"),
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness))
}
