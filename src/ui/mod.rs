//! The web page: its files, and the JSON of each view. It changes nothing. `page/types.d.ts` has the
//! shapes of the JSON.

mod access;
mod jobs;
mod layout;
mod nodes;
mod site;
mod work;

use std::sync::Arc;
use std::time::Duration;

pub use access::Secret;
use axum::extract::State;
use axum::response::{Redirect, Response};
use axum::routing::get;
use axum::{Router, middleware};
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, StatusCode};
use serde_json::json;
use site::{NotFound, Reply, Site, reply};

use crate::control::Settings;
use crate::inspect::{self, UsageBy, queue_tree};
use crate::kubernetes::live::Live;
use crate::kubernetes::reader::{Reader, USUAL_NAMESPACE};
use crate::kubernetes::wall_time;

macro_rules! scripts {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("page/", $path)))),*] };
}

const SCRIPTS: [(&str, &str); 13] = scripts![
    "address.js",
    "app.js",
    "dom.js",
    "graph.js",
    "jobs.js",
    "nodes.js",
    "queues.js",
    "table.js",
    "tasks.js",
    "usage.js",
    "views.js",
    "work.js",
    "vendor/preact.js"
];
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";
const NO_SUCH_PATH: &str = "There is no such address. Open the one that `berth ui` printed.\n";

pub fn routes(reader: Reader, live: Live, settings: Settings, secret: Secret) -> Router {
    let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    // The router would not compare in constant time, so it takes any first segment.
    let scripts = SCRIPTS.into_iter().fold(Router::new(), |routes, (path, text)| {
        routes.route(&format!("/{{secret}}/{path}"), file("text/javascript", text))
    });
    scripts
        .route("/{secret}", get(Redirect::temporary(&secret.home())))
        .route("/{secret}/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/{secret}/style.css", file("text/css", include_str!("page/style.css")))
        .route("/{secret}/api/pulse", get(pulse))
        .route("/{secret}/api/queues", get(queues))
        .route("/{secret}/api/usage", get(usage))
        .route("/{secret}/api/waiting", get(work::waiting))
        .route("/{secret}/api/work", get(work::search))
        .route("/{secret}/api/work/{kind}/{namespace}/{name}", get(work::why))
        .route("/{secret}/api/nodes", get(nodes::all))
        .route("/{secret}/api/nodes/{name}", get(nodes::one))
        .route("/{secret}/api/jobs", get(jobs::all))
        .route("/{secret}/api/jobs/{namespace}/{name}", get(jobs::one))
        .route("/{secret}/api/jobs/{namespace}/{name}/{stage}/{index}", get(jobs::task))
        .fallback((StatusCode::NOT_FOUND, NO_SUCH_PATH))
        .layer(middleware::from_fn_with_state(secret, access::require_secret))
        .layer(middleware::from_fn(access::require_loopback_host))
        .layer(middleware::map_response(with_security_headers))
        .with_state(Arc::new(Site::new(reader, live, settings)))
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

async fn pulse(State(site): State<Arc<Site>>) -> Reply {
    let (state, only_namespace) = (site.live().state(), &site.live().only_namespace);
    reply(
        json!({"version": state.version, "trouble": state.trouble, "onlyNamespace": only_namespace}),
    )
}

async fn queues(State(site): State<Arc<Site>>) -> Reply {
    site.view(|seen| {
        if seen.settings.is_none() {
            return reply(
                json!({"queues": queue_tree(&seen.objects), "remarks": [], "capacity": null}),
            );
        }
        let replica = seen.into_replica()?;
        let (queues, remarks) = (replica.queue_tree(), replica.other_schedulers());
        reply(json!({"queues": queues, "remarks": remarks, "capacity": nodes::capacity(&replica)}))
    })
    .await
}

async fn usage(State(site): State<Arc<Site>>) -> Reply {
    /// With today, that makes 30 days.
    const PERIOD: Duration = Duration::from_hours(29 * 24);
    site.view(|seen| {
        let settings = seen.settings.ok_or_else(NotFound::for_lack_of_access)?;
        let namespace = Some(&*settings.scope.namespace)
            .filter(|own| !own.is_empty())
            .unwrap_or(USUAL_NAMESPACE);
        reply(json!(inspect::usage(&seen.objects, namespace, PERIOD, UsageBy::Queue, wall_time())))
    })
    .await
}
