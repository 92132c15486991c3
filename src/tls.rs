//! HTTP over TLS, for the extender and for workers.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::client::WantsClientCert;
use rustls::crypto::{CryptoProvider, ring};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};

pub type HttpClient = Client<HttpsConnector<HttpConnector>, Body>;

/// Serves in the background. Without a configuration it is plain HTTP.
pub fn serve(listener: TcpListener, config: Option<ServerConfig>, routes: Router) -> Result<()> {
    listener.set_nonblocking(true)?;
    let (routes, listening) = (routes.into_make_service(), axum_server::from_tcp(listener)?);
    match config {
        None => tokio::spawn(listening.acceptor(NoDelayAcceptor::new()).serve(routes)),
        Some(config) => {
            let acceptor = RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(config)));
            tokio::spawn(
                listening.acceptor(acceptor.acceptor(NoDelayAcceptor::new())).serve(routes),
            )
        }
    };
    Ok(())
}

/// It calls servers by address, and expects this name in their certificate.
pub fn http_client(config: ClientConfig, server_name: &'static str) -> Result<HttpClient> {
    let mut plain = HttpConnector::new();
    plain.enforce_http(false);
    plain.set_nodelay(true);
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(config)
        .https_or_http()
        .with_server_name_resolver(FixedServerNameResolver::new(server_name.try_into()?))
        .enable_http1()
        .wrap_connector(plain);
    Ok(Client::builder(TokioExecutor::new()).build(connector))
}

pub fn client_trusting(
    roots: Arc<RootCertStore>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(provider());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots))
}

pub fn server() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>> {
    Ok(ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?)
}

#[allow(deprecated, reason = "kube has this one built in already")]
pub fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}
