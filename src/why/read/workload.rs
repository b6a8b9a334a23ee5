//! Follows a Deployment, StatefulSet, DaemonSet or Job to its pods.

use anyhow::Context;
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::Selector;
use kube::{Api, Client};

use super::{events, list, or_note, reason};
use crate::cluster::timed;
use crate::why::facts::{Pod, Workload};
use crate::why::target::{Kind, Target};
use crate::why::words;

pub async fn workload(client: &Client, namespace: &str, target: &Target) -> anyhow::Result<Workload> {
    let resource = match target.kind {
        Kind::Deployment => ApiResource::erase::<apps::Deployment>(&()),
        Kind::StatefulSet => ApiResource::erase::<apps::StatefulSet>(&()),
        Kind::DaemonSet => ApiResource::erase::<apps::DaemonSet>(&()),
        _ => ApiResource::erase::<batch::Job>(&()),
    };
    let failed = |error| anyhow::anyhow!("cannot read {target} in namespace {namespace}: {}", reason(&error));
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
    let object = timed(api.get(&target.name)).await.map_err(failed)?;
    let (spec, status) = (&object.data["spec"], &object.data["status"]);
    let selector: LabelSelector = serde_json::from_value(spec["selector"].clone()).context("it has no selector")?;
    let params = ListParams::default().labels_from(&Selector::try_from(selector)?);
    // Selectors may overlap. A Deployment's pods belong to ReplicaSets, named after it and their template's hash.
    let is_own = |pod: &core::Pod| {
        pod.metadata.owner_references.iter().flatten().any(|owner| match target.kind {
            Kind::Deployment => owner.name.rsplit_once('-').is_some_and(|(name, _)| name == target.name),
            _ => Some(&owner.uid) == object.metadata.uid.as_ref(),
        })
    };
    let pods = Api::<core::Pod>::namespaced(client.clone(), namespace);
    let (pods, events) = tokio::join!(
        list(&pods, params, |pod| is_own(&pod).then(|| Pod::from(pod))),
        events(client, namespace, &resource.kind, &target.name),
    );
    let conditions = || status["conditions"].as_array().into_iter().flatten();
    let is_complaint = |condition: &&serde_json::Value| match condition["type"].as_str() {
        Some("Available" | "Progressing") => condition["status"] == "False",
        Some("ReplicaFailure" | "Failed") => condition["status"] == "True",
        _ => false,
    };
    let mut complaints: Vec<_> = conditions()
        .filter(is_complaint)
        .map(|it| {
            format!("{}: {}", it["reason"].as_str().unwrap_or("?"), words::quote(it["message"].as_str().unwrap_or("")))
        })
        .collect();
    let mut unread = Vec::new();
    let events = or_note(events, "its events", &mut unread).unwrap_or_default();
    let refusal = events.first().filter(|event| event.is(&["FailedCreate"]));
    complaints.extend(refusal.map(|event| format!("FailedCreate: {}", words::quote(&event.message))));
    let wanted = match target.kind {
        Kind::Job if spec["suspend"] == true => Some(0),
        Kind::Job => Some(1),
        Kind::DaemonSet => status["desiredNumberScheduled"].as_u64(),
        _ => spec["replicas"].as_u64(),
    };
    let is_job = target.kind == Kind::Job;
    let holds = |name: &str| conditions().any(|condition| condition["type"] == name && condition["status"] == "True");
    Ok(Workload {
        pods: pods.map_err(failed)?,
        wanted: wanted.unwrap_or(1) as usize,
        complete: is_job && holds("Complete"),
        failed: is_job && holds("Failed"),
        complaints,
        unread,
    })
}
