//! Drives the node that `tests/node/run` booted.

use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

const NODE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/machine/node");

pub fn is_docker() -> bool {
    sh("cat /etc/lab").contains("RUNTIME=docker")
}

/// Runs a bash script inside the node, whatever its exit code.
pub fn try_sh(script: &str) -> Output {
    Command::new(NODE).args(["run", "bash", "-euo", "pipefail", "-c", script]).stdin(Stdio::null()).output().unwrap()
}

/// Runs a bash script inside the node, and returns what it printed.
pub fn sh(script: &str) -> String {
    let output = try_sh(script);
    assert!(output.status.success(), "{script}\n{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The JSON that a script prints, whatever its exit code.
pub fn json(script: &str) -> Value {
    let output = try_sh(script);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{script}\n{output:?}"))
}

pub fn put(path: &str, content: impl AsRef<[u8]>) {
    let mut child = Command::new(NODE).args(["put", "/dev/stdin", path]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(content.as_ref()).unwrap();
    assert!(child.wait().unwrap().success());
}

/// Polls until `attempt` gives a value. The deadline only keeps a failure from hanging: it measures nothing.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(200);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "never saw: {what}");
        sleep(Duration::from_millis(250));
    }
}

/// Waits until the report of the node's agent satisfies `holds`.
pub fn report_until(what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let report = || serde_json::from_slice(&try_sh("curl -s -m 5 127.0.0.1:20280/status").stdout).ok();
    eventually(what, || report().filter(&holds))
}

/// Creates a pod with more of its spec and of its container, as YAML keys that each end with a comma.
pub fn create_pod(name: &str, spec: &str, container: &str) {
    let pod = format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{{spec} automountServiceAccountToken: false,
          containers: [{{{container} name: main, image: 'lab.local/app:1', imagePullPolicy: Never}}]}}}}"
    );
    put("/run/pod.yaml", pod);
    sh("kubectl create -f /run/pod.yaml");
}

/// A fault on the node. Dropping it clears the fault and removes its pod, so that the next test finds a healthy node.
pub struct Fault {
    /// `fault`, `pod`, `sandbox`, `container`, `pid` and `at`.
    pub truth: Value,
    kind: String,
    pod: String,
}

impl Fault {
    pub fn cause(kind: &str, pod: &str) -> Self {
        let mut fault = Self { truth: Value::Null, kind: kind.to_owned(), pod: pod.to_owned() };
        fault.truth = json(&format!("fault {kind} {pod}"));
        fault
    }

    pub fn text(&self, key: &str) -> &str {
        self.truth[key].as_str().unwrap()
    }

    /// Lets the stuck thing go on, and leaves the pod alone.
    pub fn release(&self) {
        sh(&format!("release {} {}", self.kind, self.pod));
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        let output = try_sh(&format!("release {} {1} && discard {1}", self.kind, self.pod));
        assert!(output.status.success() || std::thread::panicking(), "{output:?}");
    }
}

/// Runs its script when it is dropped.
pub struct Undo(pub String);

impl Undo {
    pub fn after(script: &str, undo: &str) -> Self {
        let guard = Self(undo.to_owned());
        sh(script);
        guard
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        let output = try_sh(&self.0);
        assert!(output.status.success() || std::thread::panicking(), "{output:?}");
    }
}

/// The agent, as a transient unit with a fresh state directory. Dropping it stops it.
pub struct Agent;

impl Agent {
    pub const STATE: &str = "/var/lib/plegwatch";

    /// Starts `plegwatch run` with these arguments, and waits for its first complete report.
    pub fn start(arguments: &str) -> Self {
        sh(&format!("rm -rf {}", Self::STATE));
        sh(&format!("systemd-run -q --collect -u test-agent /opt/extra/plegwatch run {arguments}"));
        let agent = Self;
        report_until("a complete report", |report| report["complete"] == true);
        agent
    }

    pub fn log(&self) -> String {
        sh("journalctl -o cat _SYSTEMD_INVOCATION_ID=$(systemctl show -p InvocationID --value test-agent)")
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        try_sh("systemctl stop test-agent");
    }
}
