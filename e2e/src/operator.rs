//! The real `berth run`, as a child process.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use rustix::process::Signal;

use crate::wait::DEADLINE;
use crate::{Cluster, Process, process, programs};

pub struct Berth {
    pub process: Process,
}

impl Berth {
    /// Launches it, and does not wait.
    pub fn launch(cluster: &Cluster) -> Result<Self> {
        Self::launch_with(cluster, &[])
    }

    pub fn launch_with(cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        Self::launch_as(cluster, &cluster.kubeconfig_of("berth"), "berth=info", flags)
    }

    /// With this kubeconfig and this log filter.
    pub fn launch_as(
        cluster: &Cluster,
        kubeconfig: &Path,
        log: &str,
        flags: &[&str],
    ) -> Result<Self> {
        let mut command = cluster.command(&programs::berth()?);
        command.env("KUBECONFIG", kubeconfig).env("BERTH_LOG", log);
        command.args(["run", "--listen", "127.0.0.1:0"]).args(flags);
        Ok(Self { process: Process::spawn_command(command, cluster.folder())? })
    }

    /// Launches it, and waits until it has caught up with the cluster.
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_with(cluster, &[]).await
    }

    /// Like [`start`](Self::start), with these flags of `berth run`.
    pub async fn start_with(cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        let mut berth = Self::launch_with(cluster, flags)?;
        let address = berth.address().await?;
        let is_ready = async |_: &Process| {
            ensure!(get(address, "/readyz")?.0.is_success(), "Berth is not ready");
            Ok(())
        };
        berth.process.wait_for(is_ready).await?;
        Ok(berth)
    }

    /// Runs another of its commands to the end. Returns its output, or fails with its complaint.
    pub async fn command(cluster: &Cluster, arguments: &[&str]) -> Result<String> {
        let mut command = cluster.command(&programs::berth()?);
        command.args(arguments);
        process::output(command).await
    }

    /// Launches it so that it logs every write.
    pub fn launch_verbose(cluster: &Cluster) -> Result<Self> {
        Self::launch_as(cluster, &cluster.kubeconfig_of("berth"), "berth=debug", &[])
    }

    /// Its answer to a health check or a scrape.
    pub async fn probe(&mut self, path: &str) -> Result<(StatusCode, String)> {
        get(self.address().await?, path)
    }

    /// Where it serves the extender.
    pub async fn extender(&mut self) -> Result<SocketAddr> {
        Ok(self.process.wait_for_line("extender on ").await?.parse()?)
    }

    /// Sends SIGKILL. It is an error if Berth had ended by itself.
    pub async fn kill(mut self) -> Result<()> {
        let status = self.process.stop(Signal::KILL).await?;
        ensure!(status.code().is_none(), "Berth had ended with {status}:\n{}", self.process.log());
        Ok(())
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn terminate(mut self) -> Result<ExitStatus> {
        self.process.stop(Signal::TERM).await
    }

    async fn address(&mut self) -> Result<SocketAddr> {
        let rest = self.process.wait_for_line("health checks on ").await?;
        // In a JSON log, a quote follows.
        Ok(rest.split('"').next().unwrap_or_default().parse()?)
    }
}

fn get(address: SocketAddr, path: &str) -> Result<(StatusCode, String)> {
    let mut connection = TcpStream::connect(address)?;
    connection.set_read_timeout(Some(DEADLINE))?;
    connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    connection.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the reply has no body")?;
    Ok((head.split(' ').nth(1).context("the reply has no status")?.parse()?, body.into()))
}
