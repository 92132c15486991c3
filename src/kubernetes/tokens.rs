//! Asks the API server which pod a worker's token is bound to.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::Semaphore;

use super::{in_time, plainly};
use crate::control::Caller;
use crate::engine::Key;
use crate::translate::workers::protocol::AUDIENCE;

/// A token of a pod that is gone gets its holder nothing meanwhile, since control does not know the pod.
const ANSWER_KEPT_FOR: Duration = Duration::from_secs(300);
/// Callers with made-up tokens must not keep the API server busy.
const MOST_REVIEWS_AT_ONCE: usize = 4;
const MOST_TOKEN_BYTES: usize = 8 << 10;
const MOST_ANSWERS_KEPT: usize = 50_000;

pub struct Tokens {
    reviews: Api<TokenReview>,
    turns: Semaphore,
    known: Mutex<HashMap<String, (Caller, Instant)>>,
}

impl Tokens {
    pub fn new(client: Client) -> Self {
        let turns = Semaphore::new(MOST_REVIEWS_AT_ONCE);
        Self { reviews: Api::all(client), turns, known: Mutex::default() }
    }

    /// None unless the token is valid, meant for Berth, and bound to a pod.
    pub async fn caller(&self, token: String) -> Result<Option<Caller>> {
        let is_fresh = |checked: &Instant| checked.elapsed() < ANSWER_KEPT_FOR;
        if let Some((caller, _)) = self.known().get(&token).filter(|(_, checked)| is_fresh(checked))
        {
            return Ok(Some(caller.clone()));
        }
        if token.len() > MOST_TOKEN_BYTES {
            return Ok(None);
        }
        let spec =
            TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token.clone()) };
        let review = TokenReview { spec, ..TokenReview::default() };
        let _turn = self.turns.acquire().await?;
        let review = in_time(self.reviews.create(&PostParams::default(), &review))
            .await?
            .map_err(plainly)?;
        let caller = review.status.and_then(pod_in);
        let mut known = self.known();
        if known.len() == known.capacity() {
            known.retain(|_, (_, checked)| is_fresh(checked));
        }
        let has_room = known.len() < MOST_ANSWERS_KEPT;
        known.extend(caller.clone().filter(|_| has_room).map(|own| (token, (own, Instant::now()))));
        Ok(caller)
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, (Caller, Instant)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn pod_in(status: TokenReviewStatus) -> Option<Caller> {
    let is_for_berth = status.audiences?.iter().any(|own| own == AUDIENCE);
    let user = status.user.filter(|_| is_for_berth && status.authenticated == Some(true))?;
    let (namespace, _) =
        user.username.as_ref()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let extra = |key: &str| {
        user.extra.as_ref()?.get(&format!("authentication.kubernetes.io/{key}"))?.first()
    };
    let pod = Key { namespace: namespace.into(), name: extra("pod-name")?.as_str().into() };
    Some(Caller { pod, uid: extra("pod-uid")?.as_str().into() })
}
