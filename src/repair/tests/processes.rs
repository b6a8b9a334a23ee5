//! Signals, sent to the tests' own children.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::*;
use crate::host::proc::Proc;
use crate::repair::action::Target;
use crate::repair::family::{self, Descendant};
use crate::repair::signal::{self, Sender};

/// A shell in a process group of its own, which has run `script` and waits for input.
struct Shell(Child);

impl Shell {
    fn start(script: &str) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{script}\necho ready; read line")]).process_group(0);
        let mut shell = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        BufReader::new(shell.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        shell
    }

    fn target(&self) -> Target {
        let pid = self.0.id().cast_signed();
        let sample = Proc::new("/proc").sample(pid, "").unwrap();
        Target { pid, started: sample.started, command: sample.name.clone(), name: sample.name }
    }

    /// Once so many of them have executed `sleep`.
    fn descendants(&self, sleepers: usize) -> Vec<Target> {
        let look = || family::descendants(&self.target()).unwrap().into_iter().map(|it| it.target).collect::<Vec<_>>();
        until(|| look().iter().filter(|target| target.name == "sleep").count() == sleepers);
        look()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

fn later() -> Instant {
    Instant::now() + Duration::from_mins(2)
}

fn until(holds: impl Fn() -> bool) {
    let deadline = later();
    while !holds() {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_helper_is_ended_with_every_descendant_and_the_rest_of_its_group_is_not() {
    let shim = Shell::start("sleep 600 &\nsh -c 'for i in $(seq 20); do sleep 600 & done; wait' &");
    let family = shim.descendants(21);
    let helper = family.iter().find(|target| target.name == "sh").unwrap().clone();
    let doomed = family::descendants(&helper).unwrap();
    signal::perform(&Action::EndHelper { first: vec![helper], last: None, is_exec: false }, later()).unwrap();
    until(|| family.iter().filter(|target| family::is_alive(target)).count() == 1);
    assert!(doomed.len() == 20 && doomed.iter().all(|member| !family::is_alive(&member.target)));
    assert!(family::is_alive(&shim.target()));
}

#[test]
fn with_or_without_pidfds_only_the_very_process_is_signalled_and_only_in_time() {
    for open in [rustix::process::pidfd_open, |_, _| Err(Errno::NOSYS)] {
        let (shell, sender) = (Shell::start(""), Sender { deadline: later(), open });
        let target = shell.target();
        let reused = Target { started: target.started + 1, ..target.clone() };
        let before_its_exec = Target { name: "runc:[2:INIT]".into(), ..target.clone() };
        assert!([reused, before_its_exec].iter().all(|other| !sender.send(other, Signal::KILL).unwrap()));
        assert!(Sender { deadline: Instant::now(), open }.send(&target, Signal::KILL).is_err());
        assert!(family::is_alive(&target) && sender.send(&target, Signal::KILL).unwrap());
        until(|| !family::is_alive(&target));
    }
}

#[test]
fn a_shim_with_a_child_is_not_released() {
    let shim = Shell::start("sleep 600 &");
    let error = signal::perform(&Action::Release(shim.target()), later()).unwrap_err();
    assert!(error.to_string().contains("still runs") && family::is_alive(&shim.target()), "{error}");
}

#[test]
fn what_an_exec_has_started_in_the_container_is_spared_with_its_children() {
    let family = || {
        let member = |(pid, parent, name, is_contained): (i32, i32, &str, bool)| Descendant {
            target: (&process(pid, Role::Helper, name, Wait::default())).into(),
            parent,
            is_contained,
        };
        [(2, 1, "wrapper", false), (3, 2, "runc:[2:INIT]", true), (4, 2, "psql", true), (5, 4, "runc:[0", true)]
            .map(member)
            .into()
    };
    let ended = |is_exec| signal::without_workloads(family(), is_exec).iter().map(|it| it.pid).collect::<Vec<_>>();
    assert_eq!([ended(true), ended(false)], [vec![2, 3], vec![2, 3, 4, 5]]);
}
