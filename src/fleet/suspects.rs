//! Searches a study for the groups that stalls follow.
//!
//! Each round takes the group that explains most, then allows for it and looks again. A version that only travels with
//! the guilty one has nothing left to explain in the next round.

use super::statistics::Split;
use super::study::{Group, Study};

/// The chance that a fleet with no real effect gets a suspect, over all comparisons together (Bonferroni).
const FALSE_ALARMS: f64 = 0.01;
/// One or two nodes may just have bad hardware.
pub const FEWEST_AFFECTED: usize = 3;
/// In a huge fleet, small differences between pools' workloads are significant too.
const SMALLEST_RATIO: f64 = 1.5;
/// A rival is cleared when adding the suspect to it makes the data about 50 times likelier; this is the log of that.
const CLEAR_GAIN: f64 = 4.0;
/// Groups whose support differs by less have the same members, as far as the stalls can tell.
const TIE: f64 = 1e-6;
/// Each test of a rival reads the whole fleet, and a group this far down the ranking is none.
const RIVAL_LIMIT: usize = 40;
/// More causes than this at once are not credible, and each one halves the strata.
const ROUNDS: usize = 5;

pub struct Suspect<'a> {
    pub group: &'a Group,
    /// Allowing for the suspects before it.
    pub split: Split,
    /// Multiplied by the number of comparisons.
    pub p_value: f64,
    /// Other factors' groups that explain the same stalls about as well, best first.
    pub rivals: Vec<&'a Group>,
}

#[derive(Default)]
pub struct Search<'a> {
    /// Strongest first.
    pub suspects: Vec<Suspect<'a>>,
    /// Every group that stood out before anything was allowed for.
    pub conspicuous: Vec<&'a Group>,
    pub comparisons: usize,
}

pub fn search(study: &Study) -> Search<'_> {
    let varies = |group: &&Group| group.members.len() < study.units.len();
    let could_convict = |group: &&Group| study.totals(&group.members).nodes >= FEWEST_AFFECTED;
    let candidates: Vec<&Group> =
        study.versions.iter().chain(&study.thresholds).filter(varies).filter(could_convict).collect();
    let mut search = Search { comparisons: candidates.len(), ..Search::default() };
    let mut allowed_for = Vec::new();
    for round in 0..ROUNDS {
        let standing_out = stand_out(study, &candidates, &allowed_for);
        let Some(leader) = standing_out.first() else { break };
        if round == 0 {
            search.conspicuous = standing_out.iter().map(|found| found.group).collect();
        }
        // A second threshold only sharpens the shape of a density effect that is already named.
        let is_named =
            leader.group.level.is_density() && allowed_for.iter().any(|group: &&Group| group.level.is_density());
        if !is_named {
            search.suspects.extend(accuse(study, &standing_out, &allowed_for));
        }
        allowed_for.push(leader.group);
    }
    search
}

/// The candidates with more stalls than chance and `allowed_for` explain, best supported first.
fn stand_out<'a>(study: &Study, candidates: &[&'a Group], allowed_for: &[&Group]) -> Vec<Suspect<'a>> {
    let baseline = study.baseline(allowed_for);
    let test = |&group: &&'a Group| {
        let split = study.split(group, &baseline).filter(|split| split.ratio() >= SMALLEST_RATIO)?;
        let p_value = split.p_value() * candidates.len() as f64;
        let stands_out = p_value <= FALSE_ALARMS && study.totals(&group.members).nodes_affected >= FEWEST_AFFECTED;
        stands_out.then_some(Suspect { group, split, p_value, rivals: Vec::new() })
    };
    let mut found: Vec<_> = candidates.iter().filter_map(test).collect();
    found.sort_by(|left, right| right.split.support().total_cmp(&left.split.support()));
    found
}

/// The leader with its rivals. A rival that ties is accused too, since nothing but the alphabet put it second.
fn accuse<'a>(study: &Study, standing_out: &[Suspect<'a>], allowed_for: &[&Group]) -> Vec<Suspect<'a>> {
    let leader = &standing_out[0];
    let lead = |other: &Suspect| leader.split.support() - other.split.support();
    let fit = |groups: &[&Group]| study.baseline(&[allowed_for, groups].concat()).log_likelihood;
    let dispersion = study.baseline(allowed_for).dispersion;
    let mut field: Vec<&Suspect> = Vec::new();
    for other in standing_out.iter().take(RIVAL_LIMIT) {
        // A second cause leaves the leader its own stalls to explain. A rival leaves it next to none.
        let gain = || (fit(&[other.group, leader.group]) - fit(&[other.group])) / dispersion;
        if field.iter().all(|kept| kept.group.level.factor != other.group.level.factor) && gain() < CLEAR_GAIN {
            field.push(other);
        }
    }
    let with_rivals = |accused: &&Suspect<'a>| {
        let rivals =
            field.iter().map(|rival| rival.group).filter(|rival| rival.level.factor != accused.group.level.factor);
        Suspect { rivals: rivals.collect(), ..**accused }
    };
    field.iter().filter(|accused| lead(accused) < TIE).map(with_rivals).collect()
}
