//! `plegwatch run`: the agent.

use std::io::IsTerminal;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Output;
use crate::agent::Agent;
use crate::cluster;
use crate::config::{Config, Log, LogFormat, LogLevel};

/// Lines that may wait for a stuck journal before new ones are dropped.
const LOG_BACKLOG: usize = 1024;

#[derive(clap::Args)]
pub struct Arguments {
    /// Whether to free what is stuck [default: off]
    #[arg(long, env = "PLEGWATCH_REPAIR", value_name = "MODE")]
    repair: Option<crate::repair::Mode>,
    /// Also serve /metrics and /healthz, and nothing else, on this address
    #[arg(long, env = "PLEGWATCH_METRICS_LISTEN", value_name = "ADDRESS")]
    metrics_listen: Option<std::net::SocketAddr>,
}

pub async fn run(arguments: Arguments, mut config: Config, output: Output) -> anyhow::Result<u8> {
    config.repair.mode = arguments.repair.unwrap_or(config.repair.mode);
    config.metrics_listen = arguments.metrics_listen.or(config.metrics_listen);
    if output == Output::Json {
        config.log.format = LogFormat::Json;
    }
    let terminated = super::terminated();
    let _flush = start_log(&config.log);
    let cluster = cluster::agent_client(config.kubeconfig.as_deref()).await?;
    let agent = Agent::start(config, cluster).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), listen = %agent.address, "started");
    terminated.await?;
    tracing::info!("stopping");
    Ok(0)
}

/// In a pod the runtime itself drains the log's pipe, so a write to it may block just when it matters. Hence a thread.
fn start_log(settings: &Log) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(LOG_BACKLOG).finish(std::io::stderr());
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = match settings.format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    // Libraries log whole requests and replies.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("plegwatch", level)).init();
    guard
}
