//! Whether Berth is ready and, if requests fail, the one cause behind them all.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use itertools::Itertools;
use kube::Client;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::permissions::Permission;
use crate::control::Metrics;
use crate::translate::objects::Kind;

const PAUSE: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(10);
const OWN_KINDS: [Kind; 4] = [Kind::Queue, Kind::PlacementGroup, Kind::DagJob, Kind::CronDagJob];

#[derive(Clone)]
pub struct Health {
    is_caught_up: watch::Sender<bool>,
    /// What keeps Berth from working at all.
    trouble: watch::Sender<Option<String>>,
    /// Why it leaves the cluster to another Berth. It is ready all the same, so that rollouts go on.
    why_yielding: watch::Sender<Option<String>>,
    latest_complaint: watch::Sender<String>,
    metrics: Arc<Metrics>,
}

enum Finding {
    Sound,
    /// Berth can do some of its work.
    Hampered(String),
    Stopped(String),
}

impl Health {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        let (is_caught_up, trouble, why_yielding, latest_complaint) = Default::default();
        Self { is_caught_up, trouble, why_yielding, latest_complaint, metrics }
    }

    /// None if it is ready.
    pub fn why_not_ready(&self) -> Option<String> {
        let is_behind = !*self.is_caught_up.borrow();
        let behind = is_behind.then(|| "not yet caught up with the cluster".into());
        self.trouble.borrow().clone().or(behind)
    }

    pub fn why_yielding(&self) -> Option<String> {
        self.why_yielding.borrow().clone()
    }

    /// Returns whether the reason has changed.
    pub(super) fn set_why_yielding(&self, why: Option<String>) -> bool {
        self.why_yielding.send_replace(why.clone()) != why
    }

    pub(super) fn set_caught_up(&self, is_caught_up: bool) {
        self.is_caught_up.send_replace(is_caught_up);
    }

    pub(super) fn complain(&self, operation: &'static str, complaint: String) {
        tracing::debug!("{complaint}");
        self.metrics.count_api_error(operation);
        self.latest_complaint.send_replace(complaint);
    }

    /// Examines the cluster at the start, and after complaints. Logs each finding once.
    pub(super) async fn look_after(self, client: Client, needed: Vec<Permission>) {
        let mut complaints = self.latest_complaint.subscribe();
        let (mut complaint, mut said) = (None, None);
        loop {
            let finding = timeout(DEADLINE, examine(&client, &needed)).await;
            let finding = finding.unwrap_or_else(|_| unreachable("it does not answer"));
            let (trouble, message) = match finding {
                Finding::Stopped(why) => (Some(why.clone()), Some(why)),
                Finding::Hampered(why) => (None, Some(why)),
                Finding::Sound => (None, complaint.take()),
            };
            if let Some(message) = message.as_ref().filter(|_| message != said) {
                tracing::error!("{message}");
            }
            let was_stopped = self.trouble.send_replace(trouble.clone()).is_some();
            if was_stopped && trouble.is_none() {
                tracing::info!("the cluster is usable again");
            }
            (said, complaint) = (message, None);
            sleep(PAUSE).await;
            if trouble.is_none() {
                if was_stopped {
                    complaints.mark_unchanged();
                }
                // The sender is in `self`, so this cannot fail.
                _ = complaints.changed().await;
                complaint = Some(complaints.borrow().clone());
            }
        }
    }
}

async fn examine(client: &Client, needed: &[Permission]) -> Finding {
    let served = match client.list_api_group_resources(Kind::Queue.api_version()).await {
        Ok(list) => list.resources.into_iter().map(|resource| resource.name).collect(),
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => return failure(error),
    };
    let absent = OWN_KINDS.map(Kind::plural).into_iter().filter(|name| !served.contains(name));
    let absent = absent.collect_vec();
    if !absent.is_empty() {
        return Finding::Stopped(format!(
            "the cluster has no {}; install the CRDs with `berth crds | kubectl apply -f -`",
            absent.join(", ")
        ));
    }
    let granted = match try_join_all(needed.iter().map(|need| need.is_granted(client))).await {
        Ok(granted) => granted,
        Err(error) => return failure(error),
    };
    let missing = needed.iter().zip(granted).filter(|(_, is_granted)| !is_granted);
    let missing = missing.map(|(need, _)| need).collect_vec();
    let message = format!(
        "Berth lacks permissions; bind its user to the roles that the chart and manifests/install.yaml define. It may not: {}",
        missing.iter().join(", ")
    );
    match missing.iter().map(|need| need.is_vital).max() {
        None => Finding::Sound,
        Some(false) => Finding::Hampered(message),
        Some(true) => Finding::Stopped(message),
    }
}

fn failure(error: kube::Error) -> Finding {
    match error {
        kube::Error::Api(status) if matches!(status.code, 401 | 403) => Finding::Stopped(format!(
            "the API server does not accept Berth's credentials ({}); check its kubeconfig or service account",
            status.message
        )),
        kube::Error::Api(status) => unreachable(&status.message),
        other => unreachable(&anyhow::Error::new(other).root_cause().to_string()),
    }
}

fn unreachable(cause: &str) -> Finding {
    Finding::Stopped(format!(
        "cannot reach the API server ({cause}); check its address and the network. Berth keeps trying"
    ))
}
