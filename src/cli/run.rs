//! `berth run`.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::connection::Connection;
use super::flags::{HalfLife, NodeLabels};
use super::listen::Address;
use super::{extender, guard, logging, probes, workers};
use crate::control::Settings;
use crate::engine::MaxPreemptionGrace;
use crate::kubernetes::{Candidacy, Operator};
use crate::translate::scope::SchedulerScope;

/// A list has no deadline of its own. The API server gives up on one after a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(70);

#[derive(clap::Args)]
pub struct Options {
    /// Where to serve /healthz, /readyz and /metrics. A port alone means every IPv6 and IPv4 address
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR", default_value = ":8080")]
    listen: Address,
    #[command(flatten)]
    labels: NodeLabels,
    /// How long a node may be not Ready before its work is placed elsewhere
    #[arg(long, env = "BERTH_NODE_LOST_AFTER", value_name = "DURATION", default_value = "60s")]
    node_lost_after: humantime::Duration,
    /// The longest grace period that a preempted pod gets, and how long a disruption budget may keep
    /// borrowed capacity from a queue that is guaranteed it
    #[arg(
        long,
        env = "BERTH_MAX_PREEMPTION_GRACE",
        value_name = "DURATION",
        default_value = "10m"
    )]
    #[arg(value_parser = preemption_grace)]
    max_preemption_grace: MaxPreemptionGrace,
    #[command(flatten)]
    half_life: HalfLife,
    /// Decide only while holding the Lease `berth`. With false, run one replica: it takes no Lease,
    /// but still yields to a Berth that holds one
    #[arg(long, env = "BERTH_LEADER_ELECT", value_name = "BOOL", default_value = "true")]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    leader_elect: bool,
    /// How long a leader may be silent before another replica takes over
    #[arg(long, env = "BERTH_LEASE_DURATION", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = lease_duration)]
    lease_duration: Duration,
    /// How to write logs
    #[arg(long, env = "BERTH_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,
    /// A schedulerName to answer to besides berth, such as volcano; repeatable
    #[arg(long, env = "BERTH_SCHEDULER_NAME", value_name = "NAME", value_delimiter = ',')]
    scheduler_name: Vec<String>,
    #[command(flatten)]
    extender: extender::Flags,
    #[command(flatten)]
    guard: guard::Flags,
    #[command(flatten)]
    workers: workers::Flags,
}

fn lease_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let allowed = Duration::from_secs(1)..=Candidacy::LONGEST_DURATION;
    ensure!(allowed.contains(&duration), "it must be from 1s to 1h");
    Ok(duration)
}

/// A grace period of 0 would remove a pod's object while its containers still run.
fn preemption_grace(text: &str) -> anyhow::Result<MaxPreemptionGrace> {
    let seconds = humantime::parse_duration(text)?.as_secs();
    ensure!(seconds > 0, "it must be at least 1s");
    Ok(MaxPreemptionGrace(Duration::from_secs(seconds)))
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(connection: &Connection, options: Options) -> anyhow::Result<()> {
    options.extender.check()?;
    logging::start(options.log_format);
    let stop = stop_signal()?;
    let mut config = connection.config().await?;
    (config.read_timeout, config.reset_reader_on_write) = (Some(LONGEST_SILENCE), true);
    tracing::info!("using the API server at {}", config.cluster_url);
    let namespace = config.default_namespace.clone();
    let scope = SchedulerScope {
        scheduler_names: options.scheduler_name,
        extended_names: options.extender.extended_names(),
        namespace: namespace.clone(),
    };
    let settings = Settings {
        node_lost_after: options.node_lost_after.into(),
        max_preemption_grace: options.max_preemption_grace,
        usage_half_life: options.half_life.value(),
        scope,
        guard: options.guard.template(),
        workers: Err(options.workers.obstacle()),
        advises: true,
        ..options.labels.settings()
    };
    let (operator, handle) = Operator::new(config.clone().try_into()?, settings.clone());
    let extender = options.extender.start(handle.clone())?;
    options.workers.start(config.clone().try_into()?, handle.clone())?;
    let candidacy = Candidacy {
        client: config.try_into()?,
        namespace,
        takes_lease: options.leader_elect,
        duration: options.lease_duration,
        extender,
        shared_settings: settings.into(),
    };

    let listener = options.listen.listen().and_then(TcpListener::from_std);
    let listener = listener
        .with_context(|| format!("cannot listen on {}; choose another --listen", options.listen))?;
    tracing::info!("health checks on {}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, probes::routes(handle)).into_future());

    operator.run(candidacy, stop).await;
    Ok(())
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
