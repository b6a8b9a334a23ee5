//! `plegwatch fleet`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;

use super::{Output, note, print, print_json};
use crate::config::Config;
use crate::fleet::configmaps::{self, Stored};
use crate::fleet::rows::{self, Row};
use crate::fleet::{self, Analysis, Ledger, Pool, view};
use crate::versions::Catalogue;
use crate::{cluster, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Read JSON Lines files instead of the cluster, and pool them; - is standard input
    #[arg(long, value_name = "FILE", num_args = 1.., group = "source")]
    from: Vec<PathBuf>,
    /// Read this host's own summary, which is the default without a kubeconfig
    #[arg(long, group = "source")]
    local: bool,
    /// The namespace of the agents [default: plegwatch]
    #[arg(short, long, group = "source", value_parser = fleet::parse_namespace)]
    namespace: Option<String>,
    /// Read the summaries of every namespace
    #[arg(short = 'A', long, group = "source")]
    all_namespaces: bool,
    /// Count every finding as a stall, also those that never blocked PLEG
    #[arg(long, conflicts_with = "export")]
    all_findings: bool,
    /// Write a self-contained page with charts [default: to standard output]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", group = "task")]
    html: Option<PathBuf>,
    /// Write the data as JSON Lines, for --from [default: to standard output]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", group = "task")]
    export: Option<PathBuf>,
    /// Export each node as NAME/node, to keep it apart from a node of the same name in another cluster
    #[arg(long, value_name = "NAME", requires = "export")]
    cluster: Option<String>,
    /// Remove the summaries that no agent has renewed for a week
    #[arg(long, group = "task", conflicts_with_all = ["from", "local", "all_findings"])]
    prune: bool,
}

pub async fn run(arguments: Arguments, config: Config, output: Output) -> anyhow::Result<u8> {
    if arguments.prune {
        return prune(&arguments, &config, output).await.map(|()| 0);
    }
    let mut rows = read(&arguments, &config).await?.into_rows();
    if let Some(path) = &arguments.export {
        if let Some(cluster) = &arguments.cluster {
            rows.iter_mut().for_each(|row| row.node = format!("{cluster}/{}", row.node));
        }
        return deliver(path, &rows::write(&rows)?).map(|()| 0);
    }
    if arguments.all_findings {
        rows.iter_mut().for_each(Row::count_every_finding);
    }
    let analysis = Analysis::new(&rows, &Catalogue::load(&config.advisories)?, Timestamp::now());
    match (&arguments.html, output) {
        (Some(path), _) => deliver(path, &view::show(&analysis).html())?,
        (None, Output::Json) => print_json(&analysis)?,
        (None, _) => print(&view::show(&analysis).terminal())?,
    }
    Ok(0)
}

async fn read(arguments: &Arguments, config: &Config) -> anyhow::Result<Pool> {
    if !arguments.from.is_empty() {
        return read_files(&arguments.from);
    }
    let (mut pool, local) = (Pool::default(), || Ledger::load(&config.state_dir));
    if arguments.local {
        pool.extend(local()?.summary.rows());
        return Ok(pool);
    }
    let wants_cluster = config.kubeconfig.is_some() || arguments.namespace.is_some() || arguments.all_namespaces;
    match cluster::user_client(config.kubeconfig.as_deref()).await {
        Err(_) if !wants_cluster && Ledger::path(&config.state_dir).exists() => {
            note("there is no usable kubeconfig, so this is only this host's own summary");
            pool.extend(local()?.summary.rows());
        }
        client => _ = list(&client?, arguments, config, |stored| pool.extend(stored.summary.rows())).await?,
    }
    Ok(pool)
}

fn read_files(paths: &[PathBuf]) -> anyhow::Result<Pool> {
    let (mut pool, mut starts) = (Pool::default(), Vec::new());
    for path in paths {
        starts.push(pool.row_count());
        rows::read(if path == "-" { Path::new("/dev/stdin") } else { path }, &mut pool)?;
        if starts.last() == Some(&pool.row_count()) {
            note(&format!("{} is empty", path.display()));
        }
    }
    if let Some(node) = pool.namesake(&starts) {
        note(&format!("{node} is in two files and counts as one node; if it is two, export with --cluster"));
    }
    Ok(pool)
}

/// Visits the summaries that can be read, and returns their number.
async fn list(
    client: &kube::Client,
    arguments: &Arguments,
    config: &Config,
    mut visit: impl FnMut(Stored),
) -> anyhow::Result<usize> {
    let namespace = cluster::own_namespace(arguments.namespace.as_deref().or(config.fleet.namespace.as_deref()));
    let mut readable = 0;
    let sort = |stored| match stored {
        Ok(stored) => {
            readable += 1;
            visit(stored);
        }
        Err(error) => note(&format!("skipped {error:#}")),
    };
    configmaps::list(client, (!arguments.all_namespaces).then_some(&namespace), sort).await?;
    if readable == 0 && !arguments.all_namespaces {
        note(&format!("namespace {namespace} has no summaries; if the agents run in another, use -n or -A"));
    }
    Ok(readable)
}

async fn prune(arguments: &Arguments, config: &Config, output: Output) -> anyhow::Result<()> {
    let client = cluster::user_client(config.kubeconfig.as_deref()).await?;
    let (mut expired, mut removed) = (Vec::new(), Vec::new());
    let all = list(&client, arguments, config, |stored| expired.extend(stored.if_expired(Timestamp::now()))).await?;
    for place in expired {
        if place.remove(&client).await? {
            removed.push(place.node);
        }
    }
    let kept = all - removed.len();
    match output {
        Output::Json => print_json(&serde_json::json!({"removed": removed, "kept": kept})),
        _ => {
            Ok(print(&format!("Removed the summaries of {}, and kept {kept}.\n", text::count(removed.len(), "node")))?)
        }
    }
}

fn deliver(path: &Path, content: &str) -> anyhow::Result<()> {
    let written = if path == "-" { print(content) } else { std::fs::write(path, content) };
    written.with_context(|| format!("cannot write {}", path.display()))
}
