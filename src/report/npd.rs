//! The report as one line for node-problem-detector's custom plugin monitor.

use super::{Finding, Report, Status};
use crate::text;

/// node-problem-detector keeps this many bytes of a plugin's output, unless it is configured otherwise.
const KEPT_BYTES: usize = 80;
/// What is left for the pod after a short id and a space.
const POD_BYTES: usize = KEPT_BYTES - 13;

/// The culprit comes first, and nothing in the line changes as time passes. It has no line break.
pub fn line(report: &Report) -> String {
    let line = match (report.findings.first(), &report.error, report.suspects.first()) {
        (Some(finding), ..) => {
            let effect = if finding.blocks_pleg { "blocks PLEG" } else { "PLEG runs" };
            format!("{}: {}, {effect}. {}", culprit(finding), finding.cause, finding.summary)
        }
        _ if report.status == Status::Healthy => "no container is hung".to_owned(),
        (_, Some(error), _) => format!("cannot tell: {}", error.cause),
        (_, _, Some(suspect)) => format!("{}: slow, too early to tell", culprit(suspect)),
        _ => "cannot tell: not every container has been probed yet".to_owned(),
    };
    // The cut is made between bytes, so a wider character could be split.
    line.replace(|c: char| !c.is_ascii() || c.is_control(), "?")
}

fn culprit(finding: &Finding) -> String {
    let id = finding.container.as_ref().map(|container| text::short_id(&container.id).to_owned());
    let pod = finding.pod.as_ref().map(|pod| without_middle(&pod.to_string()));
    let parts: Vec<_> = id.into_iter().chain(pod).collect();
    if parts.is_empty() { "node".to_owned() } else { parts.join(" ") }
}

/// Replicas differ only at the end of their names, so a long name loses its middle.
fn without_middle(name: &str) -> String {
    if name.len() <= POD_BYTES {
        return name.to_owned();
    }
    let half = (POD_BYTES - 3) / 2;
    format!("{}...{}", text::clip(name, half), &name[name.ceil_char_boundary(name.len() - half)..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::report::{Cause, ContainerRef, Obstacle, PodRef};

    fn finding(namespace: &str, name: &str) -> Finding {
        Finding {
            cause: Cause::PipeDeadlock,
            blocks_pleg: true,
            container: Some(ContainerRef { id: "3f2a9c01d4e7".repeat(5), ..Default::default() }),
            pod: Some(PodRef { namespace: namespace.into(), name: name.into(), uid: String::new() }),
            summary: "runc init writes to a full pipe.".into(),
            ..Default::default()
        }
    }

    fn stalled(finding: Finding) -> Report {
        Report { status: Status::Stalled, findings: vec![finding], ..Default::default() }
    }

    #[test]
    fn a_finding_starts_with_its_container_and_pod() {
        assert_eq!(
            line(&stalled(finding("shop", "db-2"))),
            "3f2a9c01d4e7 shop/db-2: pipe-deadlock, blocks PLEG. runc init writes to a full pipe."
        );
    }

    #[test]
    fn only_a_healthy_report_claims_health() {
        let error = Some(Obstacle { cause: "access denied".into(), remedy: String::new() });
        let suspects = vec![finding("shop", "db-2")];
        assert_eq!(line(&Report { status: Status::Healthy, ..Default::default() }), "no container is hung");
        assert_eq!(line(&Report { error, ..Default::default() }), "cannot tell: access denied");
        assert!(line(&Report { suspects, ..Default::default() }).ends_with("db-2: slow, too early to tell"));
        assert!(line(&Report::default()).starts_with("cannot tell"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_id_and_the_end_of_any_name_survive_the_cut(namespace in "[a-z]{1,63}", name in "(?s).{0,248}") {
            let line = line(&stalled(finding(&namespace, &format!("{name}-x7k2p"))));
            prop_assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            let kept = text::clip(&line, KEPT_BYTES);
            prop_assert!(kept.starts_with("3f2a9c01d4e7 ") && kept.contains("-x7k2p"), "{kept}");
        }
    }
}
