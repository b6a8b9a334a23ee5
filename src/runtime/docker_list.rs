//! Reads Docker's list one container at a time, and only the fields that are used. Commands are skipped unread.

use std::collections::HashMap;

use serde::Deserialize;

use super::call::foreign;
use super::{Container, REPAIR_ANNOTATION, State, is_opt_out};

/// Go writes an empty map or slice as null.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Summary {
    id: String,
    names: Option<Vec<String>>,
    labels: Option<HashMap<String, String>>,
    state: Option<String>,
}

#[derive(Deserialize)]
#[serde(from = "Summary")]
struct Listed(Container);

impl From<Summary> for Listed {
    fn from(summary: Summary) -> Self {
        let labels = summary.labels.unwrap_or_default();
        let sandbox = labels.get("io.kubernetes.docker.type").is_some_and(|kind| kind == "podsandbox");
        let mut container = Container::labelled(&summary.id, &labels, sandbox);
        if let ("", Some([name, ..])) = (container.name.as_str(), summary.names.as_deref()) {
            container.name = foreign(name.trim_start_matches('/'));
        }
        container.sandbox_id = labels.get("io.kubernetes.sandbox.id").map(|id| foreign(id).into());
        container.opted_out = sandbox && is_opt_out(labels.get(&format!("annotation.{REPAIR_ANNOTATION}")));
        container.state = match summary.state.as_deref() {
            Some("created") => State::Created,
            Some("running") => State::Running,
            Some("paused") => State::Paused,
            _ => State::Exited,
        };
        Self(container)
    }
}

/// None if it is not a list. The parser's message may quote the reply, so it is not kept.
pub fn containers(body: &[u8]) -> Option<Vec<Container>> {
    let list: Vec<Listed> = serde_json::from_slice(body).ok()?;
    Some(list.into_iter().map(|Listed(container)| container).collect())
}

/// The daemon's words in a reply with an error status.
pub fn refusal(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }
    serde_json::from_slice(body).ok().map(|Refusal { message }| message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nulls_and_strange_values_in_unused_fields_do_not_spoil_a_list() {
        let body = br#"[{"Id": "a", "Names": ["/web"], "Labels": null, "State": "paused", "Ports": [{"Type": "new"}]},
            {"Id": "b", "Names": null, "State": "new", "Labels": {"io.kubernetes.docker.type": "podsandbox"}}]"#;
        let list = containers(body).unwrap();
        let seen: Vec<_> = list.iter().map(|container| (&*container.id, &*container.name, container.state)).collect();
        assert_eq!(seen, [("a", "web", State::Paused), ("b", "POD", State::Exited)]);
        assert_eq!(containers(&body[..90]), None);
    }
}
