//! The order of versions. Semver would put rc10 before rc9, and take `-k3s2` or `-0ubuntu3` for a pre-release.

use std::cmp::Ordering;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// Without trailing zeros, so that 1.8 equals 1.8.0.
    numbers: Vec<u64>,
    stage: Stage,
    /// The vendor's build, which is all that tells two of a distribution's kernels apart: 132 in `5.4.0-132-generic`.
    build: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Alpha(u64),
    Beta(u64),
    Candidate(u64),
    Release,
}

impl Version {
    /// Reads a version in any vendor's spelling, and ignores the words of its suffix.
    pub fn parse(text: &str) -> Option<Self> {
        Self::read(text).map(|(version, _)| version)
    }

    /// Reads the end of a range. A word that would be ignored, such as the x of `1.6.x`, makes it none.
    pub fn parse_bound(text: &str) -> Option<Self> {
        Self::read(text).and_then(|(version, ignored_words)| (!ignored_words).then_some(version))
    }

    /// Compares as precisely as the bound is written: every vendor's build of 1.6.2 equals the bound 1.6.2.
    pub fn against(&self, bound: &Self) -> Ordering {
        let build = &self.build[..self.build.len().min(bound.build.len())];
        (&self.numbers, self.stage, build).cmp(&(&bound.numbers, bound.stage, &bound.build))
    }

    fn read(text: &str) -> Option<(Self, bool)> {
        let text = text.to_ascii_lowercase();
        let text = text.strip_prefix('v').unwrap_or(&text);
        let (dotted, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let mut numbers: Vec<u64> =
            dotted.trim_end_matches('.').split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        if numbers.len() < 2 {
            return None;
        }
        while numbers.pop_if(|number| *number == 0).is_some() {}

        let words: Vec<&str> = suffix.split(['-', '~', '+', '.', '_']).filter(|word| !word.is_empty()).collect();
        let build = words.iter().map_while(|word| word.parse().ok()).collect();
        // Not only the first word: Red Hat spells 1.0.0-rc92 as 1.0.0-70.rc92.
        let stage = (0..words.len()).find_map(|at| Stage::parse(&words[at..])).unwrap_or(Stage::Release);
        let is_ignored = |word: &&str| word.parse::<u64>().is_err() && Stage::parse(&[word]).is_none();
        Some((Self { numbers, stage, build }, words.iter().any(is_ignored)))
    }
}

impl Stage {
    /// From the words of `rc93` or of `rc.2`.
    fn parse(words: &[&str]) -> Option<Self> {
        let name = words[0].trim_end_matches(|c: char| c.is_ascii_digit());
        let number = words[0][name.len()..].parse().ok().or_else(|| words.get(1)?.parse().ok()).unwrap_or(0);
        match name {
            "alpha" => Some(Self::Alpha(number)),
            "beta" => Some(Self::Beta(number)),
            "rc" => Some(Self::Candidate(number)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn against(version: &str, bound: &str) -> Ordering {
        Version::parse(version).unwrap().against(&Version::parse_bound(bound).unwrap())
    }

    #[test]
    fn candidates_are_ordered_by_number_and_come_before_their_release() {
        let rising =
            "0.1.1 1.0.0-alpha.3 1.0.0-beta.0 1.0.0-rc9 1.0.0-rc10 1.0.0-rc93 1.0.0 1.0.2 1.0.10 1.1.0-rc.1 1.1";
        let rising: Vec<_> = rising.split(' ').map(|text| Version::parse(text).unwrap()).collect();
        assert!(rising.is_sorted_by(|earlier, later| earlier < later));
    }

    #[test]
    fn a_vendors_spelling_equals_its_upstream_version() {
        for (spelled, upstream) in [
            ("1.0.0~rc93+ds1-5+deb11u2", "1.0.0-rc93"),
            ("1.0.0~rc93-0ubuntu1~20.04.2", "1.0.0-rc93"),
            ("1.0.0-70.rc92.module+el8.3.1+9857+68fb1526.x86_64", "1.0.0-rc92"),
            ("1.0.0-rc5+dev.docker-18.06", "1.0.0-rc5"),
            ("1.7.11-k3s2", "1.7.11"),
            ("1.4.13~ds1-1~deb11u4", "1.4.13"),
            ("1.7.23-ubuntu22.04u1", "1.7.23"),
            ("1.27.4-6.1.rhaos4.14.gitd09e4c0.el9", "1.27.4"),
            ("v1.27.8-gke.1067004", "1.27.8"),
            ("v1.26.12+rke2r1", "1.26.12"),
            ("18.06.1ce-10.amzn2.x86_64", "18.6.1"),
            ("19.3.14", "19.03.14"),
            ("5.15.133+", "5.15.133"),
            ("1.8", "1.8.0"),
        ] {
            assert_eq!(against(spelled, upstream), Ordering::Equal, "{spelled}");
        }
    }

    #[test]
    fn a_bound_with_a_build_tells_kernels_apart() {
        let orders = ["5.4.0-99-generic", "5.4.0-132-generic", "5.4.0-1320-aws"].map(|k| against(k, "5.4.0-132"));
        assert_eq!(orders, [Ordering::Less, Ordering::Equal, Ordering::Greater]);
    }

    #[test]
    fn a_bound_that_would_be_misread_is_none() {
        for text in
            ["1.6.x", "1.6.*", "1", "latest", "", "1..2", "1.7.11-k3s2", "<1.7", "1,7", "1.99999999999999999999"]
        {
            assert_eq!(Version::parse_bound(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn order_follows_the_numbers_whatever_the_suffix(
            left in [0..30u64, 0..3, 0..30],
            right in [0..30u64, 0..3, 0..30],
            suffix in "(-k3s[0-9]|\\+ds1|-[0-9]ubuntu[0-9]|-eks-[0-9a-f]{7}|-gke\\.[0-9]{1,7}|-[0-9]{1,3}\\.el8)?",
        ) {
            let spell = |[a, b, c]: [u64; 3]| format!("{a}.{b}.{c}");
            prop_assert_eq!(against(&(spell(left) + &suffix), &spell(right)), left.cmp(&right));
        }
    }
}
