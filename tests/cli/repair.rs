//! `plegwatch repair` and `run --repair` against the simulated node, whose stuck processes are real.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use plegwatch::sim::{Flavour, Node, Order, SECRET};
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_plegwatch");
const EVERY_STEP: &str = "{restart_pod: true, restart_runtime: true, standalone: true, patience: 100ms}";

struct Scene {
    node: Node,
    directory: TempDir,
}

impl Scene {
    fn new(flavour: Flavour, repair: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let config = format!("{{detection: {{hung_after: 3s}}, listen: '127.0.0.1:0', repair: {repair}}}");
        fs::write(directory.path().join("config.yaml"), config).unwrap();
        Self { node: Node::start(Path::new(PROGRAM), directory.path(), flavour, 3, "1.1.5").unwrap(), directory }
    }

    fn cause(&mut self, fault: Order) -> i32 {
        self.node.order(&fault).unwrap().pid
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// `timeout` keeps a failing test from hanging.
    fn command(&self, state: &str, arguments: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args(["150", PROGRAM]).args(arguments.split(' ')).env_remove("KUBERNETES_SERVICE_HOST");
        command.arg("--config").arg(self.path("config.yaml")).arg("--state-dir").arg(self.path(state));
        command.arg("--endpoint").arg(&self.node.endpoint).stdin(Stdio::null());
        command
    }

    fn repair(&self, arguments: &str) -> (Option<i32>, String) {
        let output = self.command("state", &format!("repair {arguments}")).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.contains(SECRET));
        (output.status.code(), text)
    }

