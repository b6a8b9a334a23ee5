//! For each cause: what to do now, what fixes it for good, and what will not help.

use super::Diagnosis;
use crate::host::{Job, Store, Wait};
use crate::report::Cause;
use crate::runtime::Runtime;

const RESTARTING: &str =
    "Restarting the runtime can kill this pod, or every pod, and deleting the pod queues behind the hang.";

pub fn of(diagnosis: &Diagnosis, runtime: &Runtime) -> [String; 3] {
    let pid = diagnosis.telling().map_or(0, |process| process.pid);
    let name = runtime.product.name();
    let is_nodes = diagnosis.finding.container.is_none();
    let (now, for_good, in_vain): (String, &str, &str) = match diagnosis.finding.cause {
        Cause::PipeDeadlock if diagnosis.job().is_some() => (
            "End the stuck helper with `plegwatch repair`; kubelet then starts the container again.".into(),
            "Install the fix that an advisory names. Without one, report the program that blocks to its makers.",
            "A restart or a reboot only delays the next one, and so does another Docker or Kubernetes on the same runc.",
        ),
        Cause::ProcessStopped if diagnosis.excusable => (
            format!("Find who traces it (`grep TracerPid /proc/{pid}/status`), and let them detach."),
            "Do not leave a debugger or a checkpoint attached to the runtime's processes.",
            "SIGCONT does not release a traced process.",
        ),
        Cause::ProcessStopped => (
            format!("Resume it with `plegwatch repair`, or `kill -CONT {pid}`."),
            "Find what sent SIGSTOP: a debugger, a security agent or a script.",
            RESTARTING,
        ),
        Cause::CgroupFrozen => (
            "Thaw the cgroup with `plegwatch repair`, unless someone froze it on purpose.".into(),
            "Find what froze it. runc before 1.0.0-rc94 and kubelet 1.22.0 can leave a cgroup v1 frozen.",
            "On cgroup v1 a frozen process does not die of SIGKILL, so deleting the pod leaves it Terminating.",
        ),
        Cause::StorageWait => (
            match diagnosis.telling().map(|process| &process.wait) {
                Some(Wait::Storage(Store::Fuse, _)) => "Bring the FUSE server back. As a last resort abort its connection under /sys/fs/fuse/connections, which fails every user of that mount.",
                Some(Wait::Storage(Store::Network, _)) => "Bring the file server, or the path to it, back. Otherwise cordon the node and reboot it.",
                _ => "Look at the disk: `dmesg`, /proc/pressure/io and the provider's I/O limit.",
            }
            .into(),
            "Make the storage reliable, or mount it so that requests time out.",
            "Killing the process or its shim, or a lazy unmount: the process stays. Forcing the pod's deletion risks a second writer.",
        ),
        Cause::HelperHung => (
            "End the helper with `plegwatch repair`; kubelet then makes the call again.".into(),
            "See in the chain what it waits for: a hook, systemd's bus or the kernel. Upgrade runc if an advisory applies.",
            RESTARTING,
        ),
        Cause::CniHung => (
            match diagnosis.job() {
                Some(Job::Cni { adding: true, .. }) => "Look at the network plugin's own agent. Kubelet gives up on this attempt within minutes; `plegwatch repair` ends the plugin sooner.",
                _ => "Look at the network plugin's own agent, then end the plugin with `plegwatch repair`.",
            }
            .into(),
            "Upgrade the plugin, or give its calls a timeout.",
            "Killing the plugin but not its children, which hold its output; or restarting the runtime, which is not at fault.",
        ),
        Cause::LostExit => (
            "Restart this one pod by ending its shim: `plegwatch repair --step restart-pod`.".into(),
            "Upgrade containerd, and recreate the pods, whose shims keep the old code.",
            "Stopping the container: that waits for an exit which was already missed.",
        ),
        Cause::OrphanedShim => (
            "Release it with `plegwatch repair --release`, which first proves that nothing runs in it.".into(),
            "Do not restart containerd while a shim is silent, and upgrade it if shims leak under churn.",
            "Restarting the runtime: it does not find a shim that has no bundle.",
        ),
        Cause::Overload => (
            "Cordon the node, and look at its disk, memory and CPU.".into(),
            "Run fewer or longer-lived pods on it, give the runtime a faster disk, or reserve CPU and memory for the system.",
            "Restarting kubelet or the runtime makes kubelet inspect every container at once.",
        ),
        Cause::ListTooLarge => (
            "Remove dead containers and sandboxes by id with `crictl rm` and `crictl rmp`.".into(),
            "Keep fewer finished Jobs, and keep large annotations off pods.",
            "Waiting for kubelet's garbage collection, which needs the same list.",
        ),
        Cause::RuntimeDown => (
            format!("Read why it stopped (`journalctl -u {}`), then start it.", name.replace('-', "")),
            "Fix what its log names. If it hangs while starting, look for a silent shim.",
            "Restarting kubelet.",
        ),
        Cause::PipeDeadlock | Cause::Unknown if is_nodes => (
            format!("Save {name}'s goroutines with SIGUSR1. Restart it only if its containers survive that: `plegwatch repair --step restart-runtime` checks."),
            "Report it upstream with `plegwatch incidents show ID --markdown`.",
            "Restarting kubelet.",
        ),
        Cause::PipeDeadlock | Cause::Unknown => (
            "If it lasts, restart this one pod by ending its shim: `plegwatch repair --step restart-pod`.".into(),
            "Upgrade containerd, and report it upstream with `plegwatch incidents show ID --markdown`.",
            RESTARTING,
        ),
    };
    [now, for_good.to_owned(), in_vain.to_owned()]
}
