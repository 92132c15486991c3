//! An admission webhook that the test itself serves, on loopback.

use std::future::pending;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use axum_server::tls_rustls::RustlsConfig;
use http::header::CONTENT_TYPE;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::manifest::Manifest;
use crate::{Cluster, eventually};

/// What every webhook answers to a dry run of a ConfigMap with its name, to show that it is called.
const PROBE: &str = "the probe has arrived";

/// What a webhook does with every call.
pub enum Verdict {
    /// With this message, and the code 400.
    Deny(&'static str),
    /// Applies this JSON patch.
    Patch(Value),
    /// Never answers. The API server gives up after 30 s.
    Hang,
}

/// It serves until it is dropped.
pub struct Webhook {
    name: String,
    shared: Arc<Shared>,
    server: JoinHandle<std::io::Result<()>>,
}

struct Shared {
    verdict: Verdict,
    calls: AtomicUsize,
    ended_calls: AtomicUsize,
}

impl Webhook {
    /// Judges the creation of a core resource such as `pods`, where a CEL condition holds.
    /// Returns once the API server calls it.
    pub async fn start(
        cluster: &Cluster,
        resource: &str,
        condition: &str,
        verdict: Verdict,
    ) -> Result<Self> {
        let keys = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        #[allow(deprecated, reason = "kube has this one built in already")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![keys.cert.der().clone()],
                PrivateKeyDer::Pkcs8(keys.signing_key.serialize_der().into()),
            )?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let shared = Arc::new(Shared { verdict, calls: 0.into(), ended_calls: 0.into() });
        let answer = async |State(shared): State<Arc<Shared>>, body: Bytes| {
            let review: Value = serde_json::from_slice(&body).unwrap_or_default();
            (
                [(CONTENT_TYPE, "application/json")],
                shared.answer(&review["request"]).await.to_string(),
            )
        };
        let routes = Router::new().route("/", post(answer)).with_state(shared.clone());
        let server = axum_server::from_tcp_rustls(listener, RustlsConfig::from_config(tls.into()))?;
        let server = tokio::spawn(server.serve(routes.into_make_service()));
        let webhook = Self { name: format!("port-{}", address.port()), shared, server };

        let entry = |name: &str, resource: &str, condition: &str| {
            json!({
                "name": format!("{name}.example.com"),
                "clientConfig": {"url": format!("https://{address}/"), "caBundle": ByteString(keys.cert.pem().into())},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}],
                "matchConditions": [{"name": "only", "expression": condition}],
                "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            })
        };
        let is_probe = format!("request.name == '{}'", webhook.name);
        let entries = json!({"webhooks": [entry("judge", resource, condition), entry("probe", "configmaps", &is_probe)]});
        let kind = "MutatingWebhookConfiguration";
        cluster
            .create([Manifest::of("admissionregistration.k8s.io/v1", kind, &webhook.name, entries)])
            .await?;
        webhook.until_called(cluster).await?;
        Ok(webhook)
    }

    /// Deletes its configuration. It still answers, since the API server takes a moment to notice.
    pub async fn unregister(&self, cluster: &Cluster) -> Result<()> {
        cluster.kubectl(["delete", "mutatingwebhookconfiguration", &self.name]).await.map(drop)
    }

    /// How many calls have begun.
    pub fn calls(&self) -> usize {
        self.shared.calls.load(Ordering::Relaxed)
    }

    /// How many calls were answered, or given up by the API server.
    pub fn ended_calls(&self) -> usize {
        self.shared.ended_calls.load(Ordering::Relaxed)
    }

    async fn until_called(&self, cluster: &Cluster) -> Result<()> {
        let probe = serde_json::from_value(json!({"metadata": {"name": self.name}}))?;
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        eventually(async || {
            let outcome = cluster.api::<ConfigMap>().create(&dry_run, &probe).await;
            let is_denied = outcome.as_ref().is_err_and(|error| error.to_string().contains(PROBE));
            ensure!(is_denied, "the probe gave {outcome:?}");
            Ok(())
        })
        .await
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Shared {
    async fn answer(&self, request: &Value) -> Value {
        let denial = |message| json!({"allowed": false, "status": {"message": message}});
        let mut response = if request["kind"]["kind"] == "ConfigMap" {
            denial(PROBE)
        } else {
            self.calls.fetch_add(1, Ordering::Relaxed);
            let _call = CountsWhenDropped(&self.ended_calls);
            match &self.verdict {
                Verdict::Deny(message) => denial(message),
                Verdict::Patch(patch) => {
                    json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(patch.to_string().into())})
                }
                Verdict::Hang => pending().await,
            }
        };
        response["uid"] = request["uid"].clone();
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

/// The server drops a call whose connection closes.
struct CountsWhenDropped<'a>(&'a AtomicUsize);

impl Drop for CountsWhenDropped<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
