//! The agent's cost and detection time on a simulated node with a shim for every pod, as a line of JSON.
//! Usage: `scale [CONTAINERS [SWEEPS]]`. `benches/compare scale` runs it for two sizes.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use plegwatch::agent;
use plegwatch::config::Config;
use plegwatch::report::{Cause, Report};
use plegwatch::sim::{Flavour, Node, Order};
use procfs::process::Process;
use tokio::process::Command;
use tokio::time::sleep;

/// Spread evenly over the scan interval, so that their mean does not depend on luck.
const TRIALS: u32 = 8;
const POLL: Duration = Duration::from_millis(25);
const PATIENCE: Duration = Duration::from_secs(120);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // `cargo bench` adds a flag of its own.
    let mut numbers = std::env::args().skip(1).filter(|word| word != "--bench").map(|word| word.parse::<u32>());
    let containers = numbers.next().unwrap_or(Ok(500)).context("CONTAINERS")?;
    let sweeps = numbers.next().unwrap_or(Ok(2)).context("SWEEPS")?;
    let program = std::env::var_os("LAB_BINARY").map_or(env!("CARGO_BIN_EXE_plegwatch").into(), PathBuf::from);

    let directory = tempfile::tempdir()?;
    let mut node = Node::start(&program, directory.path(), Flavour::Containerd, containers as usize / 2, "1.1.5")?;
    node.order(&Order::StartShims)?;
    let config = Config { listen: TcpListener::bind("127.0.0.1:0")?.local_addr()?, ..Config::default() };
    let mut command = Command::new(&program);
    command.args(["run", "--config", "/dev/null", "--listen", &config.listen.to_string()]);
    command.arg("--endpoint").arg(&node.endpoint).arg("--state-dir").arg(directory.path().join("state"));
    let child = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let process = Process::new(child.id().context("the agent has ended")?.cast_signed())?;
    let is_calm = |report: &Report| report.complete && report.findings.is_empty() && report.suspects.is_empty();
    until(&config, "a calm report", |report| is_calm(report) && report.node.containers == containers as usize).await?;

    // The start's own work is not part of the steady cost.
    sleep(Duration::from_secs(10)).await;
    let (before, window) = (cpu_millis(&process)?, config.detection.sweep_interval.get() * sweeps);
    sleep(window).await;
    let cpu = (cpu_millis(&process)? - before) / window.as_secs_f64();

    let mut detection = Duration::ZERO;
    for trial in 0..TRIALS {
        sleep(config.detection.scan_interval.get() * trial / TRIALS).await;
        let (onset, truth) = (Instant::now(), node.order(&Order::Lock(trial as usize))?);
        until(&config, "the culprit", |report| {
            let stopped = report.findings.iter().filter(|finding| finding.cause == Cause::ProcessStopped);
            stopped.flat_map(|finding| &finding.pod).any(|pod| pod.name == truth.pod)
        })
        .await?;
        detection += onset.elapsed() / TRIALS;
        node.order(&Order::Release(trial as usize))?;
        until(&config, "recovery", is_calm).await?;
    }

    let figures = serde_json::json!({
        "containers": containers,
        "cpu_ms_per_second": cpu,
        "peak_mib": process.status()?.vmhwm.context("no VmHWM")? as f64 / 1024.0,
        "detection_seconds": detection.as_secs_f64(),
    });
    println!("{figures}");
    Ok(())
}

fn cpu_millis(process: &Process) -> anyhow::Result<f64> {
    let stat = process.stat()?;
    let ticks = (stat.utime + stat.stime) as f64 + (stat.cutime + stat.cstime) as f64;
    Ok(ticks * 1000.0 / procfs::ticks_per_second() as f64)
}

async fn until(config: &Config, what: &str, holds: impl Fn(&Report) -> bool) -> anyhow::Result<()> {
    let start = Instant::now();
    loop {
        let report = agent::ask(config, PATIENCE).await;
        if report.as_ref().is_ok_and(&holds) {
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "never saw {what}: {report:?}");
        sleep(POLL).await;
    }
}
