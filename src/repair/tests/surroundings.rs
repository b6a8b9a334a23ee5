//! What systemd and Kubernetes say.

use serde_json::json;

use crate::repair::unit::{Facts, LiveRestore};
use crate::repair::{slots, verify};

#[test]
fn a_unit_is_restarted_only_if_pods_kubelet_and_other_daemons_survive() {
    let stock = || Facts {
        unit: "containerd.service".into(),
        is_main_process: true,
        kill_mode: "process".into(),
        restarted: vec!["containerd.service".into()],
        to_spare: vec!["kubelet.service".into(), "docker.service".into(), "k3s.service".into()],
        live_restore: None,
    };
    assert_eq!(
        [stock(), Facts { live_restore: Some(LiveRestore::On), ..stock() }].map(|it| it.objection()),
        [None, None]
    );
    for (facts, words) in [
        (Facts { live_restore: Some(LiveRestore::Off), ..stock() }, "live-restore is off"),
        (Facts { live_restore: Some(LiveRestore::OnUntilRestart), ..stock() }, "no longer sets"),
        (Facts { live_restore: Some(LiveRestore::Untold), ..stock() }, "does not say"),
        (Facts { kill_mode: "control-group".into(), ..stock() }, "KillMode=process"),
        (Facts { is_main_process: false, ..stock() }, "not the main process"),
        (Facts { restarted: vec!["k3s.service".into()], ..stock() }, "would restart k3s.service"),
        (
            Facts { restarted: vec!["containerd.service".into(), "docker.service".into()], ..stock() },
            "would restart docker",
        ),
    ] {
        assert!(facts.objection().is_some_and(|objection| objection.contains(words)), "{facts:?}");
    }
}

#[test]
fn a_lease_is_free_once_its_term_has_lapsed_and_never_without_one() {
    let is_held = |spec, now: &str| {
        slots::holder(&serde_json::from_value(json!({"spec": spec})).unwrap(), now.parse().unwrap()).is_some()
    };
    let term = json!({"holderIdentity": "a", "renewTime": "2021-03-30T09:00:00.000000Z", "leaseDurationSeconds": 900});
    let (early, late) = ("2021-03-30T09:15:00Z", "2021-03-30T09:15:01Z");
    assert!(is_held(term.clone(), early) && !is_held(term, late));
    assert!(is_held(json!({"holderIdentity": "a"}), late) && !is_held(json!({"holderIdentity": ""}), late));
}

#[test]
fn a_restarted_pod_is_not_ready_on_the_word_of_its_old_status() {
    let container = json!({"name": "main", "image": "", "imageID": "", "ready": true, "restartCount": 0,
        "state": {"running": {"startedAt": "2021-03-30T09:00:00Z"}}});
    let pod =
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]}});
    let fate = |restarted: Option<&str>| {
        verify::fate(serde_json::from_value(pod.clone()).unwrap(), restarted.map(|time| time.parse().unwrap()))
    };
    let times = [None, Some("2021-03-30T09:00:00.4Z"), Some("2021-03-30T09:00:01Z")];
    assert_eq!(times.map(fate), [Some("is Ready"), Some("is Ready"), None]);
}
