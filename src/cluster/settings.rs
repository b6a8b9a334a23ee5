//! The `cluster:` section of the configuration.

use serde::{Deserialize, Deserializer, Serialize};

use crate::config::value::{Period, checked};
use crate::report::problem::Problem;

/// Kubelet and the node's network plugin write these.
const RESERVED: [&str; 5] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
/// The longest name in a Kubernetes label, into which remediators copy the type.
const TYPE_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub events: bool,
    /// How long a problem must stay away before its condition clears.
    pub clear_after: Period,
    #[serde(deserialize_with = "distinct")]
    pub conditions: Conditions,
}

impl Default for Settings {
    fn default() -> Self {
        // Twice the 15 s in which a hang that comes straight back is a finding again.
        Self { events: true, clear_after: Period::seconds(30), conditions: Conditions::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditions {
    pleg_stalled: Condition,
    container_hung: Condition,
    pleg_at_risk: Condition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Condition {
    enabled: bool,
    #[serde(rename = "type")]
    name: Option<TypeName>,
    /// False then means a problem, as it does for `Ready`.
    inverted: bool,
}

impl Default for Condition {
    fn default() -> Self {
        Self { enabled: true, name: None, inverted: false }
    }
}

/// How one problem appears on the Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Style {
    pub problem: Problem,
    pub name: String,
    pub inverted: bool,
}

impl Conditions {
    pub fn enabled(&self) -> impl Iterator<Item = Style> {
        let all = Problem::ALL.into_iter().zip([&self.pleg_stalled, &self.container_hung, &self.pleg_at_risk]);
        all.filter(|(_, condition)| condition.enabled).map(|(problem, condition)| Style {
            problem,
            name: condition.name.as_ref().map_or(problem.name(), |name| &name.0).to_owned(),
            inverted: condition.inverted,
        })
    }
}

fn distinct<'de, D: Deserializer<'de>>(input: D) -> Result<Conditions, D::Error> {
    let conditions = Conditions::deserialize(input)?;
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = conditions.enabled().find(|style| !seen.insert(style.name.clone())) {
        return Err(serde::de::Error::custom(format!("two conditions have the type {}", twice.name)));
    }
    Ok(conditions)
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct TypeName(String);

impl<'de> Deserialize<'de> for TypeName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, |name| {
            let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "./-".contains(c));
            if RESERVED.contains(&name) {
                Err(format!("{name} is Kubernetes' own condition"))
            } else if !is_word || name.len() > TYPE_BYTES {
                Err(format!("{name:?} is not a name of up to {TYPE_BYTES} letters, digits, dots, slashes and dashes"))
            } else {
                Ok(Self(name.to_owned()))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn error(conditions: &str) -> String {
        Config::parse(&format!("cluster:\n  conditions:\n    {conditions}")).unwrap_err().to_string()
    }

    #[test]
    fn a_type_that_is_taken_or_malformed_is_refused_with_its_line() {
        assert!(error("pleg_stalled: {type: Ready}").contains("Ready is Kubernetes' own condition at line 3"));
        assert!(error("pleg_stalled: {type: a b}").contains("at line 3"));
        assert!(error("pleg_stalled: {type: ContainerHung}").contains("two conditions have the type ContainerHung"));
    }

    #[test]
    fn changing_one_key_keeps_the_other_defaults() {
        let text = "cluster: {conditions: {pleg_stalled: {inverted: true}, pleg_at_risk: {enabled: false}}}";
        let config = Config::parse(text).unwrap();
        let styles: Vec<_> = config.cluster.conditions.enabled().map(|style| (style.name, style.inverted)).collect();
        assert_eq!(styles, [("PLEGStalled".into(), true), ("ContainerHung".into(), false)]);
    }
}
