//! What `why` says, as JSON and for a terminal.

use std::fmt::{self, Write};

use console::style;
use serde::Serialize;

use super::words;
use crate::text;

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Runtime,
    HalfCreated,
    KubeletUnreachable,
    NodeNeverReady,
    Volume,
    Scheduling,
    Image,
    Application,
    Unknown,
    Healthy,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub verdict: Verdict,
    /// None without evidence.
    pub runtime_at_fault: Option<bool>,
    /// One sentence. Pods are grouped by it, so it holds no ages and does not name the pod that was asked about.
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: String,
}

impl Explanation {
    pub fn new(verdict: Verdict, summary: impl Into<String>, advice: impl Into<String>) -> Self {
        let runtime_at_fault = matches!(verdict, Verdict::Runtime | Verdict::HalfCreated).then_some(true);
        Self { verdict, runtime_at_fault, summary: summary.into(), evidence: Vec::new(), advice: advice.into() }
    }

    pub fn with(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }
}

/// Pods that share a cause. The evidence is that of the first.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub explanation: Explanation,
    /// As `namespace/name`. Empty where a node has a fault that no pod shows yet.
    pub pods: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Answer {
    pub subject: String,
    #[serde(flatten)]
    pub explanation: Explanation,
    /// The stuck pods of a node, a workload or the cluster, the most urgent first.
    pub groups: Vec<Group>,
}

impl Answer {
    /// As `check` exits.
    pub fn exit_code(&self) -> u8 {
        match self.explanation.verdict {
            Verdict::Healthy => 0,
            Verdict::Unknown => 2,
            _ => 1,
        }
    }

    pub fn text(&self) -> String {
        let is_headline = |group: &&Group| group.explanation.summary == self.explanation.summary;
        let pods = self.groups.iter().find(is_headline).map_or(&[][..], |group| &group.pods);
        let mut out = format!("{}: {}", text::printable(&self.subject), block(&self.explanation, pods));
        for group in self.groups.iter().filter(|group| !is_headline(group)) {
            let _ = write!(out, "\nAlso: {}", block(&group.explanation, &group.pods));
        }
        out
    }
}

fn block(explanation: &Explanation, pods: &[String]) -> String {
    let Explanation { verdict, runtime_at_fault, summary, evidence, advice } = explanation;
    let blame = match runtime_at_fault {
        Some(true) => "the runtime is at fault",
        Some(false) => "the runtime is not at fault",
        None => "no evidence on the runtime",
    };
    let mut lines = vec![summary.clone()];
    if !pods.is_empty() {
        lines.push(format!("  {}: {}", text::count(pods.len(), "pod"), words::names(pods)));
    }
    lines.extend(evidence.iter().map(|line| format!("  - {line}")));
    if !advice.is_empty() {
        lines.push(format!("Next: {advice}"));
    }
    let body: String = lines.iter().map(|line| text::printable(line) + "\n").collect();
    format!("{} ({blame})\n{body}", style(verdict).bold())
}
