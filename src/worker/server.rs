//! Takes workers' calls over TLS. A standby turns them away, and the worker's next connection may reach the leader.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::{HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http::StatusCode;
use http::header::{AUTHORIZATION, CONNECTION};
use rustls::ServerConfig;
use tokio::time::timeout;

use crate::kubernetes::Handle;
use crate::kubernetes::tokens::Tokens;
use crate::tls;
use crate::translate::workers::protocol::{Call, LONGEST_CALL, MOST_CALL_BYTES, PATH, Reply};

struct Server {
    operator: Handle,
    tokens: Tokens,
}

type Refusal = (StatusCode, String);

/// Serves in the background.
pub fn start(
    listener: TcpListener,
    config: ServerConfig,
    tokens: Tokens,
    operator: Handle,
) -> Result<()> {
    let routes = Router::new().route(PATH, post(handle));
    tls::serve(listener, Some(config), routes.with_state(Arc::new(Server { operator, tokens })))
}

async fn handle(State(server): State<Arc<Server>>, request: Request) -> Response {
    match server.answer(request).await {
        Ok(reply) => serde_json::to_vec(&reply).unwrap_or_default().into_response(),
        Err((status, why)) => (status, [(CONNECTION, "close")], why).into_response(),
    }
}

impl Server {
    /// It reads no body before it knows the caller.
    async fn answer(&self, request: Request) -> Result<Reply, Refusal> {
        let header = request.headers().get(AUTHORIZATION).and_then(|own| own.to_str().ok());
        let token = header.and_then(|own| own.strip_prefix("Bearer ")).map(str::to_owned);
        let token = token.ok_or((StatusCode::UNAUTHORIZED, "the call has no token".into()))?;
        let not_leading = || (StatusCode::SERVICE_UNAVAILABLE, "this replica does not lead".into());
        if !self.operator.is_leading() {
            return Err(not_leading());
        }
        let caller = self.tokens.caller(token).await;
        let caller = caller.map_err(|error| {
            (StatusCode::SERVICE_UNAVAILABLE, format!("cannot check the token: {error}"))
        })?;
        let caller = caller
            .ok_or((StatusCode::UNAUTHORIZED, "the token is not that of a worker's pod".into()))?;
        let call = read(request).await?;
        match self.operator.pass_on(caller, call).await.ok_or_else(not_leading)? {
            Some(reply) => Ok(reply),
            None => Err((
                StatusCode::FORBIDDEN,
                "the caller is not a running worker of that job".into(),
            )),
        }
    }
}

async fn read(request: Request) -> Result<Call, Refusal> {
    let too_large = || {
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the limit on a call is {} MiB", MOST_CALL_BYTES >> 20),
        )
    };
    if request.body().size_hint().lower() > MOST_CALL_BYTES as u64 {
        return Err(too_large());
    }
    let body = timeout(LONGEST_CALL, to_bytes(request.into_body(), MOST_CALL_BYTES)).await;
    let body =
        body.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the call took too long to arrive".into()))?;
    let body = body.map_err(|_| too_large())?;
    serde_json::from_slice(&body)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("malformed call: {error}")))
}
