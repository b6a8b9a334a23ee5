//! The simulated containerd: CRI answers from memory behind each container's lock, and only a task's state asks a shim.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use containerd_client::services::v1 as native;
use containerd_client::types::v1::{Process, Status as TaskStatus};
use k8s_cri::v1 as cri;
use prost::Message;
use tonic::Status;

use super::Flavour;
use super::world::{Container, World};

/// containerd's limit for a shim's answer.
const SHIM_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn serve(State(world): State<Arc<World>>, request: Request) -> Response {
    let path = request.uri().path().to_owned();
    let (cri_service, has_native) = match world.flavour {
        Flavour::Docker => ("none", true),
        Flavour::AlphaCri => ("/runtime.v1alpha2.RuntimeService/", false),
        Flavour::Containerd | Flavour::NewContainerd => ("/runtime.v1.RuntimeService/", true),
    };
    let version = if world.flavour == Flavour::NewContainerd { "v2.3.4" } else { "v1.6.20" }.to_owned();
    let world = &world;
    match path.strip_prefix(cri_service).or(path.strip_prefix("/containerd.services.").filter(|_| has_native)) {
        Some("Version") => {
            let runtime_name = if has_native { "containerd" } else { "other" }.to_owned();
            let reply = cri::VersionResponse { runtime_name, runtime_version: version, ..Default::default() };
            unary(request, async |_: cri::VersionRequest| Ok(reply)).await
        }
        Some("Status") => unary(request, async |()| Ok(cri::StatusResponse::default())).await,
        Some("ListPodSandbox") => unary(request, async |()| Ok(sandboxes(world).await)).await,
        Some("ListContainers") => unary(request, async |()| Ok(containers(world).await)).await,
        Some("PodSandboxStatus") => {
            unary(request, async |request: cri::PodSandboxStatusRequest| {
                let state = sandbox_state(&status(world, &request.pod_sandbox_id).await?);
                Ok(cri::PodSandboxStatusResponse {
                    status: Some(cri::PodSandboxStatus { state, ..Default::default() }),
                    ..Default::default()
                })
            })
            .await
        }
        Some("ContainerStatus") => {
            unary(request, async |request: cri::ContainerStatusRequest| {
                let state = container_state(&status(world, &request.container_id).await?);
                Ok(cri::ContainerStatusResponse {
                    status: Some(cri::ContainerStatus { state, ..Default::default() }),
                    ..Default::default()
                })
            })
            .await
        }
        Some("version.v1.Version/Version") => {
            unary(request, async |()| Ok(native::VersionResponse { version, ..Default::default() })).await
        }
        Some("containers.v1.Containers/ListStream") => {
            let record = |container: &Container, _| {
                let record =
                    native::Container { id: container.id.clone(), labels: container.labels(), ..Default::default() };
                Some(native::ListContainerMessage { container: Some(record) })
            };
            respond(&world.list(record))
        }
        Some("tasks.v1.Tasks/Get") => {
            unary(request, async |request: native::GetRequest| task(world, &request.container_id).await).await
        }
        _ => Status::unimplemented("unknown service").into_http::<axum::body::Body>().into_response(),
    }
}

async fn sandboxes(world: &World) -> cri::ListPodSandboxResponse {
    world.wait(|_| false).await;
    // A sandbox that is still being made is not listed.
    let items = world.list(|sandbox, _| {
        let (name, uid) = (sandbox.pod.clone(), sandbox.id[..32].to_owned());
        let metadata = Some(cri::PodSandboxMetadata { name, uid, namespace: "shop".to_owned(), attempt: 0 });
        let (id, state) = (sandbox.id.clone(), sandbox_state(sandbox));
        (sandbox.is_sandbox() && !sandbox.starting).then(|| cri::PodSandbox {
            id,
            state,
            metadata,
            ..Default::default()
        })
    });
    cri::ListPodSandboxResponse { items }
}

async fn containers(world: &World) -> cri::ListContainersResponse {
    world.wait(|state| state.containers.values().any(|container| container.locked && !container.is_sandbox())).await;
    let containers = world.list(|container, padding| {
        (!container.is_sandbox()).then(|| cri::Container {
            id: container.id.clone(),
            pod_sandbox_id: container.sandbox_id.clone(),
            metadata: Some(cri::ContainerMetadata { name: "main".to_owned(), attempt: 0 }),
            state: container_state(container),
            labels: container.labels(),
            annotations: [("padding".to_owned(), padding)].into(),
            ..Default::default()
        })
    });
    cri::ListContainersResponse { containers }
}

async fn status(world: &World, id: &str) -> Result<Container, Status> {
    match world.inspect(id).await.filter(|container| !container.starting) {
        Some(container) if container.failing => Err(Status::unknown("its layer is missing")),
        container => container.ok_or_else(|| Status::not_found("not found")),
    }
}

async fn task(world: &World, id: &str) -> Result<native::GetResponse, Status> {
    world.calls.fetch_add(1, Ordering::Relaxed);
    let container = world.state.borrow().containers.get(id).cloned().unwrap_or_default();
    let pid = container.pid.ok_or_else(|| Status::not_found("no running task found"))?;
    if !container.silent {
        return Ok(native::GetResponse {
            process: Some(Process { pid, status: TaskStatus::Running.into(), ..Default::default() }),
        });
    }
    world.silent_probes.fetch_add(1, Ordering::Relaxed);
    tokio::time::sleep(SHIM_TIMEOUT).await;
    match world.flavour {
        Flavour::NewContainerd => Err(Status::deadline_exceeded("context deadline exceeded")),
        _ => Ok(native::GetResponse { process: Some(Process::default()) }),
    }
}

fn sandbox_state(sandbox: &Container) -> i32 {
    if sandbox.exited { cri::PodSandboxState::SandboxNotready } else { cri::PodSandboxState::SandboxReady }.into()
}

fn container_state(container: &Container) -> i32 {
    if container.exited { cri::ContainerState::ContainerExited } else { cri::ContainerState::ContainerRunning }.into()
}

/// A gRPC message is a flag, a length and the bytes; the call's status follows in the trailers.
async fn unary<Q: Message + Default, R: Message>(
    request: Request,
    answer: impl AsyncFnOnce(Q) -> Result<R, Status>,
) -> Response {
    let bytes = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap_or_default();
    match answer(Q::decode(bytes.get(5..).unwrap_or_default()).unwrap_or_default()).await {
        Ok(reply) => respond(&[reply]),
        Err(status) => status.into_http::<axum::body::Body>().into_response(),
    }
}

fn respond(messages: &[impl Message]) -> Response {
    use http_body_util::{BodyExt, Full};

    let frame = |message: Vec<u8>| [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let frames = messages.iter().map(Message::encode_to_vec).map(frame).collect::<Vec<_>>().concat();
    let mut trailers = axum::http::HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    let body = Full::new(axum::body::Bytes::from(frames)).with_trailers(std::future::ready(Some(Ok(trailers))));
    ([("content-type", "application/grpc")], axum::body::Body::new(body)).into_response()
}
