//! Reads from the API server. Only the thing asked about must be readable; any other failure becomes a line of evidence.

mod events;
mod node;
mod storage;
mod workload;

use std::fmt::Debug;

use events::events;
pub use events::{fill_events, pod_events};
use kube::Api;
use kube::api::ListParams;
pub use node::Nodes;
use serde::de::DeserializeOwned;
pub use storage::Volumes;
pub use workload::workload;

use super::words;
use crate::cluster::timed;

/// kubectl's page size.
const PAGE: u32 = 500;
/// Requests for different pods that are under way together.
pub const AT_ONCE: usize = 16;

/// Lists page by page, keeping only what `keep` makes of each item.
pub async fn list<K: Clone + DeserializeOwned + Debug, T>(
    api: &Api<K>,
    params: ListParams,
    keep: impl FnMut(K) -> Option<T>,
) -> kube::Result<Vec<T>> {
    Ok(versioned_list(api, params.limit(PAGE), keep).await?.0)
}

/// As [`list`], in the caller's page size, and with the version from which a watch goes on.
pub async fn versioned_list<K: Clone + DeserializeOwned + Debug, T>(
    api: &Api<K>,
    mut params: ListParams,
    mut keep: impl FnMut(K) -> Option<T>,
) -> kube::Result<(Vec<T>, String)> {
    let mut kept = Vec::new();
    loop {
        let page = timed(api.list(&params)).await?;
        kept.extend(page.items.into_iter().filter_map(&mut keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok((kept, page.metadata.resource_version.unwrap_or_default()));
        }
    }
}

/// The value, or else a note in `unread`.
pub fn or_note<T>(result: kube::Result<T>, what: &str, unread: &mut Vec<String>) -> Option<T> {
    result.map_err(|error| unread.push(note(what, &error))).ok()
}

fn note(what: &str, error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 => format!("You may not read {what}, which might say more."),
        _ => format!("Could not read {what}: {}", reason(error)),
    }
}

/// An error's innermost cause, which is the only one that says anything.
pub fn reason(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return words::quote(&status.message);
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
