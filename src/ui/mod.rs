//! The web page: its files, and the JSON that it asks for each second. It changes nothing.

mod access;
mod layout;
mod overview;

use std::sync::{Arc, Mutex, PoisonError};

pub use access::Secret;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Router, middleware};
use http::HeaderValue;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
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

pub fn routes(live: Live, settings: Settings, secret: Secret) -> Router {
    let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    // The router would not compare in constant time, so it takes any first segment.
    let scripts = SCRIPTS.into_iter().fold(Router::new(), |routes, (path, text)| {
        routes.route(&format!("/{{secret}}{path}"), file("text/javascript", text))
    });
    scripts
        .route("/{secret}", get(Redirect::temporary(&secret.home())))
        .route("/{secret}/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/{secret}/style.css", file("text/css", include_str!("page/style.css")))
        .route("/{secret}/api/pulse", get(pulse))
        .route("/{secret}/api/overview", get(overview))
        .route("/{secret}/api/jobs/{namespace}/{name}", get(job))
        .layer(middleware::from_fn_with_state(secret, access::require_secret))
        .layer(middleware::from_fn(access::require_loopback_host))
        .layer(middleware::map_response(with_security_headers))
        .with_state(Arc::new(Site { live, settings, overview: Mutex::default() }))
}

async fn with_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        // The page's address has the secret.
        (REFERRER_POLICY, "no-referrer"),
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
    Path((_secret, namespace, name)): Path<(String, String, String)>,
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
