//! Trouble around the agent. It must go on, and say the right thing.

use std::thread::sleep;
use std::time::Duration;

use crate::lab::{Agent, Fault, Undo, eventually, report_until, sh};
use crate::repair_rig::state;
use crate::ship::{await_condition, events};
use crate::verdict::{alarms, await_health};

const REPORTING: &str = "--kubeconfig /root/.kube/config";

fn forget_conditions() -> Undo {
    Undo(format!("plegwatch uninstall {REPORTING}"))
}

#[test]
#[ignore = "long"]
fn a_hung_api_server_holds_up_neither_a_finding_nor_its_later_delivery() {
    let (_conditions, agent) = (forget_conditions(), Agent::start(REPORTING));
    await_condition("PLEGStalled", "False");
    sh("fault running unheard");
    let fault = Fault::cause("shim-stop", "unheard");
    let hang = Undo::after("systemctl kill -s STOP kube-apiserver", "systemctl kill -s CONT kube-apiserver");
    report_until("the finding", |report| report["findings"][0]["pod"]["name"] == "unheard");
    eventually("the outage in the log", || agent.log().contains("will keep trying").then_some(()));
    sh("curl -sf 127.0.0.1:20280/healthz");
    drop(hang);
    await_condition("ContainerHung", "True");
    eventually("the event", || events("unheard", "ContainerHung").pop());
    fault.release();
    await_health();
}

#[test]
#[ignore = "long"]
fn a_full_disk_stops_repair_and_nothing_else_until_there_is_room() {
    let _disk = Undo::after(
        "mkdir /mnt/full; mount -t tmpfs -o size=1m tmpfs /mnt/full; cat /dev/zero >/mnt/full/ballast || true",
        "umount -l /mnt/full; rmdir /mnt/full",
    );
    let agent = Agent::start("--state-dir /mnt/full/state --repair on");
    let fault = Fault::cause("shim-stop", "cramped");
    report_until("the finding", |report| report["findings"][0]["pod"]["name"] == "cramped");
    let is_refusal = |line: &str| line.contains("No space left") && line.contains("resume");
    eventually("the refusal", || agent.log().lines().any(is_refusal).then_some(()));
    assert_eq!(state(&fault.truth["pid"]), "T");
    sh("rm /mnt/full/ballast");
    await_health();
    eventually("the record", || {
        sh("plegwatch incidents --state-dir /mnt/full/state").contains("cramped").then_some(())
    });
}

#[test]
#[ignore = "long"]
fn a_minute_asleep_with_calls_in_flight_raises_no_alarm() {
    let agent = Agent::start("");
    // The daemon pauses for less than it takes to be suspect, so that the agent falls asleep waiting for it.
    sh(". /etc/lab; daemon=$(systemctl show -p MainPID --value $RUNTIME); agent=$(systemctl show -p MainPID --value test-agent)
        until curl -s 127.0.0.1:20280/status | jq -e 'any(.calls[]; .in_flight > 0)'; do
          kill -CONT $daemon; sleep 0.3; kill -STOP $daemon; sleep 0.4
        done
        kill -STOP $agent; kill -CONT $daemon; sleep 60; kill -CONT $agent");
    sleep(Duration::from_secs(20));
    await_health();
    assert_eq!(alarms(&agent), [""; 0]);
}
