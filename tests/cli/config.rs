//! `config check` and `config show`.

use std::process::{Command, Output};

use plegwatch::config::Config;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::{plegwatch, printed};

fn with_file(mut command: Command, content: impl AsRef<[u8]>) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    command.arg("--config").arg(file.path()).output().unwrap()
}

fn shown(content: &str) -> Config {
    Config::parse(&printed(&with_file(plegwatch(&["config", "show"]), content))).unwrap()
}

#[test]
fn what_show_prints_reads_back_as_the_same_configuration() {
    assert_eq!((shown(""), shown("# nothing yet\n")), Default::default());
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let mut command = plegwatch(&["config", "show", "--node-name", "flag"]);
    command.env("PLEGWATCH_NODE_NAME", "variable").env("PLEGWATCH_ENDPOINT", "variable");
    let config = Config::parse(&printed(&with_file(command, "{node_name: file, endpoint: file, state_dir: file}")));
    let Config { node_name, endpoint, state_dir, .. } = config.unwrap();
    assert_eq!((node_name.unwrap(), endpoint.unwrap(), state_dir), ("flag".into(), "variable".into(), "file".into()));
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_configuration() {
    let clean = "log:\n  level: debug\ndetection:\n  hung_after: 20s\n";
    assert_eq!(shown(clean).detection.hung_after.get().as_secs(), 20);
    assert_eq!(shown(&format!("\u{feff}\r\n{}\r\n", clean.replace('\n', "\r\n"))), shown(clean));
}

#[test]
fn a_bad_file_is_refused_with_the_cause_and_its_line() {
    for (content, expected) in [
        (&b"log: {}\ndetection:\n  hung_afer: 20s\n"[..], &["unknown field `hung_afer`", "line 3"][..]),
        (b"\ndetection: {hung_after: 20}\n", &["\"20\" is not a duration", "line 2"]),
        (b"detection: {concurrency: 0}\n", &["from 1 to 64", "line 1"]),
        (b"listen: nowhere\n", &["listen", "socket address"]),
        (b"log: {}\nlog: {}\n", &["duplicate", "log"]),
        (b"detection: {suspect_after: 20s}\n", &["suspect_after", "hung_after"]),
        (b"\xff\xfel\0o\0g\0", &["not UTF-8"]),
        (&vec![b'['; 1 << 19], &["brackets are open at line 1"]),
        (&vec![b'#'; 2 << 20], &["larger than the limit"]),
    ] {
        let output = with_file(plegwatch(&["config", "check"]), content);
        let message = printed(&output);
        assert!(output.status.code() == Some(2) && expected.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn the_manual_shows_every_key_with_its_default() {
    let manual = include_str!("../../docs/configuration.md");
    let block = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let defaults = serde_yaml::to_value(Config::default()).unwrap();
    let keys = |value: &serde_yaml::Value| value.as_mapping().unwrap().keys().cloned().collect::<Vec<_>>();
    let documented: serde_yaml::Value = serde_yaml::from_str(block).unwrap();
    assert_eq!(Config::parse(block).unwrap(), Config::default());
    assert_eq!((keys(&documented), keys(&documented["detection"])), (keys(&defaults), keys(&defaults["detection"])));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_is_refused_or_reads_back(place in any::<prop::sample::Index>(), cut in 0..8usize, insert in "[ -~\n]{0,6}") {
        let mut text = serde_yaml::to_string(&Config::default()).unwrap();
        let start = place.index(text.len() - cut);
        text.replace_range(start..start + cut, &insert);
        if let Ok(config) = Config::parse(&text) {
            prop_assert_eq!(Config::parse(&serde_yaml::to_string(&config).unwrap()).unwrap(), config);
        }
    }
}
