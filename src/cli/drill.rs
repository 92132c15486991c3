//! `berth kill` and `berth retry`.

use std::io::Write;

use anyhow::Result;

use super::connection::Connection;
use super::work_name::job_name;
use crate::kubernetes::drill::JobHandle;

#[derive(clap::Args)]
pub struct Job {
    /// The DagJob
    job: String,
}

#[derive(clap::Args)]
pub struct Kill {
    #[command(flatten)]
    job: Job,
    /// The stage of the task to kill
    #[arg(required_unless_present = "node", conflicts_with = "node")]
    stage: Option<String>,
    /// The task's index
    #[arg(default_value_t = 0)]
    index: u32,
    /// Have the job treat this node as lost: its pods and outputs there are gone, and its bundles move
    #[arg(long)]
    node: Option<String>,
}

#[derive(clap::Args)]
pub struct Retry {
    #[command(flatten)]
    job: Job,
    /// Also start this stage and its descendants over, even if they have succeeded
    #[arg(long, value_name = "STAGE")]
    from: Option<String>,
}

impl Job {
    async fn find(self, connection: &Connection) -> Result<JobHandle> {
        let reader = connection.reader().await?;
        JobHandle::find(reader.client, reader.namespace, job_name(&self.job)).await
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn kill(connection: &Connection, Kill { job, stage, index, node }: Kill) -> Result<()> {
    let job = job.find(connection).await?;
    let done = match node {
        Some(node) => job.lose_node(&node).await?,
        None => job.kill_task(&stage.unwrap_or_default(), index).await?,
    };
    Ok(writeln!(std::io::stdout(), "{done}")?)
}

#[tokio::main(flavor = "current_thread")]
pub async fn retry(connection: &Connection, Retry { job, from }: Retry) -> Result<()> {
    Ok(writeln!(
        std::io::stdout(),
        "{}",
        job.find(connection).await?.retry(from.as_deref()).await?
    )?)
}
