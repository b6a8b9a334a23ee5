//! `plegwatch uninstall`: conditions outlive their writer, and a remediator would go on believing them.

use anyhow::{anyhow, ensure};
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;

use super::Output;
use crate::cluster::{self, timed};
use crate::config::Config;
use crate::text;

/// A Node can take 100 kB with its list of images.
const PAGE: u32 = 100;
/// Does 5,000 nodes in about a minute, without crowding out other clients.
const AT_ONCE: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Stop the agent first, or it writes its conditions again.")]
pub struct Arguments {
    /// Every node of the cluster, and not only this one or --node-name
    #[arg(long)]
    all: bool,
    /// Only show what would be removed
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Removal {
    node: String,
    conditions: Vec<String>,
    error: Option<String>,
}

pub async fn run(arguments: Arguments, config: Config, output: Output) -> anyhow::Result<u8> {
    let nodes = Api::<Node>::all(cluster::user_client(config.kubeconfig.as_deref()).await?);
    let unreadable = |error| anyhow!(cluster::describe(error));

    let mut removals = Vec::new();
    if arguments.all {
        let mut parameters = ListParams::default().limit(PAGE);
        loop {
            let page = timed(nodes.list(&parameters)).await.map_err(unreadable)?;
            let cleaned = stream::iter(page.items).map(|node| clean(&nodes, node, arguments.dry_run));
            removals.extend(cleaned.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten());
            let Some(token) = page.metadata.continue_.filter(|token| !token.is_empty()) else { break };
            parameters = parameters.continue_token(&token);
        }
    } else {
        let node = timed(nodes.get(&config.node_name())).await.map_err(unreadable)?;
        removals.extend(clean(&nodes, node, arguments.dry_run).await);
    }

    match output {
        Output::Json => super::print_json(&removals)?,
        _ if removals.is_empty() => super::print("No condition of plegwatch was found.\n")?,
        _ => super::print(&removals.iter().map(|removal| line(removal, arguments.dry_run)).collect::<String>())?,
    }
    let failures = removals.iter().filter(|removal| removal.error.is_some()).count();
    ensure!(failures == 0, "conditions remain on {}", text::count(failures, "node"));
    Ok(0)
}

/// None if there is nothing to remove.
async fn clean(nodes: &Api<Node>, node: Node, dry_run: bool) -> Option<Removal> {
    let conditions = Some(cluster::own_conditions(&node)).filter(|conditions| !conditions.is_empty())?;
    let error = match if dry_run { Ok(()) } else { cluster::remove_conditions(nodes, &node).await } {
        Err(kube::Error::Api(status)) if status.is_not_found() => None,
        result => result.err().map(cluster::describe),
    };
    Some(Removal { node: node.name_any(), conditions, error })
}

fn line(Removal { node, conditions, error }: &Removal, dry_run: bool) -> String {
    let conditions = conditions.join(", ");
    text::printable(&match error {
        Some(error) => format!("{node}: cannot remove {conditions}: {error}"),
        None if dry_run => format!("{node}: would remove {conditions}"),
        None => format!("{node}: removed {conditions}"),
    }) + "\n"
}
