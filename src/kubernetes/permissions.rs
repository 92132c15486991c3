//! Everything that `berth run` asks of the API server. The chart grants exactly this.

use std::fmt;

use itertools::Itertools;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};

use super::{lease, worker_service};
use crate::translate::kind::{Kind, PodGroupKind};

/// A kind, a subresource of it, and verbs.
const BESIDES_WATCHES: [(Kind, &str, &[&str]); 25] = [
    (Kind::Pod, "", &["create", "patch", "delete"]),
    (Kind::Pod, "binding", &["create"]),
    (Kind::Pod, "eviction", &["create"]),
    (Kind::Pod, "status", &["patch"]),
    (Kind::Node, "", &["patch"]),
    (Kind::ConfigMap, "", &["create", "patch"]),
    (Kind::Service, "", &["create", "get"]),
    (Kind::Event, "", &["create"]),
    (Kind::CLAIM, "", &["create", "patch"]),
    (Kind::VOLUME, "", &["patch"]),
    (Kind::DEVICE_CLAIM, "", &["create", "patch", "delete"]),
    (Kind::DEVICE_CLAIM, "status", &["patch"]),
    // From Kubernetes 1.36, an allocation or a reservation needs this too.
    (Kind::DEVICE_CLAIM, "binding", &["patch"]),
    (Kind::Queue, "status", &["update"]),
    (Kind::PlacementGroup, "", &["create", "patch", "delete"]),
    (Kind::PlacementGroup, "status", &["update"]),
    (Kind::CronDagJob, "status", &["update"]),
    (Kind::DagJob, "", &["create", "delete"]),
    (Kind::DagJob, "status", &["update"]),
    // Some clusters ask this of whoever sets blockOwnerDeletion.
    (Kind::DagJob, "finalizers", &["update"]),
    (Kind::Job, "", &["patch"]),
    (Kind::PodGroup(PodGroupKind::Native), "status", &["patch"]),
    (Kind::PodGroup(PodGroupKind::Plugins), "status", &["patch"]),
    (Kind::PodGroup(PodGroupKind::Volcano), "status", &["patch"]),
    // Volcano's own CRD has no status subresource.
    (Kind::PodGroup(PodGroupKind::Volcano), "", &["patch"]),
];

#[derive(Clone)]
pub struct Permission {
    attributes: ResourceAttributes,
    /// Without it Berth decides nothing at all.
    pub is_vital: bool,
}

pub fn to_read_everything() -> Vec<Permission> {
    for_scheduling().filter(|need| need.is_vital).collect()
}

/// Takes the namespace of Berth's own Lease, if it has one.
pub fn needed(lease_namespace: Option<&str>) -> Vec<Permission> {
    let to_see_rivals = ["list", "watch"].map(|verb| for_leases(verb, None));
    let to_lead = lease_namespace.into_iter().flat_map(|namespace| {
        ["get", "create", "update"].map(|verb| for_leases(verb, Some(namespace)))
    });
    let to_expire_usage = lease_namespace.map(|namespace| Permission {
        attributes: ResourceAttributes {
            namespace: Some(namespace.into()),
            ..attributes("delete", Kind::Usage.group(), Kind::Usage.plural())
        },
        is_vital: false,
    });
    let to_keep_certificate = lease_namespace.into_iter().flat_map(|namespace| {
        [("get", Some(worker_service::NAME.into())), ("create", None)].map(|(verb, name)| {
            let namespace = Some(namespace.into());
            ResourceAttributes { namespace, name, ..attributes(verb, "", "secrets".into()) }
        })
    });
    let to_check_tokens = attributes("create", "authentication.k8s.io", "tokenreviews".into());
    let for_workers = to_keep_certificate.chain([to_check_tokens]);
    let for_workers = for_workers.map(|attributes| Permission { attributes, is_vital: false });
    let others = to_see_rivals.into_iter().chain(to_lead).chain(to_expire_usage);
    for_scheduling().chain(others).chain(for_workers).collect()
}

fn for_scheduling() -> impl Iterator<Item = Permission> {
    // A right covers every API version of its kind.
    let reads = Kind::WATCHED
        .into_iter()
        .unique_by(|kind| (kind.group(), kind.plural()))
        .map(|kind| (kind, "", &["list", "watch"][..], !kind.is_optional()));
    let others = BESIDES_WATCHES.into_iter().map(|(kind, part, verbs)| (kind, part, verbs, false));
    reads.chain(others).flat_map(|(kind, part, verbs, is_vital)| {
        verbs.iter().map(move |verb| {
            let subresource = Some(part.to_owned()).filter(|part| !part.is_empty());
            let attributes = attributes(verb, kind.group(), kind.plural());
            Permission { attributes: ResourceAttributes { subresource, ..attributes }, is_vital }
        })
    })
}

fn for_leases(verb: &str, namespace: Option<&str>) -> Permission {
    let attributes = ResourceAttributes {
        namespace: namespace.map(Into::into),
        name: (verb != "create").then(|| lease::NAME.into()),
        ..attributes(verb, "coordination.k8s.io", "leases".into())
    };
    Permission { attributes, is_vital: true }
}

fn attributes(verb: &str, group: &str, resource: String) -> ResourceAttributes {
    let (verb, group, resource) = (Some(verb.into()), Some(group.into()), Some(resource));
    ResourceAttributes { verb, group, resource, ..ResourceAttributes::default() }
}

impl Permission {
    pub async fn is_granted(&self, client: &Client) -> kube::Result<bool> {
        let resource_attributes = Some(self.attributes.clone());
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let review = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ResourceAttributes { verb, resource, group, subresource, namespace, .. } =
            &self.attributes;
        let group = &group.clone().filter(|group| !group.is_empty());
        let parts = [
            ("", verb),
            (" ", resource),
            ("/", subresource),
            (".", group),
            (" in namespace ", namespace),
        ];
        parts
            .iter()
            .try_for_each(|(lead, part)| part.iter().try_for_each(|part| write!(f, "{lead}{part}")))
    }
}
