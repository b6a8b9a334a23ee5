//! `plegwatch generate`: the manual and completions, made from the command line's own definition.

use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Output};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Print the man page
    Man {
        /// Write a page for each command into this directory instead
        directory: Option<PathBuf>,
    },
    /// Print completions for a shell
    Completions { shell: Shell },
}

pub async fn run(arguments: Arguments, _config: Config, _output: Output) -> anyhow::Result<u8> {
    let mut text = Vec::new();
    match arguments.what {
        What::Man { directory: None } => clap_mangen::Man::new(Cli::command()).render(&mut text)?,
        What::Man { directory: Some(directory) } => std::fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
            .with_context(|| format!("cannot write to {}", directory.display()))?,
        What::Completions { shell } => clap_complete::generate(shell, &mut Cli::command(), "plegwatch", &mut text),
    }
    super::print(&String::from_utf8(text)?)?;
    Ok(0)
}
