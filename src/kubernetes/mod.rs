//! Connects [`Control`] to an API server: one task takes events in batches, decides, and sends.

pub mod drill;
mod send;
pub mod snapshot;
mod watch;

use std::future::pending;
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::Client;
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};

use crate::control::{Control, Event};
use crate::engine::Time;
use crate::translate::objects::Kind;

const MOST_WRITES_IN_FLIGHT: usize = 64;
const MOST_EVENTS_IN_A_BATCH: usize = 4096;
/// Writes of a process that was killed a moment ago land within this, and the lists must show them.
const LATE_WRITE_GRACE: Duration = Duration::from_millis(200);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// The wall clock at the start plus a monotonic one, so that time never jumps.
struct Clock {
    started_at: Time,
    started: Instant,
}

impl Clock {
    fn start() -> Self {
        Self {
            started_at: Time(k8s_openapi::jiff::Timestamp::now().as_millisecond()),
            started: Instant::now(),
        }
    }

    fn now(&self) -> Time {
        self.started_at + self.started.elapsed()
    }

    async fn reach(&self, time: Option<Time>) {
        match time.map(|time| time.since(self.now())) {
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            Some(duration) => sleep(duration).await,
            None => pending().await,
        }
    }
}

/// A client for the cluster that kubectl would use, or else the one that it runs in.
pub async fn connect() -> anyhow::Result<Client> {
    let mut config = kube::Config::infer().await?;
    // Control decides what to send again, from the state at that time.
    config.default_retry = false;
    tracing::info!("using the API server at {}", config.cluster_url);
    Ok(config.try_into()?)
}

/// Runs until `stop`, and then lets the writes in flight finish.
pub async fn run(
    client: Client,
    mut control: Control,
    is_ready: Sender<bool>,
    stop: impl Future<Output = ()>,
) {
    sleep(LATE_WRITE_GRACE).await;
    let clock = Clock::start();
    let watches = futures::stream::select_all(
        Kind::ALL.map(|kind| watch::events(client.clone(), kind).boxed()),
    );
    let mut watches = watches.ready_chunks(MOST_EVENTS_IN_A_BATCH);
    let mut writes = FuturesUnordered::new();
    let mut stop = std::pin::pin!(stop);
    loop {
        let mut events = tokio::select! {
            () = &mut stop => break,
            Some(events) = watches.next() => events,
            Some(event) = writes.next() => vec![event],
            () = clock.reach(control.next_wake()) => Vec::new(),
        };
        events.extend(std::iter::from_fn(|| writes.next().now_or_never().flatten()));
        let now = clock.now();
        for event in events {
            control.handle(event, now);
        }
        control.decide(now);
        while writes.len() < MOST_WRITES_IN_FLIGHT
            && let Some((errand, write)) = control.poll_write(now)
        {
            writes.push(send::send(&client, write).map(|outcome| Event::Wrote(errand, outcome)));
        }
        if control.is_caught_up() && !*is_ready.borrow() {
            tracing::info!("caught up with the cluster; scheduling");
            is_ready.send_replace(true);
        }
    }
    tracing::info!("stopping");
    if timeout(SHUTDOWN_GRACE, writes.count()).await.is_err() {
        tracing::warn!("some writes had no answer; the next start will see what became of them");
    }
}

/// The path of a kind's objects, in one namespace or in all.
fn collection(kind: Kind, namespace: &str) -> String {
    let root = if kind.api_version() == "v1" { "api" } else { "apis" };
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{}{scope}/{}", kind.api_version(), kind.plural())
}