    fn start(&self, state: &str, arguments: &str) -> Running {
        let mut command = self.command(state, arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        Running { log: BufReader::new(child.stderr.take().unwrap()).lines(), child }
    }

    fn steps(&self, state: &str) -> Vec<String> {
        let Ok(text) = fs::read_to_string(self.path(state).join("repair-ledger.json")) else { return Vec::new() };
        let ledger: Value = serde_json::from_str(&text).unwrap();
        let attempts = ledger["attempts"].as_array().unwrap().iter();
        attempts.map(|attempt| attempt["step"].as_str().unwrap().to_owned()).collect()
    }
}

struct Running {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

impl Running {
    fn until(&mut self, words: &str) -> String {
        let mut lines = self.log.by_ref().map(Result::unwrap).inspect(|line| println!("{line}"));
        lines.find(|line| line.contains(words)).unwrap_or_else(|| panic!("never said {words:?}"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ =
            rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), rustix::process::Signal::TERM);
        let _ = self.child.wait();
    }
}

/// `T` if stopped, `S` if alive, `Z` if dead or gone.
fn state(pid: i32) -> char {
    match procfs::process::Process::new(pid).and_then(|process| process.stat()).map_or('Z', |stat| stat.state) {
        state @ ('T' | 'Z') => state,
        _ => 'S',
    }
}

fn await_state(pid: i32, wanted: char) {
    let is_reached =
        (0..3000).any(|_| state(pid) == wanted || (std::thread::sleep(Duration::from_millis(20)), false).1);
    assert!(is_reached, "{pid} never reached the state {wanted}");
}

#[test]
fn off_a_dry_run_and_a_no_send_no_signal_and_change_nothing() {
    let mut scene = Scene::new(Flavour::Containerd, EVERY_STEP);
    let pids = [scene.cause(Order::ShimStop(0)), scene.cause(Order::StartHang(1))];
    let mut off = scene.start("off", "run --repair off");
    let mut dry = scene.start("dry", "run --repair dry-run");
    off.until("status changed");
    let plans = [dry.until("RepairDryRun"), dry.until("RepairDryRun")].concat();
    assert!(plans.contains("would resume") && plans.contains("would end runc start"), "{plans}");

    let (code, text) = scene.repair("--dry-run --yes --step restart-pod");
    assert!(code == Some(0) && text.contains("would restart the pod") && text.contains("no grace period"), "{text}");
    assert!(!scene.path("state").exists());
    let (code, text) = scene.repair("--timeout 60");
    assert!(code == Some(1) && text.contains("Go ahead?") && text.contains("Nothing was changed"), "{text}");

    assert_eq!(pids.map(state), ['T', 'S']);
    assert!(["off", "dry", "state"].iter().all(|state| scene.steps(state).is_empty()));
    assert!(!scene.path("plegwatch-repair.lock").exists());
}

#[test]
fn a_step_is_on_disk_before_it_is_taken_and_keeps_a_second_process_out_until_it_is_verified() {
    let mut scene = Scene::new(Flavour::Docker, "{}");
    // The simulated lock outlasts the shim's resumption, so the first process stays in its verification.
    let (first, second) = (scene.cause(Order::Lock(0)), scene.cause(Order::ShimStop(1)));
    let [mut person, mut other] = ["person", "other"].map(|state| scene.start(state, "repair -o json"));
    person.until("cost");
    other.until("cost");
    writeln!(person.child.stdin.as_ref().unwrap(), "y").unwrap();
    person.until("started");
    assert_eq!(scene.steps("person"), ["resume"]);
    assert_eq!(
        fs::read_dir(scene.path("person/incidents"))
            .unwrap()
            .flatten()
            .filter(|it| it.path().extension() == Some("json".as_ref()))
            .count(),
        1
    );
    writeln!(other.child.stdin.as_ref().unwrap(), "y\ny").unwrap();
    other.until("another plegwatch is repairing this node");
    other.until("another plegwatch is repairing this node");
    await_state(first, 'S');
    assert!(state(second) == 'T' && scene.steps("other").is_empty());
}

#[test]
fn nothing_is_done_if_it_cannot_be_stored_first() {
    let mut scene = Scene::new(Flavour::Containerd, "{}");
    let pid = scene.cause(Order::ShimStop(0));
    // No permission binds root, but a directory in a file's place does.
    for (obstacle, words) in [("repair-ledger.json.tmp", "cannot write"), ("repair-ledger.json", "cannot read")] {
        fs::create_dir_all(scene.path("state").join(obstacle)).unwrap();
        let (code, text) = scene.repair("--yes");
        assert!(code == Some(1) && text.contains(words) && state(pid) == 'T', "{text}");
    }
}

#[test]
fn the_budget_outlives_the_agent_and_does_not_bind_a_person() {
    let mut scene = Scene::new(Flavour::Containerd, "{mode: on, budget: 1}");
    let pid = scene.cause(Order::ShimStop(0));
    let mut agent = scene.start("state", "run");
    agent.until("RepairStarted");
    await_state(pid, 'S');
    drop(agent);

    scene.cause(Order::Release(0));
    let pid = scene.cause(Order::ShimStop(1));
    let line = scene.start("state", "run").until("RepairBreakerOpen");
    assert!(line.contains("budget of 1 step") && line.contains("The lasting fix") && state(pid) == 'T', "{line}");
    let mut person = scene.start("state", "repair --yes -o json");
    person.until("started");
    await_state(pid, 'S');
}

#[test]
fn a_leftover_is_released_on_request_and_the_json_tells_each_step() {
    let mut scene = Scene::new(Flavour::Containerd, "{}");
    let pid = scene.cause(Order::Orphan(0));
    let output = scene.command("state", "repair --release --yes -o json").output().unwrap();
    let told: Value = serde_json::from_slice(&output.stdout).unwrap();
    let reasons: Vec<_> = told["steps"].as_array().unwrap().iter().map(|step| &step["reason"]).collect();
    assert_eq!(reasons, ["RepairStarted", "RepairSucceeded"], "{told}");
    assert!(output.status.success() && state(pid) == 'Z');
    let (code, text) = scene.repair("--yes");
    assert!(code == Some(0) && text.contains("nothing to repair"), "{text}");
}
