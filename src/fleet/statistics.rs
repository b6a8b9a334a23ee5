//! Exact tests and intervals for counts of affected nodes.

use serde::Serialize;
use statrs::distribution::{Beta, ContinuousCDF, Gamma};

/// Each tail of a 95% interval.
const TAIL: f64 = 0.025;
/// Sums of fractions of nodes are not exact.
const ROUNDING: f64 = 1e-9;

/// An estimate with its 95% interval. Infinity, which JSON writes as null, means that the data sets no bound.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// How events fell inside and outside a group. By chance alone, the count inside is binomial.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub inside: f64,
    pub outside: f64,
    /// The group's share of the events if it made no difference.
    pub fair_share: f64,
}

impl Split {
    /// None unless both sides were exposed at all.
    pub fn new(inside: f64, total: f64, fair_share: f64) -> Option<Self> {
        let outside = if total - inside < ROUNDING { 0.0 } else { total - inside };
        let is_comparable = total > 0.0 && fair_share > 0.0 && fair_share < 1.0 - ROUNDING;
        is_comparable.then_some(Self { inside, outside, fair_share })
    }

    /// The chance of so many inside, or more.
    pub fn p_value(&self) -> f64 {
        Beta::new(self.inside, self.outside + 1.0).map_or(1.0, |beta| beta.cdf(self.fair_share))
    }

    /// The log of how much likelier the data is if the group has a rate of its own. Unlike a p-value, it cannot
    /// underflow, so it still ranks groups in a huge fleet.
    pub fn support(&self) -> f64 {
        let total = self.inside + self.outside;
        let term = |count: f64, share: f64| if count > 0.0 { count * (count / (total * share)).ln() } else { 0.0 };
        term(self.inside, self.fair_share) + term(self.outside, 1.0 - self.fair_share)
    }

    /// The rate inside over the rate outside.
    pub fn ratio(&self) -> f64 {
        self.ratio_at(self.inside / (self.inside + self.outside))
    }

    /// The ratio with Clopper and Pearson's interval.
    pub fn estimate(&self) -> Estimate {
        let lowest_share = |own: f64, other: f64| match Beta::new(own, other + 1.0) {
            Ok(beta) if own >= 1.0 - ROUNDING => beta.inverse_cdf(TAIL),
            _ => 0.0,
        };
        let (low, high) = (lowest_share(self.inside, self.outside), 1.0 - lowest_share(self.outside, self.inside));
        Estimate { value: self.ratio(), low: self.ratio_at(low), high: self.ratio_at(high) }
    }

    fn ratio_at(&self, share: f64) -> f64 {
        share / (1.0 - share) * (1.0 - self.fair_share) / self.fair_share
    }
}

/// Events for each unit of exposure, with Garwood's interval.
pub fn rate(events: f64, exposure: f64) -> Estimate {
    let quantile = |shape: f64, p: f64| match Gamma::new(shape, 1.0) {
        Ok(gamma) if shape >= 1.0 - ROUNDING => gamma.inverse_cdf(p) / exposure,
        _ => 0.0,
    };
    Estimate { value: events / exposure, low: quantile(events, TAIL), high: quantile(events + 1.0, 1.0 - TAIL) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn assert_near(value: f64, expected: f64) {
        assert!((value / expected - 1.0).abs() < 1e-6, "{value} is not {expected}");
    }

    #[test]
    fn results_agree_with_the_cases_that_have_a_formula() {
        // At least 9 of 10, each with a chance of a quarter.
        assert_near(Split::new(9.0, 10.0, 0.25).unwrap().p_value(), 31.0 / 4f64.powi(10));
        // All 5 of 5: the lowest share is the one whose fifth power is the tail.
        let (all, share) = (Split::new(5.0, 5.0, 0.5).unwrap().estimate(), TAIL.powf(0.2));
        assert_near(all.low, share / (1.0 - share));
        assert_eq!((all.value, all.high), (f64::INFINITY, f64::INFINITY));
        assert_near(rate(0.0, 10.0).high, -TAIL.ln() / 10.0);
        assert_near(rate(1.0, 10.0).low, -(1.0 - TAIL).ln() / 10.0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_interval_holds_its_estimate_at_every_size(inside in -2.0..5.3, outside in -2.0..5.3, share in 1e-6..0.999) {
            let (inside, outside) = (10f64.powf(inside), 10f64.powf(outside));
            let split = Split::new(inside, inside + outside, share).unwrap();
            for Estimate { value, low, high } in [split.estimate(), rate(inside, share)] {
                prop_assert!(0.0 <= low && low < value && value < high, "{low} {value} {high}");
            }
            prop_assert!((0.0..=1.0).contains(&split.p_value()));
        }
    }
}
