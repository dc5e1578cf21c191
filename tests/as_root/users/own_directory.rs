//! Users who have no helper to turn to.

use std::fs;
use std::path::PathBuf;

use crate::support::{Effect, Machine, Mode, Node, Run};

/// A user whom no other test or person is, on a machine where gpulatch was never installed.
struct Loner {
    machine: Machine,
    node: Node,
    uid: u32,
}

impl Loner {
    fn new() -> Self {
        let node = Node::new(2);
        let machine = Machine::with(&node);
        machine
            .sh("root", "rm -r /etc/gpulatch /usr/libexec/gpulatch")
            .succeeds();
        node.write("own.toml", &format!("nvml_library = {:?}", node.library()));
        let uid = 100_000 + nix::unistd::gettid().as_raw() as u32;
        Self { machine, node, uid }
    }

    fn directory(&self) -> PathBuf {
        format!("/tmp/gpulatch-{}", self.uid).into()
    }

    fn run(&self, line: &str) -> crate::support::Output {
        let (uid, config) = (self.uid, self.node.path("own.toml"));
        let become_user = format!("setpriv --reuid {uid} --regid {uid} --clear-groups");
        self.machine
            .sh("root", &format!("{become_user} {line} --config {config:?}"))
    }
}

impl Drop for Loner {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.directory());
    }
}

#[test]
fn with_no_installation_a_user_gets_locks_of_their_own_and_one_line_saying_so() {
    let user = Loner::new();
    for index in 0..2 {
        let output = user
            .run("gpu-claim")
            .succeeds()
            .stderr_has("no system installation");
        assert_eq!(
            output
                .stdout_has(&format!("DEVICES='{index}'"))
                .stderr
                .lines()
                .count(),
            1
        );
    }
    user.run("gpu-claim").exits(75);
    assert_eq!(user.run("gpu-status").stdout.matches("claimed").count(), 2);
    user.run("gpu-release --all").succeeds();
    assert_eq!(
        user.run("gpulatch usage --format json").json()["total"]["claims"],
        2
    );
    assert_eq!(user.node.setter_calls(), 0);
}

#[test]
fn a_directory_that_someone_else_made_under_that_name_is_not_used() {
    let user = Loner::new();
    user.machine
        .sh("bob", &format!("mkdir -m 777 {:?}", user.directory()))
        .succeeds();
    user.run("gpu-claim")
        .exits(78)
        .stderr_has("not a directory of yours alone");
}

#[test]
fn a_state_directory_of_ones_own_gives_the_lock_where_the_driver_denies_the_mode() {
    const USER: u32 = 64001;
    let node = Node::new(1);
    node.edit(|node| node.fault = vec![Effect::NoPermission.on("nvmlDeviceSetComputeMode")]);
    let claim = || node.command_as(USER, "gpu-claim").run();
    claim()
        .exits(77)
        .stderr_has("set state_dir to a directory of your own");

    std::os::unix::fs::chown(node.dir(), Some(USER), None).unwrap();
    claim().succeeds().stderr_has("the mode was not switched");
    claim().exits(75);
    node.command_as(USER, "gpu-release")
        .arg("--all")
        .run()
        .succeeds()
        .prints_nothing();
    assert_eq!(node.modes(), [Mode::Default]);
    node.configure("set_mode = false");
    assert_eq!(claim().succeeds().stderr, "");
}
