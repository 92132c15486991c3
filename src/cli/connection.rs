//! Which cluster and which namespace, chosen as kubectl does.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::output::note;
use crate::kubernetes::reader::Reader;
use crate::translate::objects::is_a_name;

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster")]
pub struct Connection {
    /// The namespace [default: that of the current context, or of the pod]
    #[arg(short, long, global = true, env = "BERTH_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The context of the kubeconfig [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Connection {
    /// None unless the command line or the environment names one.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|name| !name.is_empty())
    }

    /// With the chosen namespace as its default.
    pub async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = match &self.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).context("cannot use --kubeconfig")?;
                Config::from_custom_kubeconfig(file, &options).await.map_err(anyhow::Error::new)
            }
            None if self.context.is_some() => {
                Config::from_kubeconfig(&options).await.map_err(Into::into)
            }
            None => Config::infer().await.map_err(Into::into),
        };
        // Its text has its causes in it already.
        let mut config = config
            .map_err(|error| anyhow!("{error}"))
            .context("found no cluster; check KUBECONFIG, and `kubectl config get-contexts`")?;
        // Control decides what to send again, and a person would rather hear of the error.
        config.default_retry = false;
        if let Some(namespace) = self.namespace() {
            ensure!(is_a_name(namespace), "{namespace:?} is not the name of a namespace");
            config.default_namespace = namespace.into();
        }
        Ok(config)
    }

    pub async fn reader(&self) -> Result<Reader> {
        let config = self.config().await?;
        Ok(Reader { namespace: config.default_namespace.clone(), client: config.try_into()?, note })
    }
}
