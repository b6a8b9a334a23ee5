//! Docker's Engine API.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, BollardRequest, ClientVersion};
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue, SERVER};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf, Take};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::OnceCell;

use super::call::foreign;
use super::{Call, CallKind, Caller, Failure, REPLY_LIMIT, Reply, docker_json};

/// bollard insists on a timeout. Ten years is none.
const NO_TIMEOUT_SECONDS: u64 = 10 * 365 * 86_400;
/// Below the size from which glibc maps memory, and afterwards keeps twice as much.
const PIECE: usize = 32 << 10;

pub struct Docker {
    socket: PathBuf,
    negotiated: OnceCell<bollard::Docker>,
}

impl Caller for Docker {
    fn call(self: Arc<Self>, call: Call) -> BoxFuture<'static, Reply> {
        Box::pin(async move { self.ask(call).await.unwrap_or_else(reply_of) })
    }
}

impl Docker {
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.to_owned(), negotiated: OnceCell::new() }
    }

    /// Whether containers would outlive dockerd's restart. A reload can change it, so it is never cached.
    pub async fn has_live_restore(&self) -> Result<bool, Error> {
        Ok(self.client().await?.info().await?.live_restore_enabled == Some(true))
    }

    async fn ask(&self, call: Call) -> Result<Reply, Error> {
        Ok(match call.kind {
            CallKind::DockerList => {
                let mut list = docker_json::List::default();
                self.read("/containers/json?all=true", |bytes| list.push(bytes)).await?;
                list.finish().map_or(Reply::Failed(Failure::Garbled), |containers| Reply::List { containers, bytes: 0 })
            }
            CallKind::DockerInspect => {
                let mut body = Vec::new();
                self.read(&format!("/containers/{}/json", call.target()), |bytes| body.extend(bytes)).await?;
                Reply::Status(docker_json::inspected(&body))
            }
            CallKind::DockerVersion => {
                let components = self.client().await?.version().await?.components.unwrap_or_default();
                let versions = components.into_iter().map(|component| match component.name.as_str() {
                    "Engine" => ("docker".to_owned(), foreign(&component.version)),
                    name => (foreign(name), foreign(&component.version)),
                });
                Reply::Alive(versions.collect())
            }
            _ => {
                let reply = self.get("/_ping").await?;
                let server = reply.headers().get(SERVER).and_then(|server| server.to_str().ok());
                let version = server.and_then(|server| server.strip_prefix("Docker/")?.split(' ').next());
                Reply::Alive(version.map(|version| ("docker".to_owned(), foreign(version))).into_iter().collect())
            }
        })
    }

    /// Hands on a good reply piece by piece. bollard would decode every field, the environment among them.
    async fn read(&self, path: &str, mut take: impl FnMut(&[u8])) -> Result<(), Error> {
        let version = self.client().await?.client_version();
        let (head, mut frames) = self.get(&format!("/v{version}{path}")).await?.into_parts();
        if !head.status.is_success() {
            let body = frames.collect().await?.to_bytes();
            let message = docker_json::refusal(&body).unwrap_or_else(|| head.status.to_string());
            return Err(Error::DockerResponseServerError { status_code: head.status.as_u16(), message });
        }
        while let Some(frame) = frames.frame().await {
            take(&frame?.into_data().unwrap_or_default());
        }
        Ok(())
    }

    async fn get(&self, path: &str) -> Result<Response<Incoming>, Error> {
        send(self.socket.clone(), Request::get(path).body(bollard::body_full(Bytes::new()))?).await
    }

    /// Negotiates from the header of a ping, because `/version` makes dockerd run runc, which may be what hangs.
    async fn client(&self) -> Result<&bollard::Docker, Error> {
        let negotiate = async || {
            let ping = self.get("/_ping").await?;
            let offered = ping.headers().get("api-version").and_then(|version| api_version(version.to_str().ok()?));
            let version = offered.filter(|offered| offered < API_DEFAULT_VERSION).unwrap_or(*API_DEFAULT_VERSION);
            let socket = self.socket.clone();
            let transport = move |request: BollardRequest| send(socket.clone(), request);
            bollard::Docker::connect_with_custom_transport(
                transport,
                Some("http://docker"),
                NO_TIMEOUT_SECONDS,
                &version,
            )
        };
        self.negotiated.get_or_try_init(negotiate).await
    }
}

/// One request on a connection of its own, which reads no more than the limit: bollard would read any amount.
async fn send(socket: PathBuf, mut request: BollardRequest) -> Result<Response<Incoming>, Error> {
    let (reader, writer) = UnixStream::connect(socket).await?.into_split();
    let stream = tokio::io::join(Capped(reader.take(REPLY_LIMIT as u64)), writer);
    let (mut sender, connection) = http1::Builder::new().max_buf_size(PIECE).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
    request.headers_mut().insert(HOST, HeaderValue::from_static("docker"));
    Ok(sender.send_request(request).await?)
}

/// Fails at its limit, where `Take` would pretend that the reply had ended.
struct Capped(Take<OwnedReadHalf>);

impl AsyncRead for Capped {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.0.limit() {
            0 => Poll::Ready(Err(io::ErrorKind::FileTooLarge.into())),
            _ => Pin::new(&mut self.0).poll_read(context, into),
        }
    }
}

fn api_version(header: &str) -> Option<ClientVersion> {
    let (major, minor) = header.split_once('.')?;
    Some(ClientVersion { major_version: major.parse().ok()?, minor_version: minor.parse().ok()? })
}

fn reply_of(error: Error) -> Reply {
    Reply::Failed(match error {
        Error::DockerResponseServerError { status_code: 404, .. } => return Reply::NotFound,
        // An authorization plugin's refusal of plegwatch says nothing of kubelet's calls.
        Error::DockerResponseServerError { status_code: 401 | 403, .. } => Failure::Denied,
        Error::DockerResponseServerError { message, .. } => Failure::refused(&message),
        Error::IOError { err } => Failure::of_transport(&err),
        Error::HyperResponseError { err } if !err.is_parse() => Failure::of_transport(&err),
        _ => Failure::Garbled,
    })
}
