//! The web page: its files, and the JSON that it asks for each second. It changes nothing.

mod layout;
mod overview;

use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS,
};
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use serde_json::json;

use crate::control::Settings;
use crate::inspect::{JobView, TaskView};
use crate::kubernetes::live::Live;
use crate::kubernetes::wall_time;
use crate::translate::objects::Object;

const SCRIPTS: [(&str, &str); 8] = [
    ("/app.js", include_str!("page/app.js")),
    ("/dom.js", include_str!("page/dom.js")),
    ("/queues.js", include_str!("page/queues.js")),
    ("/waiting.js", include_str!("page/waiting.js")),
    ("/nodes.js", include_str!("page/nodes.js")),
    ("/jobs.js", include_str!("page/jobs.js")),
    ("/graph.js", include_str!("page/graph.js")),
    ("/timeline.js", include_str!("page/timeline.js")),
];
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";

struct Site {
    live: Live,
    settings: Settings,
    /// With the version of the cluster that it shows.
    overview: Mutex<(u64, Bytes)>,
}

pub fn routes(live: Live, settings: Settings) -> Router {
    let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    let scripts = SCRIPTS.into_iter().fold(Router::new(), |routes, (path, text)| {
        routes.route(path, file("text/javascript", text))
    });
    scripts
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/style.css", file("text/css", include_str!("page/style.css")))
        .route("/api/pulse", get(pulse))
        .route("/api/overview", get(overview))
        .route("/api/jobs/{namespace}/{name}", get(job))
        .layer(middleware::from_fn(only_for_this_machine))
        .with_state(Arc::new(Site { live, settings, overview: Mutex::default() }))
}

/// A page elsewhere can point its own name at loopback, and would then read the cluster as this user.
async fn only_for_this_machine(request: Request, next: Next) -> Response {
    let host =
        request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host())) {
        return (StatusCode::FORBIDDEN, "This page answers only as localhost or 127.0.0.1.\n")
            .into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn json(content: impl Into<Bytes>) -> Response {
    ([(CONTENT_TYPE, "application/json")], content.into()).into_response()
}

async fn pulse(State(site): State<Arc<Site>>) -> Response {
    let state = site.live.state();
    json(json!({"version": state.version, "trouble": state.trouble}).to_string())
}

async fn overview(State(site): State<Arc<Site>>) -> Response {
    let (state, mut cached) =
        (site.live.state(), site.overview.lock().unwrap_or_else(PoisonError::into_inner));
    if cached.0 != state.version || cached.1.is_empty() {
        let objects = state.objects().cloned().collect();
        let overview = match &site.live.only_namespace {
            None => overview::of_cluster(objects, &site.settings, wall_time()),
            Some(namespace) => overview::of_namespace(&objects, namespace),
        };
        *cached = (state.version, serde_json::to_vec(&overview).unwrap_or_default().into());
    }
    json(cached.1.clone())
}

async fn job(
    State(site): State<Arc<Site>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    let state = site.live.state();
    let job = state.objects().find_map(|object| match object {
        Object::DagJob(job)
            if job.metadata.namespace == namespace && *job.metadata.name == name =>
        {
            Some(job)
        }
        _ => None,
    });
    let detail = job.map(|job| {
        let tasks = state.objects().filter_map(|object| if let Object::Pod(pod) = object { TaskView::new(job, pod) } else { None });
        let view = JobView::new(job);
        json!({"graph": layout::of(&view), "job": view, "tasks": tasks.collect::<Vec<_>>(), "now": wall_time().0})
    });
    json(json!(detail).to_string())
}
