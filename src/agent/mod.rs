//! Joins the parts: carries out what the detector wants, and hands its reports to whatever follows them.

mod context;
mod journal;
mod server;
mod versions;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use context::{Context, News};
use sd_notify::NotifyState;
pub use server::ask;
use tokio::sync::broadcast;
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::config::Config;
use crate::detect::Assessment;
use crate::report::metrics::Metrics;
use crate::report::{self, Report};
use crate::{cluster, fleet, incidents, repair, why};

/// News that may wait for a slow follower.
const NEWS_BACKLOG: usize = 64;
/// How long a pass that is otherwise done waits for a program to print its version.
const VERSION_PATIENCE: Duration = Duration::from_secs(1);

/// The probe loop at work. Dropping it ends the loop.
pub struct Pipeline {
    pub assessments: Receiver<Arc<Assessment>>,
    _task: JoinSet<()>,
}

impl Pipeline {
    pub fn start(config: &Config, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let blank = Report { schema: report::SCHEMA, time: jiff::Timestamp::now(), ..Report::default() };
        let sender = Sender::new(Arc::new(Assessment { report: blank.into(), ..Assessment::default() }));
        let (assessments, mut task) = (sender.subscribe(), JoinSet::new());
        task.spawn(watch::Watcher::new(config, metrics)?.run(sender));
        Ok(Self { assessments, _task: task })
    }

    /// Waits for the first complete report, or for `timeout`, and shows each report on the way to `progress`.
    pub async fn first_pass(&mut self, timeout: Duration, mut progress: impl FnMut(&Report)) -> Arc<Assessment> {
        let mut deadline = Instant::now() + timeout;
        while let Ok(Ok(())) = tokio::time::timeout_at(deadline, self.assessments.changed()).await {
            let report = self.assessments.borrow().report.clone();
            match (report.complete, report.versions_pending) {
                (true, false) => break,
                (true, true) => deadline = deadline.min(Instant::now() + VERSION_PATIENCE),
                _ => progress(&report),
            }
        }
        self.assessments.borrow().clone()
    }
}

/// One pass of the agent's pipeline. It ends once the first suspects are confirmed or cleared, or at `timeout`.
pub async fn check(config: &Config, timeout: Duration) -> anyhow::Result<Report> {
    Ok(Report::clone(&Pipeline::start(config, Arc::default())?.first_pass(timeout, |_| {}).await.report))
}

/// The agent at work. Dropping it ends every part.
pub struct Agent {
    pub context: Context,
    pub address: SocketAddr,
    _pipeline: Pipeline,
    _tasks: JoinSet<()>,
}

impl Agent {
    pub async fn start(config: Config, cluster: Option<kube::Client>) -> anyhow::Result<Self> {
        let metrics = Arc::<Metrics>::default();
        let pipeline = Pipeline::start(&config, metrics.clone())?;
        let reports = Sender::new(pipeline.assessments.borrow().report.clone());
        let context = Context {
            node_name: config.node_name(),
            config: config.into(),
            reports: reports.subscribe(),
            cluster,
            news: broadcast::Sender::new(NEWS_BACKLOG),
            metrics,
        };
        let address = server::start(&context).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(incidents::record(context.clone()));
        tasks.spawn(cluster::report(context.clone()));
        tasks.spawn(fleet::publish(context.clone()));
        tasks.spawn(why::notice(context.clone()));
        tasks.spawn(repair::run(context.clone(), pipeline.assessments.clone()));
        tasks.spawn(relay(pipeline.assessments.clone(), reports, context.metrics.clone()));
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        Ok(Self { context, address, _pipeline: pipeline, _tasks: tasks })
    }
}

/// Passes each report on, and feeds systemd's watchdog for as long as the probe loop makes them.
async fn relay(mut assessments: Receiver<Arc<Assessment>>, reports: Sender<Arc<Report>>, metrics: Arc<Metrics>) {
    let (watchdog, mut fed) = (sd_notify::watchdog_enabled(), Instant::now());
    while assessments.changed().await.is_ok() {
        let report = assessments.borrow().report.clone();
        metrics.observe_report(&report);
        let before = reports.send_replace(report.clone());
        journal::log_changes(&before, &report);
        if watchdog.is_some_and(|limit| fed.elapsed() >= limit / 4) {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            fed = Instant::now();
        }
    }
}
