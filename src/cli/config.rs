//! `plegwatch config`.

use super::{Output, print, print_json};
use crate::config::Config;
use crate::versions::Catalogue;

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Validate the configuration and the advisory files that it names
    Check,
    /// Print the effective configuration: defaults, file, variables and flags together
    Show,
}

pub fn run(arguments: &Arguments, config: &Config, output: Output) -> anyhow::Result<u8> {
    match (arguments, output) {
        (Arguments::Check, _) => {
            Catalogue::load(&config.advisories)?;
            print(if output == Output::Json { "{\"valid\": true}\n" } else { "The configuration is valid.\n" })?;
        }
        (Arguments::Show, Output::Json) => print_json(config)?,
        (Arguments::Show, _) => print(&serde_yaml::to_string(config)?)?,
    }
    Ok(0)
}
