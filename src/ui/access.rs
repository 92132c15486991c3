//! Who may see the page. It shows the cluster with its user's credentials, and every user of the
//! machine can connect to loopback.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::HOST;
use http::uri::Authority;
use subtle::ConstantTimeEq;
use uuid::Uuid;

/// The first segment of every path. A cookie would not do: browsers send it to every port of a
/// host, and so to other users' servers.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// 122 bits from the operating system's random source.
    pub fn random() -> Self {
        Self(Uuid::new_v4().simple().to_string())
    }

    /// The path of the page. Its own links are relative to this.
    pub fn home(&self) -> String {
        format!("/{}/", self.0)
    }

    fn begins(&self, path: &str) -> bool {
        let segment = path.split('/').nth(1).unwrap_or_default();
        segment.as_bytes().ct_eq(self.0.as_bytes()).into()
    }
}

pub async fn require_secret(
    State(secret): State<Secret>,
    request: Request,
    next: Next,
) -> Response {
    if !secret.begins(request.uri().path()) {
        let hint = "Open the whole address that `berth ui` printed. It changes at each start.\n";
        return (StatusCode::FORBIDDEN, hint).into_response();
    }
    next.run(request).await
}

/// A site elsewhere can point its own name at loopback, and would then be of the page's origin.
pub async fn require_loopback_host(request: Request, next: Next) -> Response {
    let host =
        request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host())) {
        return (StatusCode::FORBIDDEN, "This page answers only as localhost or 127.0.0.1.\n")
            .into_response();
    }
    next.run(request).await
}
