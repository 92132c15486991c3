//! The kube-scheduler extender over HTTP. Only the leader answers: a standby passes the call on.

mod tls;
mod verbs;
pub mod wire;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http::StatusCode;
use http::header::CONTENT_TYPE;
pub use tls::Tls;
use tokio::time::{sleep, timeout};
use verbs::{Failure, Verb};
use wire::ErrorReply;

use crate::kubernetes::Handle;
use crate::tls::{HttpClient, http_client, serve};

const MOST_REQUEST_BYTES: usize = 64 << 20;
/// Within kube-scheduler's default timeout, and long enough for a hand-over.
const DEADLINE: Duration = Duration::from_secs(4);
const PAUSE_WITHOUT_LEADER: Duration = Duration::from_millis(50);
/// On a call that has been passed on, so that it never goes in a circle.
const FORWARDED: &str = "berth-forwarded";

struct Extender {
    operator: Handle,
    client: HttpClient,
    scheme: &'static str,
}

/// Serves in the background.
pub fn start(listener: TcpListener, tls: Option<Tls>, operator: Handle) -> Result<()> {
    let (server, client) = tls.map(|tls| (tls.server, tls.client)).unzip();
    let client = http_client(client.map_or_else(tls::trusting_nobody, Ok)?, tls::SERVER_NAME)?;
    let scheme = if server.is_some() { "https" } else { "http" };
    let extender = Arc::new(Extender { operator, client, scheme });

    let routes = Verb::ALL.into_iter().fold(Router::new(), |routes, verb| {
        let extender = extender.clone();
        routes.route(verb.path(), post(async move |request| extender.handle(verb, request).await))
    });
    serve(listener, server, routes)
}

impl Extender {
    async fn handle(&self, verb: Verb, request: Request) -> Response {
        let is_forwarded = request.headers().contains_key(FORWARDED);
        let announced = axum::body::HttpBody::size_hint(request.body()).lower();
        let body = async {
            let is_allowed = announced <= MOST_REQUEST_BYTES as u64;
            is_allowed
                .then(|| axum::body::to_bytes(request.into_body(), MOST_REQUEST_BYTES))?
                .await
                .ok()
        };
        let Some(body) = body.await else {
            let limit =
                format!("the limit on an extender request is {} MiB", MOST_REQUEST_BYTES >> 20);
            return failure(StatusCode::PAYLOAD_TOO_LARGE, limit + "; set nodeCacheCapable: true");
        };
        let answer = timeout(DEADLINE, self.answer(verb, body, is_forwarded)).await;
        answer.ok().flatten().unwrap_or_else(|| {
            failure(StatusCode::SERVICE_UNAVAILABLE, "no leader of Berth answers".into())
        })
    }

    async fn answer(&self, verb: Verb, body: Bytes, is_forwarded: bool) -> Option<Response> {
        loop {
            match verb.answer(&self.operator, &body).await {
                Ok(reply) => return Some(json(StatusCode::OK, reply)),
                Err(Failure::Malformed(why)) => {
                    return Some(failure(
                        StatusCode::BAD_REQUEST,
                        format!("malformed request: {why}"),
                    ));
                }
                Err(Failure::NotLeading) if is_forwarded => return None,
                Err(Failure::NotLeading) => {}
            }
            match self.forward(verb, body.clone()).await {
                Some(reply) => return Some(reply),
                None => sleep(PAUSE_WITHOUT_LEADER).await,
            }
        }
    }

    async fn forward(&self, verb: Verb, body: Bytes) -> Option<Response> {
        let url =
            format!("{}://{}{}", self.scheme, self.operator.extender_of_leader()?, verb.path());
        let request = http::Request::post(&url).header(FORWARDED, "true").body(body.into()).ok()?;
        let reply = self.client.request(request).await;
        let reply = reply.inspect_err(|error| tracing::debug!("POST {url}: {error:?}")).ok()?;
        (reply.status() != StatusCode::SERVICE_UNAVAILABLE).then(|| reply.map(Body::new))
    }
}

fn json(status: StatusCode, content: Vec<u8>) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], content).into_response()
}

fn failure(status: StatusCode, error: String) -> Response {
    // kube-scheduler reports only the status.
    tracing::warn!("extender: {error:?}");
    json(status, serde_json::to_vec(&ErrorReply { error }).unwrap_or_default())
}
