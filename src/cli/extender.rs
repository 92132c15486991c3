//! The extender's flags.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::listen::Address;
use crate::extender::{self, Tls};
use crate::kubernetes::Handle;

#[derive(clap::Args)]
#[group(id = "extender")]
#[command(next_help_heading = "The kube-scheduler extender")]
pub struct Flags {
    /// Where to serve /filter, /prioritize, /preempt and /bind. Off loopback it needs --extender-tls
    /// [default: nowhere]
    #[arg(long, env = "BERTH_EXTENDER_LISTEN", value_name = "ADDR")]
    extender_listen: Option<Address>,
    /// A folder with tls.crt, tls.key and ca.crt. Callers then need a certificate from that CA
    #[arg(long, env = "BERTH_EXTENDER_TLS", value_name = "DIR", requires = "extender_listen")]
    extender_tls: Option<PathBuf>,
    /// Where a standby reaches this replica [default: the address that it listens on]
    #[arg(long, env = "BERTH_EXTENDER_ADVERTISE", value_name = "IP", requires = "extender_listen")]
    extender_advertise: Option<IpAddr>,
    /// A scheduler name whose kube-scheduler calls the extender; repeatable
    #[arg(long, env = "BERTH_EXTENDER_FOR", value_name = "NAME", value_delimiter = ',')]
    #[arg(default_value = "default-scheduler")]
    extender_for: Vec<String>,
}

impl Flags {
    pub fn check(&self) -> Result<()> {
        let Some(address) = self.extender_listen else { return Ok(()) };
        ensure!(
            address.is_loopback() || self.extender_tls.is_some(),
            "whoever reaches the extender on {address} could bind any pod; \
             set --extender-tls, or give --extender-listen a loopback address"
        );
        Ok(())
    }

    pub fn extended_names(&self) -> Vec<String> {
        self.extender_listen.map(|_| self.extender_for.clone()).unwrap_or_default()
    }

    /// Returns where other replicas reach it.
    pub fn start(&self, operator: Handle) -> Result<Option<SocketAddr>> {
        let Some(wanted) = self.extender_listen else { return Ok(None) };
        let tls = self.extender_tls.as_deref().map(Tls::read).transpose()?;
        let listener = wanted.listen().with_context(|| {
            format!("cannot listen on {wanted}; choose another --extender-listen")
        })?;
        let address = listener.local_addr()?;
        tracing::info!("extender on {address}");
        extender::start(listener, tls, operator)?;
        let ip = self.extender_advertise.unwrap_or(wanted.local_ip());
        Ok(Some(SocketAddr::new(ip, address.port())))
    }
}
