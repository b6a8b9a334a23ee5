//! The built-in advisories with the user's own.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::limits::{AtMost, FILE_BYTES, RULES};
use super::rule::Rule;
use crate::report::{Advisory, Finding, Versions};
use crate::store;

const BUILT_IN: &str = include_str!("advisories.yaml");

/// The default has no advisories.
#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    rules: Vec<Rule>,
}

impl Catalogue {
    /// The built-in advisories and those in `files`.
    pub fn load(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut catalogue = Self::default();
        catalogue.add(BUILT_IN)?;
        for file in files {
            let text = store::read_text(file, FILE_BYTES).with_context(|| format!("cannot read {}", file.display()))?;
            catalogue.add(&text).with_context(|| file.display().to_string())?;
        }
        Ok(catalogue)
    }

    /// A rule replaces an earlier file's rule of the same id, which is how a user records a vendor's backport.
    fn add(&mut self, yaml: &str) -> anyhow::Result<()> {
        let AtMost::<Rule, RULES>(rules) = store::parse_yaml(yaml)?;
        let mut ids = BTreeSet::new();
        for rule in &rules {
            rule.validate()?;
            ensure!(ids.insert(&rule.id), "two advisories have the id {}", rule.id);
        }
        self.rules.retain(|earlier| !ids.contains(&earlier.id));
        self.rules.extend(rules);
        Ok(())
    }

    /// The advisories for these versions, those that a finding's evidence matches first.
    pub fn matching(&self, versions: &Versions, findings: &[Finding]) -> Vec<Advisory> {
        let mut advisories: Vec<_> = self.rules.iter().filter_map(|rule| advise(rule, versions, findings)).collect();
        advisories.sort_by_key(|advisory| !advisory.evidence_matches);
        advisories
    }

    /// Whether this runc deadlocks once pipes shrink, which makes root's pipe pages a risk.
    pub fn needs_large_pipes(&self, versions: &Versions) -> bool {
        self.rules.iter().any(|rule| rule.needs_large_pipes && advise(rule, versions, &[]).is_some())
    }
}

