//! A client that follows its kubeconfig. kube reads a certificate once, but kubelet replaces its own before it expires.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hyper::{Request, Response, StatusCode};
use kube::Client;
use kube::client::Body;
use tokio::runtime::Handle;

use super::client::{read_kubeconfig, user_client};
use super::lock;

/// Shared, so that a credential plugin that hangs is not started again for each request that gives up on it.
type Loading = Shared<BoxFuture<'static, Result<Client, String>>>;

struct Source {
    path: PathBuf,
    current: Mutex<Option<Loading>>,
}

/// Only a file that is no kubeconfig is an error here. Credentials are loaded with the first request and after each
/// rejected one, so a missing certificate or a failing plugin never keeps the agent from watching the runtime.
pub fn client(path: &Path) -> anyhow::Result<Client> {
    read_kubeconfig(path)?;
    let source = Arc::new(Source { path: path.to_owned(), current: Mutex::default() });
    Ok(Client::new(tower::service_fn(move |request| source.clone().send(request)), "default"))
}

impl Source {
    async fn send(self: Arc<Self>, request: Request<Body>) -> kube::Result<Response<Body>> {
        let loading = lock(&self.current).get_or_insert_with(|| load(self.path.clone())).clone();
        let reply = match loading.await {
            Ok(client) => client.send(request).await,
            Err(cause) => Err(kube::Error::Service(cause.into())),
        };
        // A proxy in front of the API server may reject an expired certificate in the handshake.
        if !reply.as_ref().is_ok_and(|reply| reply.status() != StatusCode::UNAUTHORIZED) {
            *lock(&self.current) = None;
        }
        reply
    }
}

/// kube runs a credential plugin and reads files on the calling thread, which here is the probe loop's.
fn load(path: PathBuf) -> Loading {
    let task = tokio::task::spawn_blocking(move || Handle::current().block_on(user_client(Some(&path))));
    task.map(|result| result.map_err(anyhow::Error::new).flatten().map_err(|error| format!("{error:#}")))
        .boxed()
        .shared()
}
