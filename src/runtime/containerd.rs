//! containerd's own API: the only one that reaches a shim, under CRI and under Docker alike.

use std::path::Path;
use std::sync::Arc;

use containerd_client::services::v1::tasks_client::TasksClient;
use containerd_client::services::v1::{GetRequest, ListContainerMessage, ListContainersRequest, VersionResponse};
use containerd_client::types::v1::{Process, Status as TaskStatus};
use futures_util::future::BoxFuture;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};
use tonic_prost::ProstCodec;

use super::call::foreign;
use super::{Call, CallKind, Caller, Container, Failure, Reply, State, grpc};

/// More than kubelet could list.
const RECORD_LIMIT: usize = 100_000;

pub struct Containerd {
    channel: Channel,
    namespace: Option<AsciiMetadataValue>,
}

impl Caller for Containerd {
    fn call(self: Arc<Self>, call: Call) -> BoxFuture<'static, Reply> {
        Box::pin(async move { self.ask(call).await.unwrap_or_else(grpc::reply_of) })
    }
}

impl Containerd {
    pub fn new(socket: &Path, namespace: &str) -> Self {
        Self { channel: grpc::channel(socket), namespace: namespace.parse().ok() }
    }

    async fn ask(&self, call: Call) -> Result<Reply, Status> {
        let channel = self.channel.clone();
        match call.kind {
            CallKind::ShimState => {
                let request = self.request(GetRequest { container_id: call.target(), exec_id: String::new() });
                match TasksClient::new(channel).get(request).await {
                    Ok(reply) => Ok(task(reply.into_inner().process.unwrap_or_default())),
                    // From 2.3 the shim's silence is an error.
                    Err(status) if status.code() == Code::DeadlineExceeded => Ok(Reply::Silent),
                    Err(status) => Err(status),
                }
            }
            CallKind::ListRecords => self.records().await,
            _ => {
                let path = "/containerd.services.version.v1.Version/Version".try_into().expect("a plain path");
                let reply: Response<VersionResponse> =
                    grpc::client(&channel).await?.unary(self.request(()), path, ProstCodec::default()).await?;
                Ok(Reply::Alive(vec![("containerd".to_owned(), foreign(&reply.get_ref().version))]))
            }
        }
    }

    /// As a stream, because each record holds its container's whole specification.
    async fn records(&self) -> Result<Reply, Status> {
        let path = "/containerd.services.containers.v1.Containers/ListStream".try_into().expect("a plain path");
        let request = self.request(ListContainersRequest::default());
        let mut client = grpc::client(&self.channel).await?;
        let mut stream = client.server_streaming(request, path, ProstCodec::default()).await?.into_inner();
        let mut containers = Vec::new();
        for _ in 0..=RECORD_LIMIT {
            let Some(ListContainerMessage { container }) = stream.message().await? else {
                return Ok(Reply::List { containers, bytes: 0 });
            };
            let record = container.unwrap_or_default();
            let kind = record.labels.get("io.cri-containerd.kind");
            containers.extend(kind.map(|kind| Container::labelled(&record.id, &record.labels, kind == "sandbox")));
        }
        Ok(Reply::Failed(Failure::TooLarge))
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(namespace) = &self.namespace {
            request.metadata_mut().insert("containerd-namespace", namespace.clone());
        }
        request
    }
}

fn task(process: Process) -> Reply {
    let state = match process.status() {
        // Up to 2.2 containerd reports its own timeout as a success, with nothing filled in.
        TaskStatus::Unknown if process.pid == 0 => return Reply::Silent,
        TaskStatus::Unknown => State::Unknown,
        TaskStatus::Created => State::Created,
        TaskStatus::Running => State::Running,
        TaskStatus::Stopped => State::Exited,
        TaskStatus::Paused | TaskStatus::Pausing => State::Paused,
    };
    Reply::Task { state, pid: process.pid.cast_signed() }
}
