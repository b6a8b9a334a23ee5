//! Reads only the fields of Docker's replies that are used. Commands and environments are skipped unread.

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
        container.state = state(summary.state.as_deref());
        Self(container)
    }
}

fn state(status: Option<&str>) -> State {
    match status {
        Some("created") => State::Created,
        Some("running") => State::Running,
        Some("paused") => State::Paused,
        _ => State::Exited,
    }
}

/// Reads a list as it arrives. The allocator would keep the room for a whole reply long after a burst of pods.
#[derive(Default)]
pub struct List {
    containers: Vec<Container>,
    unread: Vec<u8>,
    /// What could not be read is tried again at twice its length, so that a huge entry takes linear time.
    next_try: usize,
}

impl List {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
        if self.unread.len() >= self.next_try {
            self.read_whole_entries();
        }
    }

    /// None if it is not a list. The parser's message may quote the reply, so it is not kept.
    pub fn finish(mut self) -> Option<Vec<Container>> {
        self.read_whole_entries();
        let end = if self.containers.is_empty() { self.after_separator(&self.unread)? } else { &self.unread };
        (end.trim_ascii() == b"]").then_some(self.containers)
    }

    fn read_whole_entries(&mut self) {
        let mut rest = self.unread.as_slice();
        while let Some(entry) = self.after_separator(rest) {
            let mut values = serde_json::Deserializer::from_slice(entry).into_iter();
            let Some(Ok(Listed(container))) = values.next() else { break };
            self.containers.push(container);
            rest = &entry[values.byte_offset()..];
        }
        self.unread.drain(..self.unread.len() - rest.len());
        self.next_try = self.unread.len() * 2;
    }

    fn after_separator<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.trim_ascii_start().strip_prefix(if self.containers.is_empty() { b"[" } else { b"," })
    }
}

/// The state in an inspect's reply. An answer is all that is asked, so one that cannot be read is no failure.
pub fn inspected(body: &[u8]) -> State {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Details {
        state: Status,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Status {
        status: String,
    }
    serde_json::from_slice(body).map_or(State::Unknown, |details: Details| state(Some(&details.state.status)))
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
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn containers(body: &[u8], piece: usize) -> Option<Vec<Container>> {
        let mut list = List::default();
        body.chunks(piece).for_each(|bytes| list.push(bytes));
        list.finish()
    }

    #[test]
    fn nulls_and_strange_values_in_unused_fields_do_not_spoil_a_list() {
        let body = br#"[{"Id": "a", "Names": ["/web"], "Labels": null, "State": "paused", "Ports": [{"Type": "new"}]},
            {"Id": "b", "Names": null, "State": "new", "Labels": {"io.kubernetes.docker.type": "podsandbox"}}]"#;
        let list = containers(body, 7).unwrap();
        let seen: Vec<_> = list.iter().map(|container| (&*container.id, &*container.name, container.state)).collect();
        assert_eq!(seen, [("a", "web", State::Paused), ("b", "POD", State::Exited)]);
        assert_eq!(containers(&body[..90], 7), None);
    }

    #[test]
    fn an_inspect_gives_its_state_or_none() {
        assert_eq!(inspected(br#"{"Args": ["x"], "State": {"Status": "paused", "Pid": 7}}"#), State::Paused);
        assert_eq!(inspected(br#"{"State": {"Status": "dead"}}"#), State::Exited);
        assert_eq!(inspected(br#"{"State": null}"#), State::Unknown);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_list_in_pieces_reads_as_the_whole_would(
            text in r#" ?\[? ?(\{"Id": ?"[a-z,{\]]{0,3}"\} ?(,|,|,|,,|x)?){0,3}(\{"Id":"z"\})?\]?(\n|\n|\]|)"#,
            piece in 1..40_usize,
        ) {
            let whole = serde_json::from_str::<Vec<Listed>>(&text).ok();
            let whole = whole.map(|list| list.into_iter().map(|Listed(container)| container).collect());
            prop_assert_eq!(containers(text.as_bytes(), piece), whole);
        }
    }
}
