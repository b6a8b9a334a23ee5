//! The agent's recording task, fed with made-up reports, when its process is killed or its disk is stuck.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use plegwatch::agent::{Context, News};
use plegwatch::config::Config;
use plegwatch::config::value::Bounded;
use plegwatch::incidents::{self, Archive, Settings};
use plegwatch::report::{ContainerRef, Finding, Report};
use tempfile::TempDir;
use tokio::sync::{broadcast, watch};
use tokio::time::sleep;

/// Names the state directory of a copy of this program that records until it is killed.
const VICTIM: &str = "INCIDENTS_TEST_VICTIM";

fn start_recorder(state: &Path) -> (watch::Sender<Arc<Report>>, broadcast::Sender<News>) {
    let incidents = Settings { keep: Bounded(1000), ..Settings::default() };
    let config = Arc::new(Config { state_dir: state.into(), incidents, ..Config::default() });
    let ((sender, reports), news) = (watch::channel(Arc::default()), broadcast::Sender::new(16));
    let metrics = Arc::default();
    tokio::spawn(incidents::record(Context {
        config,
        node_name: "n".into(),
        reports,
        cluster: None,
        news: news.clone(),
        metrics,
    }));
    (sender, news)
}

fn report(hung_container: Option<&str>) -> Arc<Report> {
    let time = Timestamp::now();
    let finding = hung_container.map(|id| Finding {
        id: id.into(),
        since: time,
        container: Some(ContainerRef { id: id.into(), ..ContainerRef::default() }),
        ..Finding::default()
    });
    Arc::new(Report { time, complete: true, findings: finding.into_iter().collect(), ..Report::default() })
}

fn step(finding: &str) -> News {
    let (time, message, finding) = (Timestamp::now(), "a step".into(), Some(finding.into()));
    News { time, reason: "RepairStarted", message, warning: false, pod: None, on_node: true, finding }
}

/// Keeps the recorder writing: news rewrites the open record, and now and then another container hangs.
async fn record_for_ever(state: &Path) {
    let (reports, news) = start_recorder(state);
    println!("\nrecording");
    loop {
        let container = format!("{:012x}", fastrand::u64(..1 << 48));
        reports.send_replace(report(Some(&container)));
        for _ in 0..10 {
            sleep(Duration::from_millis(1)).await;
            news.send(step(&container)).unwrap();
        }
    }
}

#[tokio::test]
async fn sigkill_at_any_moment_leaves_every_earlier_incident_readable() {
    if let Some(state) = std::env::var_os(VICTIM) {
        return record_for_ever(state.as_ref()).await;
    }
    let (state, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    let archive = Archive::new(state.path(), &Settings::default());
    let (mut earlier, mut kills, mut kills_in_a_write) = (BTreeSet::new(), 0, 0);
    while kills < 50 || (kills_in_a_write < 5 && kills < 200) {
        let mut victim = Command::new(std::env::current_exe().unwrap());
        victim.args(["--nocapture", "incidents_recorder::sigkill_at_any_moment"]).env(VICTIM, state.path());
        let mut victim = victim.stdout(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(victim.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "recording"));
        sleep(Duration::from_micros(random.u64(..60_000))).await;
        victim.kill().and_then(|()| victim.wait()).unwrap();
        kills += 1;

        let now: BTreeSet<_> = archive.list().unwrap().map(|incident| incident.unwrap().id).collect();
        assert!(now.is_superset(&earlier));
        kills_in_a_write += usize::from(fs::read_dir(&archive.directory).map_or(0, Iterator::count) > now.len());
        earlier = now;
    }
    println!("{kills} kills, {kills_in_a_write} of them leaving a scratch file, and {} records", earlier.len());
    assert!(!earlier.is_empty());
}

#[tokio::test]
async fn a_whole_incident_that_passes_while_the_disk_is_stuck_is_written_afterwards() {
    let state = TempDir::new().unwrap();
    let archive = Archive::new(state.path(), &Settings::default());
    fs::create_dir(&archive.directory).unwrap();
    let obstacle = File::open(&archive.directory).unwrap();
    obstacle.lock().unwrap();

    // This test and the recorder share one thread, so a recorder that waited for the disk would miss what follows.
    let (reports, news) = start_recorder(state.path());
    for hung in [Some("a"), None, Some("b"), None] {
        reports.send_replace(report(hung));
        sleep(Duration::from_millis(20)).await;
    }
    news.send(step("b")).unwrap();
    assert!(archive.list().unwrap().next().is_none());
    obstacle.unlock().unwrap();

    for _ in 0..6000 {
        if let Ok(incident) = archive.find("-b")
            && incident.timeline.len() == 4
        {
            return assert!(incident.ended.is_some() && archive.find("-a").unwrap().ended.is_some());
        }
        sleep(Duration::from_millis(10)).await;
    }
    panic!("never written");
}
