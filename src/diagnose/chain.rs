//! The wait chain: from the daemon that a call waits in, down to the thread that everything waits for.

use super::Diagnosis;
use crate::detect::{Case, Subject};
use crate::host::Process;
use crate::report::{Link, Role};
use crate::runtime::Runtime;

/// More would not be read.
const LINK_LIMIT: usize = 24;

pub fn draw(case: &Case, diagnosis: &Diagnosis, daemons: &[&Process], runtime: &Runtime) -> Vec<Link> {
    let stuck = diagnosis.stuck.as_ref();
    let mut above = match (&case.subject, stuck.map(|family| family.role)) {
        (Subject::Down | Subject::ListTooLarge | Subject::Overload, _) => return Vec::new(),
        // A plugin is the child of whoever serves CRI, and has nothing to do with the shim.
        (_, Some(Role::Cni)) => {
            let parent = runtime.cri.as_ref().and_then(|socket| socket.daemon);
            daemons.iter().copied().filter(|daemon| Some(daemon.pid) == parent).collect()
        }
        _ => daemons.iter().copied().chain(&diagnosis.shim).collect::<Vec<_>>(),
    };
    above.truncate(
        above.iter().position(|process| Some(process.pid) == stuck.map(|family| family.pid)).unwrap_or(above.len()),
    );
    let mut chain: Vec<Link> = above.iter().enumerate().map(|(depth, process)| link(process, depth)).collect();
    if let Some((family, telling)) = stuck.zip(diagnosis.telling()) {
        let mut root = telling;
        while let Some(next) = root.awaited.iter().max_by_key(|awaited| awaited.wait.rank()) {
            root = next;
        }
        descend(family, above.len(), root.pid, &mut chain);
        // Probes that hang alike pile up beside the first.
        let is_alike = |helper: &&Process| helper.pid != family.pid && helper.command == family.command;
        for helper in diagnosis.helpers.iter().map(|(_, helper)| helper).filter(is_alike) {
            descend(helper, above.len(), root.pid, &mut chain);
        }
    }
    chain
}

fn descend(process: &Process, depth: usize, root: i32, chain: &mut Vec<Link>) {
    if chain.len() < LINK_LIMIT || leads_to(process, root) {
        chain.push(Link { root: process.pid == root, ..link(process, depth) });
        for next in process.awaited.iter().chain(&process.children) {
            descend(next, depth + 1, root, chain);
        }
    }
}

fn leads_to(process: &Process, pid: i32) -> bool {
    process.pid == pid || process.awaited.iter().chain(&process.children).any(|next| leads_to(next, pid))
}

fn link(process: &Process, depth: usize) -> Link {
    Link {
        depth,
        pid: process.pid,
        tid: Some(process.tid).filter(|tid| *tid != process.pid),
        role: process.role,
        command: process.command.clone(),
        state: process.state.to_string(),
        age_seconds: process.age.as_secs_f64().round(),
        wait: process.wait.name().to_owned(),
        waits_on: process.wait.object(),
        root: false,
    }
}
