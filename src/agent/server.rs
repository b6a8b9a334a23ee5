//! The agent's HTTP interface, and the client that `status` uses.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context as _;
use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::body::Bytes;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Context;
use crate::config::Config;
use crate::report::Report;

/// Clients must not use up the descriptors that probes need.
const CONNECTION_LIMIT: usize = 64;
/// Every reply is made from memory.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// Far above the report of a node on which everything hangs.
const REPORT_LIMIT: usize = 16 << 20;

/// Binds first, so that a taken port is an error at start. `/status` names pods, so only `listen` serves it.
pub async fn start(context: &Context) -> anyhow::Result<SocketAddr> {
    // The server shares the probe loop's thread, so that an answer proves the loop alive, whatever the runtime does.
    let public = Router::new().route("/healthz", get("ok\n")).route(
        "/metrics",
        get(async |State(context): State<Context>| context.metrics.respond(&context.reports.borrow().clone())),
    );
    if let Some(address) = context.config.metrics_listen {
        serve(address, public.clone().with_state(context.clone())).await?;
    }
    let status = get(async |State(context): State<Context>| Json(context.reports.borrow().clone()));
    serve(context.config.listen, public.route("/status", status).with_state(context.clone())).await
}

async fn serve(address: SocketAddr, router: Router) -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let bound = listener.local_addr()?;
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            // Idle clients must not shut out the liveness probe, and a real one is done in a moment.
            if connections.len() >= CONNECTION_LIMIT {
                connections.shutdown().await;
            }
            let mut http = hyper::server::conn::http1::Builder::new();
            let connection = http.timer(TokioTimer::new()).keep_alive(false);
            let connection =
                connection.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
            connections.spawn(tokio::time::timeout(CONNECTION_TIME, connection));
        }
    });
    Ok(bound)
}

/// The report of the agent that listens on `config.listen`.
pub async fn ask(config: &Config, timeout: Duration) -> anyhow::Result<Report> {
    let fetch = async {
        let stream = TokioIo::new(TcpStream::connect(config.listen).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = Request::get("/status").header("host", "localhost").body(Empty::<Bytes>::new())?;
        let body = Limited::new(sender.send_request(request).await?.into_body(), REPORT_LIMIT);
        let body = body.collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
        let report: Option<Report> = serde_json::from_slice(&body).ok();
        report.filter(|report| report.schema > 0).context("what listens there is not plegwatch")
    };
    let reply = tokio::time::timeout(timeout, fetch).await.context("it took too long").flatten();
    reply.with_context(|| format!("no agent answers on {}", config.listen))
}
