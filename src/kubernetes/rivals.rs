//! Tracks the Leases of other Berths, in every namespace, and says why this one stands by.
//!
//! A Lease counts only if it is named `berth` and has the annotation [`OUTLOOK`], which an admission
//! policy keeps from tenants.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::time::Instant;

use super::checkup::Health;
use super::in_time;
use super::lease::{CANDIDATE, Candidacy, NAME, OUTLOOK};
use super::watch::SteadyPause;
use crate::api::names::SCHEDULER;

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// Another Berth's Lease as last seen.
#[derive(Clone)]
pub struct Rival {
    namespace: String,
    spec: LeaseSpec,
    /// Its holder has taken it, but does not lead yet.
    is_candidate: bool,
    /// When it runs out, unless it changes.
    pub expiry: Instant,
}

impl Rival {
    fn holder(&self) -> &str {
        self.spec.holder_identity.as_deref().unwrap_or_default()
    }
}

/// How far this Berth has come in the election.
#[derive(Clone, Copy)]
pub enum Standing<'a> {
    Outsider,
    /// It holds the Lease in this namespace, and may not write yet.
    Candidate(&'a str),
    Leader,
}

/// By namespace.
#[derive(Default)]
struct Sightings(BTreeMap<String, Rival>);

impl Sightings {
    /// Takes a full list. Returns whether any Lease has been taken, renewed or freed since the last.
    fn update(&mut self, leases: Vec<Lease>, now: Instant) -> bool {
        let (mut earlier, mut has_changed) = (std::mem::take(&mut self.0), false);
        for lease in leases {
            let namespace = lease.namespace().unwrap_or_default();
            let spec = lease.spec.clone().unwrap_or_default();
            let same = earlier.remove(&namespace).filter(|seen| seen.spec == spec);
            has_changed |= same.is_none();
            let seconds = spec.lease_duration_seconds.unwrap_or_default().unsigned_abs();
            let duration = Duration::from_secs(seconds.into()).min(Candidacy::LONGEST_DURATION);
            let rival = Rival {
                namespace: namespace.clone(),
                is_candidate: lease.annotations().get(CANDIDATE) == spec.holder_identity.as_ref(),
                expiry: same.map_or(now + duration, |seen| seen.expiry),
                spec,
            };
            self.0.insert(namespace, rival);
        }
        // The holder of a Lease that has been deleted may not know that yet, so it is waited out.
        self.0.extend(earlier.into_iter().filter(|(_, rival)| now < rival.expiry));
        has_changed
    }

    fn live(&self, now: Instant) -> impl Iterator<Item = &Rival> {
        self.0.values().filter(move |rival| !rival.holder().is_empty() && now < rival.expiry)
    }

    fn ahead_of(&self, standing: Standing, now: Instant) -> Option<&Rival> {
        self.live(now).find(|rival| match standing {
            Standing::Outsider => true,
            Standing::Candidate(own) => !rival.is_candidate || rival.namespace.as_str() < own,
            Standing::Leader => !rival.is_candidate,
        })
    }
}

pub struct Rivals {
    client: Client,
    health: Health,
    namespace: String,
    /// Whether the Lease in `namespace` is this Berth's own to contend for, and so no rival.
    takes_lease: bool,
    seen: Sightings,
    /// The watch has shown a change that no list has yet.
    is_stale: bool,
}

impl Rivals {
    pub fn new(client: Client, health: Health, namespace: String, takes_lease: bool) -> Self {
        Self { client, health, namespace, takes_lease, seen: Sightings::default(), is_stale: true }
    }

    /// Every change to a Lease named `berth`, in any namespace.
    pub fn changes(&self) -> impl Stream<Item = Lease> + use<> {
        let named = watcher::Config::default().fields(&format!("metadata.name={NAME}"));
        let changes = watcher(Api::all(self.client.clone()), named);
        let changes = changes.backoff(SteadyPause(PAUSE_AFTER_ERROR)).touched_objects();
        changes.filter_map(async |change| change.ok())
    }

    /// Takes one of [`changes`](Self::changes). Returns whether that Lease is a rival's.
    pub fn note_change(&mut self, lease: &Lease) -> bool {
        let is_rival = self.is_rival(lease);
        self.is_stale |= is_rival;
        is_rival
    }

