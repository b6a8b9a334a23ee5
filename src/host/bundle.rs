//! A container's bundle, which names it when no list does. Its `log` is a FIFO and its `rootfs` may hang: neither is opened.

use std::collections::HashMap;

use serde::Deserialize;

use super::proc::Proc;
use crate::runtime::Container;

/// The rest of the file, the environment included, is skipped.
#[derive(Deserialize)]
struct Spec {
    annotations: HashMap<String, String>,
}

/// A shim works in its first bundle, and the pod's other bundles lie beside it.
pub fn label(proc: &Proc, shim: i32, id: &str) -> Option<Container> {
    let spec: Spec = serde_json::from_str(&proc.text(shim, &format!("cwd/../{id}/config.json"), "bundle")?).ok()?;
    let get = |key: &str| spec.annotations.get(&format!("io.kubernetes.cri.{key}")).map_or("", String::as_str);
    let pod = ["sandbox-namespace", "sandbox-name", "sandbox-uid"].map(get);
    let label = Container::named(id, get("container-name"), Some(pod), get("container-type") == "sandbox");
    (!pod[1].is_empty()).then_some(label)
}

pub fn is_gone(proc: &Proc, shim: i32) -> bool {
    proc.link(shim, "cwd", "cwd").is_some_and(|directory| directory.ends_with(" (deleted)"))
}

/// The OCI runtime that a shim runs, as a name or a path.
pub fn runtime_binary(proc: &Proc, shim: i32) -> Option<String> {
    proc.text(shim, "cwd/runtime", "bundle").map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}
