//! Runs the node's programs for their versions: as seldom as will do, and never on the loop.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use crate::detect::{Detector, Observation, Time};
use crate::host::programs::Program;
use crate::report::Report;

/// A daemon tells its own version within this time, unless it hangs.
const DAEMONS_TURN: Duration = Duration::from_millis(500);
/// A wrapper can stay the same while the runc behind it changes, so runc is asked again now and then.
const RUNC_AGAIN: Duration = Duration::from_mins(10);

struct Entry {
    program: Program,
    asked: Option<Time>,
    is_running: bool,
}

pub struct VersionAsker {
    sender: UnboundedSender<Observation>,
    entries: BTreeMap<&'static str, Entry>,
    had_suspects: bool,
}

impl VersionAsker {
    pub fn new(sender: UnboundedSender<Observation>) -> Self {
        let text = rustix::system::uname().release().to_string_lossy().into_owned();
        let _ = sender.send(Observation::Printed { component: "kernel", text });
        Self { sender, entries: BTreeMap::new(), had_suspects: false }
    }

    pub fn follow(&mut self, programs: &[Program]) {
        for program in programs {
            let new = || Entry { program: program.clone(), asked: None, is_running: false };
            let entry = self.entries.entry(program.component).or_insert_with(new);
            if entry.program != *program {
                (entry.program, entry.asked) = (program.clone(), None);
            }
        }
    }

    pub fn answered(&mut self, component: &str) {
        self.entries.get_mut(component).into_iter().for_each(|entry| entry.is_running = false);
    }

    /// Starts what is due. Returns whether an answer is still to come.
    pub fn update(&mut self, detector: &Detector, report: &Report, now: Time) -> bool {
        let has_suspects = !report.suspects.is_empty() || !report.findings.is_empty();
        let is_new_trouble = has_suspects && !std::mem::replace(&mut self.had_suspects, has_suspects);
        self.had_suspects = has_suspects;
        for (component, entry) in self.entries.iter_mut().filter(|(_, entry)| !entry.is_running) {
            let is_due = match (*component, entry.asked) {
                ("runc" | "crun", Some(asked)) => now >= asked + if is_new_trouble { DAEMONS_TURN } else { RUNC_AGAIN },
                ("runc" | "crun" | "kubelet", None) => true,
                (_, asked) => asked.is_none() && now >= DAEMONS_TURN && !detector.was_told(component),
            };
            if is_due {
                let (program, sender) = (entry.program.clone(), self.sender.clone());
                let ask = move || {
                    let text = program.ask_version().unwrap_or_default();
                    let _ = sender.send(Observation::Printed { component: program.component, text });
                };
                (entry.asked, entry.is_running) = (Some(now), std::thread::Builder::new().spawn(ask).is_ok());
            }
        }
        self.entries.values().any(|entry| entry.is_running)
    }
}
