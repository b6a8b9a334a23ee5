//! `plegwatch incidents` on stored records.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// Written in the first release's format. Never change it: stored records must open in every later release.
const FORMAT_1: &str = include_str!("fixtures/incident-format-1.json");
const ID: &str = "20210330-091404-3f2a9c01d4e7";

fn incidents(state: &Path, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plegwatch"));
    command.args(["--config", "/dev/null", "incidents", "--state-dir"]).arg(state);
    command.args(arguments.split_whitespace()).output().unwrap()
}

fn printed(state: &TempDir, arguments: &str) -> String {
    let output = incidents(state.path(), arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn stored(records: &[(&str, &str)]) -> TempDir {
    let state = TempDir::new().unwrap();
    fs::create_dir(state.path().join("incidents")).unwrap();
    for (id, json) in records {
        fs::write(state.path().join(format!("incidents/{id}.json")), json).unwrap();
    }
    state
}

/// Whether `new` has everything that `old` has. Later releases may add fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(key, old)| keeps(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn a_record_of_format_1_opens_with_nothing_lost() {
    let shown = printed(&stored(&[(ID, FORMAT_1)]), &format!("show {ID} -o json"));
    assert!(keeps(&serde_json::from_str(&shown).unwrap(), &serde_json::from_str(FORMAT_1).unwrap()), "{shown}");
}

#[test]
fn every_form_shows_the_culprit_chain_advisory_latency_repair_and_density() {
    let state = stored(&[(ID, FORMAT_1)]);
    for form in ["", "--markdown", "--html"] {
        let shown = printed(&state, &format!("show 3F2A9C01 {form}"));
        for fact in
            ["shop/db-2", "3531", "pipe write", "fixed in 1.0.0-rc94", "3.0 ms", "36 s", "RepairStarted", "187 of 250"]
        {
            assert!(shown.contains(fact), "{fact} is not in {shown}");
        }
    }
}

#[test]
fn the_page_marks_onset_detection_and_repair_and_loads_nothing() {
    let page = printed(&stored(&[(ID, FORMAT_1)]), "show latest --html");
    assert!(["onset 09:14:02", "detected 09:14:04", "repair 09:14:38"].iter().all(|mark| page.contains(mark)));
    assert!(["src=", "href=", "url(", "@import", "<script"].iter().all(|load| !page.contains(load)));
}

#[test]
fn a_repair_that_was_refused_is_not_marked_as_one() {
    let page = printed(&stored(&[(ID, &FORMAT_1.replace("RepairStarted", "RepairRefused"))]), "show --html");
    assert!(page.contains("RepairRefused") && !page.contains("repair 09:"));
}

#[test]
fn the_list_as_json_holds_whole_records_newest_first() {
    let all: Value = printed(&stored(&[(ID, FORMAT_1), ("20210401", FORMAT_1)]), "-o json").parse().unwrap();
    assert!(all[0]["id"] == "20210401" && keeps(&all[1], &FORMAT_1.parse().unwrap()) && all[2].is_null());
}

#[test]
fn a_hostile_name_stays_text_in_every_form() {
    let hostile = r"</text></title><img src=x onerror=alert(1)>\u001b[2J";
    let state = stored(&[(ID, &FORMAT_1.replace("db-2", hostile).replace("docker_list", hostile))]);
    for arguments in ["", "show", "show --markdown", "show --html"] {
        let shown = printed(&state, arguments).replace(r"\<", "");
        assert!(shown.contains("onerror") && !shown.contains('\x1b'), "{shown}");
        assert!(!arguments.contains("--") || !shown.contains("<img"), "{shown}");
    }
}

#[test]
fn the_list_names_a_damaged_record_and_shows_the_rest() {
    let state = stored(&[(ID, FORMAT_1), ("20210401-000000-aaaaaaaaaaaa", &FORMAT_1[..500])]);
    let Output { status, stdout, stderr } = incidents(state.path(), "list");
    assert!(status.success() && String::from_utf8(stdout).unwrap().contains(ID));
    assert!(String::from_utf8(stderr).unwrap().contains("aaaaaaaaaaaa.json: damaged"));
}

#[test]
fn a_node_without_incidents_says_so_and_gains_no_directory() {
    let state = TempDir::new().unwrap();
    assert!(printed(&state, "").starts_with("No incidents"));
    assert_eq!((printed(&state, "-o json").as_str(), fs::read_dir(state.path()).unwrap().count()), ("[]\n", 0));
}

#[test]
fn a_request_that_cannot_be_met_is_refused_with_its_cause() {
    let state = stored(&[(ID, FORMAT_1), ("20210401-000000-3f2a9c01d4e7", FORMAT_1)]);
    for (arguments, cause) in [
        ("show 3f2a", "matches 2 incidents"),
        ("show ../incidents/20210330", "no incident in"),
        ("dump latest", "is not open"),
    ] {
        let output = incidents(state.path(), arguments);
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}
