//! Connections to the API server.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::renewing;

/// Far above a healthy API server's latency, and short enough that news is retried soon.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The agent talks to Kubernetes only when given a kubeconfig, or in a pod.
pub async fn agent_client(kubeconfig: Option<&Path>) -> anyhow::Result<Option<Client>> {
    match kubeconfig {
        Some(path) => renewing::client(path).map(Some),
        None => Config::incluster().ok().map(client).transpose(),
    }
}

/// A person's client: the named kubeconfig, or the one that kubectl would use.
pub async fn user_client(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    context_client(kubeconfig, None).await
}

/// As [`user_client`], in another context than the kubeconfig's current one.
pub async fn context_client(kubeconfig: Option<&Path>, context: Option<String>) -> anyhow::Result<Client> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    client(match kubeconfig {
        Some(path) => Config::from_custom_kubeconfig(read_kubeconfig(path)?, &options).await?,
        None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
        None => Config::infer().await.map_err(|error| {
            // Each layer of kube's error repeats the ones below it.
            let cause = error.source().unwrap_or(&error);
            anyhow!("{cause}; name a kubeconfig with --kubeconfig or KUBECONFIG")
        })?,
    })
}

pub fn read_kubeconfig(path: &Path) -> anyhow::Result<Kubeconfig> {
    Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))
}

fn client(mut config: Config) -> anyhow::Result<Client> {
    // Callers retry on their own schedule; kube's fifteen retries would multiply the load on a sick API server.
    config.default_retry = false;
    config.connect_timeout = Some(REQUEST_TIMEOUT);
    Ok(Client::try_from(config)?)
}

/// Gives one request a deadline: kube has none of its own.
pub async fn timed<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| kube::Error::Service("the API server did not answer in time".into());
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(late)?
}

/// The configured namespace, else that of plegwatch's own pod, else the chart's usual one.
pub fn own_namespace(configured: Option<&str>) -> String {
    let own = || std::env::var("PLEGWATCH_POD_NAMESPACE").ok();
    configured.map(str::to_owned).or_else(own).unwrap_or_else(|| "plegwatch".to_owned())
}
