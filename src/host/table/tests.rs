use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::*;

/// No kernel hands out pids this high, so a glance never lists /proc while the last pid stays here.
const UNUSED: i32 = 1 << 23;

fn scan(table: &mut Table, depth: Depth) -> bool {
    table.refresh(&Proc::new("/proc"), depth, Some(UNUSED))
}

/// A table that has settled, and in it a sleeping child of this kind.
fn table_with_child(kind: Kind) -> (Table, Child, i32) {
    let child = Command::new("sleep").arg("60").spawn().unwrap();
    let (mut table, pid) = (Table::default(), child.id().cast_signed());
    while Proc::new("/proc").sample(pid, "").unwrap().state != 'S' {
        std::thread::yield_now();
    }
    for _ in 0..3 {
        scan(&mut table, Depth::Everything);
    }
    table.entries.get_mut(&pid).unwrap().kind = Some(kind);
    (table, child, pid)
}

#[test]
fn a_sleeper_that_is_stopped_is_read_again() {
    for (kind, depth) in [(Kind::Shim("a".into()), Depth::Glance), (Kind::Other, Depth::Everything)] {
        let (mut table, mut child, pid) = table_with_child(kind);
        kill_process(Pid::from_child(&child), Signal::STOP).unwrap();
        waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap();
        // The parent may hear of the stop before the kernel has charged the child for it.
        std::thread::sleep(Duration::from_millis(100));
        scan(&mut table, depth);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(table.sample(pid).unwrap().state, 'T');
    }
}

#[test]
fn a_glance_sees_the_child_of_a_shim_end() {
    let (mut table, mut child, pid) = table_with_child(Kind::Other);
    table.entries.get_mut(&std::process::id().cast_signed()).unwrap().kind = Some(Kind::Shim("a".into()));
    scan(&mut table, Depth::Glance);
    assert!(table.sample(pid).is_some());
    table.latest_pids = [Some(UNUSED); 2];
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(scan(&mut table, Depth::Glance) && table.sample(pid).is_none());
}

#[test]
fn proc_is_listed_unless_the_pids_since_two_scans_ago_are_known_to_be_gone() {
    let lists_after = |pids: [i32; 3]| {
        let mut table = Table::default();
        pids.map(|pid| table.may_have_newcomer(Some(pid)))[2]
    };
    let own = std::process::id().cast_signed();
    assert!(!lists_after([UNUSED, UNUSED + 5, UNUSED + 9]));
    assert!(lists_after([own - 1, own, own]), "a live process");
    assert!(lists_after([UNUSED, UNUSED + 5, 300]), "wrapped");
    assert!(lists_after([UNUSED, UNUSED, UNUSED + 5000]), "too many");
    assert!(lists_after([0, 0, 0]), "an imitation");
}
