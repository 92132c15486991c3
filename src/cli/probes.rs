//! What `berth run` serves on `--listen`.

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use crate::kubernetes::{Handle, wall_time};

pub fn routes(operator: Handle) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(operator)
}

async fn readiness(State(operator): State<Handle>) -> (StatusCode, String) {
    match operator.health.why_not_ready() {
        None => (StatusCode::OK, operator.health.why_yielding().unwrap_or("ok".into()) + "\n"),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn metrics(State(operator): State<Handle>) -> impl IntoResponse {
    if operator.ask(|control| control.read_gauges(wall_time())).await.is_none() {
        operator.metrics.clear_gauges();
    }
    let text = operator.metrics.text().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
