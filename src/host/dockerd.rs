//! How dockerd would start next time. The running one knows only what its file said when it last read it.

use serde_json::{Map, Value};

use super::arguments::flag;
use super::proc::Proc;

/// Whether dockerd, started again with the same arguments, would come up with live-restore on.
pub fn would_keep_live_restore(proc: &Proc, pid: i32) -> bool {
    let arguments = proc.words(pid, "cmdline");
    let path = flag(&arguments, "config-file").unwrap_or("/etc/docker/daemon.json");
    let file = proc.file(&proc.resolve(&proc.path_of(pid, "root"), path)).unwrap_or_default();
    sets_live_restore(&arguments, &file)
}

/// dockerd does not start with a broken file, or with a setting that is both in the file and a flag.
fn sets_live_restore(arguments: &[String], file: &str) -> bool {
    let text = file.trim_start_matches('\u{feff}').trim();
    let Ok(settings) = serde_json::from_str::<Map<_, _>>(if text.is_empty() { "{}" } else { text }) else {
        return false;
    };
    let flag = arguments.iter().rev().find_map(|word| word.strip_prefix("--live-restore"));
    matches!((flag, settings.get("live-restore")), (Some("" | "=true"), None) | (None, Some(Value::Bool(true))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_restore_must_be_set_once_and_in_a_sound_file() {
        let on = "\u{feff}{\r\n\"live-restore\": true}\r\n";
        for (argument, file, expected) in [
            ("--debug", on, true),
            ("--live-restore", "", true),
            ("--live-restore=true", r#"{"debug": true}"#, true),
            ("--debug", "", false),
            ("--debug", r#"{"live-restore": false}"#, false),
            ("--debug", r#"{"live-restore": true,}"#, false),
            ("--live-restore", on, false),
            ("--live-restore", "{", false),
            ("--live-restore=false", "", false),
        ] {
            assert_eq!(sets_live_restore(&["dockerd".into(), argument.into()], file), expected, "{argument} {file}");
        }
    }
}
