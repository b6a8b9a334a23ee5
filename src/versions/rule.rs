//! One entry of an advisory file. docs/advisories.md describes the format.

use anyhow::ensure;
use serde::{Deserialize, Deserializer};

use super::limits::{AtMost, ITEMS, TEXT_BYTES};
use super::{COMPONENTS, Version};
use crate::config::value::checked;
use crate::report::{Advisory, Cause, Finding, Link, Role};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an advisory: id, component, summary, url and affected")]
pub struct Rule {
    #[serde(deserialize_with = "words")]
    pub id: String,
    #[serde(deserialize_with = "component")]
    pub component: String,
    summary: Words,
    #[serde(deserialize_with = "link")]
    url: String,
    affected: AtMost<Range, ITEMS>,
    /// What a finding looks like when this hang happens; any one of them matches.
    #[serde(default)]
    evidence: AtMost<Sign, ITEMS>,
    /// The hang needs pipes that the kernel has shrunk, so root's pipe pages are a risk.
    #[serde(default)]
    pub needs_large_pipes: bool,
}

/// Both ends are included, and both must be given: an open end would accuse versions that nobody has checked.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Range {
    from: Bound,
    to: Bound,
    /// A word of the version's suffix that marks the affected vendor, such as `amzn2`.
    vendor: Option<Vendor>,
    fixed_in: Option<Bound>,
    install: Option<Words>,
}

#[derive(Clone, Debug)]
struct Bound {
    spelled: String,
    version: Version,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sign {
    cause: Cause,
    /// The role and the command of the process that everything else waits for.
    role: Option<Role>,
    command: Option<Words>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
struct Words(#[serde(deserialize_with = "words")] String);

#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
struct Vendor(#[serde(deserialize_with = "vendor")] String);

impl Rule {
    /// Checks what no single value shows.
    pub fn validate(&self) -> anyhow::Result<()> {
        for Range { from, to, fixed_in, .. } in self.affected.iter() {
            let (id, last) = (&self.id, &to.spelled);
            ensure!(from.version.against(&to.version).is_le(), "{id}: `from` {} is after `to` {last}", from.spelled);
            if let Some(fix) = fixed_in {
                let is_later = fix.version.against(&to.version).is_gt();
                ensure!(is_later, "{id}: `fixed_in` {} is not after `to` {last}, the last bad version", fix.spelled);
            }
        }
        Ok(())
    }

    /// The advisory for this version of the rule's component, if it is affected.
    pub fn advise(&self, spelled: &str, findings: &[Finding]) -> Option<Advisory> {
        let version = Version::parse(spelled)?;
        let range = self.affected.iter().find(|range| range.holds(&version, spelled))?;
        Some(Advisory {
            id: self.id.clone(),
            component: self.component.clone(),
            version: spelled.to_owned(),
            summary: self.summary.0.clone(),
            fixed_in: range.fixed_in.as_ref().map(|fix| fix.spelled.clone()),
            install: range.install.clone().map(|install| install.0),
            url: self.url.clone(),
            evidence_matches: findings.iter().any(|finding| self.evidence.iter().any(|sign| sign.fits(finding))),
        })
    }
}

impl Range {
    fn holds(&self, version: &Version, spelled: &str) -> bool {
        let mut words = spelled.split(|c: char| !c.is_ascii_alphanumeric());
        version.against(&self.from.version).is_ge()
            && version.against(&self.to.version).is_le()
            && self.vendor.as_ref().is_none_or(|Vendor(vendor)| words.any(|word| word.eq_ignore_ascii_case(vendor)))
    }
}

impl Sign {
    fn fits(&self, finding: &Finding) -> bool {
        let is_described = |link: &Link| {
            self.role.is_none_or(|role| role == link.role)
                && self.command.as_ref().is_none_or(|Words(command)| *command == link.command)
        };
        let names_a_process = self.role.is_some() || self.command.is_some();
        finding.cause == self.cause
            && (!names_a_process || finding.chain.iter().any(|link| link.root && is_described(link)))
    }
}

impl<'de> Deserialize<'de> for Bound {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, |text| match Version::parse_bound(short(text)?) {
            Some(version) => Ok(Self { spelled: text.trim_start_matches(['v', 'V']).to_owned(), version }),
            None => Err(format!("{text:?} is not a version such as 1.7.14, 1.0.0-rc93 or 5.4.0-132")),
        })
    }
}

fn short(text: &str) -> Result<&str, String> {
    (text.len() <= TEXT_BYTES).then_some(text).ok_or_else(|| format!("longer than the limit of {TEXT_BYTES} bytes"))
}

/// Anything but letters and digits could never match.
fn vendor<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    checked(input, |text| {
        let is_word = !short(text)?.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric());
        is_word.then(|| text.to_owned()).ok_or_else(|| format!("{text:?} is not one word, such as amzn2"))
    })
}

fn words<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    checked(input, |text| match short(text)?.trim() {
        "" => Err("must not be empty".to_owned()),
        text => Ok(text.to_owned()),
    })
}

fn component<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    checked(input, |text| match text.to_ascii_lowercase() {
        name if COMPONENTS.contains(&name.as_str()) => Ok(name),
        _ => Err(format!("{text:?} is not one of {}", COMPONENTS.join(", "))),
    })
}

/// Pages link to it, so it must not be a script.
fn link<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    checked(input, |text| {
        let is_web = text.starts_with("https://") || text.starts_with("http://");
        let is_link = is_web && short(text)?.chars().all(|c| c.is_ascii_graphic());
        is_link.then(|| text.to_owned()).ok_or_else(|| format!("{text:?} is not an http:// or https:// link"))
    })
}
