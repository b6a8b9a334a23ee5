//! Reporting to Kubernetes; docs/kubernetes.md describes what appears there.
//!
//! `conditions`, `steady`, `announce` and `outbox` decide. `reporter` drives them, and `api` makes the requests.

mod announce;
mod api;
mod client;
mod conditions;
mod outbox;
mod renewing;
mod reporter;
mod settings;
mod steady;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::{describe, own_conditions, remove_conditions};
pub use client::{REQUEST_TIMEOUT, agent_client, context_client, own_namespace, timed, user_client};
pub use reporter::{deliver_now, report};
pub use settings::Settings;

use crate::text;

/// The limit of events.k8s.io, through which these events can be read too.
const MESSAGE_BYTES: usize = 1024;

/// A message that is safe to print and short enough to store.
fn fit(message: &str) -> String {
    text::clip(&text::printable(message), MESSAGE_BYTES).to_owned()
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
