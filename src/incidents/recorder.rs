//! The agent's task that records incidents. The disk is touched only on another thread, one batch at a time, so a
//! disk that hangs costs one thread while the incidents go on in memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::record::Incident;
use super::tracker::Tracker;
use super::{Archive, dump_goroutines};
use crate::agent::Context;
use crate::report::Report;

/// A full disk is not cured in less, and each attempt logs a line.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// One fault can start many incidents, and each dump briefly stops the daemon.
const DUMP_SPACING: Duration = Duration::from_mins(10);

/// Records every finding of the agent, for as long as it runs.
pub async fn record(context: Context) {
    let (mut reports, mut news) = (context.reports, context.news.subscribe());
    let settings = &context.config.incidents;
    let archive = Archive::new(&context.config.state_dir, settings);
    let mut tracker = Tracker::new(settings.keep.0);
    let (mut writing, mut dumping) = (JoinSet::new(), JoinSet::new());
    let (mut write_from, mut dump_from) = (Instant::now(), Instant::now());
    let mut has_ended_abandoned = false;
    reports.mark_changed();
    loop {
        tokio::select! {
            // Reports first: news may concern a finding that the tracker has yet to see.
            biased;
            changed = reports.changed() => {
                if changed.is_err() {
                    return;
                }
                let report = reports.borrow_and_update().clone();
                let started = tracker.observe(&report).first().copied().cloned();
                let may_dump = settings.goroutine_dumps && dumping.is_empty() && Instant::now() >= dump_from;
                if let Some(finding) = started.filter(|_| may_dump) {
                    dump_from = Instant::now() + DUMP_SPACING;
                    dumping.spawn_blocking(move || (dump_goroutines(&finding.chain), finding.id));
                }
            }
            Ok(news) = news.recv() => tracker.hear(&news),
            Some(Ok((outcomes, finding))) = dumping.join_next() => {
                tracker.amend(&finding, |incident| outcomes.into_iter().for_each(|outcome| outcome.add_to(incident)));
            }
            Some(Ok(written)) = writing.join_next() => {
                let Written { failed, has_failed, ended_abandoned } = written;
                has_ended_abandoned |= ended_abandoned;
                tracker.retry(&failed);
                if has_failed {
                    write_from = Instant::now() + RETRY_AFTER;
                }
            }
        }
        if writing.is_empty() && Instant::now() >= write_from {
            let report = reports.borrow().clone();
            let due = tracker.take_due(report.time);
            let first_pass = (!has_ended_abandoned && report.shows_everything()).then_some(report);
            if !due.is_empty() || first_pass.is_some() {
                let archive = archive.clone();
                writing.spawn_blocking(move || write(&archive, due, first_pass));
            }
        }
    }
}

#[derive(Default)]
struct Written {
    /// The ids of the incidents that are not on disk.
    failed: Vec<String>,
    has_failed: bool,
    ended_abandoned: bool,
}

fn write(archive: &Archive, due: Vec<Incident>, first_pass: Option<Arc<Report>>) -> Written {
    let (mut written, mut failure) = (Written::default(), None);
    for incident in due {
        if let Err(error) = archive.save(&incident) {
            written.failed.push(incident.id);
            failure = Some(error);
        }
    }
    match first_pass.map(|report| archive.end_abandoned(&report)) {
        Some(Ok(())) => written.ended_abandoned = true,
        Some(Err(error)) => failure = Some(error),
        None => {}
    }
    if let Some(error) = failure {
        tracing::warn!("incidents are kept in memory until they can be written: {error:#}");
        written.has_failed = true;
    }
    written
}
