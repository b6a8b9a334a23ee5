//! The agent notices look-alikes on its own node and says so, once each. It only ever sends events.

mod node;
mod pods;
mod waiting;

use jiff::Timestamp;

use super::answer::{Explanation, Verdict};
use crate::agent::{Context, News};
use crate::report::PodRef;
use crate::text;

/// Notices look-alikes on this node, for as long as the agent runs.
pub async fn notice(context: Context) {
    if let Some(client) = &context.cluster {
        tokio::join!(pods::watch(client, &context), node::watch(client, &context));
    }
}

/// Whether PLEG is stalled or the runtime is down. The finding's own events then explain what waits.
fn is_stalled(context: &Context) -> bool {
    context.reports.borrow().findings.iter().any(|finding| finding.blocks_pleg)
}

/// Sends an event to the pod, or else to the node.
fn tell(context: &Context, explanation: &Explanation, pod: Option<PodRef>) {
    let reason = match explanation.verdict {
        Verdict::Volume => "WaitingForVolume",
        Verdict::HalfCreated => "NameStillHeld",
        Verdict::NodeNeverReady => "NodeNeverReady",
        _ => "KubeletUnreachable",
    };
    // The first line of evidence is always plegwatch's own; errors that others wrote are in their own events.
    let detail = explanation.evidence.first().map_or("", String::as_str);
    let message = text::printable(&format!("{} {detail} {}", explanation.summary, explanation.advice));
    let news =
        News { time: Timestamp::now(), reason, message, warning: true, on_node: pod.is_none(), pod, finding: None };
    // It fails only when nothing listens, as the agent stops.
    let _ = context.news.send(news);
}
