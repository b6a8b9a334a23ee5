//! The fleet's data as rows, and as JSON Lines. A node has a row for each set of versions and band of density.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::density;
use super::pool::Pool;
use super::summary::Stall;
use crate::report::Versions;
use crate::store;

/// These two hold the export of 5,000 nodes with full summaries.
const SIZE_LIMIT: u64 = 64 << 20;
const ROW_LIMIT: usize = 200_000;
/// Forty times an exported row.
const LINE_BYTES: usize = 16 << 10;
/// Over twice the components that an agent reports.
const FACTOR_LIMIT: usize = 16;
/// More than any fleet runs. A key that differs on every node, such as an address, is no version.
const VERSION_LIMIT: usize = 5000;
/// The longest name that Kubernetes allows.
const TEXT_BYTES: usize = 253;
/// Over a century, and more pods than a cluster may have: beyond it lies a wrong unit.
const NUMBER_LIMIT: f64 = 1e6;

/// Unknown keys are ignored, so that a newer release's export opens here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub node: String,
    #[serde(deserialize_with = "known_versions")]
    pub versions: Arc<Versions>,
    #[serde(deserialize_with = "number")]
    pub pods: f64,
    #[serde(deserialize_with = "number")]
    pub observed_hours: f64,
    #[serde(deserialize_with = "count")]
    pub stalls: u32,
    /// The stalls again, by cause.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub causes: BTreeMap<String, u32>,
    #[serde(default, deserialize_with = "count")]
    pub other_findings: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled: Option<Stall>,
}

impl Row {
    pub fn count_every_finding(&mut self) {
        let others = std::mem::take(&mut self.other_findings);
        self.stalls = self.stalls.saturating_add(others);
        if others > 0 {
            self.causes.insert("not blocking".to_owned(), others);
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!((1..=TEXT_BYTES).contains(&self.node.len()), "`node` must have 1 to {TEXT_BYTES} bytes");
        for (key, number) in [("pods", self.pods), ("observed_hours", self.observed_hours)] {
            let is_sane = (0.0..=NUMBER_LIMIT).contains(&number);
            ensure!(is_sane, "`{key}` is {number}, which is not from 0 to {NUMBER_LIMIT}");
        }
        ensure!(self.versions.len() <= FACTOR_LIMIT, "`versions` has more than {FACTOR_LIMIT} keys");
        for (key, version) in self.versions.iter() {
            ensure!(key.len().max(version.len()) <= TEXT_BYTES, "`versions` has text of over {TEXT_BYTES} bytes");
            ensure!(key != density::FACTOR, "`{key}` belongs beside `versions`, not in it");
        }
        Ok(())
    }

    /// Drops differences of case and spacing that would split a node or a component in two.
    fn tidied(self) -> anyhow::Result<Self> {
        let mut versions = Versions::new();
        for (key, version) in self.versions.iter().filter(|(_, version)| !version.trim().is_empty()) {
            let earlier = versions.insert(key.trim().to_lowercase(), version.trim().to_owned());
            ensure!(earlier.is_none(), "`versions` has {key:?} twice");
        }
        let row = Self { node: self.node.trim().to_lowercase(), versions: Arc::new(versions), ..self };
        row.check().map(|()| row)
    }
}

/// Null means unknown.
fn known_versions<'de, D: Deserializer<'de>>(input: D) -> Result<Arc<Versions>, D::Error> {
    let versions = BTreeMap::<String, Option<String>>::deserialize(input)?;
    Ok(Arc::new(versions.into_iter().filter_map(|(component, version)| Some((component, version?))).collect()))
}

/// Its error says "number" where serde's would say "f64".
fn number<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let value = serde_json::Value::deserialize(input)?;
    let shown = || crate::text::clip(&value.to_string(), TEXT_BYTES).to_owned();
    value.as_f64().ok_or_else(|| serde::de::Error::custom(format!("{} is not a number", shown())))
}

/// Data frames write 3 as 3.0.
fn count<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    let number = number(input)?;
    let is_count = f64::from(number as u32) == number;
    is_count.then_some(number as u32).ok_or_else(|| serde::de::Error::custom(format!("{number} is not a count")))
}

/// Adds a file's rows to the pool.
pub fn read(path: &Path, pool: &mut Pool) -> anyhow::Result<()> {
    let text = store::read_text(path, SIZE_LIMIT).with_context(|| format!("cannot read {}", path.display()))?;
    parse_into(&text, pool).with_context(|| path.display().to_string())
}

