//! Cgroups, v1 and v2: whose a process is, and whether it is frozen.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use super::Freeze;
use super::arguments::ids;
use super::proc::Proc;

/// The container that a process is in and its shim is not, from the `cgroup` files of both.
pub fn container<'a>(cgroups: &'a str, shims_cgroups: &str) -> Option<&'a str> {
    // The first id is the container's own; later ones belong to a runtime nested in it.
    ids(cgroups).find(|id| !shims_cgroups.contains(id))
}

/// A process's path in the v1 hierarchy of `controller`, or else in the v2 one, with whether that is v1.
pub fn membership<'a>(cgroups: &'a str, controller: &str) -> Option<(bool, &'a str)> {
    let lines = || cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let v1 = lines().find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
    v1.or_else(|| lines().find(|(controllers, _)| controllers.is_empty()))
        .map(|(names, path)| (!names.is_empty(), path))
}

/// One controller's hierarchy, as the node mounts it.
pub struct Hierarchy {
    mounts: PathBuf,
    controller: &'static str,
    /// In a pod, /proc gives paths relative to the pod's own cgroup: this one.
    namespace_root: OnceCell<Option<PathBuf>>,
}

impl Hierarchy {
    pub fn new(host_root: &Path, controller: &'static str) -> Self {
        Self { mounts: host_root.join("sys/fs/cgroup"), controller, namespace_root: OnceCell::new() }
    }

    /// Whether it is v1, the top of the hierarchy, and the process's directory in it.
    pub fn directory(&self, cgroups: &str) -> Option<(bool, PathBuf, PathBuf)> {
        let (v1, path) = membership(cgroups, self.controller)?;
        let top = if v1 { self.mounts.join(self.controller) } else { self.mounts.clone() };
        let mut directory = top.clone();
        if path.starts_with("/..") {
            directory.clone_from(self.namespace_root.get_or_init(|| holding(&top, std::process::id())).as_ref()?);
        }
        for part in path.split('/').filter(|part| !part.is_empty()) {
            if part == ".." {
                directory.pop();
            } else {
                directory.push(part);
            }
        }
        Some((v1, top, directory))
    }

    /// The freezer's own files decide: on recent kernels a frozen task shows the wait that it had before.
    pub fn freeze(&self, proc: &Proc, cgroups: &str) -> Option<Freeze> {
        let (v1, top, directory) = self.directory(cgroups)?;
        let (state, frozen, own_flag, control) = match v1 {
            // FROZEN or FREEZING.
            true => ("freezer.state", "FR", "freezer.self_freezing", "freezer.state"),
            false => ("cgroup.events", "frozen 1", "cgroup.freeze", "cgroup.freeze"),
        };
        proc.file(&directory.join(state)).filter(|state| state.contains(frozen))?;
        let is_set = |cgroup: &&Path| proc.file(&cgroup.join(own_flag)).is_some_and(|flag| flag.trim() == "1");
        let origin = directory.ancestors().take_while(|cgroup| *cgroup != top).filter(is_set).last()?;
        let cgroup = crate::text::printable(&format!("/{}", origin.strip_prefix(&top).ok()?.display()));
        Some(Freeze { cgroup, control: origin.join(control) })
    }
}

/// The cgroup at or below `directory` that holds a process.
fn holding(directory: &Path, pid: u32) -> Option<PathBuf> {
    if fs::read_to_string(directory.join("cgroup.procs")).ok()?.lines().any(|line| line.parse() == Ok(pid)) {
        return Some(directory.to_owned());
    }
    let below =
        fs::read_dir(directory).ok()?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    below.map(|entry| entry.path()).find_map(|cgroup| holding(&cgroup, pid))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn freeze(files: &[(&str, &str)], cgroups: &str) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = root.path().join("sys/fs/cgroup").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        Hierarchy::new(root.path(), "freezer").freeze(&Proc::new("/proc"), cgroups).map(|freeze| freeze.cgroup)
    }

    #[test]
    fn a_v1_freeze_is_traced_to_the_pod_on_which_it_was_set() {
        let files = [
            ("freezer/pod/freezer.self_freezing", "1\n"),
            ("freezer/pod/app/freezer.self_freezing", "0\n"),
            ("freezer/pod/app/freezer.state", "FREEZING\n"),
            ("freezer/other/freezer.state", "THAWED\n"),
        ];
        assert_eq!(freeze(&files, "6:freezer:/pod/app\n0::/x\n").as_deref(), Some("/pod"));
        assert_eq!(freeze(&files, "6:freezer:/other\n"), None);
    }

    #[test]
    fn a_v2_freeze_is_found_from_inside_another_pods_cgroup_namespace() {
        let own = std::process::id().to_string();
        let files = [
            ("cgroup.procs", ""),
            ("pods/cgroup.procs", ""),
            ("pods/agent/cgroup.procs", own.as_str()),
            ("pods/app/cgroup.events", "populated 1\nfrozen 1\n"),
            ("pods/app/cgroup.freeze", "1\n"),
        ];
        assert_eq!(freeze(&files, "0::/pods/app\n").as_deref(), Some("/pods/app"));
        assert_eq!(freeze(&files, "0::/../app\n").as_deref(), Some("/pods/app"));
    }

    #[test]
    fn a_container_is_told_from_the_node_around_it_and_the_runtime_inside_it() {
        let [node, app, nested] = ["1", "2", "3"].map(|digit| digit.repeat(64));
        let shim = format!("0::/docker/{node}/containerd.service\n");
        let workload = format!("0::/docker/{node}/kubepods/cri-containerd-{app}.scope/docker/{nested}\n");
        assert_eq!((container(&workload, &shim), container(&shim, &shim)), (Some(app.as_str()), None));
    }
}
