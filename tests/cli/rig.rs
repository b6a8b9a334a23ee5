//! The real binary beside a simulated node of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::thread::sleep;
use std::time::{Duration, Instant};

use plegwatch::report::{Report, Status};
use plegwatch::sim::{Flavour, Node, Order, Truth};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_plegwatch");
/// Shorter than the defaults, yet long enough that a busy machine does not look like a hang.
const DETECTION: &str =
    "detection: {scan_interval: 500ms, list_interval: 1s, sweep_interval: 4s, hung_after: 5s, down_after: 4s}";

pub fn plegwatch(arguments: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.env_clear().env("PLEGWATCH_CONFIG", "/dev/null").args(arguments);
    command
}

/// Standard output, then standard error.
pub fn printed(output: &Output) -> String {
    String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap()
}

/// The deadline only keeps a failure from hanging.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "never saw: {what}");
        sleep(Duration::from_millis(100));
    }
}

pub fn signal(child: u32, signal: Signal) {
    kill_process(Pid::from_raw(child.cast_signed()).unwrap(), signal).unwrap();
}

pub struct Rig {
    pub node: Node,
    pub directory: TempDir,
}

impl Rig {
    pub fn start(flavour: Flavour, pods: usize) -> Self {
        Self::with_runc(flavour, pods, "1.1.5")
    }

    pub fn with_runc(flavour: Flavour, pods: usize, runc: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("config.yaml"), DETECTION).unwrap();
        Self { node: Node::start(PROGRAM.as_ref(), directory.path(), flavour, pods, runc).unwrap(), directory }
    }

    pub fn order(&mut self, order: Order) -> Truth {
        self.node.order(&order).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = plegwatch(arguments);
        command.env("PLEGWATCH_CONFIG", self.path("config.yaml")).env("PLEGWATCH_STATE_DIR", self.path("state"));
        command.env("PLEGWATCH_ENDPOINT", &self.node.endpoint);
        command
    }

    pub fn check(&self) -> Report {
        report_of(self.command(&["check"]))
    }

    /// Waits for its first complete report.
    pub fn agent(&self) -> Agent {
        let agent = Agent::spawn(self.command(&["run"]), &self.path("log"));
        agent.until("a complete report", |report| report.complete);
        agent
    }
}

/// Also checks that the exit code agrees with the report.
pub fn report_of(mut command: Command) -> Report {
    let output = command.args(["-o", "json"]).output().unwrap();
    let report: Report = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", printed(&output)));
    assert_eq!(output.status.code(), Some(report.status.exit_code().into()));
    report
}

/// Dropping it sends SIGKILL.
pub struct Agent {
    pub child: Child,
    pub address: String,
    log: PathBuf,
}

impl Agent {
    pub fn spawn(mut run: Command, log: &Path) -> Self {
        run.args(["-o", "json", "--listen", "127.0.0.1:0"]).stderr(File::create(log).unwrap());
        let mut agent = Self { child: run.spawn().unwrap(), address: String::new(), log: log.to_owned() };
        let address = |line: &str| Some(serde_json::from_str::<Value>(line).ok()?["listen"].as_str()?.to_owned());
        agent.address = eventually("the agent's address", || agent.log().lines().find_map(address));
        agent
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn until(&self, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
        eventually(what, || Some(report_of(plegwatch(&["status", "--listen", &self.address]))).filter(&holds))
    }

    pub fn finding(&self) -> Report {
        self.until("a finding", |report| !report.findings.is_empty())
    }

    pub fn healthy(&self) -> Report {
        self.until("health", |report| report.status == Status::Healthy && report.suspects.is_empty())
    }

    /// How many times it has logged a finding.
    pub fn alarms(&self) -> usize {
        self.log().matches("blocks_pleg").count()
    }

    pub fn get(&self, path: &str) -> String {
        use std::io::{Read, Write};

        let (mut stream, mut reply) = (std::net::TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.log());
        }
        let _ = (self.child.kill(), self.child.wait());
    }
}
