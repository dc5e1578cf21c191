use nix::sys::signal::Signal;
use serde_json::json;

use super::Site;
use crate::manual::{assert_nothing_is_held, keyboard, terminal::Terminal};
use crate::support::{Mode::*, Node, wait_until};

fn at_a_terminal(steps: fn(Terminal, &Node)) {
    let site = Site::with_gpus(1);
    steps(
        Terminal::through(site.machine.command("alice", "env")),
        &site.node,
    );
}

keyboard::tests_through!(at_a_terminal);

#[test]
fn the_command_runs_as_the_user_on_an_exclusive_gpu_that_is_default_afterwards() {
    let site = Site::with_gpus(2);
    let show = format!(
        "id -un; pwd; cat; echo $OWN $CUDA_VISIBLE_DEVICES ${{SUDO_UID-}}; readlink {}/modes/1; exit 3",
        site.node.dir().display()
    );
    let output = site.sh(
        "alice",
        &format!("echo input | OWN=kept gpu-claim --gpu 1 -- sh -c '{show}'"),
    );
    let home = site.machine.home("alice");
    let expected = format!(
        "alice\n{}\ninput\nkept 1\nexclusive_process\n",
        home.display()
    );
    assert_eq!(
        (output.code, &*output.stdout, &*output.stderr),
        (3, &*expected, "")
    );
    assert_nothing_is_held(&site.node);
    site.sh("bob", "gpulatch usage --format csv")
        .stdout_has("\nalice,1,");
}

#[test]
fn two_users_claim_under_a_tight_umask_and_everyone_sees_both() {
    let site = Site::with_gpus(2);
    for user in ["alice", "bob"] {
        site.sh(user, "umask 077; gpu-claim >claim.sh")
            .succeeds()
            .prints_nothing();
    }
    let claims = &site.status()["claims"];
    assert_eq!(
        json!([claims[0]["user"], claims[1]["user"]]),
        json!(["alice", "bob"])
    );
    assert_eq!(site.node.modes(), [ExclusiveProcess; 2]);

    site.sh("alice", "gpu-release --all")
        .succeeds()
        .prints_nothing();
    assert_eq!(site.node.modes(), [Default, ExclusiveProcess]);
    site.sh("bob", ". ./claim.sh; gpu-release")
        .succeeds()
        .prints_nothing();
    assert_nothing_is_held(&site.node);
}

#[test]
fn a_killed_holders_gpu_goes_to_the_next_user_at_once() {
    let site = Site::with_gpus(1);
    let holder = site.machine.spawn(
        "alice",
        "exec gpu-claim -- sh -c 'echo $$ >pid; exec sleep 600'",
    );
    wait_until("the command runs", || {
        site.sh("alice", "test -s pid").code == 0
    });
    holder.signal(Signal::SIGKILL);
    site.sh("bob", "gpu-claim -- true")
        .exits(75)
        .stderr_has("alice");
    site.sh("alice", "kill -KILL $(<pid)").succeeds();
    holder.finish();
    site.sh("bob", "gpu-claim -- true").succeeds();
    assert_nothing_is_held(&site.node);
}

#[test]
fn a_waiter_is_served_when_another_user_releases() {
    let site = Site::with_gpus(1);
    site.claim("alice", "");
    let waiter = site
        .machine
        .spawn("bob", "exec gpu-claim --wait -- echo ran");
    wait_until("bob is in line", || {
        site.status()["waiters"][0]["user"] == "bob"
    });
    site.sh("alice", "gpu-release --all").succeeds();
    let output = waiter.finish().succeeds().stdout_has("ran");
    output
        .stderr_has("place 1 in line")
        .stderr_has("alice, by hand");
}

#[test]
fn a_killed_waiter_leaves_no_root_process_to_claim_for_it() {
    let site = Site::with_gpus(1);
    site.claim("alice", "");
    let waiter = site.machine.spawn("bob", "exec gpu-claim --wait");
    wait_until("bob is in line", || {
        site.status()["waiters"][0]["user"] == "bob"
    });
    waiter.signal(Signal::SIGKILL);
    wait_until("the helper has ended", || {
        site.sh("root", "pgrep -x helper").code == 1
    });
    site.sh("alice", "gpu-release --all").succeeds();
    assert_nothing_is_held(&site.node);
}

#[test]
fn root_releases_anyones_claim_by_its_id_but_not_with_all() {
    let site = Site::with_gpus(1);
    let id = site.claim("alice", "");
    site.sh("root", "gpu-release --all").succeeds();
    assert_eq!(site.node.modes(), [ExclusiveProcess]);
    site.sh("root", &format!("gpu-release {id}")).succeeds();
    assert_nothing_is_held(&site.node);
}

#[test]
fn hidden_processes_do_not_make_other_users_claims_look_stale() {
    let site = Site::with_gpus(1);
    site.sh("root", "mount -o remount,hidepid=2 /proc")
        .succeeds();
    let _holder = site.machine.spawn("alice", "exec gpu-claim -- sleep 600");
    wait_until("alice has it", || {
        site.status()["claims"][0]["user"] == "alice"
    });
    let _waiter = site.machine.spawn("bob", "exec gpu-claim --wait 2>said");
    wait_until("bob is in line", || {
        site.sh("bob", "test -s said").code == 0
    });
    let status = site.status();
    assert_eq!(status["gpus"][0]["reasons"], json!([]));
    assert_eq!(status["waiters"][0]["user"], "bob");
}
