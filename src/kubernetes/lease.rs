//! Elects one leader through a Lease. Expiry is judged by this process's monotonic clock, from when
//! it saw the Lease change, so the replicas' clocks need not agree.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::checkup::Health;
use super::watch::SteadyPause;
use crate::control::Outlook;

pub const NAME: &str = "berth";
/// Has the flags that decide how the leader sees the cluster, as JSON.
pub const OUTLOOK: &str = "berth.dev/outlook";
const EXTENDER: &str = "berth.dev/extender";
const RENEWALS_IN_A_DURATION: u32 = 5;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

pub struct Candidacy {
    /// Of its own, so that a renewal never draws one of many connections that have died.
    pub client: Client,
    pub namespace: String,
    pub duration: Duration,
    /// Where standbys pass the extender's calls while it leads.
    pub extender: Option<SocketAddr>,
    pub outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Undecided,
    /// With the leader's extender.
    Standby(Option<SocketAddr>),
    /// Within a term nobody else has led. Without an election there is no end to it.
    Leader {
        term: u64,
        until: Option<Instant>,
    },
}

impl Role {
    pub fn term(self) -> Option<u64> {
        if let Self::Leader { term, .. } = self { Some(term) } else { None }
    }

    /// A leader that cannot renew keeps its term, but falls silent before another may take over.
    pub fn may_write(self) -> bool {
        matches!(self, Self::Leader { until, .. } if until.is_none_or(|end| Instant::now() < end))
    }
}

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    duration: Duration,
    extender: Option<SocketAddr>,
    outlook: String,
    role: watch::Sender<Role>,
    terms: u64,
    /// Another's Lease as last seen, and when it runs out unless it changes.
    rival: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub fn new(candidacy: Candidacy, role: watch::Sender<Role>) -> Self {
        let host = gethostname::gethostname();
        Self {
            leases: Api::namespaced(candidacy.client, &candidacy.namespace),
            identity: format!("{}_{:08x}", host.display(), fastrand::u32(..)),
            duration: candidacy.duration,
            extender: candidacy.extender,
            outlook: json!(candidacy.outlook).to_string(),
            role,
            terms: 0,
            rival: None,
        }
    }

    /// Stands for election until `resigned`, and then frees the Lease for the next.
    pub async fn run(mut self, health: Health, resigned: impl Future<Output = ()>) {
        let (mut changes, mut resigned) = (self.changes().boxed(), Box::pin(resigned));
        loop {
            let next = match timeout(self.duration / 3, self.stand()).await {
                Ok(Ok(next)) => next,
                // Another replica was quicker.
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => Instant::now(),
                Ok(Err(kube::Error::Api(status))) => retry_after(&health, status.message),
                Ok(Err(error)) => retry_after(&health, error),
                Err(_) => retry_after(&health, "no answer"),
            };
            let leads = self.role.borrow().term().is_some();
            let mut due = std::pin::pin!(sleep_until(next));
            loop {
                tokio::select! {
                    biased;
                    () = &mut resigned => return self.resign().await,
                    () = &mut due => break,
                    // A leader sees its own renewals.
                    _ = changes.next() => if !leads { break },
                }
            }
        }
    }

    fn changes(&self) -> impl Stream<Item = ()> + use<> {
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={NAME}"));
        let changes =
            watcher(self.leases.clone(), only_ours).backoff(SteadyPause(PAUSE_AFTER_ERROR * 2));
        changes.touched_objects().filter_map(async |change| change.ok().map(drop))
    }

    /// Takes or renews the Lease if it may. Returns when to look again.
    async fn stand(&mut self) -> kube::Result<Instant> {
        let stored = self.leases.get_opt(NAME).await?;
        let spec = stored.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let is_own = spec.as_ref().is_some_and(|spec| self.holds(spec));
        if let Some(expiry) = self.rival_expiry(spec.as_ref()).filter(|&end| Instant::now() < end) {
            let extender = stored.and_then(|lease| lease.annotations().get(EXTENDER)?.parse().ok());
            self.role.send_replace(Role::Standby(extender));
            return Ok(expiry.min(Instant::now() + self.duration / RENEWALS_IN_A_DURATION));
        }
        if !is_own && self.role.borrow().term().is_some() {
            // Should the answer to the next write be lost, the old term must not seem to go on.
            self.role.send_replace(Role::Standby(None));
        }
        let (sent, exists) = (Instant::now(), stored.is_some());
        let mut lease = Lease {
            spec: Some(self.claim(spec.unwrap_or_default())),
            ..stored.unwrap_or_default()
        };
        lease.metadata.name = Some(NAME.into());
        lease.annotations_mut().insert(OUTLOOK.into(), self.outlook.clone());
        lease.annotations_mut().remove(EXTENDER);
        lease.annotations_mut().extend(self.extender.map(|own| (EXTENDER.into(), own.to_string())));
        match exists {
            true => self.replace(lease).await?,
            false => drop(self.leases.create(&PostParams::default(), &lease).await?),
        }
        if self.role.borrow().term().is_none() {
            tracing::info!("took the Lease as {}", self.identity);
            self.terms += 1;
        }
        let until = Some(sent + self.duration * 2 / 3);
        self.role.send_replace(Role::Leader { term: self.terms, until });
        Ok(sent + self.duration / RENEWALS_IN_A_DURATION)
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    /// The holder of a Lease that has been deleted may not know that yet, so it is waited out.
    fn rival_expiry(&mut self, spec: Option<&LeaseSpec>) -> Option<Instant> {
        if let Some(spec) = spec {
            let holder = spec.holder_identity.as_deref().unwrap_or_default();
            let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
            let mut expiry = Instant::now() + seconds.map_or(self.duration, Duration::from_secs);
            match self.rival.take() {
                _ if holder.is_empty() || self.holds(spec) => return None,
                Some((seen, end)) if seen == *spec => expiry = end,
                Some((seen, _)) if seen.holder_identity == spec.holder_identity => {}
                _ => tracing::info!("standing by: {holder:?} has the Lease"),
            }
            self.rival = Some((spec.clone(), expiry));
        }
        self.rival.as_ref().map(|rival| rival.1)
    }

    fn claim(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if !self.holds(&spec) {
            spec.holder_identity = Some(self.identity.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time.clone_from(&now);
        }
        let seconds = self.duration.as_secs_f64().ceil() as i32;
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(seconds), ..spec }
    }

    /// Only if it is still at the version that was read.
    async fn replace(&self, lease: Lease) -> kube::Result<()> {
        self.leases.replace(NAME, &PostParams::default(), &lease).await.map(drop)
    }

    async fn resign(self) {
        let release = async {
            let mut lease = self.leases.get(NAME).await?;
            let Some(spec) = lease.spec.as_mut().filter(|spec| self.holds(spec)) else {
                return Ok(());
            };
            spec.holder_identity = None;
            self.replace(lease).await
        };
        let is_released = matches!(timeout(self.duration / 3, release).await, Ok(Ok(())));
        if !is_released && self.role.borrow().term().is_some() {
            tracing::warn!("could not free the Lease; the next leader will wait for it to run out");
        }
    }
}

fn retry_after(health: &Health, error: impl Display) -> Instant {
    health.complain("lease", format!("cannot read or write the Lease: {error}"));
    Instant::now() + PAUSE_AFTER_ERROR
}
