//! `berth run`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::connection::Connection;
use super::flags::NodeLabels;
use super::{extender, guard, probes};
use crate::control::Settings;
use crate::kubernetes::{Candidacy, Operator};
use crate::translate::remit::Remit;

/// A list has no deadline of its own. The API server gives up on one after a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(70);

#[derive(clap::Args)]
pub struct Options {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    #[command(flatten)]
    labels: NodeLabels,
    /// How long a node may be not Ready before its work is placed elsewhere
    #[arg(long, env = "BERTH_NODE_LOST_AFTER", value_name = "DURATION", default_value = "60s")]
    node_lost_after: humantime::Duration,
    /// Decide only while holding the Lease `berth`. With false, run one replica
    #[arg(long, env = "BERTH_LEADER_ELECT", value_name = "BOOL", default_value = "true")]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    leader_elect: bool,
    /// How long a leader may be silent before another replica takes over
    #[arg(long, env = "BERTH_LEASE_DURATION", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = lease_duration)]
    lease_duration: Duration,
    /// How to write logs
    #[arg(long, env = "BERTH_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// A schedulerName to answer to besides berth, such as volcano; repeatable
    #[arg(long, env = "BERTH_SCHEDULER_NAME", value_name = "NAME", value_delimiter = ',')]
    scheduler_name: Vec<String>,
    #[command(flatten)]
    extender: extender::Flags,
    #[command(flatten)]
    guard: guard::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn lease_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!((1..=3600).contains(&duration.as_secs()), "it must be from 1s to 1h");
    Ok(duration)
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(connection: &Connection, options: Options) -> anyhow::Result<()> {
    start_logging(options.log_format);
    let stop = stop_signal()?;
    let mut config = connection.config().await?;
    (config.read_timeout, config.reset_reader_on_write) = (Some(LONGEST_SILENCE), true);
    tracing::info!("using the API server at {}", config.cluster_url);
    let namespace = config.default_namespace.clone();
    let remit = Remit {
        scheduler_names: options.scheduler_name,
        extended_names: options.extender.extended_names(),
        namespace: namespace.clone(),
    };
    let settings = Settings {
        node_lost_after: options.node_lost_after.into(),
        remit,
        guard: options.guard.template(),
        ..options.labels.settings()
    };
    let (operator, handle) = Operator::new(config.clone().try_into()?, settings.clone());
    let extender = options.extender.start(handle.clone())?;
    let candidacy = Candidacy {
        client: config.try_into()?,
        namespace,
        duration: options.lease_duration,
        extender,
        outlook: settings.into(),
    };

    let listener = TcpListener::bind(options.listen).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {}; choose another --listen", options.listen))?;
    tracing::info!("health checks on {}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, probes::routes(handle)).into_future());

    operator.run(options.leader_elect.then_some(candidacy), stop).await;
    Ok(())
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_env("BERTH_LOG").unwrap_or_else(|_| "berth=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    let logs = logs.with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
