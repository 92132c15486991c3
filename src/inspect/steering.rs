//! Which objects `berth hold`, `berth release` and `berth bump` annotate. Berth deletes and makes again the
//! groups that it has made for pods, so the annotation must be on what lasts.

use super::Target;
use crate::translate::member::gang_named_by;
use crate::translate::objects::Object;
use crate::translate::work_settings::job_of;

/// `objects` are those of the target's namespace.
pub fn objects_to_annotate<'a>(target: &Target, objects: &'a [Object]) -> Vec<&'a Object> {
    let with_uid = |uid: &str| objects.iter().find(|own| *own.identity().1.uid == *uid);
    match with_uid(&target.uid) {
        Some(Object::PlacementGroup(group)) if group.metadata.is_made_from_pods() => {
            let job = group.metadata.controller().and_then(|owner| with_uid(&owner.uid));
            let members = objects.iter().filter(|own| {
                matches!(own, Object::Pod(pod) if !pod.status.has_ended()
                    && gang_named_by(pod).is_some_and(|gang| gang.key == target.key))
            });
            job.map_or_else(|| members.collect(), |job| vec![job])
        }
        Some(
            itself @ (Object::Pod(_)
            | Object::PlacementGroup(_)
            | Object::Job(_)
            | Object::DagJob(_)),
        ) => {
            vec![itself]
        }
        _ => {
            let owned =
                objects.iter().filter(|own| target.descendants.contains(&own.identity().1.uid));
            let lasting = owned.filter(|own| match own {
                Object::Pod(pod) => job_of(&pod.metadata).is_none() && !pod.status.has_ended(),
                Object::PlacementGroup(group) => {
                    job_of(&group.metadata).is_none() && !group.metadata.is_made_from_pods()
                }
                Object::Job(_) | Object::DagJob(_) => true,
                _ => false,
            });
            lasting.collect()
        }
    }
}