fn advise(rule: &Rule, versions: &Versions, findings: &[Finding]) -> Option<Advisory> {
    rule.advise(versions.get(&rule.component)?, findings)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::report::{Cause, Link, Role};

    const OWN: &str = "\
- id: ours
  component: kubelet
  summary: hangs
  url: https://example.com/1
  affected:
    - {from: 1.9, to: 1.10, fixed_in: 1.10.1}
";

    fn running(component: &str, version: &str) -> Versions {
        Versions::from([(component.to_owned(), version.to_owned())])
    }

    fn built_in() -> Catalogue {
        Catalogue::load(&[]).unwrap()
    }

    fn fixes(catalogue: &Catalogue, component: &str, version: &str) -> Vec<String> {
        catalogue.matching(&running(component, version), &[]).into_iter().filter_map(|found| found.fixed_in).collect()
    }

    fn finding(cause: Cause, role: Role) -> Finding {
        Finding { cause, chain: vec![Link { role, root: true, ..Link::default() }], ..Finding::default() }
    }

    #[test]
    fn an_affected_version_gets_the_fix_of_its_own_branch() {
        let catalogue = built_in();
        for (component, version, fix) in [
            ("runc", "1.0.0-rc93", "1.0.0-rc94"),
            ("runc", "1.0.0~rc93+ds1", "1.0.0-rc94"),
            ("containerd", "1.6.24", "1.6.25"),
            ("containerd", "1.7.3-k3s1", "1.7.8"),
            ("containerd", "1.2.0-rc.2", "1.2.1"),
            ("kernel", "5.4.217-126.408.amzn2.x86_64", "5.4.219-126.411"),
            ("kernel", "5.4.0-132-generic", "5.4.0-135"),
        ] {
            assert_eq!(fixes(&catalogue, component, version), [fix], "{version}");
        }
    }

    #[test]
    fn neighbours_other_vendors_and_unchecked_versions_get_no_advisory() {
        let catalogue = built_in();
        for (component, versions) in [
            ("runc", "1.0.0-rc9 1.0.0-rc92 1.0.0-rc94 1.0.0 1.1.5+ds1 1.3.6 unknown"),
            ("crun", "1.3"),
            ("containerd", "1.4.4 1.5.0 1.6.20~ds1 1.6.25 1.6.31 1.7.13 1.7.22 2.0.0 2.0.3"),
            ("kernel", "5.4.0-131-generic 5.4.0-132-lowlatency 5.4.215 5.4.209-116.367.amzn2.x86_64"),
        ] {
            for version in versions.split(' ') {
                assert_eq!(catalogue.matching(&running(component, version), &[]), [], "{version}");
            }
        }
    }

    #[test]
    fn only_a_finding_of_the_same_shape_counts_as_evidence() {
        let matches = |findings: &[Finding]| {
            built_in().matching(&running("runc", "1.0.0-rc93"), findings).remove(0).evidence_matches
        };
        assert!(matches(&[finding(Cause::PipeDeadlock, Role::Helper)]));
        assert!(!matches(&[]));
        assert!(!matches(&[finding(Cause::PipeDeadlock, Role::Shim), finding(Cause::HelperHung, Role::Helper)]));
    }

    #[test]
    fn the_advisory_that_the_evidence_matches_comes_first() {
        let mut versions = running("runc", "1.0.0-rc93");
        versions.extend(running("containerd", "1.7.20"));
        let found = built_in().matching(&versions, &[finding(Cause::LostExit, Role::Shim)]);
        assert_eq!(found.iter().map(|found| &found.component).collect::<Vec<_>>(), ["containerd", "runc"]);
    }

    #[test]
    fn pipe_pages_are_a_risk_only_with_rc93() {
        let risks = ["1.0.0-rc93", "1.1.5", "1.3.3"].map(|runc| built_in().needs_large_pipes(&running("runc", runc)));
        assert_eq!(risks, [true, false, false]);
    }

    #[test]
    fn a_users_file_adds_advisories_and_replaces_those_of_the_same_id() {
        let mut catalogue = built_in();
        catalogue.add(OWN).unwrap();
        assert_eq!(fixes(&catalogue, "kubelet", "1.10.0-gke.1"), ["1.10.1"]);
        assert_eq!(fixes(&catalogue, "runc", "1.0.0-rc93").len(), 1);
        catalogue.add(&OWN.replace("ours", "runc-seccomp-pipe")).unwrap();
        assert_eq!(fixes(&catalogue, "runc", "1.0.0-rc93").len(), 0);
    }

    #[test]
    fn a_mistake_is_refused_with_its_cause_and_place() {
        for (right, wrong, cause, place) in [
            ("kubelet", "kublet", "is not one of runc", "line 2"),
            ("https://example.com/1", "javascript:x", "is not an http", "line 4"),
            ("to: 1.10", "to: 1.10.x", "is not a version", "line 6"),
            ("from: 1.9, ", "", "missing field `from`", "line 6"),
            ("summary", "sumary", "unknown field `sumary`", "line 3"),
            ("from: 1.9", "from: 1.11", "is after `to`", "ours"),
            ("1.10.1", "1.10.0", "is not after `to`", "ours"),
            (OWN, &OWN.repeat(2), "two advisories", "ours"),
            ("- id", "  id", "expected a list", "line 1"),
            ("to: 1.10", "to: 1.10, vendor: amzn2.x86_64", "is not one word", "line 6"),
            ("hangs", &"x".repeat(501), "limit of 500 bytes", "line 3"),
            ("hangs", &"[".repeat(200_000), "brackets are open", "line 3"),
            ("1.10.1}", &format!("1.10.1}}{}", "\n    - {from: 1.1, to: 1.1}".repeat(20)), "limit of 20", "line 6"),
            (OWN, &(OWN.replace("- id", "- &a\n  id") + &"- *a\n".repeat(5000)), "limit of 1000", ""),
        ] {
            let error = Catalogue::default().add(&OWN.replace(right, wrong)).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains(place), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_file_with_any_edit_is_refused_whole_or_never_names_a_fix_that_is_itself_affected(
            at in 0..OWN.len(),
            cut in 0..4usize,
            typed in "[-0-9.:,&*!|>#\\[\\]{}'\" \n\té]{0,3}",
        ) {
            let mut catalogue = Catalogue::default();
            let added = catalogue.add(&format!("{}{typed}{}", &OWN[..at], &OWN[OWN.len().min(at + cut)..]));
            prop_assert!(added.is_ok() || catalogue.rules.is_empty());
            for fix in fixes(&catalogue, "kubelet", "1.9.5") {
                prop_assert!(fixes(&catalogue, "kubelet", &fix).is_empty());
            }
        }
    }
}
