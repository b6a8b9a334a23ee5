//! What a process is to the runtime: a shim, a helper, a workload, or nothing.

use super::arguments::{flag, ids, variable};
use super::proc::Proc;
use super::table::Table;
use super::{Job, cgroup};
use crate::report::Role;
use crate::runtime::{Container, Id, Product, Runtime};

/// The verbs of an OCI runtime that end by themselves. `run`, `events` and a foreground `exec` last as long as a workload.
const ONE_SHOT_VERBS: [&str; 12] =
    ["create", "start", "kill", "delete", "update", "exec", "pause", "resume", "ps", "state", "checkpoint", "restore"];

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Daemon,
    Kubelet,
    Shim(Id),
    Helper {
        id: Id,
        job: Job,
        label: Option<Box<Container>>,
    },
    /// A container's first process, or one that was executed in it.
    Workload {
        id: Id,
        cgroups: String,
    },
    /// Another child of a shim or a daemon. It may yet exec a helper.
    Attendant,
    Other,
}

impl Kind {
    pub fn is_watched(&self) -> bool {
        !matches!(self, Self::Workload { .. } | Self::Other)
    }

    pub fn role(&self) -> Option<Role> {
        match self {
            Self::Daemon => Some(Role::Daemon),
            Self::Kubelet => Some(Role::Kubelet),
            Self::Shim(_) => Some(Role::Shim),
            Self::Helper { job: Job::Cni { .. }, .. } => Some(Role::Cni),
            Self::Helper { .. } => Some(Role::Helper),
            Self::Workload { .. } => Some(Role::Workload),
            Self::Attendant | Self::Other => None,
        }
    }
}

pub struct Classifier<'a> {
    proc: &'a Proc,
    runtime: &'a Runtime,
    kubelet: Option<i32>,
    /// The pid namespace and the user of the daemon that starts the shims.
    owner: (Option<String>, Option<u32>),
}

impl<'a> Classifier<'a> {
    pub fn new(proc: &'a Proc, runtime: &'a Runtime, kubelet: Option<i32>) -> Self {
        let daemon = runtime.native.iter().chain(runtime.sockets()).find_map(|socket| socket.daemon).unwrap_or(1);
        Self { proc, runtime, kubelet, owner: (proc.link(daemon, "ns/pid", "ns"), proc.user(daemon)) }
    }

    pub fn classify_new(&self, table: &mut Table) {
        // A parent's kind decides its child's, and a parent is the older.
        let unknown = table.entries.iter().filter(|(_, entry)| entry.kind.is_none());
        let mut pids: Vec<(u64, i32)> = unknown.map(|(pid, entry)| (entry.sample.started, *pid)).collect();
        pids.sort_unstable();
        for (_, pid) in pids {
            let kind = self.classify(table, pid);
            table.entries.entry(pid).and_modify(|entry| entry.kind = Some(kind));
        }
    }

    fn classify(&self, table: &Table, pid: i32) -> Kind {
        let Some(sample) = table.sample(pid) else { return Kind::Other };
        if self.kubelet == Some(pid) {
            return Kind::Kubelet;
        }
        if self.runtime.sockets().any(|socket| socket.daemon == Some(pid)) {
            return Kind::Daemon;
        }
        let is_shim_program = sample.name.starts_with("containerd-shim") || sample.name == "conmon";
        match table.kind(sample.parent) {
            Some(Kind::Shim(shim_id)) => self.child_of_shim(pid, &sample.name, sample.parent, shim_id),
            _ if is_shim_program => self.shim(pid, &sample.name).unwrap_or(Kind::Other),
            Some(Kind::Daemon | Kind::Kubelet) => {
                let helper = self.cni_plugin(pid).or_else(|| runtime_helper(&self.proc.words(pid, "cmdline"), None));
                helper.unwrap_or(Kind::Attendant)
            }
            _ => Kind::Other,
        }
    }

    /// Only a shim of the judged runtime: its namespace, its socket, its pid namespace and its user.
    fn shim(&self, pid: i32, name: &str) -> Option<Kind> {
        let arguments = self.proc.words(pid, "cmdline");
        let id = if name == "conmon" {
            let is_crio = self.runtime.product == Product::Crio && arguments.iter().any(|word| word.contains("crio"));
            let is_exec = arguments.iter().any(|word| word == "-e" || word == "--exec");
            flag(&arguments, "c").filter(|_| is_crio && !is_exec)?
        } else {
            let socket = self.runtime.native.as_ref()?;
            let address = flag(&arguments, "address")?;
            let is_ours = address == socket.bound.as_ref().unwrap_or(&socket.address)
                && flag(&arguments, "namespace")? == self.runtime.namespace;
            // The v1 shim has no id but the end of its directory.
            flag(&arguments, "id").or_else(|| flag(&arguments, "workdir")?.rsplit('/').next()).filter(|_| is_ours)?
        };
        if (self.proc.link(pid, "ns/pid", "ns"), self.proc.user(pid)) != self.owner {
            return None;
        }
        let id = Id::from(crate::text::printable(id));
        Some(match arguments.last().map(String::as_str) {
            Some("start") => Kind::Helper { id, job: Job::Runtime("start"), label: None },
            Some("delete") => Kind::Helper { id, job: Job::Runtime("delete"), label: None },
            _ => Kind::Shim(id),
        })
    }

