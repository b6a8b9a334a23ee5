//! Seeded fleets with a known truth. `cargo test simulation -- --nocapture` prints how often each is found.

use std::sync::Arc;

use fastrand::Rng;

use super::conclusion::{Verdict, conclude};
use super::rows::Row;
use super::study::Study;
use super::suspects::{Search, search};

const NODES: usize = 200;
/// The first quarter of the nodes.
const EXPOSED: usize = 50;
const WEEK: f64 = 168.0;
/// Stalls a node-week.
const BASELINE: f64 = 0.1;
const BAD_RUNC: &str = "runc 1.0.0-rc93";
const BAD_KERNEL: &str = "kernel 5.4.0-70";

/// Innocent versions and densities, drawn independently. They make about twenty comparisons.
fn node(index: usize, random: &mut Rng) -> Row {
    let components: [(&str, &[&str]); 4] = [
        ("runc", &["1.0.0-rc92", "1.0.0-rc95", "1.1.5"]),
        ("containerd", &["1.4.3", "1.4.4", "1.5.2"]),
        ("kernel", &["4.15.0-140", "5.4.0-66", "5.8.0-48", "5.10.0-5"]),
        ("kubelet", &["1.19.9", "1.20.4", "1.20.5"]),
    ];
    let versions = components.map(|(name, all)| (name.to_owned(), all[random.usize(..all.len())].to_owned()));
    Row {
        node: index.to_string(),
        versions: Arc::new(versions.into()),
        pods: random.u32(5..160).into(),
        observed_hours: WEEK,
        ..Row::default()
    }
}

fn install(row: &mut Row, level: &str) {
    let (component, version) = level.split_once(' ').unwrap();
    Arc::make_mut(&mut row.versions).insert(component.to_owned(), version.to_owned());
}

/// Gives the exposed nodes the bad runc, and returns what it multiplies the rate by.
fn expose(index: usize, row: &mut Row) -> f64 {
    if index >= EXPOSED {
        return 1.0;
    }
    install(row, BAD_RUNC);
    10.0
}

fn poisson(mean: f64, random: &mut Rng) -> u32 {
    let arrivals = std::iter::repeat_with(|| -(1.0 - random.f64()).ln()).scan(0.0, |time, gap| {
        *time += gap;
        Some(*time)
    });
    arrivals.take_while(|time| *time < mean).count() as u32
}

/// `shape` changes a node and returns what its rate is multiplied by.
fn fleet(seed: u64, shape: &impl Fn(usize, &mut Row, &mut Rng) -> f64) -> Vec<Row> {
    let mut random = Rng::with_seed(seed);
    let shaped = |index| {
        let mut row = node(index, &mut random);
        let rate = BASELINE * shape(index, &mut row, &mut random);
        Row { stalls: poisson(rate * row.observed_hours / WEEK, &mut random), ..row }
    };
    (0..NODES).map(shaped).collect()
}

/// The percentage of fleets for which each of the judge's answers is true.
fn percent<const N: usize>(
    runs: u64,
    shape: impl Fn(usize, &mut Row, &mut Rng) -> f64,
    judge: impl Fn(&Search) -> [bool; N],
) -> [f64; N] {
    let answers: Vec<_> = (0..runs).map(|seed| judge(&search(&Study::new(&fleet(seed, &shape))))).collect();
    let shares = std::array::from_fn(|at| 100.0 * answers.iter().filter(|all| all[at]).count() as f64 / runs as f64);
    println!("{}: {shares:?}% of {runs}", std::thread::current().name().unwrap());
    shares
}

fn names(search: &Search) -> Vec<String> {
    search.suspects.iter().map(|suspect| suspect.group.level.name()).collect()
}

fn is_first(search: &Search, name: &str) -> bool {
    names(search).first().is_some_and(|first| first.ends_with(name))
}

fn false_alarms(runs: u64, shape: impl Fn(usize, &mut Row, &mut Rng) -> f64) -> f64 {
    percent(runs, shape, |search| [!search.suspects.is_empty()])[0]
}

#[test]
fn a_runc_that_multiplies_the_rate_by_ten_is_first_and_its_interval_holds_ten() {
    let holds_ten = |search: &Search| {
        search
            .suspects
            .first()
            .map(|first| first.split.estimate())
            .is_some_and(|ratio| ratio.low < 10.0 && 10.0 < ratio.high)
    };
    let judge = |search: &Search| [is_first(search, BAD_RUNC), search.suspects.len() == 1, holds_ten(search)];
    assert!(percent(1000, |index, row, _| expose(index, row), judge).iter().all(|share| *share >= 95.0));
}