fn parse_into(text: &str, pool: &mut Pool) -> anyhow::Result<()> {
    // Files that were joined with `cat` keep their byte order marks.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}')).zip(1..);
    let lines = lines.filter(|(line, _)| !line.trim().is_empty());
    ensure!(lines.clone().nth(ROW_LIMIT).is_none(), "more than the limit of {ROW_LIMIT} lines");
    for (line, number) in lines {
        pool.add(parse_line(line).with_context(|| format!("line {number}"))?);
        ensure!(
            pool.version_count() <= VERSION_LIMIT,
            "line {number}: more than the limit of {VERSION_LIMIT} versions"
        );
    }
    Ok(())
}

fn parse_line(line: &str) -> anyhow::Result<Row> {
    let is_object = line.trim_start().starts_with('{') && line.trim_end().ends_with('}');
    ensure!(!line.trim().contains('\r'), "lines must end in LF or CRLF, not in CR alone");
    ensure!(is_object, "not one whole JSON object, which every line must be");
    ensure!(line.len() <= LINE_BYTES, "longer than the limit of {LINE_BYTES} bytes");
    // serde_json was given only this line, and calls it line 1. Python writes NaN for a missing number.
    let reword = |message: String| {
        message.replace(" at line 1 ", " at ").replace("expected value", "expected a JSON value, which NaN is not,")
    };
    serde_json::from_str::<Row>(line).map_err(|error| anyhow!(reword(error.to_string())))?.tidied()
}

pub fn write(rows: &[Row]) -> anyhow::Result<String> {
    rows.iter().map(|row| Ok(serde_json::to_string(row)? + "\n")).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LINE: &str =
        r#"{"node": "a", "versions": {"runc": "1.1.5"}, "pods": 30, "observed_hours": 168, "stalls": 2}"#;

    fn parse(text: &str) -> anyhow::Result<Vec<Row>> {
        let mut pool = Pool::default();
        parse_into(text, &mut pool).map(|()| pool.into_rows())
    }

    #[test]
    fn harmless_differences_give_the_same_row() {
        for (clean, untidy) in [
            (r#""a""#, r#"" A ""#),
            (r#""runc": "1.1.5""#, r#""RunC": "1.1.5 ", "docker": null, "crun": """#),
            (": 2}", r#": 2.0, "zone": "b"}"#),
            (LINE, &format!("\r\n\u{feff}{LINE}\r\n \r\n")),
        ] {
            assert_eq!(parse(&LINE.replace(clean, untidy)).unwrap(), parse(LINE).unwrap(), "{untidy}");
        }
    }

    #[test]
    fn a_bad_line_is_refused_with_its_number_and_cause() {
        for (good, bad, cause) in [
            (r#", "stalls": 2"#, "", "missing field `stalls`"),
            (": 2}", ": -2}", "-2 is not a count"),
            (": 2}", ": 1.5}", "1.5 is not a count"),
            ("168", "NaN", "which NaN is not, at column"),
            ("168", "-1", "`observed_hours` is -1"),
            ("30", r#""30""#, r#""30" is not a number"#),
            (r#""1.1.5""#, "1.10", "expected a string at column"),
            (r#""a""#, r#""""#, "`node` must have"),
            ("runc", "pods", "beside `versions`"),
            (r#""runc""#, r#""Runc": "1.0", "runc""#, "twice"),
            (": 2}", "", "not one whole JSON object"),
            (LINE, r#"["a", {}, 1, 1, 1]"#, "not one whole JSON object"),
        ] {
            let error = format!("{:#}", parse(&format!("{LINE}\n\n{}\n", LINE.replace(good, bad))).unwrap_err());
            assert!(error.starts_with("line 3: ") && error.contains(cause) && !error.contains("line 1"), "{error}");
        }
    }

    #[test]
    fn a_file_beyond_a_limit_is_refused_with_that_limit() {
        let unique: String =
            (0..=VERSION_LIMIT).map(|index| LINE.replace("1.1.5", &index.to_string()) + "\n").collect();
        for (text, cause) in [
            ("{}\n".repeat(ROW_LIMIT + 1), "more than the limit of 200000 lines"),
            (LINE.replace("30", &" ".repeat(LINE_BYTES)), "line 1: longer than the limit of 16384 bytes"),
            (unique, "line 5001: more than the limit of 5000 versions"),
        ] {
            assert_eq!(format!("{:#}", parse(&text).unwrap_err()), cause);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_line_with_any_character_changed_is_refused_or_survives_an_export(at in 0..LINE.len(), c in "[ -~é]") {
            if let Ok(rows) = parse(&format!("{}{c}{}", &LINE[..at], &LINE[at + 1..])) {
                prop_assert_eq!(parse(&write(&rows).unwrap()).unwrap(), rows);
            }
        }
    }
}
