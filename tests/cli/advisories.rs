//! A user's own advisory files, as `plegwatch fleet` reads them.

use serde_json::json;

use crate::fleet::{Host, fleet};

/// The example in the manual.
fn example() -> &'static str {
    let mut blocks = include_str!("../../docs/advisories.md").split("```");
    blocks.find(|block| block.contains("- id:")).unwrap().trim_start_matches("yaml")
}

fn host(advisories: &str) -> Host {
    let nodes = fleet(5..6).replace(r#""kubelet":"1.20.4""#, r#""containerd":"1.7.11-k3s2""#);
    Host::with(&[("config.yaml", "advisories: [own.yaml]"), ("own.yaml", advisories), ("nodes", &nodes)])
}

#[test]
fn the_manuals_example_applies_however_it_was_saved() {
    let windows = format!("\u{feff}\n\n{}", example()).replace('\n', "\r\n");
    for text in [example(), &windows, &example().replace("containerd", "Containerd")] {
        let found = host(text).json("--from nodes")["advisories"][0].clone();
        assert_eq!((&found["fixed_in"], &found["nodes"]), (&json!("1.7.13"), &json!(["worker-5"])));
    }
}

#[test]
fn a_bad_or_oversized_file_is_refused_by_name() {
    let refusal = host(&example().replace("1.7.12", "1.7.x")).refusal("--from nodes");
    assert!(
        refusal.contains("own.yaml") && refusal.contains("\"1.7.x\" is not a version") && refusal.contains("line 8"),
        "{refusal}"
    );
    assert!(host(&"#\n".repeat(1 << 20)).refusal("--from nodes").contains("own.yaml: larger than the limit"));
}
