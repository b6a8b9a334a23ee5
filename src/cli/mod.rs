//! The command line. Each command has a file of its own.

mod check;
mod config;
mod demo;
mod fleet;
mod generate;
mod incidents;
mod repair;
mod run;
mod status;
mod uninstall;
mod why;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};

use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, DEFAULT_PATH};
use crate::host::programs;
use crate::report::{Report, npd, terminal};
use crate::sim::actors;

/// Names the hung container that stalls kubelet's PLEG, shows why, and can free it.
#[derive(Parser)]
#[command(name = "plegwatch", version)]
pub struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Probe every container once, and name what hangs. Exit 0: nothing; 1: a finding; 2: could not tell
    Check(check::Arguments),
    /// Run the agent
    Run(run::Arguments),
    /// Ask the running agent. Exits as check does
    Status(status::Arguments),
    /// Watch the agent find a deadlock on a simulated node. Needs no root
    Demo,
    /// Validate or print the configuration
    #[command(subcommand)]
    Config(config::Arguments),
    /// Show the smallest step that would free what is stuck, ask, take it and verify it
    Repair(repair::Arguments),
    /// List and show stored incidents
    Incidents(incidents::Arguments),
    /// Say why a pod or node is stuck, and whether the runtime is at fault
    Why(why::Arguments),
    /// Relate stalls to versions and density across nodes
    Fleet(fleet::Arguments),
    /// Remove plegwatch's conditions from nodes
    Uninstall(uninstall::Arguments),
    /// Print the man page or shell completions
    Generate(generate::Arguments),
}

/// A flag beats a variable, which beats the file.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Options {
    /// Output format
    #[arg(short, long, global = true, env = "PLEGWATCH_OUTPUT", default_value = "text")]
    output: Output,
    /// Configuration file [default: /etc/plegwatch/config.yaml, if it exists]
    #[arg(long, global = true, env = "PLEGWATCH_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The runtime's socket [default: the one that kubelet uses]
    #[arg(long, global = true, env = "PLEGWATCH_ENDPOINT", value_name = "SOCKET")]
    endpoint: Option<String>,
    /// Credentials for Kubernetes
    #[arg(long, global = true, env = "PLEGWATCH_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// This node's name in Kubernetes [default: the host's name]
    #[arg(long, global = true, env = "PLEGWATCH_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// Where incidents and the repair ledger are kept [default: /var/lib/plegwatch]
    #[arg(long, global = true, env = "PLEGWATCH_STATE_DIR", value_name = "DIRECTORY")]
    state_dir: Option<PathBuf>,
    /// Where the agent listens [default: 127.0.0.1:20280]
    #[arg(long, global = true, env = "PLEGWATCH_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    Text,
    Json,
    /// For node-problem-detector; `check` and `status` only
    Npd,
}

impl Options {
    fn config(&self) -> anyhow::Result<Config> {
        let default = Path::new(DEFAULT_PATH);
        let file = self.config.as_deref().or_else(|| default.exists().then_some(default));
        let config = file.map(Config::load).transpose()?.unwrap_or_default();
        Ok(Config {
            endpoint: self.endpoint.clone().or(config.endpoint),
            kubeconfig: self.kubeconfig.clone().or(config.kubeconfig),
            node_name: self.node_name.clone().or(config.node_name),
            state_dir: self.state_dir.clone().unwrap_or(config.state_dir),
            listen: self.listen.unwrap_or(config.listen),
            ..config
        })
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let result = match (actors::part(), arguments.as_slice()) {
        (Some(part), _) => actors::play(part).map(|()| 0),
        (_, [own, root, path, name]) if own == programs::CHROOT_NAME => {
            Err(programs::enter_and_ask(root, path, name).into())
        }
        _ => execute(Cli::parse()),
    };
    match result {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            note(&format!("plegwatch: {error:#}"));
            ExitCode::from(2)
        }
    }
}

fn execute(Cli { options, command }: Cli) -> anyhow::Result<u8> {
    let (config, output) = (options.config()?, options.output);
    let speaks_npd = matches!(command, Command::Check(_) | Command::Status(_));
    anyhow::ensure!(output != Output::Npd || speaks_npd, "only check and status have --output npd");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(async {
        match command {
            Command::Check(arguments) => check::run(arguments, config, output).await,
            Command::Run(arguments) => run::run(arguments, config, output).await,
            Command::Status(arguments) => status::run(arguments, config, output).await,
            Command::Repair(arguments) => repair::run(arguments, config, output).await,
            Command::Demo => demo::run(output).await,
            Command::Config(arguments) => config::run(&arguments, &config, output),
            Command::Incidents(arguments) => incidents::run(arguments, config, output).await,
            Command::Why(arguments) => why::run(arguments, config, output).await,
            Command::Fleet(arguments) => fleet::run(arguments, config, output).await,
            Command::Uninstall(arguments) => uninstall::run(arguments, config, output).await,
            Command::Generate(arguments) => generate::run(arguments, config, output).await,
        }
    });
    // Dropping the runtime would wait for a write that a sick disk never finishes.
    runtime.shutdown_background();
    code
}

/// Prints to standard output. A reader that has gone, such as `head`, is no error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(print(&(serde_json::to_string_pretty(value)? + "\n"))?)
}

/// Returns the exit code.
fn print_report(report: &Report, output: Output) -> anyhow::Result<u8> {
    match output {
        Output::Text => print(&terminal::render(report))?,
        Output::Json => print_json(report)?,
        Output::Npd => print(&(npd::line(report) + "\n"))?,
    }
    Ok(report.status.exit_code())
}

/// A line on standard error.
fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", crate::text::printable(line));
}

/// Listens from now on, and ends at SIGTERM or SIGINT.
fn terminated() -> impl Future<Output = io::Result<()>> {
    let signals = (signal(SignalKind::terminate()), signal(SignalKind::interrupt()));
    async {
        let (mut terminate, mut interrupt) = (signals.0?, signals.1?);
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    }
}
