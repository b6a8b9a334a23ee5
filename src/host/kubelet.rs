//! Finds kubelet, also inside k3s or MicroK8s or a Docker container, and reads which runtime it uses.

use std::path::Path;

use serde::Deserialize;

use super::arguments::flag;
use super::proc::Proc;
use super::table::Table;

/// Kubelet's default.
const DEFAULT_MAX_PODS: usize = 110;
pub const K3S_CONTAINERD: &str = "/run/k3s/containerd/containerd.sock";
const K3S_CRI_DOCKERD: &str = "/run/k3s/cri-dockerd/cri-dockerd.sock";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubelet {
    pub pid: i32,
    /// None where its version decides: dockershim up to 1.23, containerd from 1.27.
    pub endpoint: Option<String>,
    pub docker_endpoint: Option<String>,
    /// Whether it has a flag that went with dockershim.
    pub has_dockershim_flags: bool,
    pub max_pods: usize,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    container_runtime_endpoint: Option<String>,
    max_pods: Option<usize>,
}

pub fn is_kubelet_name(name: &str) -> bool {
    matches!(name, "kubelet" | "hyperkube" | "kubelite" | "k3s-server" | "k3s-agent")
}

/// Whether a process belongs to the node itself, not to a pod, a nested node or a user who merely chose that name.
pub fn is_of_node(proc: &Proc, pid: i32) -> bool {
    let nested = proc.status(pid, "NSpid").is_some_and(|pids| pids.contains('\t'))
        // Kernels before 4.1 have no NSpid.
        || proc.link(pid, "ns/pid", "ns").zip(proc.link(1, "ns/pid", "ns")).is_some_and(|(own, init)| own != init);
    let in_pod = proc.lockless(pid, "cgroup").is_some_and(|cgroups| cgroups.contains("kubepods"));
    !nested && !in_pod && proc.user(pid) == Some(0)
}

pub fn find(proc: &Proc, table: &Table) -> Option<Kubelet> {
    table.named(is_kubelet_name).into_iter().filter(|pid| is_of_node(proc, *pid)).find_map(|pid| {
        let name = &table.sample(pid)?.name;
        let mut arguments = proc.words(pid, "cmdline");
        if name == "hyperkube" && !arguments.iter().any(|word| word.ends_with("kubelet")) {
            return None;
        }
        // Its files are in its own root, which under RKE1 is a container's.
        let own_root = proc.path_of(pid, "root");
        let root = if own_root.is_dir() { own_root } else { proc.host_root() };
        if let Some(file) = flag(&arguments, "kubelet-args-file") {
            arguments = proc.file(&proc.resolve(&root, file))?.split_whitespace().map(Into::into).collect();
        }
        let mut kubelet = read(proc, &root, &arguments);
        if name.starts_with("k3s") && kubelet.endpoint.is_none() {
            // k3s hides its arguments, so the socket that it made tells.
            let with_docker = proc.metadata(&proc.resolve(&root, K3S_CRI_DOCKERD)).is_ok();
            kubelet.endpoint = Some(if with_docker { K3S_CRI_DOCKERD } else { K3S_CONTAINERD }.to_owned());
        }
        Some(Kubelet { pid, ..kubelet })
    })
}

/// A flag beats the drop-in files, which beat the main file.
fn read(proc: &Proc, root: &Path, arguments: &[String]) -> Kubelet {
    let mut files: Vec<_> = flag(arguments, "config-dir")
        .map(|directory| proc.resolve(root, directory))
        .and_then(|directory| proc.guarded(&directory, || directory.read_dir()).ok())
        .into_iter()
        .flatten()
        .filter_map(|entry| Some(entry.ok()?.path()).filter(|path| path.extension().is_some_and(|end| end == "conf")))
        .collect();
    files.sort_by(|a, b| b.cmp(a));
    files.extend(flag(arguments, "config").map(|file| proc.resolve(root, file)));
    let settings: Vec<Settings> =
        files.iter().filter_map(|file| serde_yaml::from_str(&proc.file(file)?).ok()).collect();

    let text = |name: &str| flag(arguments, name).map(|value| value.trim_matches('"').to_owned());
    let endpoint = text("container-runtime-endpoint")
        .or_else(|| settings.iter().find_map(|file| file.container_runtime_endpoint.clone()));
    let max_pods =
        text("max-pods").and_then(|pods| pods.parse().ok()).or_else(|| settings.iter().find_map(|file| file.max_pods));
    let says_docker = text("container-runtime").is_some_and(|runtime| runtime == "docker");
    let is_remote = text("container-runtime").is_some() && !says_docker;
    Kubelet {
        pid: 0,
        endpoint: endpoint.filter(|endpoint| !endpoint.is_empty() && !says_docker),
        docker_endpoint: text("docker-endpoint"),
        has_dockershim_flags: says_docker || (!is_remote && text("network-plugin").is_some()),
        max_pods: max_pods.unwrap_or(DEFAULT_MAX_PODS),
    }
}
