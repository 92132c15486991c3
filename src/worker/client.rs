//! Sends a worker's calls through the Service.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::body::{Body, to_bytes};
use http::header::AUTHORIZATION;
use http::{Request, StatusCode, Uri};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::time::timeout;

use crate::tls;
use crate::translate::workers::pod::TOKEN_PATH;
use crate::translate::workers::protocol::{Call, LONGEST_CALL, PATH, Reply, SERVER_NAME};

/// A leader whose node has died closes no connection.
const DEADLINE: Duration = LONGEST_CALL.saturating_mul(2);
/// The kubelet renews the token two minutes before it expires.
const TOKEN_KEPT_FOR: Duration = Duration::from_secs(30);

pub struct Client {
    http: tls::HttpClient,
    url: Uri,
    /// The header with the token, and when that was read.
    credentials: Option<(String, Instant)>,
}

impl Client {
    /// It trusts this certificate alone.
    pub fn new(address: SocketAddr, certificate: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(certificate.as_bytes())?)?;
        let config = tls::client_trusting(roots.into())?.with_no_client_auth();
        let url = format!("https://{address}{PATH}").parse()?;
        Ok(Self { http: tls::http_client(config, SERVER_NAME)?, url, credentials: None })
    }

    pub async fn send(&mut self, call: &Call) -> Result<Reply> {
        let request = Request::post(&self.url).header(AUTHORIZATION, self.credentials()?);
        let request = request.body(serde_json::to_vec(call)?.into())?;
        let exchange = async {
            let (head, body) = self.http.request(request).await?.into_parts();
            anyhow::Ok((head.status, to_bytes(Body::new(body), usize::MAX).await?))
        };
        match timeout(DEADLINE, exchange).await.context("no answer")?? {
            (StatusCode::OK, body) => Ok(serde_json::from_slice(&body)?),
            (status, body) => bail!("{status}: {}", String::from_utf8_lossy(&body)),
        }
    }

    fn credentials(&mut self) -> Result<String> {
        if let Some((header, _)) =
            self.credentials.as_ref().filter(|own| own.1.elapsed() < TOKEN_KEPT_FOR)
        {
            return Ok(header.clone());
        }
        let token = std::fs::read_to_string(TOKEN_PATH).context("cannot read its token")?;
        Ok(self.credentials.insert((format!("Bearer {token}"), Instant::now())).0.clone())
    }
}
