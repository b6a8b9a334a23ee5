//! The simulated dockerd: its list takes no lock, and its inspect takes the container's.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::SECRET;
use super::world::{Container, World};

/// Only under its own version, as an engine refuses a newer one.
pub fn routes() -> Router<Arc<World>> {
    Router::new()
        .route("/_ping", get(([("api-version", "1.40"), ("server", "Docker/19.03.15 (linux)")], "OK")))
        .route("/v1.40/containers/json", get(list))
        .route("/v1.40/containers/{id}/json", get(inspect))
}

async fn list(State(world): State<Arc<World>>) -> Json<Vec<Value>> {
    world.wait(|_| false).await;
    Json(world.list(|container, padding| {
        let labels: std::collections::HashMap<_, _> = container.labels();
        Some(json!({"Id": container.id, "State": state(container), "Labels": labels, "Command": SECRET, "Status": padding}))
    }))
}

async fn inspect(State(world): State<Arc<World>>, Path(id): Path<String>) -> (StatusCode, Json<Value>) {
    match world.inspect(&id).await {
        Some(container) if container.failing => {
            (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"message": "its layer is missing"})))
        }
        Some(container) => {
            (StatusCode::OK, Json(json!({"State": {"Status": state(&container)}, "Config": {"Env": [SECRET]}})))
        }
        None => (StatusCode::NOT_FOUND, Json(json!({"message": "No such container"}))),
    }
}

fn state(container: &Container) -> &'static str {
    match (container.starting, container.exited) {
        (true, _) => "created",
        (_, true) => "exited",
        _ => "running",
    }
}
