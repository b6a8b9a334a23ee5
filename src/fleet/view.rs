//! The analysis for people.

use std::cmp::Reverse;

use super::analysis::{AdvisedNodes, Analysis, Comparison, StalledNode, Standing, Suspect};
use super::chart;
use super::conclusion::figure;
use super::statistics::Estimate;
use crate::document::{Block, Document, moment};
use crate::report::terminal;
use crate::text::count;

/// What fits on a screen. The JSON has everything.
const VERSIONS_SHOWN: usize = 12;
const STALLED_SHOWN: usize = 20;
const NODES_NAMED: usize = 5;

const HEAD: &[&str] = &["", "Nodes", "Hours", "Affected", "Stalls", "Rate", "Against the rest (95%)", ""];
const KEY: &str = "Rate is stalls a node-week. Each node counts until its first stall, so one sick node weighs no more than any other.";

pub fn show(analysis: &Analysis) -> Document {
    let totals = &analysis.totals;
    let (nodes, stalls) = (count(totals.nodes, "node"), count(totals.stalls as usize, "stall"));
    let title = format!("Fleet: {nodes}, {} node-hours, {stalls}", hours(totals.hours));
    let mut document = Document { title, blocks: vec![Block::Lead(analysis.conclusion.clone())] };
    document.section("Stalled now", stalled(&analysis.stalled_now));
    let suspects = analysis.suspects.iter().map(suspect).collect();
    document.section(
        "Suspects",
        [Block::Table(&["", "Affected", "Times the rate (95%)", "Adjusted p", "Doubt"], suspects)],
    );
    document.section("Versions with a known hang", [Block::List(analysis.advisories.iter().map(advised).collect())]);

    let (bands, versions): (Vec<_>, Vec<_>) = analysis.groups.iter().partition(|group| group.level.is_density());
    let shown: Vec<_> =
        versions.chunk_by(|left, right| left.level.factor == right.level.factor).flat_map(foremost).collect();
    let left_out = more(versions.len(), shown.len(), "version");
    document.section("By version", [Block::Figure(chart::versions(&shown)), table(&shown), left_out]);
    let key = Block::Paragraph(if bands.is_empty() { String::new() } else { KEY.to_owned() });
    document.section("By density", [Block::Figure(chart::density(&bands)), table(&bands), key]);

    let mut causes: Vec<_> =
        analysis.stalls_by_cause.iter().map(|(cause, number)| (cause.clone(), number.to_string())).collect();
    if analysis.other_findings > 0 {
        causes.push((
            "not counted".to_owned(),
            format!("{} that never blocked PLEG; see --all-findings", analysis.other_findings),
        ));
    }
    document.section("By cause", [Block::Facts(causes)]);
    document
}

fn stalled(nodes: &[StalledNode]) -> [Block; 2] {
    let row = |StalledNode { node, stall, last_seen }: &StalledNode| {
        vec![node.clone(), stall.cause.clone(), stall.culprit.clone(), moment(stall.since), moment(*last_seen)]
    };
    let rows = nodes.iter().take(STALLED_SHOWN).map(row).collect();
    [
        Block::Table(&["Node", "Cause", "Culprit", "Since", "Last report"], rows),
        more(nodes.len(), STALLED_SHOWN, "node"),
    ]
}

fn more(all: usize, shown: usize, noun: &str) -> Block {
    let note = (all > shown).then(|| format!("{} not shown; -o json has all.", count(all - shown, noun)));
    Block::Paragraph(note.unwrap_or_default())
}

fn suspect(Suspect { level, totals, ratio, p_value, inseparable_from, .. }: &Suspect) -> Vec<String> {
    let rivals: Vec<_> = inseparable_from.iter().map(|rival| format!("or {}", rival.name())).collect();
    let p_value = if *p_value < 1e-9 { "<1e-9".to_owned() } else { format!("{p_value:.0e}") };
    let affected = format!("{} of {}", totals.nodes_affected, totals.nodes);
    vec![level.name(), affected, interval(ratio), p_value, rivals.join(", ")]
}

fn advised(AdvisedNodes { advisory, nodes }: &AdvisedNodes) -> String {
    let named = nodes[..nodes.len().min(NODES_NAMED)].join(", ") + if nodes.len() > NODES_NAMED { ", …" } else { "" };
    format!("On {} ({named}): {}", count(nodes.len(), "node"), terminal::advisory_words(advisory))
}

/// Of one component's versions, those that stand out and then the commonest, in their own order.
fn foremost<'a>(versions: &[&'a Comparison]) -> Vec<&'a Comparison> {
    let mut indexes: Vec<usize> = (0..versions.len()).collect();
    indexes.sort_by_key(|&index| (versions[index].standing.is_none(), Reverse(versions[index].totals.nodes)));
    indexes.truncate(VERSIONS_SHOWN);
    indexes.sort();
    indexes.into_iter().map(|index| versions[index]).collect()
}

fn table(groups: &[&Comparison]) -> Block {
    let row = |Comparison { level, totals, rate, ratio, standing }: &Comparison| {
        let standing = standing.map_or("", |standing| match standing {
            Standing::Suspect => "suspect",
            Standing::Rival => "may be the cause instead",
            Standing::Bystander => "travels with a suspect",
        });
        vec![
            level.name(),
            totals.nodes.to_string(),
            hours(totals.hours),
            totals.nodes_affected.to_string(),
            totals.stalls.to_string(),
            figure(rate.value),
            ratio.as_ref().map_or("-".to_owned(), interval),
            standing.to_owned(),
        ]
    };
    Block::Table(HEAD, groups.iter().copied().map(row).collect())
}

fn interval(estimate: &Estimate) -> String {
    format!("{} ({} to {})", figure(estimate.value), figure(estimate.low), figure(estimate.high))
}

fn hours(hours: f64) -> String {
    format!("{hours:.*}", usize::from(hours < 10.0))
}
