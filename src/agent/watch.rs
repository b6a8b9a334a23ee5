//! The probe loop: carries out what the detector wants, and tells it what came of that.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::versions::VersionAsker;
use crate::config::Config;
use crate::detect::{Assessment, Detector, Observation, Time};
use crate::host::{Reader, Wanted};
use crate::report::metrics::Metrics;
use crate::runtime::{Client, Reply};
use crate::versions::Catalogue;

/// How late a timer may fire before the time counts as spent asleep: stopped, swapped out or suspended.
const SLACK: Duration = Duration::from_millis(500);
/// During a sweep replies come by the thousand, and a report for each would be wasted.
const BETWEEN_REPORTS: Duration = Duration::from_millis(100);

pub struct Watcher {
    detector: Detector,
    client: Client,
    versions: VersionAsker,
    metrics: Arc<Metrics>,
    scans: mpsc::UnboundedSender<Wanted>,
    sender: mpsc::UnboundedSender<Observation>,
    observations: mpsc::UnboundedReceiver<Observation>,
    now: Time,
    stepped: Instant,
    next_report: Time,
}

impl Watcher {
    pub fn new(config: &Config, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let (sender, observations) = mpsc::unbounded_channel();
        let (scans, mut wanted) = mpsc::unbounded_channel();
        let (mut reader, results) = (Reader::new("/proc", config.endpoint.clone()), sender.clone());
        tokio::spawn(async move {
            while let Some(wanted) = wanted.recv().await {
                let scan = reader.scan(wanted).await;
                let _ = results.send(scan.map_or(Observation::ScanFailed, |scan| Observation::Scanned(scan.into())));
            }
        });
        Ok(Self {
            detector: Detector::new(config.detection, config.node_name(), Catalogue::load(&config.advisories)?),
            client: Client::default(),
            versions: VersionAsker::new(sender.clone()),
            metrics,
            scans,
            sender,
            observations,
            now: Time::ZERO,
            stepped: Instant::now(),
            next_report: Time::ZERO,
        })
    }

    /// Never ends. Dropping it abandons the calls in flight.
    pub async fn run(mut self, assessments: watch::Sender<Arc<Assessment>>) {
        let mut has_news = false;
        loop {
            let (wake, begins_scan) = self.act();
            // With nothing new to say, the report can wait for the scan.
            if (has_news || !begins_scan) && (self.now >= self.next_report || self.detector.is_quiet(self.now)) {
                let mut assessment = self.detector.assess(self.now, Timestamp::now());
                let is_asking = self.versions.update(&self.detector, &assessment.report, self.now);
                Arc::make_mut(&mut assessment.report).versions_pending = is_asking;
                assessments.send_replace(assessment.into());
                self.next_report = self.now + BETWEEN_REPORTS;
            }
            has_news = self.wait(wake.saturating_sub(self.now)).await;
        }
    }

    /// Returns when the detector wants to be asked again, and whether a scan begins.
    fn act(&mut self) -> (Time, bool) {
        let wants = self.detector.wants(self.now);
        for call in wants.calls {
            let (reply, sender, metrics) = (self.client.call(call.clone()), self.sender.clone(), self.metrics.clone());
            tokio::spawn(async move {
                let start = Instant::now();
                let reply = reply.await;
                if !matches!(reply, Reply::Failed(_)) {
                    metrics.observe_call(call.kind.name(), start.elapsed());
                }
                let _ = sender.send(Observation::Returned(call, reply));
            });
        }
        (wants.wake, wants.scan.is_some_and(|wanted| self.scans.send(wanted).is_ok()))
    }

    /// Returns whether anything was observed.
    async fn wait(&mut self, at_most: Duration) -> bool {
        let mut next = tokio::time::timeout(at_most, self.observations.recv()).await.ok().flatten();
        let stepped = std::mem::replace(&mut self.stepped, Instant::now());
        self.now += (self.stepped - stepped).min(at_most + SLACK);
        let has_news = next.is_some();
        while let Some(observation) = next {
            match &observation {
                Observation::Scanned(scan) => {
                    scan.runtime.iter().for_each(|runtime| self.client.follow(runtime));
                    scan.programs.iter().for_each(|programs| self.versions.follow(&programs.list));
                    self.next_report = self.now;
                }
                Observation::Printed { component, .. } => self.versions.answered(component),
                _ => {}
            }
            self.detector.observe(observation, self.now);
            next = self.observations.try_recv().ok();
        }
        has_news
    }
}
