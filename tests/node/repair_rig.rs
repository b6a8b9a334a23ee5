//! What the repair tests share: an installed agent, what it said, and proof that nothing else was disturbed.

use serde_json::{Value, json};

use crate::install::{DaemonSet, Package};
use crate::lab::{self, Undo, is_docker, put, report_until, sh, try_sh};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Install {
    DaemonSet,
    Systemd,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Default,
    /// Shortens the waits for faults without decisive evidence.
    Quick,
}

pub struct Rig {
    /// Of the Lease and the control ConfigMap.
    pub namespace: &'static str,
    _installed: (Option<DaemonSet>, Option<Package>, Option<Undo>),
}

impl Rig {
    /// `repair` holds the keys of that section. The mode is `on` unless it says otherwise, and there is one Lease.
    pub fn install(how: Install, pace: Pace, mut repair: Value) -> Self {
        let mut config = json!({});
        repair.as_object_mut().unwrap().entry("mode").or_insert("on".into());
        if pace == Pace::Quick {
            config["detection"] = json!({"hung_after": "6s", "sweep_interval": "10s"});
            repair["patience"] = "6s".into();
        }
        sh("kubectl delete events -A --field-selector source=plegwatch");
        if how == Install::DaemonSet {
            let pod = DaemonSet::install(&json!({"config": config, "repair": repair, "repairSlots": 1}).to_string());
            return Self { namespace: "plegwatch", _installed: (Some(pod), None, None) };
        }
        let objects = Undo::after(
            "kubectl create configmap plegwatch-control
             echo '{\"apiVersion\": \"coordination.k8s.io/v1\", \"kind\": \"Lease\", \"metadata\": {\"name\": \"plegwatch-repair-0\",
               \"labels\": {\"plegwatch.io/repair-slot\": \"true\"}}}' | kubectl create -f -",
            "kubectl delete configmap/plegwatch-control lease/plegwatch-repair-0",
        );
        repair["namespace"] = "default".into();
        (config["repair"], config["kubeconfig"]) = (repair, "/root/.kube/config".into());
        Self { namespace: "default", _installed: (None, Some(Package::install(&config.to_string())), Some(objects)) }
    }

    /// Repair's notes in the incidents of a pod, or with "" of the node, as `reason: message`.
    pub fn notes(&self, pod: &str) -> Vec<String> {
        let files = sh("shopt -s nullglob; cat /dev/null /var/lib/plegwatch/incidents/*.json");
        let incidents = serde_json::Deserializer::from_str(&files).into_iter::<Value>().map(Result::unwrap);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        incidents
            .filter(|incident| text(&incident["finding"]["pod"]["name"]) == pod)
            .flat_map(|incident| incident["timeline"].as_array().unwrap().clone())
            .map(|note| format!("{}: {}", text(&note["reason"]), text(&note["message"])))
            .filter(|note| note.starts_with("Repair"))
            .collect()
    }

    pub fn await_note(&self, pod: &str, reason: &str, words: &str) -> String {
        eventually(&format!("{reason} with {words:?} for {pod:?}"), || {
            self.notes(pod).into_iter().find(|note| note.starts_with(reason) && note.contains(words))
        })
    }

    /// Also looks for the note's event and metric.
    pub fn await_everywhere(&self, pod: &str, reason: &str, words: &str, outcome: &str) -> String {
        let note = self.await_note(pod, reason, words);
        await_event(reason, words);
        assert!(self.count(outcome) > 0, "{outcome}");
        note
    }

    pub fn count(&self, outcome: &str) -> usize {
        let is_counted =
            |line: &&str| line.starts_with("plegwatch_repairs_total") && line.contains(&format!("\"{outcome}\""));
        let metrics = sh("curl -s 127.0.0.1:20280/metrics");
        metrics.lines().filter(is_counted).map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    pub fn set_lease_holder(&self, holder: Option<&str>) {
        let patch = json!({"spec": {"holderIdentity": holder}});
        sh(&format!("kubectl -n {} patch lease plegwatch-repair-0 --type merge -p '{patch}'", self.namespace));
    }

    pub fn lease_holder(&self) -> String {
        sh(&format!(
            "kubectl -n {} get lease plegwatch-repair-0 -o 'jsonpath={{.spec.holderIdentity}}'",
            self.namespace
        ))
    }

    pub fn await_health(&self) {
        report_until("a healthy node", |report| report["status"] == "healthy" && report["suspects"] == json!([]));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = "cat /var/lib/plegwatch/repair-ledger.json; jq -c '.timeline[]' /var/lib/plegwatch/incidents/*.json; plegwatch status";
            println!("{}", String::from_utf8_lossy(&try_sh(&format!("set +e; {state}")).stdout));
        }
    }
}

/// At a slower pace than the lab's: each attempt starts programs in a node that shares its cores with the agent.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    lab::eventually(what, || {
        attempt().or_else(|| {
            std::thread::sleep(std::time::Duration::from_millis(750));
            None
        })
    })
}

