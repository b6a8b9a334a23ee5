//! `plegwatch demo`: the real agent against the simulated node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::{Output, note, print, print_report};
use crate::agent::Agent;
use crate::config::Config;
use crate::report::{Report, Status};
use crate::sim::{Flavour, Node, Order};
use crate::text;

/// The density of the report that plegwatch starts from.
const PODS: usize = 187;
const VICTIM: usize = 2;
/// Many times what any step takes.
const PATIENCE: Duration = Duration::from_mins(1);

pub async fn run(output: Output) -> anyhow::Result<u8> {
    let say = |line: &str| if output == Output::Text { drop(print(&format!("{line}\n"))) } else { note(line) };
    let directory = tempfile::tempdir()?;
    let mut node = Node::start(&std::env::current_exe()?, directory.path(), Flavour::Docker, PODS, "1.0.0-rc93")?;
    say(&format!("This is a simulated node: a stand-in for dockerd with {PODS} pods. The agent is the real one."));
    let config = Config {
        endpoint: Some(node.endpoint.to_string_lossy().into_owned()),
        node_name: Some("simulated-node".to_owned()),
        state_dir: directory.path().join("state"),
        listen: ([127, 0, 0, 1], 0).into(),
        ..Config::default()
    };
    let mut agent = Agent::start(config, None).await?;
    let report = until(&mut agent, |report| report.status == Status::Healthy).await?;
    say(&format!("The agent has probed {}, and all answer.", text::count(report.node.containers, "container")));

    let truth = node.order(&Order::StartHang(VICTIM))?;
    let start = Instant::now();
    say(&format!(
        "Now a real process, pid {}, deadlocks while a pod starts. Kubelet would say so in five minutes.",
        truth.pid
    ));
    let report = until(&mut agent, |report| report.status == Status::Stalled).await?;
    say(&format!("After {} the agent says:\n", text::span(start.elapsed())));
    print_report(&report, output)?;

    node.order(&Order::Release(VICTIM))?;
    until(&mut agent, |report| report.status == Status::Healthy).await?;
    say("\nThe stuck process was ended, and the simulated node is healthy again. On a real node: sudo plegwatch check");
    Ok(0)
}

async fn until(agent: &mut Agent, holds: impl Fn(&Report) -> bool) -> anyhow::Result<Arc<Report>> {
    let wait = tokio::time::timeout(PATIENCE, agent.context.reports.wait_for(|report| holds(report)));
    Ok(wait.await.context("the agent did not see what the simulated node did")??.clone())
}
