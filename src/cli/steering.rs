//! `berth hold`, `berth release` and `berth bump`.

use anyhow::{Context, Result, bail, ensure};

use super::connection::Connection;
use super::output::print;
use super::work_name::WorkName;
use crate::api::GroupPhase;
use crate::api::names::{annotation, label};
use crate::engine::WorkSettings;
use crate::inspect::{Target, objects_to_annotate};
use crate::kubernetes::reader::{NAMESPACED, Reader};
use crate::translate::objects::Object;
use crate::translate::{pod, work_settings};

#[derive(clap::Args)]
pub struct Work {
    /// One piece of work: KIND/NAME, such as pod/web-0, job/train or pytorchjob/train; the same as two words; or a name alone
    #[arg(value_name = "WORK", num_args = 1..=2, required = true)]
    work: Vec<String>,
}

#[derive(clap::Args)]
pub struct Bump {
    #[command(flatten)]
    work: Work,
    /// The PriorityClass that Berth is to go by, in place of the work's own
    #[arg(long, value_name = "NAME")]
    priority_class: String,
}

/// The work that was named, and all the objects of its namespace.
struct Found {
    reader: Reader,
    target: Target,
    objects: Vec<Object>,
}

impl Work {
    async fn find(&self, connection: &Connection) -> Result<Found> {
        let (reader, work) = (connection.reader().await?, WorkName::new(&self.work)?);
        let found = work.find(&reader).await?.ok_or_else(|| work.not_found(&reader))?;
        let mut objects = reader.objects(&NAMESPACED, &reader.namespace).await?;
        let target = found.among(&mut objects).await?;
        Ok(Found { reader, target, objects })
    }
}

impl Found {
    fn to_annotate(&self) -> Vec<&Object> {
        objects_to_annotate(&self.target, &self.objects)
    }

    /// Those that may yet start something.
    fn waiting(&self) -> Result<Vec<&Object>> {
        let mut waiting = self.to_annotate();
        waiting.retain(|object| match object {
            Object::Pod(own) => pod::node_of(own).is_none() && !own.status.has_ended(),
            Object::PlacementGroup(own) => own.status.get().is_none_or(|status| {
                matches!(status.phase, GroupPhase::Pending | GroupPhase::Idle)
            }),
            _ => true,
        });
        ensure!(!waiting.is_empty(), "{} has nothing that waits", self.target.key.name);
        Ok(waiting)
    }

    async fn annotate(
        &self,
        objects: &[&Object],
        key: &str,
        value: Option<&str>,
        done: &str,
    ) -> Result<()> {
        for object in objects {
            let name = name_of(object);
            self.reader.annotate(object, key, value).await.with_context(|| name.clone())?;
            print(&format!("{name} {done}\n"))?;
        }
        Ok(())
    }
}

fn name_of(object: &Object) -> String {
    let (kind, metadata) = object.identity();
    format!("{}/{}", kind.name().to_lowercase(), metadata.name)
}

fn settings_of(object: &Object) -> WorkSettings {
    work_settings::read(object.identity().1)
}

#[tokio::main(flavor = "current_thread")]
pub async fn hold(connection: &Connection, work: Work) -> Result<()> {
    let found = work.find(connection).await?;
    found.annotate(&found.waiting()?, annotation::HOLD, Some("true"), "held").await
}

#[tokio::main(flavor = "current_thread")]
pub async fn release(connection: &Connection, work: Work) -> Result<()> {
    let found = work.find(connection).await?;
    let mut held = found.to_annotate();
    let owner = held.iter().find_map(|own| own.identity().1.controller());
    let owner =
        owner.and_then(|owner| found.objects.iter().find(|own| own.identity().1.uid == owner.uid));
    if let Some(owner) = owner.filter(|own| settings_of(own).is_held) {
        bail!("{} is held through {}; release that", found.target.key.name, name_of(owner));
    }
    held.retain(|own| settings_of(own).is_held);
    ensure!(!held.is_empty(), "{} is not held", found.target.key.name);
    found.annotate(&held, annotation::HOLD, None, "released").await
}

#[tokio::main(flavor = "current_thread")]
pub async fn bump(connection: &Connection, Bump { work, priority_class }: Bump) -> Result<()> {
    let found = work.find(connection).await?;
    let exists = found.reader.may_have_priority_class(&priority_class).await;
    ensure!(exists, "there is no PriorityClass {priority_class:?}");
    let waiting = found.waiting()?;
    // A member has the priority of a group that was written for it.
    if let [Object::Pod(member)] = waiting[..]
        && let Some(group) = found.objects.iter().find(|own| {
            matches!(own, Object::PlacementGroup(group) if !group.metadata.is_made_from_pods()
                && member.metadata.label(label::GROUP) == Some(&group.metadata.name))
        })
    {
        bail!("{} waits with {}; bump that", member.metadata.name, name_of(group));
    }
    let done = format!("bumped to {priority_class}");
    found.annotate(&waiting, annotation::PRIORITY_CLASS, Some(&priority_class), &done).await
}
