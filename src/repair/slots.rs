//! A few cluster-wide Leases, one of which a node must hold to disrupt anything. A fleet-wide bug then stays small.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ListParams, PostParams};
use kube::{Client, ResourceExt};

use crate::cluster::timed;

const SELECTOR: &str = "plegwatch.io/repair-slot=true";
/// A slot is not given back early: this is also the fleet's cool-down. It dwarfs any skew between nodes' clocks.
const HOLD_SECONDS: i32 = 900;

/// Takes or renews a slot, or with `only_look` sees that it could. The error is a reason to wait.
pub async fn take(client: &Client, namespace: &str, node: &str, only_look: bool) -> Result<(), String> {
    let leases = Api::<Lease>::namespaced(client.clone(), namespace);
    let list = timed(leases.list(&ListParams::default().labels(SELECTOR))).await;
    let mut slots = list.map_err(|error| match error {
        kube::Error::Api(status) => format!("the repair Leases cannot be read ({})", status.code),
        _ => "the API server cannot be reached".to_owned(),
    })?;
    if slots.items.is_empty() {
        return Err(format!("the namespace {namespace} has no Lease labelled {SELECTOR}"));
    }
    let now = Timestamp::now();
    slots.items.retain(|lease| holder(lease, now).is_none_or(|holder| holder == node));
    slots.items.sort_by_key(|lease| holder(lease, now).is_none());
    for mut lease in slots {
        let spec = lease.spec.get_or_insert_default();
        (spec.holder_identity, spec.lease_duration_seconds) = (Some(node.to_owned()), Some(HOLD_SECONDS));
        spec.renew_time = Some(MicroTime(now));
        // The update carries the version that was read, so of two nodes only one succeeds.
        if only_look || timed(leases.replace(&lease.name_any(), &PostParams::default(), &lease)).await.is_ok() {
            return Ok(());
        }
    }
    Err("every repair Lease is taken".to_owned())
}

/// The API server expires nothing. A Lease with a holder and no term, as a person might write it, is held for good.
pub fn holder(lease: &Lease, now: Timestamp) -> Option<&str> {
    let spec = lease.spec.as_ref()?;
    let term = spec.renew_time.as_ref().zip(spec.lease_duration_seconds);
    let has_lapsed = term
        .is_some_and(|(renewed, seconds)| now.duration_since(renewed.0) > SignedDuration::from_secs(seconds.into()));
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty() && !has_lapsed)
}
