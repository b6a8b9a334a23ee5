//! The report for a tired person: the verdict, the culprit, what to do, and only then the rest.

use std::fmt::Write;

use console::Style;

use super::{Advisory, Finding, Link, Node, Report, SlowCall, Status};
use crate::text::{self, printable};

/// More findings than this get a line each.
const FINDINGS_IN_FULL: usize = 3;

/// Colour appears only on a terminal.
pub fn render(report: &Report) -> String {
    let mut page = Page::default();
    page.verdict(report);
    if let Some(error) = &report.error {
        page.field("cause", &error.cause);
        page.field("remedy", &error.remedy);
    }
    let (matching, other): (Vec<_>, Vec<_>) = report.advisories.iter().partition(|advisory| advisory.evidence_matches);
    for (index, finding) in report.findings.iter().enumerate() {
        match index {
            0 => page.finding(finding, report, &matching),
            _ if index < FINDINGS_IN_FULL => page.finding(finding, report, &[]),
            _ => page.line(
                &Style::new(),
                &format!("{}{}", if index == FINDINGS_IN_FULL { "Also: " } else { "      " }, brief(finding)),
            ),
        }
    }
    for suspect in &report.suspects {
        page.line(&Style::new().yellow(), &format!("Suspect: {}", brief(suspect)));
    }
    for advisory in other {
        page.line(
            &Style::new().yellow(),
            &format!("Advisory: {} Nothing here points to it now.", advisory_words(advisory)),
        );
    }
    for warning in &report.warnings {
        page.line(&Style::new().yellow(), &format!("Warning: {}", warning.message));
    }
    page.slowest(&report.slowest);
    page.node(&report.node, report.status);
    page.0
}

pub fn brief(finding: &Finding) -> String {
    printable(&format!("{}: {} [{}]", finding.culprit(), finding.summary, finding.cause))
}

#[derive(Default)]
struct Page(String);

impl Page {
    /// Every line passes here, so nothing that a report holds can drive the terminal.
    fn line(&mut self, style: &Style, line: &str) {
        let _ = writeln!(self.0, "{}", style.apply_to(printable(line.trim_end())));
    }

    fn field(&mut self, name: &str, value: &str) {
        let _ = writeln!(self.0, "  {} {}", Style::new().dim().apply_to(format!("{name:<9}")), printable(value));
    }

    fn verdict(&mut self, report: &Report) {
        let culprits = match report.findings.as_slice() {
            [only] => only.culprit(),
            all => text::count(all.len(), "finding"),
        };
        let (style, verdict) = match report.status {
            Status::Stalled if culprits == "the node" => {
                (Style::new().red(), "STALLED: the runtime as a whole blocks PLEG".to_owned())
            }
            Status::Stalled => (Style::new().red(), format!("STALLED: PLEG is blocked; {culprits}")),
            Status::Degraded => (Style::new().yellow(), format!("DEGRADED: PLEG is not blocked yet; {culprits}")),
            Status::Healthy => (Style::new().green(), "HEALTHY: nothing is stuck".to_owned()),
            Status::Unknown if report.error.is_some() => {
                (Style::new().magenta(), "UNKNOWN: plegwatch cannot look".to_owned())
            }
            Status::Unknown => {
                (Style::new().magenta(), "UNKNOWN: not everything has been probed and cleared yet".to_owned())
            }
        };
        self.line(&style.bold(), &verdict);
    }

    fn finding(&mut self, finding: &Finding, report: &Report, advisories: &[&Advisory]) {
        self.0.push('\n');
        if report.findings.len() > 1 {
            self.line(&Style::new().bold(), &finding.culprit());
        }
        self.field("cause", &format!("{}: {}", finding.cause, finding.summary));
        if let Some(container) = &finding.container {
            self.field("container", &container.id);
        }
        let age = text::span(report.time.duration_since(finding.since).unsigned_abs());
        self.field("since", &format!("{} ({age} ago)", finding.since));
        for advisory in advisories {
            self.field("known bug", &advisory_words(advisory));
            self.field("", "The evidence matches it.");
        }
        self.field("do now", &finding.advice);
        self.field("for good", &finding.lasting_fix);
        self.field("no use", &finding.will_not_help);
        for (index, line) in finding.evidence.iter().enumerate() {
            self.field(if index == 0 { "evidence" } else { "" }, line);
        }
        if !finding.chain.is_empty() {
            let calls =
                if finding.calls.is_empty() { "no call hangs yet".to_owned() } else { finding.calls.join(", ") };
            self.field("waits", &calls);
            for (link, line) in finding.chain.iter().zip(tree(&finding.chain)) {
                self.line(&if link.root { Style::new().bold() } else { Style::new() }, &format!("{:12}{line}", ""));
            }
        }
    }

