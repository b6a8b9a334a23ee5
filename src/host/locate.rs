//! Decides which runtime to judge: the one named, else kubelet's, else the one seen before, else the one that is there.

use super::arguments::flag;
use super::kubelet::{K3S_CONTAINERD, Kubelet};
use super::socket::Opener;
use crate::report::Obstacle;
use crate::runtime::{Failure, Product, Runtime, Socket};

const CONTAINERD: &str = "/run/containerd/containerd.sock";
const DOCKER: &str = "/var/run/docker.sock";
const DOCKERSHIM: &str = "/var/run/dockershim.sock";
const CRI_DOCKERD: &str = "/var/run/cri-dockerd.sock";
/// There once containerd has run a pod. Docker's containerd has the same socket, with CRI off.
const CONTAINERD_PODS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
/// Sockets that only a Kubernetes distribution makes.
const DISTRIBUTIONS: [&str; 4] = [
    K3S_CONTAINERD,
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/var/run/crio/crio.sock",
];

pub struct Locator<'a> {
    pub opener: Opener<'a>,
    pub kubelet: Option<&'a Kubelet>,
}

impl Locator<'_> {
    pub fn locate(&self, named: Option<&str>, before: Option<&Runtime>) -> Result<Runtime, Obstacle> {
        let before = before.filter(|runtime| runtime.known);
        let kubelets = self.kubelet.map(|kubelet| self.endpoint_of(kubelet));
        let earlier =
            before.and_then(|runtime| Some(runtime.cri.as_ref().or(runtime.engine.as_ref())?.address.as_str()));
        let endpoint = named.or(kubelets).or(earlier).or_else(|| self.search()).ok_or_else(|| Obstacle {
            cause: "no container runtime was found: no kubelet is in sight, and no socket is at a usual path"
                .to_owned(),
            remedy: "run plegwatch as root on the node (in a pod, with hostPID), or name the socket with --endpoint"
                .to_owned(),
        })?;
        if endpoint.split_once("://").is_some_and(|(scheme, _)| scheme != "unix") {
            return Err(Obstacle {
                cause: format!("{} is not a Unix socket", crate::text::printable(endpoint)),
                remedy: "name the runtime's socket with --endpoint, as a path or as unix:///path".to_owned(),
            });
        }
        let mut runtime = self.behind(self.opener.open(endpoint), before);
        let is_kubelets = |socket: &Socket| kubelets.is_some_and(|endpoint| endpoint.ends_with(&socket.address));
        runtime.known = before.is_some()
            || runtime.sockets().any(is_kubelets)
            || runtime.main_socket().is_some_and(|socket| socket.failure.is_none());
        Ok(runtime)
    }

    fn endpoint_of<'a>(&self, kubelet: &'a Kubelet) -> &'a str {
        // A kubelet that was upgraded leaves its old socket behind, so the socket must be this kubelet's.
        let serves_dockershim = || self.opener.open(DOCKERSHIM).daemon == Some(kubelet.pid);
        match &kubelet.endpoint {
            Some(endpoint) => endpoint,
            None if kubelet.has_dockershim_flags || serves_dockershim() => DOCKERSHIM,
            None => CONTAINERD,
        }
    }

    fn search(&self) -> Option<&'static str> {
        let with_pods = self.opener.exists(CONTAINERD_PODS).then_some(CONTAINERD);
        let mut usual = DISTRIBUTIONS.into_iter().chain(with_pods).chain([CRI_DOCKERD, DOCKER, CONTAINERD]);
        usual.find(|address| self.opener.exists(address))
    }

    fn behind(&self, socket: Socket, before: Option<&Runtime>) -> Runtime {
        let program = socket.daemon.and_then(|pid| self.opener.table.sample(pid)).map_or("", |daemon| &daemon.name);
        let file = socket.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is = |names: &[&str]| names.iter().any(|name| program == *name || file == format!("{name}.sock"));
        let was_engine =
            before.and_then(|runtime| runtime.engine.as_ref()).is_some_and(|engine| engine.path == socket.path);
        let product = if is(&["containerd"]) {
            Product::Containerd
        } else if is(&["crio"]) {
            Product::Crio
        } else if is(&["dockershim", "cri-dockerd", "kubelet"]) {
            let docker = self.kubelet.and_then(|kubelet| kubelet.docker_endpoint.clone());
            let docker = docker.or_else(|| self.flag_of(&socket, "docker-endpoint"));
            return self.docker(self.opener.open(docker.as_deref().unwrap_or(DOCKER)), Some(socket));
        } else if is(&["docker", "dockerd"]) || was_engine || self.opener.speaks_http(&socket) {
            let kubelets = self.kubelet.map(|kubelet| self.endpoint_of(kubelet));
            let cri =
                kubelets.filter(|endpoint| endpoint.contains("docker") && socket.address.ends_with("run/docker.sock"));
            return self.docker(socket, cri.map(|endpoint| self.opener.open(endpoint)));
        } else {
            Product::OtherCri
        };
        // A socket of no known name may still turn out to be containerd's.
        let native = (product != Product::Crio).then(|| socket.clone());
        let namespace = "k8s.io".to_owned();
        Runtime { product, engine: None, cri: Some(socket), native, namespace, dockershim: false, known: false }
    }

    fn docker(&self, engine: Socket, cri: Option<Socket>) -> Runtime {
        // Told no containerd, dockerd uses the system's if that is there, and otherwise starts its own.
        let exec_root = self.flag_of(&engine, "exec-root").unwrap_or_else(|| "/var/run/docker".to_owned());
        let own = self.opener.open(&format!("{exec_root}/containerd/containerd.sock"));
        let native = match self.flag_of(&engine, "containerd") {
            Some(address) => Some(Socket { needed: self.shares_hosts_root(&engine), ..self.opener.open(&address) }),
            None if own.failure.is_none() || own.failure == Some(Failure::Denied) => Some(own),
            None => engine.address.ends_with("run/docker.sock").then(|| self.opener.open(CONTAINERD)),
        };
        Runtime {
            product: Product::Docker,
            namespace: self.flag_of(&engine, "containerd-namespace").unwrap_or_else(|| "moby".to_owned()),
            dockershim: cri.as_ref().is_some_and(|cri| !cri.address.ends_with("/cri-dockerd.sock")),
            engine: Some(engine),
            cri,
            native,
            known: false,
        }
    }

    /// A daemon in a container names paths that are not the host's.
    fn shares_hosts_root(&self, socket: &Socket) -> bool {
        let proc = self.opener.proc;
        socket.daemon.and_then(|pid| proc.is_same_file(&proc.path_of(pid, "root"), &proc.host_root())) == Some(true)
    }

    fn flag_of(&self, socket: &Socket, name: &str) -> Option<String> {
        flag(&self.opener.proc.words(socket.daemon?, "cmdline"), name).map(str::to_owned)
    }
}