#[test]
fn a_kernel_that_goes_with_the_runc_on_most_nodes_is_not_a_suspect() {
    // The kernel is on 40 or 45 of the 50 exposed nodes, with or without as many others as make 50.
    // In the last case five nodes are all that tells them apart, so it must only not be sure of the wrong one.
    for (with_kernel, least) in [(10..60, 95.0), (5..55, 95.0), (10..50, 95.0), (5..50, 90.0)] {
        let shape = |index: usize, row: &mut Row, _: &mut Rng| {
            if with_kernel.contains(&index) {
                install(row, BAD_KERNEL);
            }
            expose(index, row)
        };
        let judge = |search: &Search| {
            let wrongly_certain = is_first(search, BAD_KERNEL) && search.suspects[0].rivals.is_empty();
            [is_first(search, BAD_RUNC), names(search).iter().any(|name| name == BAD_KERNEL), wrongly_certain]
        };
        let [first, kernel_accused, wrongly_certain] = percent(1000, shape, judge);
        assert!(first >= least && kernel_accused <= 100.0 - least && wrongly_certain <= 1.0);
    }
}

#[test]
fn density_is_found_even_when_its_threshold_is_inside_a_band() {
    let shape = |_, row: &mut Row, _: &mut Rng| if row.pods > 120.0 { 10.0 } else { 1.0 };
    assert!(percent(1000, shape, |search| [is_first(search, " pods")])[0] >= 95.0);
}

#[test]
fn no_effect_gives_no_suspect() {
    assert!(false_alarms(1000, |_, _, _| 1.0) <= 5.0);
}

#[test]
fn one_sick_node_convicts_no_version_even_a_rare_one() {
    let shape = |index: usize, row: &mut Row, _: &mut Rng| {
        if index < 5 {
            install(row, BAD_RUNC);
        }
        if index == 0 { 500.0 } else { 1.0 }
    };
    assert!(false_alarms(1000, shape) <= 5.0);
}

#[test]
fn a_version_is_not_blamed_for_being_watched_for_longer_or_shorter() {
    for (hours, rate) in [(12.0, 1.0), (2000.0, 1.0), (12.0, 100.0)] {
        let shape = |index: usize, row: &mut Row, _: &mut Rng| {
            if expose(index, row) > 1.0 {
                row.observed_hours = hours;
            }
            rate
        };
        assert!(false_alarms(200, shape) <= 5.0);
    }
}

#[test]
fn many_sick_nodes_scattered_at_random_give_no_suspect() {
    for share in [0.1, 0.5, 0.9] {
        assert!(false_alarms(200, |_, _, random| if random.f64() < share { 200.0 } else { 1.0 }) <= 5.0);
    }
}

#[test]
fn a_runc_that_hurts_only_dense_nodes_names_both() {
    let shape =
        |index, row: &mut Row, _: &mut Rng| if expose(index, row) > 1.0 && row.pods >= 100.0 { 50.0 } else { 1.0 };
    let judge =
        |search: &Search| [[BAD_RUNC, " pods"].iter().all(|end| names(search).iter().any(|name| name.ends_with(end)))];
    assert!(percent(200, shape, judge)[0] >= 80.0);
}

#[test]
fn two_independent_causes_are_not_called_inseparable() {
    let shape =
        |index, row: &mut Row, _: &mut Rng| expose(index, row).min(5.0) * if row.pods >= 100.0 { 5.0 } else { 1.0 };
    let has_density_as_rival = |search: &Search| {
        let is_mixed = |first: &super::suspects::Suspect| {
            first.rivals.iter().any(|rival| rival.level.is_density() != first.group.level.is_density())
        };
        [search.suspects.first().is_some_and(is_mixed)]
    };
    assert!(percent(200, shape, has_density_as_rival)[0] <= 5.0);
}

#[test]
fn versions_on_the_same_nodes_are_both_named_with_the_pool_that_would_settle_it() {
    let shape = |index: usize, row: &mut Row, _: &mut Rng| {
        install(row, if index < EXPOSED { BAD_KERNEL } else { "kernel 5.8.0-48" });
        install(row, "runc 1.1.5");
        expose(index, row)
    };
    let study = Study::new(&fleet(1, &shape));
    let (verdict, sentence) = conclude(&study, &search(&study));
    assert_eq!((verdict, names(&search(&study))), (Verdict::Inseparable, vec![BAD_KERNEL.into(), BAD_RUNC.into()]));
    assert!(
        sentence.contains("nodes running kernel 5.4.0-70 with runc 1.1.5 for a week would settle it"),
        "{sentence}"
    );
}

#[test]
fn an_upgrade_of_every_node_is_judged_by_each_nodes_time_before_and_after() {
    let before = fleet(1, &|_, _: &mut Row, _: &mut Rng| 1.0);
    let after = fleet(2, &|_, row: &mut Row, _: &mut Rng| expose(0, row));
    let mut pool = super::Pool::default();
    pool.extend([before, after].concat());
    let study = Study::new(&pool.into_rows());
    assert_eq!(names(&search(&study)), [BAD_RUNC]);
}

#[test]
fn few_stalls_are_not_enough_data_and_many_without_a_pattern_are_no_suspect() {
    let verdict = |affected: usize| {
        let mut rows = fleet(1, &|_, _: &mut Row, _: &mut Rng| 0.0);
        rows[..affected].iter_mut().for_each(|row| row.stalls = 50);
        let study = Study::new(&rows);
        conclude(&study, &search(&study)).0
    };
    assert_eq!(
        [0, 1, 6, 40].map(verdict),
        [Verdict::NoStalls, Verdict::NotEnoughData, Verdict::NotEnoughData, Verdict::NoSuspect]
    );
}
