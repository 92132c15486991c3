//! The Service through which workers call, and the certificate that all replicas serve there.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

use super::{in_time, plainly};
use crate::translate::workers::protocol::SERVER_NAME;

/// Of the Service and of the Secret.
pub const NAME: &str = "berth-workers";
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

/// Both in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// By its address, so that a worker needs no DNS.
pub async fn address(client: Client) -> Result<SocketAddr> {
    let service =
        in_time(Api::<Service>::default_namespaced(client).get(NAME)).await?.map_err(plainly);
    let spec = service
        .with_context(|| format!("cannot read the Service {NAME}"))?
        .spec
        .unwrap_or_default();
    let ip = spec.cluster_ip.and_then(|own| own.parse().ok());
    let port = spec.ports.into_iter().flatten().find_map(|own| own.port.try_into().ok());
    let address = ip.zip(port).map(|(ip, port)| SocketAddr::new(ip, port));
    address.with_context(|| format!("the Service {NAME} has no cluster IP"))
}

/// The first replica to ask makes it. A chart could not, since `install.yaml` is the same for everyone.
pub async fn identity(client: Client) -> Result<Identity> {
    let secrets = Api::<Secret>::default_namespaced(client);
    let stored = async {
        if let Some(secret) = in_time(secrets.get_opt(NAME)).await?.map_err(plainly)? {
            return Ok(secret);
        }
        match in_time(secrets.create(&PostParams::default(), &new_secret()?)).await? {
            // Replicas start together.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                in_time(secrets.get(NAME)).await?.map_err(plainly)
            }
            created => created.map_err(plainly),
        }
    };
    let secret =
        stored.await.with_context(|| format!("cannot read or create the Secret {NAME}"))?;
    let mut data = secret.data.unwrap_or_default();
    let mut text = |key| {
        let text = data.remove(key).and_then(|bytes| String::from_utf8(bytes.0).ok());
        text.with_context(|| format!("the Secret {NAME} has no {key}"))
    };
    Ok(Identity { certificate: text(CERTIFICATE)?, key: text(KEY)? })
}

fn new_secret() -> Result<Secret> {
    let made = rcgen::generate_simple_self_signed([SERVER_NAME.into()])?;
    let data =
        [(CERTIFICATE.into(), made.cert.pem()), (KEY.into(), made.signing_key.serialize_pem())];
    Ok(Secret {
        metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        string_data: Some(BTreeMap::from(data)),
        ..Secret::default()
    })
}
