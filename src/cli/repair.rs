//! `plegwatch repair`: shows the plan and its cost, asks, acts and verifies.

use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::{Output, check, note, print, print_json, print_report};
use crate::agent::{News, Pipeline};
use crate::config::Config;
use crate::repair::{Note, Order, Outcome, Repairer, Step};
use crate::report::{Finding, Status, terminal};
use crate::{cluster, incidents, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Take this step instead of the smallest, if it is safe and the configuration allows it
    #[arg(long)]
    step: Option<Step>,
    /// Release what is left over: a shim that the runtime has forgotten, or a sandbox that was never finished
    #[arg(long, conflicts_with = "step")]
    release: bool,
    #[command(flatten)]
    pass: check::Arguments,
}

/// Exit 0: nothing is left stuck, or a dry run has a step for each finding. 1: something is. 2: could not tell.
pub async fn run(arguments: Arguments, config: Config, output: Output) -> anyhow::Result<u8> {
    let client = cluster::agent_client(config.kubeconfig.as_deref()).await?;
    let mut pipeline = Pipeline::start(&config, Arc::default())?;
    let report = check::first_pass(&mut pipeline, &arguments.pass, output).await.report.clone();
    if report.status == Status::Unknown {
        return print_report(&report, output);
    }
    let say = move |line: &str| {
        if output == Output::Text { drop(print(&(text::printable(line) + "\n"))) } else { note(line) }
    };
    let (config, told) = (Arc::new(config), Arc::new(Mutex::new(Vec::new())));
    let log = told.clone();
    let tell = move |note: Note| {
        say(&row(note.outcome.names().1, &note.message));
        log.lock().into_iter().for_each(|mut log| log.push((note.news(), note.step)));
    };
    let mut repairer = Repairer::new(config.clone(), client.clone(), pipeline.assessments.clone(), Arc::new(tell));
    if report.findings.is_empty() {
        say("Nothing is stuck, so there is nothing to repair.");
    }
    let mut is_done = true;
    if report.status == Status::Healthy && repairer.is_handed_over().await? {
        say(&row("plan", "undo the cordon, taint or reboot request that plegwatch left"));
        if !arguments.dry_run && agrees(&arguments, say).await {
            repairer.undo_hand_over().await?;
        }
    }
    for finding in &report.findings {
        say(&terminal::brief(finding));
        is_done &= attend(&mut repairer, finding, &arguments, say).await;
    }

    let told: Vec<(News, Option<Step>)> = told.lock().map(|told| told.clone()).unwrap_or_default();
    for finding in report.findings.iter().filter(|_| !arguments.dry_run) {
        let notes: Vec<News> = told
            .iter()
            .map(|(news, _)| news.clone())
            .filter(|news| news.finding.as_ref() == Some(&finding.id))
            .collect();
        if let Err(error) =
            incidents::save_evidence(&config.state_dir, &config.incidents, &repairer.current().report, finding, &notes)
        {
            note(&format!("plegwatch: the incident cannot be saved: {error:#}"));
        }
    }
    if let Some(client) = client.filter(|_| !arguments.dry_run)
        && let Err(error) = cluster::deliver_now(&client, &config.node_name(), told.iter().map(|(news, _)| news)).await
    {
        note(&format!("plegwatch: the events cannot be sent: {}", cluster::describe(error)));
    }
    if output == Output::Json {
        let step = |(news, step): &(News, Option<Step>)| json!({"finding": news.finding, "step": step, "reason": news.reason, "message": news.message});
        print_json(&json!({"findings": report.findings, "steps": told.iter().map(step).collect::<Vec<_>>()}))?;
    }
    Ok(u8::from(!is_done))
}

/// Climbs the ladder for one finding, asking before each step. Returns whether it ended well.
async fn attend(repairer: &mut Repairer, finding: &Finding, arguments: &Arguments, say: impl Fn(&str)) -> bool {
    let order = Order::Person(arguments.step.or(arguments.release.then_some(Step::Release)));
    loop {
        let proposal = repairer.propose(finding, order).await;
        for hold in &proposal.holds {
            repairer.tell(hold.step, hold.outcome, hold.message(), Some(finding));
        }
        let Some(action) = proposal.action else {
            return repairer.current().report.findings.iter().all(|current| current.id != finding.id);
        };
        if arguments.dry_run {
            repairer.tell(Some(action.step()), Outcome::DryRun, format!("would {}", action.with_cost()), Some(finding));
            return true;
        }
        say(&row("plan", &action.to_string()));
        say(&row("cost", action.cost()));
        if !agrees(arguments, &say).await {
            return false;
        }
        match repairer.carry_out(finding, &action, order).await {
            // A node that was handed over is as stuck as before.
            Ok(Some(taken)) => return repairer.verify_pod(finding, taken).await && action.step() != Step::HandOver,
            Ok(None) => {}
            Err(hold) => {
                repairer.tell(hold.step, hold.outcome, hold.message(), Some(finding));
                return false;
            }
        }
    }
}

fn row(label: &str, text: &str) -> String {
    format!("  {label:<13} {text}")
}

/// Reads off the loop, so that the evidence stays fresh while the person thinks.
async fn agrees(arguments: &Arguments, say: impl Fn(&str)) -> bool {
    if arguments.yes {
        return true;
    }
    let _ = write!(std::io::stderr(), "  Go ahead? [y/N] ");
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.ok().flatten();
    let is_yes = answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()));
    if !is_yes {
        say("  Nothing was changed. --yes skips the question.");
    }
    is_yes
}
