//! One cluster's keys, token and kubeconfig, as files in its folder.

use std::fs;
use std::path::Path;

use anyhow::Result;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rcgen::KeyPair;
use serde_json::json;
use uuid::Uuid;

use crate::control_plane::SERVICE_ADDRESS;

pub const KUBECONFIG: &str = "kubeconfig";

/// The flags that give the API server the files of [`write`].
pub const API_SERVER_FLAGS: [&str; 5] = [
    "--tls-cert-file=server.crt",
    "--tls-private-key-file=server.key",
    "--service-account-key-file=accounts.pub",
    "--service-account-signing-key-file=accounts.key",
    "--token-auth-file=tokens.csv",
];

/// Has kube-controller-manager tell pods which certificate to trust.
pub const ROOT_CA_FLAG: &str = "--root-ca-file=server.crt";

/// Makes new credentials for an API server at this address, and returns its administrator's client.
/// They are never shared, so a client cannot mistake another server on the port for its own.
pub async fn write(folder: &Path, address: &str, port: u16) -> Result<Client> {
    let names = [address, SERVICE_ADDRESS, "kubernetes.default.svc"];
    let server = rcgen::generate_simple_self_signed(names.map(String::from))?;
    let (accounts, token) = (KeyPair::generate()?, Uuid::new_v4().to_string());
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {
            "server": format!("https://{address}:{port}"),
            "certificate-authority": folder.join("server.crt"),
        }}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
        "current-context": "local",
    });
    for (name, content) in [
        ("server.crt", server.cert.pem()),
        ("server.key", server.signing_key.serialize_pem()),
        ("accounts.pub", accounts.public_key_pem()),
        ("accounts.key", accounts.serialize_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
        (KUBECONFIG, kubeconfig.to_string()),
    ] {
        fs::write(folder.join(name), content)?;
    }
    client(folder).await
}

/// The administrator's client for the cluster in this folder.
pub async fn client(folder: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(folder.join(KUBECONFIG))?;
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // The user's proxy cannot reach this machine's loopback.
    config.proxy_url = None;
    Ok(config.try_into()?)
}
