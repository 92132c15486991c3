//! Sends one write, and says what came of it.

use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::Client;
use kube::core::Status;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::unparsed::Versioned;
use super::{collection, words_of};
use crate::api::names::SCHEDULER;
use crate::control::{Meters, Outcome, Target, Write};
use crate::engine::Key;
use crate::translate::objects::Kind;

const DEADLINE: Duration = Duration::from_secs(30);

pub async fn send(client: Client, meters: Arc<Meters>, write: Write) -> Outcome {
    let operation = write.operation();
    let is_dry_run = matches!(write, Write::Create { dry_run: true, .. });
    let is_create = matches!(write, Write::Create { .. });
    let media_type = match write {
        Write::PodCondition(..) => "application/strategic-merge-patch+json",
        Write::Patch(..) | Write::PatchStatus(..) => "application/merge-patch+json",
        _ => "application/json",
    };
    let (method, path, body) = describe(write);
    let separator = if path.contains('?') { '&' } else { '?' };
    let request = Request::builder()
        .method(&method)
        .uri(format!("{path}{separator}fieldManager={SCHEDULER}"));
    let outcome = match request.header(CONTENT_TYPE, media_type).body(body.to_string().into_bytes())
    {
        Ok(request) => match timeout(DEADLINE, client.request::<Versioned>(request)).await {
            Ok(Ok(reply)) => Outcome::Done(reply.metadata.resource_version.into()),
            Ok(Err(kube::Error::Api(status))) => outcome_of(&status, is_create),
            Ok(Err(error)) => Outcome::Unknown(error.to_string()),
            Err(_) => Outcome::Unknown(format!("no answer in {DEADLINE:?}")),
        },
        Err(error) => Outcome::Invalid(error.to_string()),
    };
    match &outcome {
        Outcome::Invalid(why) | Outcome::Refused(why) | Outcome::Unknown(why) if !is_dry_run => {
            tracing::warn!("{method} {path}: {why:?}");
            meters.count_api_error(operation);
        }
        _ => tracing::debug!("{method} {path}: {outcome:?}"),
    }
    outcome
}

fn outcome_of(status: &Status, is_create: bool) -> Outcome {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match status.code {
        404 => Outcome::Gone,
        // A ResourceQuota that changed meanwhile conflicts too, and then nothing has been made.
        409 if is_create && !status.is_already_exists() => Outcome::Refused(words_of(status)),
        409 => Outcome::Conflict,
        400 | 413 | 422 => Outcome::Invalid(words_of(status)),
        401 | 403 | 405 => Outcome::Refused(words_of(status)),
        // Without this cause it is only the server's throttling.
        429 if causes.any(|cause| cause.reason == "DisruptionBudget") => {
            Outcome::Refused(words_of(status))
        }
        _ => Outcome::Unknown(words_of(status)),
    }
}

fn describe(write: Write) -> (Method, String, Value) {
    let path_of = |kind, key: &Key| format!("{}/{}", collection(kind, &key.namespace), key.name);
    let path = |target: &Target, tail: &str| path_of(target.kind, &target.key) + tail;
    let exactly = |target: &Target| json!({"name": target.key.name, "uid": target.uid, "resourceVersion": target.version});
    let same_uid = |target: &Target| json!({"preconditions": {"uid": target.uid}});
    match write {
        Write::Bind { pod, node, annotations } => {
            let metadata =
                json!({"name": pod.key.name, "uid": pod.uid, "annotations": annotations});
            let target = json!({"kind": "Node", "name": node});
            let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
            (Method::POST, path(&pod, "/binding"), binding)
        }
        Write::Status(target, status) => {
            let (version, kind) = (target.kind.api_version(), target.kind.name());
            let object = json!({"apiVersion": version, "kind": kind, "metadata": exactly(&target), "status": status});
            (Method::PUT, path(&target, "/status"), object)
        }
        Write::PodCondition(pod, condition) => {
            let patch = json!({"metadata": exactly(&pod), "status": {"conditions": [condition]}});
            (Method::PATCH, path(&pod, "/status"), patch)
        }
        Write::Create { kind, namespace, object, dry_run } => {
            let dry_run = if dry_run { "&dryRun=All" } else { "" };
            (
                Method::POST,
                format!("{}?fieldValidation=Strict{dry_run}", collection(kind, &namespace)),
                object,
            )
        }
        Write::Patch(kind, key, patch) => (Method::PATCH, path_of(kind, &key), patch),
        Write::PatchStatus(kind, key, patch) => {
            (Method::PATCH, path_of(kind, &key) + "/status", patch)
        }
        Write::Purge(pod) => {
            (Method::DELETE, path_of(Kind::Pod, &pod), json!({"gracePeriodSeconds": 0}))
        }
        Write::Delete(target) => (Method::DELETE, path(&target, ""), same_uid(&target)),
        Write::Evict(pod) => {
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.key.name},
                "deleteOptions": same_uid(&pod),
            });
            (Method::POST, path(&pod, "/eviction"), eviction)
        }
        Write::Event { namespace, event } => {
            (Method::POST, format!("/api/v1/namespaces/{namespace}/events"), event)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(status: Value, is_create: bool) -> Outcome {
        outcome_of(&serde_json::from_value(status).unwrap(), is_create)
    }

    #[test]
    fn a_create_has_made_something_only_if_it_exists_already() {
        let conflict = |reason| json!({"code": 409, "reason": reason, "message": "m"});
        assert_eq!(outcome(conflict("AlreadyExists"), true), Outcome::Conflict);
        assert_eq!(outcome(conflict("Conflict"), true), Outcome::Refused("m".into()));
        assert_eq!(outcome(conflict("Conflict"), false), Outcome::Conflict);
    }

    #[test]
    fn throttling_is_not_taken_for_a_disruption_budget() {
        let with = |causes| json!({"code": 429, "message": "m", "details": {"causes": causes}});
        let budget = with(json!([{"reason": "DisruptionBudget"}]));
        assert_eq!(outcome(budget, false), Outcome::Refused("m".into()));
        assert_eq!(outcome(with(json!([])), false), Outcome::Unknown("m".into()));
    }

    #[test]
    fn a_proxys_json_is_no_empty_complaint() {
        let outcome = outcome(json!({"error": "bad gateway"}), false);
        assert!(matches!(outcome, Outcome::Unknown(why) if why.contains("proxy")));
    }
}
