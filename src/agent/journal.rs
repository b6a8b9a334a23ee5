//! Logs what changes from one report to the next.

use tracing::{info, warn};

use crate::report::Report;

pub fn log_changes(before: &Report, report: &Report) {
    if report.complete && !before.complete {
        let node = &report.node;
        info!(
            runtime = node.runtime,
            endpoint = node.endpoint,
            pods = node.pods,
            containers = node.containers,
            "watching"
        );
    }
    if let Some(error) = report.error.as_ref().filter(|_| before.error.is_none()) {
        warn!(cause = error.cause, remedy = error.remedy, "cannot look");
    }
    for finding in &report.findings {
        let earlier = before.findings.iter().find(|earlier| earlier.id == finding.id);
        if earlier.is_none_or(|earlier| (earlier.cause, earlier.blocks_pleg) != (finding.cause, finding.blocks_pleg)) {
            warn!(
                finding = finding.id,
                cause = %finding.cause,
                blocks_pleg = finding.blocks_pleg,
                pod = finding.pod.as_ref().map(ToString::to_string),
                container = finding.container.as_ref().map(|container| container.id.as_str()),
                advice = finding.advice,
                "{}: {}",
                finding.culprit(),
                finding.summary
            );
        }
    }
    for finding in
        before.findings.iter().filter(|earlier| report.findings.iter().all(|finding| finding.id != earlier.id))
    {
        info!(finding = finding.id, "{} has recovered", finding.culprit());
    }
    for advisory in
        report.advisories.iter().filter(|advisory| before.advisories.iter().all(|earlier| earlier.id != advisory.id))
    {
        warn!(
            fixed_in = advisory.fixed_in,
            url = advisory.url,
            "{} {}: {}",
            advisory.component,
            advisory.version,
            advisory.summary
        );
    }
    for warning in
        report.warnings.iter().filter(|warning| before.warnings.iter().all(|earlier| earlier.kind != warning.kind))
    {
        warn!(kind = warning.kind, "{}", warning.message);
    }
    if report.status != before.status {
        info!(status = report.status.name(), "status changed");
    }
}
