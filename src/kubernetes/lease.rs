//! Elects one leader through a Lease. Expiry is judged by this process's monotonic clock, from when
//! it saw the Lease change, so the replicas' clocks need not agree.
//!
//! Berths in different namespaces have different Leases, so leading takes two steps. A Berth takes
//! its own Lease as a candidate, and leads only if a list made after that shows no other live one.
//! Of two that do so at once, at least one sees the other.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::checkup::Health;
use super::rivals::{Rivals, Standing};
use crate::control::SharedSettings;

pub const NAME: &str = "berth";
/// Has the flags that decide how the leader sees the cluster, as JSON.
pub const OUTLOOK: &str = "berth.dev/outlook";
/// Has the holder's identity for as long as it is only a candidate.
pub const CANDIDATE: &str = "berth.dev/candidate";
const EXTENDER: &str = "berth.dev/extender";
const RENEWALS_IN_A_DURATION: u32 = 5;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

pub struct Candidacy {
    /// Of its own, so that a renewal never draws one of many connections that have died.
    pub client: Client,
    pub namespace: String,
    /// Without a Lease of its own, it leads whenever no other Berth holds one.
    pub takes_lease: bool,
    pub duration: Duration,
    /// Where standbys pass the extender's calls while it leads.
    pub extender: Option<SocketAddr>,
    pub shared_settings: SharedSettings,
}

impl Candidacy {
    pub const LONGEST_DURATION: Duration = Duration::from_secs(3600);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Undecided,
    /// With the leader's extender.
    Standby(Option<SocketAddr>),
    /// Within a term nobody else has led. Without a Lease, no time ends it.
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
    namespace: String,
    takes_lease: bool,
    identity: String,
    duration: Duration,
    extender: Option<SocketAddr>,
    shared_settings: String,
    health: Health,
    role: watch::Sender<Role>,
    terms: u64,
    /// Until then no other Berth can think that this one's last write of the Lease has run out.
    held_until: Option<Instant>,
    /// The Lease as another replica was last seen to hold it, and when it runs out unless it changes.
    replica: Option<(LeaseSpec, Instant)>,
    rivals: Rivals,
}

impl Election {
    pub fn new(candidacy: Candidacy, health: Health, role: watch::Sender<Role>) -> Self {
        let Candidacy { client, namespace, takes_lease, duration, extender, shared_settings } =
            candidacy;
        let host = gethostname::gethostname();
        Self {
            leases: Api::namespaced(client.clone(), &namespace),
            rivals: Rivals::new(client, health.clone(), namespace.clone(), takes_lease),
            namespace,
            takes_lease,
            identity: format!("{}_{:08x}", host.display(), fastrand::u32(..)),
            duration,
            extender,
            shared_settings: json!(shared_settings).to_string(),
            health,
            role,
            terms: 0,
            held_until: None,
            replica: None,
        }
    }

    /// Stands for election until `resigned`, and then frees the Lease for the next.
    pub async fn run(mut self, resigned: impl Future<Output = ()>) {
        let (mut changes, mut resigned) = (self.rivals.changes().boxed(), Box::pin(resigned));
        loop {
            let next = match timeout(self.duration / 3, self.look()).await {
                Ok(Ok(next)) => next,
                // Another replica was quicker.
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => Instant::now(),
                Ok(Err(kube::Error::Api(status))) => retry_after(&self.health, status.message),
                Ok(Err(error)) => retry_after(&self.health, error),
                Err(_) => retry_after(&self.health, "no answer"),
            };
            let mut due = std::pin::pin!(sleep_until(next));
            loop {
                tokio::select! {
                    biased;
                    () = &mut resigned => return self.resign().await,
                    () = &mut due => break,
                    Some(lease) = changes.next() => if self.is_news(&lease) { break },
                }
            }
        }
    }

    /// Whether a change calls for a look at once. A leader's own renewals do not.
    fn is_news(&mut self, lease: &Lease) -> bool {
        let is_here = lease.metadata.namespace.as_ref() == Some(&self.namespace);
        self.rivals.note_change(lease) || (is_here && !self.has_term())
    }

    /// Returns when to look again.
    async fn look(&mut self) -> kube::Result<Instant> {
        if self.takes_lease { self.stand().await } else { self.lead_unless_another_does().await }
    }

    async fn lead_unless_another_does(&mut self) -> kube::Result<Instant> {
        if self.rivals.is_stale() || !self.has_term() {
            self.rivals.refresh().await?;
        }
        let ahead = self.rivals.ahead_of(Standing::Outsider);
        self.rivals.report(ahead.as_ref());
        match ahead {
            Some(_) => self.stand_by(None),
            None => self.lead(None),
        }
        Ok(self.next_look(ahead.map(|rival| rival.expiry)))
    }

