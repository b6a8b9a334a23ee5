//! Any CRI socket. The messages that PLEG uses are the same in v1 and v1alpha2; only the path differs.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use k8s_cri::v1 as cri;
use prost::Message;
use prost::bytes::Bytes;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use super::call::foreign;
use super::{Call, CallKind, Caller, Container, Failure, REPAIR_ANNOTATION, Reply, State, grpc, is_opt_out};

pub struct Cri {
    channel: Channel,
    alpha: AtomicBool,
}

/// Either list, with its entries still encoded: all at once they would take several times the reply's size.
#[derive(Message)]
struct ListReply {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    entries: Vec<Bytes>,
}

/// Either status, without the labels, annotations and mounts that make up most of it.
#[derive(Message)]
struct StatusReply {
    #[prost(message, tag = "1")]
    status: Option<StateOnly>,
}

#[derive(Message)]
struct StateOnly {
    #[prost(int32, tag = "3")]
    state: i32,
}

impl Caller for Cri {
    fn call(self: Arc<Self>, call: Call) -> BoxFuture<'static, Reply> {
        Box::pin(async move { self.ask(call).await.unwrap_or_else(grpc::reply_of) })
    }
}

impl Cri {
    pub fn new(socket: &Path) -> Self {
        Self { channel: grpc::channel(socket), alpha: AtomicBool::new(false) }
    }

    /// Never verbose: a verbose reply holds the environment, and takes locks that PLEG's calls do not.
    async fn ask(&self, call: Call) -> Result<Reply, Status> {
        Ok(match call.kind {
            CallKind::ListSandboxes => self.list("ListPodSandbox", sandbox).await?,
            CallKind::ListContainers => self.list("ListContainers", container).await?,
            CallKind::SandboxStatus => {
                let request = cri::PodSandboxStatusRequest { pod_sandbox_id: call.target(), verbose: false };
                let StatusReply { status } = self.unary("PodSandboxStatus", request).await?;
                Reply::Status(status.map(|status| sandbox_state(status.state)).unwrap_or_default())
            }
            CallKind::ContainerStatus => {
                let request = cri::ContainerStatusRequest { container_id: call.target(), verbose: false };
                let StatusReply { status } = self.unary("ContainerStatus", request).await?;
                Reply::Status(status.map(|status| container_state(status.state)).unwrap_or_default())
            }
            CallKind::RuntimeStatus => {
                let _: cri::StatusResponse = self.unary("Status", cri::StatusRequest::default()).await?;
                Reply::Alive(Vec::new())
            }
            _ => {
                let version: cri::VersionResponse = self.unary("Version", cri::VersionRequest::default()).await?;
                Reply::Alive(vec![(foreign(&version.runtime_name), foreign(&version.runtime_version))])
            }
        })
    }

    /// An empty request has no filter.
    async fn list<T: Message + Default>(&self, method: &str, keep: fn(&T) -> Container) -> Result<Reply, Status> {
        let list: ListReply = self.unary(method, ()).await?;
        let bytes = list.encoded_len();
        let containers = list.entries.into_iter().map(|entry| T::decode(entry).map(|entry| keep(&entry)));
        let containers = containers.collect::<Result<_, _>>();
        Ok(containers.map_or(Reply::Failed(Failure::Garbled), |containers| Reply::List { containers, bytes }))
    }

    /// Tries the version that worked last, then the other.
    async fn unary<Q, R>(&self, method: &str, request: Q) -> Result<R, Status>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let alpha = self.alpha.load(Ordering::Relaxed);
        match self.unary_in(alpha, method, request.clone()).await {
            Err(status) if status.code() == Code::Unimplemented => {
                let reply = self.unary_in(!alpha, method, request).await?;
                self.alpha.store(!alpha, Ordering::Relaxed);
                Ok(reply)
            }
            reply => reply,
        }
    }

    async fn unary_in<Q, R>(&self, alpha: bool, method: &str, request: Q) -> Result<R, Status>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let path = format!("/runtime.{}.RuntimeService/{method}", if alpha { "v1alpha2" } else { "v1" });
        let path = path.try_into().expect("method names are plain words");
        let mut client = grpc::client(&self.channel).await?;
        Ok(client.unary(Request::new(request), path, tonic_prost::ProstCodec::default()).await?.into_inner())
    }
}

fn sandbox(sandbox: &cri::PodSandbox) -> Container {
    let pod = sandbox.metadata.as_ref().map(|pod| [pod.namespace.as_str(), &pod.name, &pod.uid]);
    let opted_out = is_opt_out(sandbox.annotations.get(REPAIR_ANNOTATION));
    Container { state: sandbox_state(sandbox.state), opted_out, ..Container::named(&sandbox.id, "", pod, true) }
}

fn container(container: &cri::Container) -> Container {
    let labelled = Container::labelled(&container.id, &container.labels, false);
    Container {
        name: container.metadata.as_ref().map(|metadata| foreign(&metadata.name)).unwrap_or_default(),
        sandbox_id: Some(foreign(&container.pod_sandbox_id).into()),
        state: container_state(container.state),
        ..labelled
    }
}

fn sandbox_state(state: i32) -> State {
    if state == cri::PodSandboxState::SandboxReady as i32 { State::Running } else { State::Exited }
}

fn container_state(state: i32) -> State {
    match state.try_into() {
        Ok(cri::ContainerState::ContainerCreated) => State::Created,
        Ok(cri::ContainerState::ContainerRunning) => State::Running,
        Ok(cri::ContainerState::ContainerExited) => State::Exited,
        _ => State::Unknown,
    }
}
