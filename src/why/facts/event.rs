//! An event, whichever of the two event APIs wrote it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub reason: String,
    /// Some hold a workload's arguments or output, so only those of known reasons are ever shown.
    pub message: String,
    pub last: Timestamp,
    /// Of the object that it concerns; empty if its writer left that out.
    pub uid: String,
}

impl From<core::Event> for Event {
    fn from(event: core::Event) -> Self {
        let last = [
            event.series.and_then(|series| series.last_observed_time).map(|time| time.0),
            event.last_timestamp.map(|time| time.0),
            event.event_time.map(|time| time.0),
            event.metadata.creation_timestamp.map(|time| time.0),
        ];
        Self {
            reason: event.reason.unwrap_or_default(),
            // Each layer that passes an error on escapes its quotes once more.
            message: event.message.unwrap_or_default().replace("\\n", " ").replace('\\', ""),
            last: last.into_iter().flatten().next().unwrap_or_default(),
            uid: event.involved_object.uid.unwrap_or_default(),
        }
    }
}

impl Event {
    pub fn is(&self, reasons: &[&str]) -> bool {
        reasons.contains(&self.reason.as_str())
    }
}