    /// Takes, renews or frees the Lease. Returns when to look again.
    async fn stand(&mut self) -> kube::Result<Instant> {
        let stored = self.leases.get_opt(NAME).await?;
        let spec = stored.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let is_own = spec.as_ref().is_some_and(|spec| self.holds(spec));
        if let Some(expiry) = self.replica_expiry(spec.as_ref()).filter(|&end| Instant::now() < end)
        {
            self.held_until = None;
            self.stand_by(stored.and_then(|lease| lease.annotations().get(EXTENDER)?.parse().ok()));
            self.rivals.report(None);
            // A standby times dead Leases too, so that they do not delay a failover.
            if self.rivals.is_stale() {
                self.rivals.refresh().await?;
            }
            return Ok(self.next_look(Some(expiry)));
        }
        if !is_own {
            self.held_until = None;
            if self.has_term() {
                // Should the answer to the next write be lost, the old term must not seem to go on.
                self.stand_by(None);
            }
        }

        if !self.role.borrow().may_write() || self.rivals.is_stale() {
            let has_changed = self.rivals.refresh().await?;
            if has_changed && self.has_term() && !self.role.borrow().may_write() {
                // Another Berth may have led while this one could not renew.
                self.stand_by(None);
            }
        }
        let standing = match is_own {
            true if self.role.borrow().may_write() => Standing::Leader,
            true => Standing::Candidate(&self.namespace),
            false => Standing::Outsider,
        };
        let ahead = self.rivals.ahead_of(standing);
        self.rivals.report(ahead.as_ref());
        if let Some(rival) = ahead {
            self.stand_by(None);
            self.free(stored).await?;
            return Ok(self.next_look(Some(rival.expiry)));
        }
        // A candidate that should yield may have listed too early to see this one, so wait until it has.
        if matches!(standing, Standing::Candidate(_))
            && self.is_held()
            && let Some(rival) = self.rivals.ahead_of(Standing::Outsider)
        {
            self.stand_by(None);
            return Ok(self.next_look(Some(rival.expiry)));
        }
        self.write(stored).await
    }

    /// Writes the Lease as a candidate, or as the leader if it has been held since before the last
    /// look at the rivals. Returns when to look again.
    async fn write(&mut self, stored: Option<Lease>) -> kube::Result<Instant> {
        let (sent, exists) = (Instant::now(), stored.is_some());
        let mut lease = stored.unwrap_or_default();
        lease.spec = Some(self.claim(lease.spec.take().unwrap_or_default()));
        lease.metadata.name = Some(NAME.into());
        for (key, value) in [
            (OUTLOOK, Some(self.shared_settings.clone())),
            (EXTENDER, self.extender.map(|own| own.to_string())),
            (CANDIDATE, (!self.is_held()).then(|| self.identity.clone())),
        ] {
            lease.annotations_mut().remove(key);
            lease.annotations_mut().extend(value.map(|value| (key.into(), value)));
        }
        match exists {
            true => self.replace(lease).await?,
            false => drop(self.leases.create(&PostParams::default(), &lease).await?),
        }
        // After a gap, however short, a rival may have seen the Lease run out.
        let was_held_throughout = self.is_held();
        self.held_until = Some(sent + self.duration * 2 / 3);
        if !was_held_throughout {
            return Ok(Instant::now());
        }
        if !self.has_term() {
            tracing::info!("took the Lease as {}", self.identity);
        }
        self.lead(self.held_until);
        Ok(sent + self.duration / RENEWALS_IN_A_DURATION)
    }

    fn lead(&mut self, until: Option<Instant>) {
        self.terms += u64::from(!self.has_term());
        self.role.send_replace(Role::Leader { term: self.terms, until });
    }

    fn stand_by(&mut self, extender: Option<SocketAddr>) {
        self.role.send_replace(Role::Standby(extender));
    }

    fn has_term(&self) -> bool {
        self.role.borrow().term().is_some()
    }

    fn is_held(&self) -> bool {
        self.held_until.is_some_and(|end| Instant::now() < end)
    }

    fn next_look(&self, expiry: Option<Instant>) -> Instant {
        let routine = Instant::now() + self.duration / RENEWALS_IN_A_DURATION;
        expiry.map_or(routine, |expiry| expiry.min(routine))
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    /// The holder of a Lease that has been deleted may not know that yet, so it is waited out.
    fn replica_expiry(&mut self, spec: Option<&LeaseSpec>) -> Option<Instant> {
        if let Some(spec) = spec {
            let holder = spec.holder_identity.as_deref().unwrap_or_default();
            let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
            let mut expiry = Instant::now() + seconds.map_or(self.duration, Duration::from_secs);
            match self.replica.take() {
                _ if holder.is_empty() || self.holds(spec) => return None,
                Some((seen, end)) if seen == *spec => expiry = end,
                Some((seen, _)) if seen.holder_identity == spec.holder_identity => {}
                _ => tracing::info!("standing by: {holder:?} has the Lease"),
            }
            self.replica = Some((spec.clone(), expiry));
        }
        self.replica.as_ref().map(|(_, expiry)| *expiry)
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

    /// Frees the Lease if this replica holds it.
    async fn free(&mut self, stored: Option<Lease>) -> kube::Result<()> {
        self.held_until = None;
        let mut lease = stored.unwrap_or_default();
        let Some(spec) = lease.spec.as_mut().filter(|spec| self.holds(spec)) else {
            return Ok(());
        };
        spec.holder_identity = None;
        self.replace(lease).await
    }

    async fn resign(mut self) {
        if !self.takes_lease {
            return;
        }
        let deadline = self.duration / 3;
        let release = async {
            let stored = self.leases.get_opt(NAME).await?;
            self.free(stored).await
        };
        let is_released = matches!(timeout(deadline, release).await, Ok(Ok(())));
        if !is_released && self.has_term() {
            tracing::warn!("could not free the Lease; the next leader will wait for it to run out");
        }
    }
}

fn retry_after(health: &Health, error: impl Display) -> Instant {
    health.complain("lease", format!("cannot read or write the Lease: {error}"));
    Instant::now() + PAUSE_AFTER_ERROR
}
