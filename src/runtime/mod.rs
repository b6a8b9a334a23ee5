//! Calls to the container runtime. A call has no timeout: an abandoned one would stay parked in the daemon, and its
//! return is the sign of recovery.

mod call;
mod containerd;
mod cri;
mod docker;
mod docker_json;
mod grpc;

use std::future;
use std::path::PathBuf;
use std::sync::Arc;

pub use call::{Api, Call, CallKind, Container, Failure, Id, REPAIR_ANNOTATION, Reply, State, is_opt_out};
pub use docker::Docker;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

/// Kubelet's list fails outright above this.
pub const KUBELET_REPLY_LIMIT: usize = 16 << 20;
/// Above kubelet's limit, so that a reply which kubelet refuses can still be measured.
pub const REPLY_LIMIT: usize = 24 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Docker,
    Containerd,
    Crio,
    OtherCri,
}

impl Product {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Containerd => "containerd",
            Self::Crio => "cri-o",
            Self::OtherCri => "cri",
        }
    }
}

/// The runtime that is judged, and the sockets that reach it.
#[derive(Clone, Debug, PartialEq)]
pub struct Runtime {
    pub product: Product,
    pub engine: Option<Socket>,
    pub cri: Option<Socket>,
    pub native: Option<Socket>,
    /// Its containerd namespace.
    pub namespace: String,
    /// Whether kubelet itself serves the CRI socket, so that its absence is not the runtime's fault.
    pub dockershim: bool,
    /// Whether kubelet names it, or it has been seen listening. Only such a runtime can be called down.
    pub known: bool,
}

impl Runtime {
    pub fn socket(&self, api: Api) -> Option<&Socket> {
        match api {
            Api::Engine => self.engine.as_ref(),
            Api::Cri => self.cri.as_ref(),
            Api::Native => self.native.as_ref(),
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = &Socket> {
        Api::ALL.into_iter().filter_map(|api| self.socket(api))
    }

    /// The API that lists the containers.
    pub fn main_api(&self) -> Api {
        if self.engine.is_some() { Api::Engine } else { Api::Cri }
    }

    pub fn main_socket(&self) -> Option<&Socket> {
        self.socket(self.main_api())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Socket {
    /// As the node names it.
    pub address: String,
    /// As plegwatch reaches it.
    pub path: PathBuf,
    /// As its daemon bound it, which is how that daemon's shims name it.
    pub bound: Option<String>,
    /// Changes when the socket is made anew.
    pub inode: u64,
    pub daemon: Option<i32>,
    /// Whether dockerd says that it needs this socket, so that its absence is no wrong guess.
    pub needed: bool,
    /// Why it cannot be called.
    pub failure: Option<Failure>,
}

/// One of a runtime's APIs.
trait Caller: Send + Sync {
    fn call(self: Arc<Self>, call: Call) -> BoxFuture<'static, Reply>;
}

struct Connection {
    socket: Socket,
    caller: Arc<dyn Caller>,
    /// Dropped with the connection, which ends the calls that still wait on a socket that was replaced.
    current: watch::Sender<()>,
}

/// A connection for each API. They are independent, so that kubelet's restart abandons no call to dockerd.
#[derive(Default)]
pub struct Client {
    connections: [Option<Connection>; 3],
}

impl Client {
    /// Connects anew to each socket that has changed.
    pub fn follow(&mut self, runtime: &Runtime) {
        for api in Api::ALL {
            let (connection, socket) = (&mut self.connections[api as usize], runtime.socket(api));
            if connection.as_ref().map(|connection| &connection.socket) != socket {
                *connection = socket.map(|socket| Connection {
                    socket: socket.clone(),
                    caller: match api {
                        Api::Engine => Arc::new(Docker::new(&socket.path)),
                        Api::Cri => Arc::new(cri::Cri::new(&socket.path)),
                        Api::Native => Arc::new(containerd::Containerd::new(&socket.path, &runtime.namespace)),
                    },
                    current: watch::Sender::new(()),
                });
            }
        }
    }

    pub fn call(&self, call: Call) -> BoxFuture<'static, Reply> {
        let replaced = Reply::Failed(Failure::Unreachable("the socket was replaced".to_owned()));
        let Some(connection) = &self.connections[call.kind.api() as usize] else {
            return Box::pin(future::ready(replaced));
        };
        if let Some(failure) = &connection.socket.failure {
            return Box::pin(future::ready(Reply::Failed(failure.clone())));
        }
        let (reply, mut current) = (connection.caller.clone().call(call), connection.current.subscribe());
        Box::pin(async move {
            tokio::select! {
                reply = reply => reply,
                _ = current.changed() => replaced,
            }
        })
    }
}
