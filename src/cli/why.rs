//! `plegwatch why`.

use super::{Output, print, print_json};
use crate::cluster;
use crate::config::Config;
use crate::why::{self, Answer, Inquiry, Target};

#[derive(clap::Args)]
#[command(after_help = "Exits 0 if it is healthy, 1 if a cause was found, and 2 if it could not tell.")]
pub struct Arguments {
    /// A pod, node, deployment, statefulset, daemonset or job [default: every stuck pod, grouped by cause]
    #[arg(value_name = "KIND/NAME")]
    target: Option<String>,
    /// kubectl also takes the kind and the name as two words.
    #[arg(hide = true)]
    name: Option<String>,
    /// [default: the context's; with no KIND/NAME, all]
    #[arg(short, long, value_parser = why::valid_name)]
    namespace: Option<String>,
    /// The default when listing; accepted because kubectl has it.
    #[arg(short = 'A', long, hide = true, conflicts_with_all = ["namespace", "target"])]
    all_namespaces: bool,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

pub async fn run(arguments: Arguments, config: Config, output: Output) -> anyhow::Result<u8> {
    let target = arguments.target.as_ref().map(|first| Target::parse(first, arguments.name.as_deref())).transpose()?;
    let answer = match (ask_cluster(&arguments, target.as_ref(), &config).await, &target) {
        (Err(error), Some(target)) => {
            let namespace = arguments.namespace.as_deref();
            why::without_cluster(&config, target, namespace, &error.to_string()).await.ok_or(error)?
        }
        (answer, _) => answer?,
    };
    match output {
        Output::Json => print_json(&answer)?,
        _ => print(&answer.text())?,
    }
    Ok(answer.exit_code())
}

async fn ask_cluster(arguments: &Arguments, target: Option<&Target>, config: &Config) -> anyhow::Result<Answer> {
    let client = cluster::context_client(config.kubeconfig.as_deref(), arguments.context.clone()).await?;
    let (inquiry, namespace) = (Inquiry::new(client, config.clone()), arguments.namespace.as_deref());
    match target {
        Some(target) => inquiry.about(target, namespace).await,
        None => inquiry.overview(namespace).await,
    }
}
