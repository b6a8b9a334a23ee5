//! Reads events. Nothing indexes them, so the API server answers each list by scanning all of a namespace's.

use std::collections::{BTreeMap, HashMap};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, Client};

use super::{AT_ONCE, list, note};
use crate::why::facts::{Case, Event, Pod, Stage};

/// From this many pods of a namespace, sending all of its events costs less than a scan for each pod.
const ONE_LIST_FROM: usize = 6;

/// An object's events, the newest first.
pub async fn events(client: &Client, namespace: &str, kind: &str, name: &str) -> kube::Result<Vec<Event>> {
    Ok(by_name(client, namespace, kind, &[name]).await?.remove(name).unwrap_or_default())
}

/// Without those of an earlier pod of the same name.
pub async fn pod_events(client: &Client, pod: &Pod) -> kube::Result<Vec<Event>> {
    Ok(of(pod, events(client, &pod.id.namespace, "Pod", &pod.id.name).await?))
}

/// Gives each case its events, unless its pod is well or has no node, where its status says all.
pub async fn fill_events(client: &Client, cases: &mut [Case]) {
    let mut namespaces = BTreeMap::<_, Vec<_>>::new();
    for case in cases.iter_mut().filter(|case| !case.pod.is_settled() && case.pod.stage != Stage::Unscheduled) {
        namespaces.entry(case.pod.id.namespace.clone()).or_default().push(case);
    }
    let batches = namespaces.iter_mut().flat_map(|(namespace, cases)| {
        let size = if cases.len() < ONE_LIST_FROM { 1 } else { cases.len() };
        cases.chunks_mut(size).map(move |batch| fill_batch(client, namespace, batch))
    });
    stream::iter(batches).for_each_concurrent(AT_ONCE, |batch| batch).await;
}

async fn fill_batch(client: &Client, namespace: &str, cases: &mut [&mut Case]) {
    let names: Vec<_> = cases.iter().map(|case| case.pod.id.name.as_str()).collect();
    let mut found = by_name(client, namespace, "Pod", &names).await;
    for case in cases {
        match &mut found {
            Ok(found) => case.events = of(&case.pod, found.remove(&case.pod.id.name).unwrap_or_default()),
            Err(error) => case.unread.push(note("the pod's events", error)),
        }
    }
}

fn of(pod: &Pod, mut events: Vec<Event>) -> Vec<Event> {
    events.retain(|event| event.uid.is_empty() || pod.has_uid(&event.uid));
    events
}

/// The events of these objects from one list, each object's newest first.
async fn by_name(
    client: &Client,
    namespace: &str,
    kind: &str,
    names: &[&str],
) -> kube::Result<HashMap<String, Vec<Event>>> {
    let selector = match names {
        [name] => format!("involvedObject.kind={kind},involvedObject.name={name}"),
        _ => format!("involvedObject.kind={kind}"),
    };
    let mut found: HashMap<_, _> = names.iter().map(|name| (name.to_string(), Vec::new())).collect();
    let keep = |event: core::Event| found.get_mut(event.involved_object.name.as_ref()?).map(|it| it.push(event.into()));
    list(&Api::namespaced(client.clone(), namespace), ListParams::default().fields(&selector), keep).await?;
    found.values_mut().for_each(|events| events.sort_by_key(|event: &Event| std::cmp::Reverse(event.last)));
    Ok(found)
}
