//! Finds what is wrong with a pod's volumes now, from its events and from the state of its claims.

use jiff::{SignedDuration, Timestamp};

use super::message::{self, Problem};
use crate::why::facts::{Case, Claim, Event, Stage};
use crate::why::words::{self, age};

const FAILURES: [&str; 4] =
    ["FailedAttachVolume", "FailedMount", "FailedMapVolume", "VolumePermissionChangeInProgress"];
/// Kubelet does these only once every volume is mounted.
const PROGRESS: [&str; 6] = ["FailedCreatePodSandBox", "SandboxChanged", "Pulling", "Pulled", "Created", "Started"];
/// A back-off is past mounting too. Kubelet repeats that event, but its rate limit may let only one in five minutes out.
const BACK_OFF_LASTS: SignedDuration = SignedDuration::from_mins(6);

#[derive(Debug)]
pub struct Trouble<'a> {
    /// By the PersistentVolume's name, or by their name in the pod.
    pub volumes: Vec<&'a str>,
    pub kind: Kind,
    /// The error that it was read from; empty if it was inferred.
    pub message: &'a str,
    pub evidence: String,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    Reported(Problem),
    NoClaim(String),
    Unbound(String),
    NotAttached,
}

/// The most telling first.
pub fn find(case: &Case, now: Timestamp) -> Vec<Trouble<'_>> {
    let pod = &case.pod;
    let mounted = pod.has_sandbox && pod.stage == Stage::Creating;
    let backing_off = |event: &Event| event.is(&["BackOff"]) && now.duration_since(event.last) < BACK_OFF_LASTS;
    if !(pod.awaits_start() || pod.stage == Stage::Unscheduled) || mounted || case.events.iter().any(backing_off) {
        return Vec::new();
    }
    let mut troubles = from_events(case, now);
    if pod.stage == Stage::Exited || !case.events.iter().any(|event| event.is(&PROGRESS)) {
        for volume in &pod.volumes {
            troubles.extend(volume.claim.iter().flat_map(|claim| from_claim(case, &volume.name, claim, now)));
        }
    }
    troubles.sort_by_key(|trouble| match &trouble.kind {
        Kind::Reported(problem) => problem.vagueness(),
        Kind::NoClaim(_) | Kind::Unbound(_) => 0,
        Kind::NotAttached => 1,
    });
    troubles
}

fn from_events(case: &Case, now: Timestamp) -> Vec<Trouble<'_>> {
    let overtaken = |failure: &Event| {
        case.events.iter().filter(|later| later.last >= failure.last).any(|later| {
            let attached = failure.is(&["FailedAttachVolume"]) && later.is(&["SuccessfulAttachVolume"]);
            later.is(&PROGRESS) || attached && message::volumes(&later.message) == message::volumes(&failure.message)
        })
    };
    let failures = case.events.iter().filter(|event| event.is(&FAILURES) && !overtaken(event));
    failures.map(|event| reported(&event.message, &format!("{}, {} ago", event.reason, age(event.last, now)))).collect()
}

fn reported<'a>(text: &'a str, source: &str) -> Trouble<'a> {
    Trouble {
        volumes: message::volumes(text),
        kind: Kind::Reported(message::problem(text)),
        message: text,
        evidence: format!("{source}: {}", message::quote(text)),
    }
}

/// The first event of a slow attach takes minutes and events expire, but the objects always tell.
fn from_claim<'a>(case: &'a Case, volume: &'a str, claim: &str, now: Timestamp) -> Vec<Trouble<'a>> {
    let inferred = |kind, evidence| Trouble { volumes: vec![volume], kind, message: "", evidence };
    let storage = &case.storage;
    // A claim may wait, rightly, for the scheduler, which then says what the pod lacks.
    let blamed = case.pod.message.is_empty() || case.pod.message.to_lowercase().contains("persistentvolumeclaim");
    let (bound, node) = match (storage.claims.get(claim), &case.pod.node) {
        (Some(Claim::Missing), _) => {
            return vec![inferred(Kind::NoClaim(claim.into()), "The API server has no such claim.".into())];
        }
        (Some(Claim::Unbound(event)), _) if blamed => {
            let says =
                |event: &Event| format!("The claim's last event, {}: {}", event.reason, words::quote(&event.message));
            let evidence = event.as_ref().map_or("No event of the claim says why.".into(), says);
            return vec![inferred(Kind::Unbound(claim.into()), evidence)];
        }
        (Some(Claim::Bound(_)), None) if case.pod.message.contains("unbound immediate PersistentVolumeClaims") => {
            let evidence = "The claim was not bound when the scheduler last tried. It is now.".into();
            return vec![inferred(Kind::NotAttached, evidence)];
        }
        (Some(Claim::Bound(bound)), Some(node)) => (bound, node),
        _ => return Vec::new(),
    };
    let mut troubles = Vec::new();
    let disk = storage.disk(bound);
    for attachment in storage.attachments_of(bound) {
        let name = format!("VolumeAttachment {}", attachment.metadata.name.as_deref().unwrap_or_default());
        let status = attachment.status.as_ref();
        if attachment.spec.node_name != *node {
            if disk.is_some_and(|disk| disk.exclusive) {
                let evidence = format!("{name} holds it on node {}.", attachment.spec.node_name);
                troubles.push(inferred(Kind::Reported(Problem::AttachedElsewhere { pods: None }), evidence));
            }
        } else if let Some(error) = status.and_then(|status| status.attach_error.as_ref()?.message.as_deref()) {
            troubles.push(Trouble { volumes: vec![volume], ..reported(error, &name) });
        } else if !status.is_some_and(|status| status.attached) {
            let waited = age(attachment.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0), now);
            troubles.push(inferred(Kind::NotAttached, format!("{name} has waited {waited} for its driver.")));
        }
    }
    if let (Some(driver), Some(drivers)) = (disk.and_then(|disk| disk.driver.as_ref()), &storage.drivers)
        && !drivers.contains(driver)
    {
        let evidence = format!("CSINode {node} does not list the driver {driver}.");
        troubles.push(inferred(Kind::Reported(Problem::NoDriver { driver: driver.clone() }), evidence));
    }
    troubles
}
