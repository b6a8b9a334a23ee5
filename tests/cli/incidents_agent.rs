//! What the real agent leaves on disk when it is killed again and again during a stall of the simulated node.

use plegwatch::incidents::{Archive, Incident, Settings};
use plegwatch::sim::{Flavour, Order, SECRET};

use crate::fleet::Host;
use crate::rig::{Agent, Rig, eventually};

#[test]
fn a_stall_that_outlasts_its_agents_is_one_incident_and_one_stall_and_holds_no_secret() {
    let (host, mut rig) = (Host::with(&[]), Rig::with_runc(Flavour::Docker, 4, "1.0.0-rc93"));
    let (state, archive) = (host.0.path(), Archive::new(host.0.path(), &Settings::default()));
    let recorded =
        |what, holds: &dyn Fn(&Incident) -> bool| eventually(what, || archive.find("latest").ok().filter(holds));
    let start =
        |rig: &Rig| Agent::spawn(rig.command(&["run", "--state-dir", state.to_str().unwrap()]), &rig.path("log"));
    let truth = rig.order(Order::StartHang(1));

    let agent = start(&rig);
    let first = recorded("the stall", &|incident| incident.blocked_pleg);
    eventually("its count", || state.join("fleet.json").exists().then_some(()));
    drop(agent);
    let agent = start(&rig);
    recorded("the stall again", &|incident| incident.updated > first.updated);
    drop(agent);
    rig.order(Order::Release(1));
    let _agent = start(&rig);
    let last = recorded("its end", &|incident| incident.ended.is_some());

    assert_eq!((archive.list().unwrap().count(), &last.id, last.detected), (1, &first.id, first.detected));
    assert!(last.finding.chain.iter().any(|link| link.pid == truth.pid));
    assert!(last.scene.advisories[0].evidence_matches, "{:?}", last.scene);
    assert_eq!(host.json("--local")["stalls"], 1);
    assert!(!(serde_json::to_string(&last).unwrap() + &host.printed("--local --export")).contains(SECRET));
}