pub fn await_event(reason: &str, words: &str) {
    let messages =
        format!("kubectl get events -A --field-selector reason={reason} -o 'jsonpath={{.items[*].message}}'");
    eventually(&format!("the event {reason} with {words:?}"), || {
        Some(sh(&messages)).filter(|messages| !messages.is_empty() && messages.contains(words))
    });
}

/// Runs the command that a note ends with.
pub fn obey(note: &str) {
    sh(&note[note.rfind("kubectl annotate").expect(note)..]);
}

pub fn forget_annotations() -> Undo {
    Undo::after("", "kubectl annotate node lab plegwatch.io/repair- plegwatch.io/approve- plegwatch.io/reset-breaker-")
}

/// The state of a process, or "" if it is gone.
pub fn state(pid: &Value) -> String {
    sh(&format!("ps -o state= -p {pid} | grep -v Z || true"))
}

/// The other pods, kubelet and the node's readiness, with all that a repair could leak.
pub struct Bystanders {
    untouched: String,
    held: String,
}

impl Bystanders {
    pub fn note() -> Self {
        Self { untouched: Self::untouched(), held: Self::held() }
    }

    fn untouched() -> String {
        sh("kubectl get pod -l app=app -o json | jq -c '.items[].status.containerStatuses[] | [.containerID, .restartCount]'
            kubectl get node lab -o json | jq -c '.status.conditions[] | select(.type == \"Ready\") | [.status, .lastTransitionTime]'
            systemctl show -p MainPID kubelet")
    }

    fn held() -> String {
        let namespace = if is_docker() { "moby" } else { "k8s.io" };
        sh(&format!(
            "echo shims and workloads; pgrep -f '^[^ ]*containerd-shim|^sleep 2147483647|^sleep 86400|^/bin/yes'
             echo tasks; ctr -n {namespace} tasks ls -q | sort
             echo addresses; ls /var/lib/cni/networks/lab
             echo links; ip -o link | grep -o 'veth[0-9a-f]*'"
        ))
    }

    /// Call it once the fault's pod is gone.
    pub fn assert_undisturbed(&self) {
        assert_eq!(Self::untouched(), self.untouched);
        // Only what is new counts: an earlier test's pod may still have been going.
        eventually("nothing leaked", || {
            let held = Self::held();
            let leaked: Vec<_> = held.lines().filter(|line| !self.held.lines().any(|old| old == *line)).collect();
            leaked.is_empty().then_some(()).or_else(|| {
                println!("still held: {leaked:?}");
                None
            })
        });
    }
}

/// A running pod whose shim holds its container's lock for good, while the kernel shows no stuck helper: the shim waits
/// for a `runc` that has turned into another program. So steps 1 and 2 do not fit.
pub struct SilentShim {
    pub shim: Value,
    _undo: Undo,
}

impl SilentShim {
    pub fn cause(pod: &str) -> Self {
        let wrapper = "#!/bin/sh\ncase $* in *\"$(cat /run/lab/mute 2>/dev/null || echo none)\"*) rm /run/lab/mute; exec sleep 86400 ;; esac\nexec /run/lab/runc \"$@\"\n";
        put("/run/lab/mute-runc", wrapper);
        let undo = Undo::after(
            &format!(
                "kubectl run {pod} --image lab.local/app:1 --image-pull-policy Never --labels victim={pod} \
                   --overrides '{{\"apiVersion\": \"v1\", \"spec\": {{\"terminationGracePeriodSeconds\": 1}}}}'
                 kubectl wait --for=condition=Ready pod/{pod} --timeout=150s
                 cp /lab/bin/runc /run/lab/runc; mount --bind /run/lab/mute-runc /lab/bin/runc"
            ),
            &format!("umount -l /lab/bin/runc; rm -f /run/lab/mute; pkill -fx 'sleep 86400' || true; discard {pod}"),
        );
        let id = sh(&format!(
            "kubectl get pod {pod} -o 'jsonpath={{.status.containerStatuses[0].containerID}}' | cut -d/ -f3"
        ));
        sh(&format!("echo {id} >/run/lab/mute"));
        if is_docker() {
            sh(&format!("setsid -f docker kill -s CONT {id} >/dev/null 2>&1"));
        } else {
            put("/run/lab/resize", [b"\0\0\0\0\x46\x0a\x40", id.as_bytes(), b"\x12\x02\x18\x64"].concat());
            sh(&format!("setsid -f {} >/dev/null 2>&1", cri_call("UpdateContainerResources", "/run/lab/resize")));
        }
        eventually("the hung runc", || try_sh("pgrep -fx 'sleep 86400'").status.success().then_some(()));
        Self { shim: lab::json("ps -o ppid= -p $(pgrep -nfx 'sleep 86400')"), _undo: undo }
    }

    pub fn end(&self) {
        sh(&format!("pkill -P {} -fx 'sleep 86400'", self.shim));
    }
}

/// The command that sends containerd the gRPC message in a file.
pub fn cri_call(method: &str, file: &str) -> String {
    format!(
        "curl -s -o /dev/null --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock \
         -H 'content-type: application/grpc' --data-binary @{file} http://localhost/runtime.v1.RuntimeService/{method}"
    )
}