    /// A workload chooses its own name and arguments, but not its cgroup. Its arguments are never read.
    fn child_of_shim(&self, pid: i32, name: &str, shim: i32, shim_id: &Id) -> Kind {
        let [cgroups, shims_cgroups] = [pid, shim].map(|pid| self.proc.lockless(pid, "cgroup").unwrap_or_default());
        let container = cgroup::container(&cgroups, &shims_cgroups).map(Id::from);
        match container {
            _ if name.starts_with("runc:[") && self.has_not_executed(pid) => {
                Kind::Helper { id: container.unwrap_or_else(|| shim_id.clone()), job: Job::Init, label: None }
            }
            Some(id) => Kind::Workload { id, cgroups },
            // On cgroup v1 an exiting process shows no cgroup at all.
            None if cgroups != shims_cgroups => Kind::Workload { id: shim_id.clone(), cgroups },
            None => runtime_helper(&self.proc.words(pid, "cmdline"), Some(shim_id)).unwrap_or(Kind::Attendant),
        }
    }

    /// The real `runc init` still has the variables by which runc set it up. Its environment is runc's, not the pod's.
    fn has_not_executed(&self, pid: i32) -> bool {
        let environment = self.proc.words(pid, "environ");
        environment.is_empty() || environment.iter().any(|entry| entry.starts_with("_LIBCONTAINER_"))
    }

    fn cni_plugin(&self, pid: i32) -> Option<Kind> {
        let environment = self.proc.words(pid, "environ");
        let adding = variable(&environment, "CNI_COMMAND")? == "ADD";
        let id = ids(variable(&environment, "CNI_CONTAINERID")?).next()?;
        let arguments: Vec<String> =
            variable(&environment, "CNI_ARGS").unwrap_or("").split(';').map(Into::into).collect();
        let pod =
            ["K8S_POD_NAMESPACE", "K8S_POD_NAME", "K8S_POD_UID"].map(|key| variable(&arguments, key).unwrap_or(""));
        let label = Container::named(id, "", (!pod[1].is_empty()).then_some(pod), true);
        let network_namespace = crate::text::printable(variable(&environment, "CNI_NETNS").unwrap_or(""));
        Some(Kind::Helper { id: id.into(), job: Job::Cni { adding, network_namespace }, label: Some(label.into()) })
    }
}

/// runc, crun, runsc or any wrapper of theirs: a verb, then the container's id.
fn runtime_helper(arguments: &[String], shim_id: Option<&Id>) -> Option<Kind> {
    let verb_at = |(index, word): (usize, &String)| Some((index, *ONE_SHOT_VERBS.iter().find(|verb| **verb == word)?));
    let (index, verb) = arguments.iter().enumerate().skip(1).find_map(verb_at)?;
    let rest = &arguments[index + 1..];
    if matches!(verb, "exec" | "restore") && !rest.iter().any(|word| word == "--detach" || word == "-d") {
        return None;
    }
    let is_id = |word: &&String| ids(word).next() == Some(word) || shim_id.is_some_and(|id| **id == ***word);
    Some(Kind::Helper { id: rest.iter().find(is_id)?.as_str().into(), job: Job::Runtime(verb), label: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(line: &str) -> Option<Job> {
        let line = line.replace("ID", &"ab".repeat(32));
        match runtime_helper(&line.split(' ').map(Into::into).collect::<Vec<_>>(), None)? {
            Kind::Helper { job, id, .. } if id.len() == 64 => Some(job),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn one_shot_verbs_are_helpers_and_sessions_are_not() {
        assert_eq!(job("runc --root /run/r --log /b/ID/log.json kill ID 15"), Some(Job::Runtime("kill")));
        assert_eq!(job("/bin/sh /opt/runc create --bundle /b/ID ID"), Some(Job::Runtime("create")));
        assert_eq!(job("runc exec --process /tmp/p --detach ID"), Some(Job::Runtime("exec")));
        for long_lived in ["runc exec --process /tmp/p ID", "runc run ID", "runsc wait ID", "runsc-gofer gofer ID"] {
            assert_eq!(job(long_lived), None, "{long_lived}");
        }
    }
}
