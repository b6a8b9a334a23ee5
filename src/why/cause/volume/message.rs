//! Reads the attach and mount errors of Kubernetes, in its old and new wordings.

use crate::why::words::{self, between, disk_name, word_after};

/// About two lines of a terminal.
const GIST_BYTES: usize = 160;

#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// Azure refuses every change to a VM while this disk of it is half detached.
    Detaching {
        disk: Option<String>,
    },
    LunTaken {
        lun: String,
    },
    AttachedElsewhere {
        pods: Option<String>,
    },
    NoDriver {
        driver: String,
    },
    /// `kind` is `Secret` or `ConfigMap`.
    Missing {
        kind: &'static str,
        name: String,
    },
    /// Kubelet is changing the group of every file.
    Ownership,
    Other,
    /// Only that something gave up waiting.
    TimedOut,
}

impl Problem {
    /// Lower says more.
    pub fn vagueness(&self) -> u8 {
        match self {
            Self::TimedOut => 2,
            Self::Other => 1,
            _ => 0,
        }
    }
}

pub fn problem(message: &str) -> Problem {
    let has = |words: &str| message.contains(words);
    if has("AttachDiskWhileBeingDetached") || has("disk is currently being detached") {
        Problem::Detaching { disk: between(message, "data disk '", "'").map(str::to_owned) }
    } else if let Some(lun) = between(message, "disk at LUN ", " already exists") {
        Problem::LunTaken { lun: lun.to_owned() }
    } else if ["Multi-Attach error", "already attached to", "VolumeInUse", "already being used by"].into_iter().any(has)
    {
        let pods = message.split_once("already used by ").map(|(_, pods)| words::quote(pods));
        Problem::AttachedElsewhere { pods }
    } else if let Some(driver) = missing_driver(message) {
        Problem::NoDriver { driver: driver.to_owned() }
    } else if let Some((kind, name)) = missing_object(message) {
        Problem::Missing { kind, name: name.to_owned() }
    } else if has("Setting volume ownership") {
        Problem::Ownership
    } else if [
        "unmounted volumes=",
        "timeout expired waiting",
        "ttachment timeout",
        "timed out waiting for external-attacher",
    ]
    .into_iter()
    .any(has)
    {
        Problem::TimedOut
    } else {
        Problem::Other
    }
}

fn missing_driver(message: &str) -> Option<&str> {
    between(message, "driver name ", " not found in the list of registered CSI drivers")
        .or_else(|| word_after(message, "does not contain driver "))
}

/// Kubernetes has written these in the plural, as the API server does, and in the singular, as kubelet's cache does.
fn missing_object(message: &str) -> Option<(&'static str, &str)> {
    let wordings = [
        ("Secret", "secret \""),
        ("Secret", "secrets \""),
        ("ConfigMap", "configmap \""),
        ("ConfigMap", "configmaps \""),
    ];
    wordings.into_iter().find_map(|(kind, start)| {
        let (name, rest) = message.split_once(start)?.1.split_once('"')?;
        rest.starts_with(" not found").then_some((kind, name))
    })
}

/// The volumes that a message is about: by the PersistentVolume's name, or by their name in the pod.
pub fn volumes(message: &str) -> Vec<&str> {
    match between(message, "for volume \"", "\"") {
        Some(volume) => vec![volume],
        None => between(message, "unmounted volumes=[", "]").into_iter().flat_map(str::split_whitespace).collect(),
    }
}

/// The cloud's name for the pod's own disk.
pub fn own_disk(message: &str) -> Option<&str> {
    between(message, "Attach volume ", " to instance").map(|path| disk_name(path.trim_matches('"')))
}

/// The start of the error itself. Many pods call a volume `data`, and only this tells their causes apart.
pub fn gist(message: &str) -> String {
    let quoted = quote(message);
    words::shorten(quoted.split_once(" : ").map_or(&quoted, |(_, error)| error), GIST_BYTES)
}

/// The message without the mount command's arguments, where old versions print a share's password.
pub fn quote(message: &str) -> String {
    let Some((before, rest)) = message.split_once("Mounting command") else { return words::quote(message) };
    words::quote(&format!("{before} {}", rest.rsplit_once("Output:").map_or("", |(_, output)| output)))
}
