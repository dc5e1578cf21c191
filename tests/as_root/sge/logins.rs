//! The shells of `qlogin` and bare `qrsh`, which get their variables from the profile.d snippets.

use super::cell::{Cell, REPORT, reports};
use crate::support::wait_until;

const SH: &str = include_str!("../../../packaging/profile.d/gpulatch.sh");
const CSH: &str = include_str!("../../../packaging/profile.d/gpulatch.csh");

fn cell_with_snippets() -> Cell {
    let cell = Cell::with_cards(4);
    cell.machine.write("/etc/profile.d/gpulatch.sh", SH, 0o644);
    cell.machine
        .write("/etc/csh/login.d/gpulatch.csh", CSH, 0o644);
    let tcsh = "sed -i '/^bob:/s|/bin/bash|/usr/bin/tcsh|' /etc/passwd";
    cell.machine.sh("root", tcsh).succeeds();
    cell
}

/// The user's own login file reports and ends the session. The client needs a terminal that stays open.
#[track_caller]
fn gpus_in(cell: &Cell, user: &str, client: &str) -> String {
    let session = format!(
        "cat >report <<'END'\n{REPORT}\nEND
         rm -f seen ended
         echo 'exec sh report >seen' >.login; cp .login .bash_profile
         until [ -e ended ]; do sleep 0.2; done | (script -qec '{client} -now n' /dev/null || :; touch ended)
         rm .login .bash_profile; cat seen"
    );
    let output = cell.machine.sh(user, &session).succeeds();
    assert!(!output.stdout.contains("gpulatch"), "{output:?}");
    reports(&output).remove(0)
}

#[test]
fn a_login_shell_gets_its_jobs_gpus_or_none() {
    let cell = cell_with_snippets();
    let _other = cell.hold("-l gpu=1", "");
    for (user, client) in [("alice", "qlogin"), ("bob", "qrsh")] {
        assert_eq!(gpus_in(&cell, user, &format!("{client} -l gpu=3")), "1,2,3");
        assert_eq!(gpus_in(&cell, user, client), "");
    }
    let notes = cell.node.state_dir().join("no-gpus");
    wait_until("the epilogs have run", || {
        notes.read_dir().unwrap().count() == 0 && cell.node.records().len() == 1
    });
}

#[test]
fn the_snippets_hide_nothing_unless_a_prolog_said_so() {
    let cell = cell_with_snippets();
    let _running = cell.hold("-l gpu=1", "");
    for shell in ["bash -l", "dash -l", "tcsh -l"] {
        let login = format!("cat >report <<'END'\n{REPORT}\nEND\necho sh report | {shell}");
        let output = cell.machine.sh("alice", &login).succeeds();
        assert_eq!(
            (reports(&output), &*output.stderr),
            (vec!["unset".into()], ""),
            "{shell}"
        );
    }
    cell.configure("unrequested = 'leave'");
    assert_eq!(gpus_in(&cell, "alice", "qlogin"), "unset");

    cell.configure("unrequested = 'hide'");
    cell.set_queue("prolog", "NONE");
    assert_eq!(gpus_in(&cell, "alice", "qlogin"), "unset");
    assert_eq!(cell.gpus_for("-S /bin/bash"), "unset");
}

#[test]
fn a_nested_login_keeps_the_gpu_that_the_job_gave_it() {
    let cell = cell_with_snippets();
    let script = format!(
        "CUDA_VISIBLE_DEVICES=1 bash -lc '{REPORT}'
         gpu-claim --gpu 2 -- bash -lc '{REPORT}'
         env -i bash -lc '{REPORT}'
         gpulatch env | head -1"
    );
    let job = cell.qsub("alice", "-l gpu=3", &script);
    assert_eq!(
        cell.wait(job).succeeds().stdout,
        "gpus=1\ngpus=2\ngpus=0,1,2\nexport CUDA_VISIBLE_DEVICES='0,1,2';\n"
    );
}
