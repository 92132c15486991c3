//! The flags for workers, and the start of their server.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::time::sleep;

use super::guard::OWN_IMAGE;
use super::listen::Address;
use crate::engine::doubled;
use crate::kubernetes::tokens::Tokens;
use crate::kubernetes::{Handle, worker_service};
use crate::translate::workers::pod::Access;
use crate::{tls, worker};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "workers")]
#[command(next_help_heading = "Workers")]
pub struct Flags {
    /// Where to take the calls of workers, over TLS. Without it, stages with workers wait [default: nowhere]
    #[arg(long, env = "BERTH_WORKERS_LISTEN", value_name = "ADDR")]
    workers_listen: Option<Address>,
    /// Where workers reach that [default: the cluster IP of the Service berth-workers]
    #[arg(
        long,
        env = "BERTH_WORKERS_ADDRESS",
        value_name = "IP:PORT",
        requires = "workers_listen"
    )]
    workers_address: Option<SocketAddr>,
    /// The image from which a worker's pod copies Berth's binary
    #[arg(long, env = "BERTH_WORKERS_IMAGE", value_name = "IMAGE", default_value = OWN_IMAGE)]
    workers_image: String,
}

impl Flags {
    /// Why there can be no workers until [`Self::start`] says otherwise, as a clause.
    pub fn obstacle(&self) -> String {
        match self.workers_listen {
            Some(_) => "it has yet to read its certificate".into(),
            None => "it runs without --workers-listen".into(),
        }
    }

    /// Other work is scheduled meanwhile, also if this never succeeds.
    pub fn start(self, client: Client, operator: Handle) -> Result<()> {
        let Some(wanted) = self.workers_listen else { return Ok(()) };
        let listener = wanted.listen();
        let listener = listener.with_context(|| {
            format!("cannot listen on {wanted}; choose another --workers-listen")
        })?;
        tracing::info!("workers on {}", listener.local_addr()?);
        tokio::spawn(async move {
            for failures in 0.. {
                let access = self.serve(&listener, &client, &operator).await;
                let access = access.map_err(|error| format!("{error:#}"));
                operator.set_worker_access(access.clone());
                let Err(cause) = access else { return };
                tracing::warn!("cannot start workers: {cause}");
                sleep(doubled(FIRST_PAUSE, failures, LONGEST_PAUSE)).await;
            }
        });
        Ok(())
    }

    async fn serve(
        &self,
        listener: &TcpListener,
        client: &Client,
        operator: &Handle,
    ) -> Result<Access> {
        let address = match self.workers_address {
            Some(given) => given,
            None => worker_service::address(client.clone()).await?,
        };
        let worker_service::Identity { certificate, key } =
            worker_service::identity(client.clone()).await?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        let config = tls::server()?.with_no_client_auth();
        let config =
            config.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
        worker::server::start(
            listener.try_clone()?,
            config,
            Tokens::new(client.clone()),
            operator.clone(),
        )?;
        Ok(Access { image: self.workers_image.clone(), address, certificate })
    }
}