    fn slowest(&mut self, calls: &[SlowCall]) {
        if !calls.is_empty() {
            self.0.push('\n');
            self.line(&Style::new().bold(), "Slowest calls");
        }
        for call in calls {
            let time = text::seconds(call.seconds) + if call.answered { "" } else { ", no answer" };
            let pod = call.pod.as_ref().map(|pod| format!("{pod}, ")).unwrap_or_default();
            let container = call.container.as_ref().map(ToString::to_string).unwrap_or_default();
            self.line(&Style::new(), &format!("  {:<17}{time:<17}{pod}{container}", call.call));
        }
    }

    fn node(&mut self, node: &Node, status: Status) {
        let Some(endpoint) = &node.endpoint else { return };
        let pods =
            node.max_pods.map_or_else(|| text::count(node.pods, "pod"), |max| format!("{} of {max} pods", node.pods));
        let churn = if node.churn_per_minute >= 1.0 {
            format!(", {:.0} changes a minute", node.churn_per_minute)
        } else {
            String::new()
        };
        let (live, dead) = (text::count(node.containers, "live container"), node.dead_containers);
        // A runtime that has never answered is not known to be empty.
        let is_counted = status == Status::Healthy || node.containers + dead > 0;
        let counts = if is_counted { format!("{pods}, {live} and {dead} dead{churn}; ") } else { String::new() };
        self.0.push('\n');
        self.line(&Style::new().dim(), &format!("Node {}: {counts}{endpoint}", node.name));
        let versions: Vec<String> = node.versions.iter().map(|(name, version)| format!("{name} {version}")).collect();
        self.line(&Style::new().dim(), &versions.join(", "));
        if let [first, .., last] = node.latency_by_density.as_slice() {
            let [low, high] = [first, last]
                .map(|band| format!("{} from {} containers", text::seconds(band.mean_seconds), band.containers));
            self.line(&Style::new().dim(), &format!("A list has taken {low}, and {high}"));
        }
    }
}

pub fn advisory_words(advisory: &Advisory) -> String {
    let fix = advisory
        .fixed_in
        .as_ref()
        .map_or_else(|| "no fix is known".to_owned(), |version| format!("fixed in {version}"));
    let install = advisory.install.as_ref().map(|package| format!(" ({package})")).unwrap_or_default();
    format!(
        "{} {}: {}; {fix}{install}; {}",
        advisory.component,
        advisory.version,
        advisory.summary.trim_end_matches('.'),
        advisory.url
    )
}

/// A line for each link.
pub fn tree(chain: &[Link]) -> Vec<String> {
    let has_later_sibling = |index: usize, depth: usize| {
        chain[index + 1..].iter().map(|link| link.depth).find(|later| *later <= depth) == Some(depth)
    };
    let line = |(index, link): (usize, &Link)| {
        let indent: String = (0..link.depth.min(chain.len()))
            .map(|depth| if has_later_sibling(index, depth) { "│  " } else { "   " })
            .collect();
        let branch = if has_later_sibling(index, link.depth) { "├─" } else { "└─" };
        let thread = link.tid.map(|tid| format!(" thread {tid}")).unwrap_or_default();
        let object = link.waits_on.as_ref().map(|object| format!(": {object}")).unwrap_or_default();
        let (age, mark) = (text::seconds(link.age_seconds), if link.root { "  <- stuck here" } else { "" });
        format!(
            "{indent}{branch} {} (pid {}{thread}, {age} old) {} {}{object}{mark}",
            link.command, link.pid, link.state, link.wait
        )
    };
    chain.iter().enumerate().map(line).collect()
}
