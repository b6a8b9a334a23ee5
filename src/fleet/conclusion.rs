//! The one sentence that a reader takes away, and the experiment that would settle a doubt.

use serde::Serialize;

use super::statistics::Estimate;
use super::study::{Group, Study};
use super::suspects::{FEWEST_AFFECTED, Search, Suspect};
use crate::text::count;

/// With fewer affected nodes, even a tenfold effect on a quarter of the fleet is often missed, so finding no suspect
/// says little.
const AFFECTED_TO_ACQUIT: usize = 15;
/// A pool that should see this many stalls, and sees none, is innocent with odds of over a hundred to one.
const STALLS_TO_SETTLE: f64 = 5.0;
pub const HOURS_A_WEEK: f64 = 168.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Suspect,
    Inseparable,
    NoSuspect,
    NoStalls,
    NotEnoughData,
}

pub fn conclude(study: &Study, search: &Search) -> (Verdict, String) {
    let totals = study.totals(&study.everyone());
    let (affected, nodes) = (totals.nodes_affected, count(totals.nodes, "node"));
    let not_enough = |why: String| (Verdict::NotEnoughData, format!("Not enough data: {why}."));
    match search.suspects.first() {
        Some(first) => accusation(study, first, &search.suspects),
        None if totals.nodes == 0 => not_enough("no node has reported".to_owned()),
        None if affected == 0 => {
            (Verdict::NoStalls, format!("No stalls on {nodes} in {:.1} node-hours.", totals.hours))
        }
        None if affected < FEWEST_AFFECTED => {
            not_enough(format!("only {affected} of {nodes} stalled, which may be the machine's own fault"))
        }
        None if search.comparisons == 0 => not_enough(format!(
            "{affected} of {nodes} stalled, but no {FEWEST_AFFECTED} nodes differ from the rest in version or density"
        )),
        None if affected < AFFECTED_TO_ACQUIT => {
            not_enough(format!("{affected} of {nodes} stalled, too few for any version or density to stand out"))
        }
        None => {
            let tests = count(search.comparisons, "comparison");
            (
                Verdict::NoSuspect,
                format!("{affected} of {nodes} stalled, and in {tests} no version or density stands out."),
            )
        }
    }
}

fn accusation(study: &Study, first: &Suspect, all: &[Suspect]) -> (Verdict, String) {
    let (name, totals) = (first.group.level.name(), study.totals(&first.group.members));
    let Estimate { value, low, high } = first.split.estimate();
    let how_much = if high.is_finite() {
        format!("{} times the rate of the rest (95% interval {} to {})", figure(value), figure(low), figure(high))
    } else {
        format!("no less than {} times the rate of the rest", figure(low))
    };
    let facts = format!("{} of {} such nodes stalled, at {how_much}", totals.nodes_affected, totals.nodes);
    let rivals: Vec<String> = first.rivals.iter().map(|rival| rival.level.name()).collect();
    let others: Vec<String> =
        all[1..].iter().map(|other| other.group.level.name()).filter(|name| !rivals.contains(name)).collect();
    let also = if others.is_empty() { String::new() } else { format!("; they also follow {}", others.join(" and ")) };
    match settling_pool(study, first) {
        None => (Verdict::Suspect, format!("Stalls follow {name}: {facts}{also}.")),
        Some(pool) => {
            let doubt = format!("but it cannot be separated from {}", rivals.join(" or "));
            (Verdict::Inseparable, format!("Stalls follow {name}: {facts}{also}, {doubt}; {pool} would settle it."))
        }
    }
}

/// Nodes with the suspect and none of its rivals. If they stall too, it is guilty.
pub fn settling_pool(study: &Study, suspect: &Suspect) -> Option<String> {
    let instead: Vec<String> = suspect.rivals.iter().map(|rival| alternative(study, rival)).collect();
    let members = &suspect.group.members;
    let weekly = HOURS_A_WEEK * study.sum(members, |unit| unit.event) / study.sum(members, |unit| unit.hours_at_risk);
    let nodes = (STALLS_TO_SETTLE / weekly).max(STALLS_TO_SETTLE).ceil();
    let name = suspect.group.level.name();
    (!instead.is_empty())
        .then(|| format!("a pool of {nodes} nodes running {name} with {} for a week", instead.join(" and ")))
}

/// The commonest other value of the rival's factor.
fn alternative(study: &Study, rival: &Group) -> String {
    if rival.level.is_density() {
        return format!("fewer than {} pods", rival.level.value.trim_end_matches('+'));
    }
    let others = study
        .versions
        .iter()
        .filter(|other| other.level.factor == rival.level.factor && other.level.value != rival.level.value);
    others
        .max_by_key(|other| other.members.len())
        .map_or_else(|| format!("no {}", rival.level.factor), |other| other.level.name())
}

/// Two significant digits, which is all that such estimates have.
pub fn figure(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        f64::INFINITY => "∞".to_owned(),
        _ => format!("{value:.*}", (1.0 - value.log10().floor()).clamp(0.0, 6.0) as usize),
    }
}
