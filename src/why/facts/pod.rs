//! The few fields of a pod that tell how far it got. Its environment, arguments and termination messages are dropped.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;

use crate::report::PodRef;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodRef,
    /// The uid in kubelet's events and the runtime's labels. For a static pod it is not the API server's.
    pub kubelet_uid: String,
    pub node: Option<String>,
    pub stage: Stage,
    /// When the stage began. For `Terminating`, when the grace period ends.
    pub since: Timestamp,
    /// The scheduler's or kubelet's word on the whole pod, such as why it fits nowhere or was evicted.
    pub message: String,
    pub finalizers: Vec<String>,
    /// Whether kubelet says that the sandbox is up, which it makes only after mounting. Said from 1.29.
    pub has_sandbox: bool,
    /// Init containers first.
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Unscheduled,
    /// Kubelet has started nothing and names no reason.
    Creating,
    /// A container has ended, and should be running.
    Exited,
    Unready,
    Ready,
    Terminating,
    Finished,
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub state: State,
    pub ready: bool,
    pub restarts: i32,
    /// The reason and code of its latest exit.
    pub exit: Option<(String, i32)>,
    /// Whether it has ended for good, as it was meant to.
    pub done: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The message is kept only for reasons whose messages never quote the container's command.
    Waiting {
        reason: String,
        message: String,
    },
    Running,
    Ended(Timestamp),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: String,
    pub claim: Option<String>,
}

impl Pod {
    /// Whether it is as it should be, or has ended and is nobody's to restart.
    pub fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Ready | Stage::Finished | Stage::Failed)
    }

    /// Whether kubelet still has to mount, make a sandbox or start a container.
    pub fn awaits_start(&self) -> bool {
        matches!(self.stage, Stage::Creating | Stage::Exited)
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        uid == self.id.uid || uid == self.kubelet_uid
    }
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let (metadata, spec, status) = (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        let condition = |name: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == name);
        let holds = |name: &str| condition(name).is_some_and(|condition| condition.status == "True");
        let changed =
            |name: &str| condition(name).and_then(|condition| Some(condition.last_transition_time.as_ref()?.0));
        let containers = containers(&spec, &status);
        let ended = containers.iter().find_map(|container| match container.state {
            State::Ended(time) if !container.done => Some(time),
            _ => None,
        });
        let is_creating = |container: &Container| {
            matches!(&container.state, State::Waiting { reason, .. }
                if matches!(reason.as_str(), "" | "ContainerCreating" | "PodInitializing"))
        };
        // Other controllers make a new pod beside an ended one. A StatefulSet must first be rid of the old.
        let holds_its_place = metadata.owner_references.iter().flatten().any(|owner| owner.kind == "StatefulSet");
        let node = spec.node_name.filter(|name| !name.is_empty());
        let (stage, since) = match status.phase.as_deref() {
            _ if metadata.deletion_timestamp.is_some() => {
                (Stage::Terminating, metadata.deletion_timestamp.map(|time| time.0))
            }
            Some("Succeeded" | "Failed") if holds_its_place => (Stage::Exited, ended.or(changed("Ready"))),
            Some("Succeeded") => (Stage::Finished, changed("Ready")),
            Some("Failed") => (Stage::Failed, changed("Ready")),
            _ if node.is_none() => (Stage::Unscheduled, None),
            _ if holds("Ready") => (Stage::Ready, changed("Ready")),
            _ if ended.is_some() => (Stage::Exited, ended),
            _ if containers.iter().all(|container| container.done || is_creating(container)) => {
                (Stage::Creating, changed("Ready").or(changed("PodScheduled")))
            }
            _ => (Stage::Unready, changed("Ready")),
        };
        let (name, uid) = (metadata.name.unwrap_or_default(), metadata.uid.unwrap_or_default());
        let mirrored = metadata.annotations.and_then(|mut all| all.remove("kubernetes.io/config.mirror"));
        let volumes = spec.volumes.into_iter().flatten().map(|volume| {
            let generated = volume.ephemeral.map(|_| format!("{name}-{}", volume.name));
            Volume { claim: volume.persistent_volume_claim.map(|it| it.claim_name).or(generated), name: volume.name }
        });
        let scheduler_says = condition("PodScheduled").and_then(|condition| condition.message.clone());
        Self {
            kubelet_uid: mirrored.unwrap_or_else(|| uid.clone()),
            node,
            stage,
            since: since.or(metadata.creation_timestamp.map(|time| time.0)).unwrap_or_default(),
            message: status.message.clone().or(scheduler_says).unwrap_or_default(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            has_sandbox: holds("PodReadyToStartContainers"),
            containers,
            volumes: volumes.collect(),
            id: PodRef { namespace: metadata.namespace.unwrap_or_default(), name, uid },
        }
    }
}

fn containers(spec: &core::PodSpec, status: &core::PodStatus) -> Vec<Container> {
    let policy = spec.restart_policy.as_deref().unwrap_or("Always");
    let init = status.init_container_statuses.iter().flatten().map(|status| {
        let own = spec.init_containers.iter().flatten().find(|container| container.name == status.name);
        // An init container runs until it succeeds, unless it is a sidecar with a policy of its own.
        let usual = if policy == "Never" { policy } else { "OnFailure" };
        container(status, own.and_then(|own| own.restart_policy.as_deref()).unwrap_or(usual))
    });
    init.chain(status.container_statuses.iter().flatten().map(|status| container(status, policy))).collect()
}

fn container(status: &core::ContainerStatus, policy: &str) -> Container {
    let current = status.state.clone().unwrap_or_default();
    let exit = current.terminated.as_ref().or(status.last_state.as_ref().and_then(|last| last.terminated.as_ref()));
    let state = match (&current.terminated, current.running, current.waiting.unwrap_or_default()) {
        (Some(ended), ..) => State::Ended(ended.finished_at.as_ref().map(|time| time.0).unwrap_or_default()),
        (_, Some(_), _) => State::Running,
        (.., waiting) => {
            let reason = waiting.reason.unwrap_or_default();
            let is_safe = |message: &String| {
                reason.contains("Image")
                    || reason == "CreateContainerConfigError"
                    || message.contains("is reserved for")
            };
            State::Waiting { message: waiting.message.filter(is_safe).unwrap_or_default(), reason }
        }
    };
    Container {
        name: status.name.clone(),
        image: status.image.clone(),
        state,
        ready: status.ready,
        restarts: status.restart_count,
        exit: exit.map(|exit| (exit.reason.clone().unwrap_or_else(|| "ended".into()), exit.exit_code)),
        done: current.terminated.as_ref().is_some_and(|ended| match policy {
            "Always" => false,
            "OnFailure" => ended.exit_code == 0,
            _ => true,
        }),
    }
}
