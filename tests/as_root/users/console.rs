//! `console = "unattended"`: a workstation lends its card while nobody is logged in at it.

use super::Site;
use crate::support::{Node, Process};

fn workstation() -> Site {
    Site::new(Node::named("desktop"), "console = 'unattended'")
}

/// The card's state, which must agree with what the sensor offers to jobs.
#[track_caller]
fn assert_state(site: &Site, state: &str) {
    assert_eq!(site.status()["gpus"][0]["state"], state);
    let free = 1 + usize::from(state == "free");
    let report = site.sh("root", r"printf '\nquit\n' | gpu-sensor sge");
    report.stdout_has(&format!(":gpu.free:{free}\n"));
}

#[test]
fn only_a_login_at_the_seat_withdraws_the_card() {
    let site = workstation();
    let session = |id: &str, text: &str| {
        let path = format!("/run/systemd/sessions/{id}");
        site.machine.write(&path, text, 0o644);
    };
    session("c1", "UID=120\nSTATE=active\nCLASS=greeter\nSEAT=seat0\n");
    session("7", "UID=64002\nSTATE=active\nCLASS=user\nREMOTE=1\n");
    site.sh("root", "mkfifo /run/systemd/sessions/7.ref")
        .succeeds();
    assert_state(&site, "free");
    session("8", "UID=64001\nSTATE=active\nCLASS=user\nSEAT=seat0\n");
    assert_state(&site, "console");
    site.sh("root", "rm /run/systemd/sessions/8").succeeds();
    assert_state(&site, "free");
}

#[test]
fn without_logind_a_person_is_whoever_draws_on_the_card() {
    let site = workstation();
    for (user, state) in [("root", "free"), ("alice", "console")] {
        let drawing = site.machine.spawn(user, "exec sleep 600");
        site.node
            .edit(|node| node.gpu[0].graphics_processes = vec![Process::new(drawing.pid)]);
        assert_state(&site, state);
    }
}
