//! `plegwatch incidents`.

use anyhow::ensure;
use jiff::Timestamp;

use super::{Output, note, print, print_json};
use crate::config::Config;
use crate::incidents::{Archive, dump_goroutines, view};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the stored incidents, newest first (the default)
    List,
    /// Show one incident
    Show {
        /// Its id, a part of it such as the container's id, or `latest`
        #[arg(default_value = "latest")]
        id: String,
        /// Print Markdown, for a bug report
        #[arg(long, conflicts_with = "html")]
        markdown: bool,
        /// Print a self-contained page with charts
        #[arg(long)]
        html: bool,
    },
    /// Add goroutine dumps of the daemon and the shim to an open incident; each pauses for a moment
    Dump {
        /// Its id, a part of it such as the container's id, or `latest`
        id: String,
    },
}

pub async fn run(arguments: Arguments, config: Config, output: Output) -> anyhow::Result<u8> {
    let archive = Archive::new(&config.state_dir, &config.incidents);
    match arguments.action.unwrap_or(Action::List) {
        Action::List => list(&archive, output)?,
        Action::Show { id, markdown, html } => {
            let incident = archive.find(&id)?;
            let document = view::show(&incident, Timestamp::now());
            match output {
                _ if markdown => print(&document.markdown())?,
                _ if html => print(&document.html())?,
                Output::Json => print_json(&incident)?,
                _ => print(&document.terminal())?,
            }
        }
        Action::Dump { id } => dump(&archive, &id, output)?,
    }
    Ok(0)
}

fn list(archive: &Archive, output: Output) -> anyhow::Result<()> {
    let skip = |error| note(&format!("skipped {error:#}"));
    let mut incidents = archive.list()?.filter_map(|incident| incident.map_err(skip).ok()).peekable();
    match output {
        Output::Json => {
            // A record a line, so that only one is in memory.
            print("[")?;
            while let Some(incident) = incidents.next() {
                let end = if incidents.peek().is_some() { "," } else { "\n" };
                print(&format!("\n{}{end}", serde_json::to_string(&incident)?))?;
            }
            print("]\n")?
        }
        _ if incidents.peek().is_none() => print(&format!("No incidents in {}.\n", archive.directory.display()))?,
        _ => print(&view::list(incidents, Timestamp::now()).terminal())?,
    }
    Ok(())
}

fn dump(archive: &Archive, id: &str, output: Output) -> anyhow::Result<()> {
    let mut incident = archive.find(id)?;
    let is_open = view::state(&incident, Timestamp::now()) == "open";
    ensure!(is_open, "{} is not open, so a dump would not show its fault", incident.id);
    let outcomes = dump_goroutines(&incident.finding.chain);
    ensure!(!outcomes.is_empty(), "the wait chain of {} has no daemon and no shim", incident.id);
    let messages: Vec<String> = outcomes.iter().map(|outcome| printable(&outcome.message)).collect();
    outcomes.into_iter().for_each(|outcome| outcome.add_to(&mut incident));
    archive.save(&incident)?;
    match output {
        Output::Json => print_json(&messages),
        _ => Ok(print(&(messages.join("\n") + "\n"))?),
    }
}
