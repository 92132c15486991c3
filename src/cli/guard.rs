//! The guard's flags, `berth pause` and `berth unguard`.

use std::io::Write;

use super::connection::Connection;
use super::run::stop_signal;
use crate::kubernetes::unguard;
use crate::text::counted;
use crate::translate::placeholder::Template;

pub const OWN_IMAGE: &str = concat!("berth:", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[group(id = "guarding")]
#[command(next_help_heading = "The guard")]
pub struct Flags {
    /// Hold idle reserved room with placeholder pods, and show waiting groups to autoscalers
    #[arg(long, env = "BERTH_GUARD", value_name = "BOOL", default_value = "true")]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true", hide_possible_values = true)]
    guard: bool,
    /// The image of placeholders: Berth's own, or a pause image
    #[arg(long, env = "BERTH_GUARD_IMAGE", value_name = "IMAGE", default_value = OWN_IMAGE)]
    guard_image: String,
    /// The PriorityClass of placeholders. kube-scheduler evicts them for any pod of a higher one
    #[arg(long, env = "BERTH_GUARD_PRIORITY_CLASS", value_name = "NAME")]
    guard_priority_class: Option<String>,
}

impl Flags {
    pub fn template(self) -> Option<Template> {
        self.guard.then_some(Template {
            image: self.guard_image,
            priority_class: self.guard_priority_class,
        })
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn pause() -> anyhow::Result<()> {
    stop_signal()?.await;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn unguard(connection: &Connection) -> anyhow::Result<()> {
    let reader = connection.reader().await?;
    let (placeholders, taints) = unguard::sweep(reader.client, &reader.namespace).await?;
    let (placeholders, taints) = (counted(placeholders, "placeholder"), counted(taints, "taint"));
    Ok(writeln!(std::io::stdout(), "Removed {placeholders} and {taints}.")?)
}
