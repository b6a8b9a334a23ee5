//! `plegwatch status`: asks the running agent.

use std::time::Duration;

use console::Term;

use super::{Output, print, print_report};
use crate::agent;
use crate::config::Config;
use crate::report::{Obstacle, Report, SCHEMA, terminal};

/// The agent answers from memory.
pub const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep showing the report until interrupted
    #[arg(short, long)]
    watch: bool,
}

pub async fn run(arguments: Arguments, config: Config, output: Output) -> anyhow::Result<u8> {
    if !arguments.watch {
        return print_report(&ask(&config).await, output);
    }
    let mut code = 2;
    tokio::select! {
        result = watch(&config, output, &mut code) => result?,
        result = super::terminated() => result?,
    }
    Ok(code)
}

async fn ask(config: &Config) -> Report {
    agent::ask(config, PATIENCE).await.unwrap_or_else(|error| Report {
        schema: SCHEMA,
        time: jiff::Timestamp::now(),
        error: Some(Obstacle {
            cause: format!("{error:#}"),
            remedy: "start it with `plegwatch run`, name its address with --listen, or use `plegwatch check`"
                .to_owned(),
        }),
        ..Report::default()
    })
}

/// Redraws a terminal each second. Into a pipe it prints only when the verdict changes, JSON as one line.
async fn watch(config: &Config, output: Output, code: &mut u8) -> anyhow::Result<()> {
    let (screen, mut shown) = (Term::stdout(), None);
    loop {
        let report = ask(config).await;
        *code = report.status.exit_code();
        let verdict = Some((report.status, report.findings.iter().map(terminal::brief).collect::<Vec<_>>()));
        if output == Output::Text && screen.is_term() {
            screen.clear_screen()?;
            print(&format!(
                "{}\n{}; Ctrl-C ends the view\n",
                terminal::render(&report),
                report.time.strftime("%T UTC")
            ))?;
        } else if verdict != shown && output == Output::Json {
            print(&(serde_json::to_string(&report)? + "\n"))?;
        } else if verdict != shown {
            print_report(&report, output)?;
        }
        shown = verdict;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
