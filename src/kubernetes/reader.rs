//! Reads a cluster for a person, with that person's credentials.

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::{GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use serde_json::value::RawValue;

use super::list::{Reading, list};
use super::unparsed::Unparsed;
use super::{Forbidden, collection, in_time, is_a_name, lease, plainly};
use crate::control::SharedSettings;
use crate::engine::{Key, Text};
use crate::translate::objects::{Kind, Object};

/// What a reader of one namespace is shown.
pub const NAMESPACED: [Kind; 5] =
    [Kind::Pod, Kind::PlacementGroup, Kind::DagJob, Kind::CronDagJob, Kind::Job];
/// Where the documentation installs Berth.
pub const USUAL_NAMESPACE: &str = "berth-system";
pub const NO_CRDS: &str =
    "Berth is not installed in this cluster; see `helm install` in its README";

#[derive(Clone)]
pub struct Reader {
    pub client: Client,
    pub namespace: String,
    /// Tells the person of a trouble that does not end the command.
    pub note: fn(&str),
}

impl Reader {
    /// In one namespace, or with none in all.
    pub async fn objects(&self, kinds: &[Kind], namespace: &str) -> Result<Vec<Object>> {
        let lists = kinds.iter().map(async |&kind| {
            let listing =
                list::<Box<RawValue>>(&self.client, kind, namespace, Reading::Cached).await?;
            ensure!(listing.version.is_some() || kind.group() != Kind::Queue.group(), NO_CRDS);
            Ok(listing
                .objects
                .iter()
                .filter_map(|json| Object::parse(kind, json.get()).ok())
                .collect::<Vec<_>>())
        });
        Ok(try_join_all(lists).await?.into_iter().flatten().collect())
    }

    /// All that the leader decides from. None for someone who may not read it all.
    pub async fn everything(&self) -> Result<Option<Vec<Object>>> {
        match self.objects(&Kind::for_decisions().collect_vec(), "").await {
            Err(error) if error.is::<Forbidden>() => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>> {
        if !is_a_name(name) {
            return Ok(None);
        }
        let request =
            Request::new(collection(kind, &self.namespace)).get(name, &GetParams::default())?;
        match in_time(self.client.request_text(request)).await? {
            Ok(json) => Object::parse(kind, &json)
                .map(Some)
                .map_err(kube::Error::SerdeError)
                .map_err(plainly),
            Err(kube::Error::Api(status)) if status.code == 404 => {
                // Only a kind that is served names the object that it lacks.
                ensure!(status.details.is_some_and(|own| own.name == name), NO_CRDS);
                Ok(None)
            }
            Err(error) => Err(plainly(error)),
        }
    }

    /// Returns the name that the API server has given the object.
    pub async fn create(&self, kind: Kind, object: &serde_json::Value) -> Result<Text> {
        ensure!(is_a_name(&self.namespace), "{:?} is not the name of a namespace", self.namespace);
        let address = format!("{}?fieldValidation=Strict", collection(kind, &self.namespace));
        let request =
            http::Request::post(address).header(http::header::CONTENT_TYPE, "application/json");
        let request = request.body(serde_json::to_vec(object)?)?;
        let json = in_time(self.client.request_text(request)).await?.map_err(plainly)?;
        Ok(Object::parse(kind, &json)?.identity().1.name.clone())
    }

    /// Sets an annotation of one object, or removes it for None.
    pub async fn annotate(&self, object: &Object, key: &str, value: Option<&str>) -> Result<()> {
        let (kind, metadata) = object.identity();
        let patch = json!({"metadata": {"uid": metadata.uid, "annotations": {key: value}}});
        let api = Api::<Unparsed>::namespaced_with(self.client.clone(), &self.namespace, &kind);
        let (parameters, patch) = (PatchParams::default(), Patch::Merge(patch));
        in_time(api.patch(&metadata.name, &parameters, &patch)).await?.map(drop).map_err(plainly)
    }

    /// The name by which the API server knows the person.
    pub async fn user_name(&self) -> Result<String> {
        let (api, parameters) = (Api::all(self.client.clone()), PostParams::default());
        let review = in_time(api.create(&parameters, &SelfSubjectReview::default())).await?;
        let user = review.map_err(plainly)?.status.and_then(|status| status.user_info?.username);
        user.context("the API server gave no user name")
    }

    /// False only if the API server says that there is no such PriorityClass.
    pub async fn may_have_priority_class(&self, name: &str) -> bool {
        let api = Api::<PriorityClass>::all(self.client.clone());
        is_a_name(name) && !matches!(in_time(api.get_metadata_opt(name)).await, Ok(Ok(None)))
    }

    pub fn key(&self, name: &str) -> Key {
        Key { namespace: self.namespace.as_str().into(), name: name.into() }
    }

    /// Berth's warnings in the namespace. They only add to an answer, so an error counts as none.
    pub async fn warnings(&self) -> Vec<Event> {
        let events = Api::<Event>::namespaced(self.client.clone(), &self.namespace);
        let list = async |fields| in_time(events.list(&ListParams::default().fields(fields))).await;
        let lists = join_all(
            ["source=berth,type=Warning,reason!=FailedScheduling", "reason=FailedCreate"].map(list),
        );
        lists.await.into_iter().flatten().flatten().flatten().collect()
    }

    /// The flags that the leader has published with its Lease, if that can be found.
    pub async fn leaders_outlook(&self) -> Option<SharedSettings> {
        let named = ListParams::default().fields(&format!("metadata.name={}", lease::NAME));
        let mut leases =
            in_time(Api::<Lease>::all(self.client.clone()).list(&named)).await.ok()?.ok()?.items;
        leases.retain(|lease| lease.annotations().contains_key(lease::OUTLOOK));
        // A Berth that has stopped, or yielded to another, leaves a Lease without a holder.
        let is_held = |lease: &Lease| lease.spec.iter().any(|spec| spec.holder_identity.is_some());
        if leases.iter().any(is_held) {
            leases.retain(is_held);
        }
        // One that was killed leaves its Lease held.
        let usual =
            leases.iter().find(|lease| lease.namespace().as_deref() == Some(USUAL_NAMESPACE));
        let candidates = usual.map_or(&leases[..], std::slice::from_ref);
        let outlooks =
            candidates.iter().filter_map(|lease| lease.annotations().get(lease::OUTLOOK));
        let shared_settings = outlooks.unique().at_most_one().map_err(drop).inspect_err(|()| {
            (self.note)(
                "the Leases named berth disagree, so --partition-label and --rack-label apply",
            );
        });
        serde_json::from_str(shared_settings.ok()??).ok()
    }

    /// Every version of one object, and None if it is deleted.
    pub fn follow(
        &self,
        kind: Kind,
        name: &str,
    ) -> impl Stream<Item = Result<Option<Object>>> + use<> {
        let api = Api::<Unparsed>::namespaced_with(self.client.clone(), &self.namespace, &kind);
        let changes =
            watcher(api, watcher::Config::default().fields(&format!("metadata.name={name}")));
        let (note, mut is_listed, mut is_lost) = (self.note, false, false);
        let versions = changes.default_backoff().filter_map(move |change| {
            let was_lost = std::mem::replace(&mut is_lost, change.is_err());
            if is_lost && !was_lost {
                note("lost the cluster, and trying again");
            }
            std::future::ready(match change {
                Ok(watcher::Event::Init) => {
                    is_listed = false;
                    None
                }
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                    is_listed = true;
                    Some(Ok(object.parse(kind)))
                }
                Ok(watcher::Event::InitDone) => (!is_listed).then_some(Ok(None)),
                Ok(watcher::Event::Delete(_)) => Some(Ok(None)),
                Err(error) => super::watch::refusal(error, was_lost).map(Err),
            })
        });
        versions.map_err(plainly)
    }
}
