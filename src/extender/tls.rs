//! Mutual TLS. One certificate serves a replica both as a server and as the leader's client.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::tls::{client_trusting, provider, server};

/// Replicas reach each other by address, and expect this name in the certificate.
pub const SERVER_NAME: &str = "berth-extender";

pub struct Tls {
    pub server: ServerConfig,
    pub client: ClientConfig,
}

impl Tls {
    /// From the files of a Kubernetes TLS Secret.
    pub fn read(folder: &Path) -> Result<Self> {
        let complaint = |file: &str| format!("cannot read {}", folder.join(file).display());
        let certificates = |file| {
            let all = CertificateDer::pem_file_iter(folder.join(file));
            all.and_then(Iterator::collect::<Result<Vec<_>, _>>).with_context(|| complaint(file))
        };
        let key = PrivateKeyDer::from_pem_file(folder.join("tls.key"));
        let (key, chain) = (key.with_context(|| complaint("tls.key"))?, certificates("tls.crt")?);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("ca.crt")?);
        let roots = Arc::new(roots);
        let callers =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build();
        let server = server()?
            .with_client_cert_verifier(callers.with_context(|| complaint("ca.crt"))?)
            .with_single_cert(chain.clone(), key.clone_key())
            .context("tls.crt and tls.key are no pair")?;
        let client = client_trusting(roots)?.with_client_auth_cert(chain, key)?;
        Ok(Self { server, client })
    }
}

/// For plain HTTP, where it is never used.
pub fn trusting_nobody() -> Result<ClientConfig> {
    Ok(client_trusting(RootCertStore::empty().into())?.with_no_client_auth())
}