    fn is_rival(&self, lease: &Lease) -> bool {
        let is_own = self.takes_lease && lease.metadata.namespace.as_ref() == Some(&self.namespace);
        !is_own && lease.annotations().contains_key(OUTLOOK)
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Lists the Leases with a consistent read. Returns whether any has changed since the last list.
    pub async fn refresh(&mut self) -> kube::Result<bool> {
        let named = ListParams::default().fields(&format!("metadata.name={NAME}"));
        let mut leases = Api::<Lease>::all(self.client.clone()).list(&named).await?.items;
        leases.retain(|lease| self.is_rival(lease));
        self.is_stale = false;
        Ok(self.seen.update(leases, Instant::now()))
    }

    /// A live rival to which a Berth of this standing must yield. A leader comes before a candidate,
    /// and candidates come in the order of their namespaces' names.
    pub fn ahead_of(&self, standing: Standing) -> Option<Rival> {
        self.seen.ahead_of(standing, Instant::now()).cloned()
    }

    /// Says in the log, in an event and at `/readyz` to whom this Berth yields, once for each holder.
    pub fn report(&self, ahead: Option<&Rival>) {
        let why = ahead.map(|rival| {
            format!(
                "standing by: another Berth, {:?}, holds the Lease {NAME} in namespace {}. \
                 A cluster has one Berth; stop that one, and this one takes over",
                rival.holder(),
                rival.namespace
            )
        });
        if self.health.set_why_yielding(why.clone())
            && let Some(why) = why
        {
            tracing::warn!("{why}");
            tokio::spawn(publish(self.client.clone(), self.namespace.clone(), why));
        }
    }
}

async fn publish(client: Client, namespace: String, message: String) {
    let event = Event {
        metadata: ObjectMeta { generate_name: Some(format!("{NAME}.")), ..Default::default() },
        involved_object: ObjectReference {
            api_version: Some("coordination.k8s.io/v1".into()),
            kind: Some("Lease".into()),
            namespace: Some(namespace.clone()),
            name: Some(NAME.into()),
            ..Default::default()
        },
        type_: Some("Warning".into()),
        reason: Some("AnotherBerthLeads".into()),
        message: Some(message),
        source: Some(EventSource { component: Some(SCHEDULER.into()), host: None }),
        last_timestamp: Some(Time(Timestamp::now())),
        ..Default::default()
    };
    let events = Api::namespaced(client, &namespace);
    if let Ok(Err(error)) = in_time(events.create(&PostParams::default(), &event)).await {
        tracing::debug!("cannot create an event: {error}");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    fn lease(namespace: &str, holder: Option<&str>, candidate: &str) -> Lease {
        let metadata = json!({"namespace": namespace, "annotations": {CANDIDATE: candidate}});
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": DURATION.as_secs()});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    /// Whether an outsider, candidates in the namespaces `a` and `z`, and a leader yield to it.
    fn who_yields_to(lease: Lease) -> [bool; 4] {
        let (mut seen, now) = (Sightings::default(), Instant::now());
        seen.update(vec![lease], now);
        [Standing::Outsider, Standing::Candidate("a"), Standing::Candidate("z"), Standing::Leader]
            .map(|standing| seen.ahead_of(standing, now).is_some())
    }

    #[test]
    fn leader_comes_first_and_candidates_come_in_the_order_of_their_namespaces() {
        assert_eq!(who_yields_to(lease("m", Some("it"), "it")), [true, false, true, false]);
        assert_eq!(who_yields_to(lease("m", Some("it"), "an earlier holder")), [true; 4]);
        assert_eq!(who_yields_to(lease("m", None, "it")), [false; 4]);
    }

    #[test]
    fn lease_is_live_for_its_duration_after_it_was_seen_to_change_even_if_it_is_deleted() {
        let (mut seen, start) = (Sightings::default(), Instant::now());
        assert!(seen.update(vec![lease("m", Some("it"), "")], start));
        assert!(!seen.update(vec![lease("m", Some("it"), "")], start + DURATION));
        assert_eq!(seen.live(start + DURATION).count(), 0);

        assert!(seen.update(vec![lease("m", Some("next"), "")], start + DURATION));
        seen.update(vec![], start + DURATION * 3 / 2);
        assert_eq!(seen.live(start + DURATION * 3 / 2).count(), 1);
        assert_eq!(seen.live(start + DURATION * 2).count(), 0);
    }
}
