//! `plegwatch check`: the agent's pipeline, run once.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::{Output, print_report, status};
use crate::agent::{self, Pipeline};
use crate::config::Config;
use crate::config::value::Period;
use crate::detect::Assessment;
use crate::report::terminal;

/// node-problem-detector kills a plugin after five seconds.
const NPD_TIME: Duration = Duration::from_millis(3500);
const NAMING_TIME: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(skip)] // `repair` flattens these into a struct of the same name.
pub struct Arguments {
    /// The longest wait for suspects to be confirmed or cleared
    #[arg(long, default_value = "75s", value_parser = Period::parse_flag, value_name = "DURATION")]
    timeout: Period,
}

pub async fn run(arguments: Arguments, config: Config, output: Output) -> anyhow::Result<u8> {
    let (timeout, start) = (arguments.timeout.get(), Instant::now());
    if output == Output::Npd {
        // Each pass of its own would leave one more call parked on a hung container.
        let report = match agent::ask(&config, status::PATIENCE / 2).await {
            Ok(report) => report,
            Err(_) => agent::check(&config, timeout.min(NPD_TIME.saturating_sub(start.elapsed()))).await?,
        };
        return print_report(&report, output);
    }
    let assessment = first_pass(&mut Pipeline::start(&config, Arc::default())?, &arguments, output).await;
    print_report(&assessment.report, output)
}

/// Names each suspect as soon as it is seen.
pub async fn first_pass(pipeline: &mut Pipeline, arguments: &Arguments, output: Output) -> Arc<Assessment> {
    let (timeout, start) = (arguments.timeout.get(), Instant::now());
    // It draws on standard error, and only if that is a terminal.
    let spinner = ProgressBar::new_spinner();
    let mut announced = HashSet::new();
    let assessment = pipeline.first_pass(timeout, |report| {
        for suspect in report.findings.iter().chain(&report.suspects).filter(|_| output == Output::Text) {
            // The list that names the pod is a moment behind the scan.
            let is_named = suspect.pod.is_some() || start.elapsed() >= NAMING_TIME;
            if is_named && announced.insert(suspect.container.as_ref().map(|container| container.id.clone())) {
                spinner.suspend(|| super::note(&format!("Suspect: {}", terminal::brief(suspect))));
            }
        }
        spinner.set_message(if report.suspects.is_empty() { "probing" } else { "confirming" });
    });
    let assessment = assessment.await;
    spinner.finish_and_clear();
    assessment
}
