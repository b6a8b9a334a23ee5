//! Gives each input to every parser. Whatever one accepts must also be fit for use.

#![no_main]
#![allow(dead_code, reason = "private modules are included whole")]

#[path = "../src/host/arguments.rs"]
mod arguments;
#[path = "../src/incidents/stacks.rs"]
mod stacks;
#[path = "../src/runtime"]
mod runtime {
    mod call;
    pub mod docker_json;

    use call::{Container, REPAIR_ANNOTATION, State, is_opt_out};
}
#[path = "../src/why"]
mod why {
    #[path = "cause/volume/message.rs"]
    pub mod message;
    pub mod words;
}

use std::path::Path;
use std::sync::LazyLock;

use plegwatch::config::Config;
use plegwatch::fleet::{Analysis, Pool, Summary, rows, view};
use plegwatch::versions::{Catalogue, Version, extract};
use plegwatch::why::Target;
use plegwatch::{report, text};
use tempfile::NamedTempFile;

static BUILT_IN: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(&[]).unwrap());
static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).unwrap();
    let _ = Config::load(FILE.path());
    advisories(FILE.path());
    fleet(FILE.path());
    assert_eq!(docker_list(bytes, 3), docker_list(bytes, usize::MAX));

    let text = String::from_utf8_lossy(bytes);
    versions(&text);
    command_line(&text);
    event(&text);
    let _ = Summary::parse(&text).map(|summary| summary.rows().count());
    let _ = Target::parse(&text, None);
    stacks::condense(text.lines().map(str::to_owned));
    assert!(!text::printable(&text).contains(char::is_control));
});

fn advisories(file: &Path) {
    if let Ok(catalogue) = Catalogue::load(&[file.to_owned()]) {
        catalogue.matching(&[("runc".to_owned(), "1.0.0-rc93".to_owned())].into(), &[]);
    }
}

fn fleet(file: &Path) {
    let mut pool = Pool::default();
    if rows::read(file, &mut pool).is_ok() {
        let analysis = Analysis::new(&pool.into_rows(), &BUILT_IN, jiff::Timestamp::UNIX_EPOCH);
        assert!(!view::show(&analysis).html().contains("<script"));
    }
}

fn versions(printed: &str) {
    for component in ["runc", "containerd", "docker", "kubelet", "kernel"] {
        if let Some(version) = extract(component, printed) {
            assert!(Version::parse(&version).is_some(), "{version}");
        }
    }
}

fn command_line(line: &str) {
    let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
    arguments::flag(&words, "id");
    arguments::variable(&words, "PATH");
    assert!(arguments::ids(line).all(|id| id.len() == 64));
}

fn docker_list(body: &[u8], piece: usize) -> impl PartialEq + std::fmt::Debug {
    let mut list = runtime::docker_json::List::default();
    body.chunks(piece).for_each(|bytes| list.push(bytes));
    list.finish()
}

fn event(message: &str) {
    use why::message::{gist, own_disk, problem, volumes};

    let _ = (problem(message), volumes(message), own_disk(message));
    assert!(!gist(message).contains('\n'));
}
