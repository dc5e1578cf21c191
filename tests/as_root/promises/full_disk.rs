//! A state directory that is full or read-only: a clear error, and never a double grant.

use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::{Machine, Node, Output};

/// Two cards, of which the first is claimed, with both directories on a small file system.
struct Site {
    node: Node,
    machine: Machine,
}

impl Site {
    fn new() -> Self {
        let node = Node::new(2);
        node.configure("state_dir = '/run/small/state'\ndata_dir = '/run/small/data'");
        let machine = Machine::with(&node);
        let site = Self { node, machine };
        site.sh(
            "mkdir /run/small; mount -t tmpfs -o size=256k,mode=755 none /run/small; gpu-claim",
        )
        .succeeds();
        site
    }

    fn sh(&self, script: &str) -> Output {
        self.machine.sh("root", script)
    }

    fn fill_all_but(&self, pages: u32) {
        self.sh(&format!(
            "cd /run/small; cat /dev/zero >filler || truncate -s -$(({pages} * $(getconf PAGESIZE))) filler"
        ))
        .succeeds();
    }

    #[track_caller]
    fn assert_only_the_first_claim_stands(&self) {
        let status = self.sh("gpu-status --json").succeeds().json();
        assert_eq!(status["claims"].as_array().unwrap().len(), 1);
        assert_eq!(status["gpus"][1]["state"], "free", "{status}");
        assert_eq!(self.node.modes(), [ExclusiveProcess, Default]);
    }
}

#[test]
fn a_claim_that_runs_out_of_space_at_any_write_is_undone() {
    let site = Site::new();
    // A page each for the pending record, the tag and the granted record.
    for pages in 0..3 {
        site.fill_all_but(pages);
        let refusal = site.sh("gpu-claim --json").exits(78);
        refusal
            .stderr_has("/run/small/state")
            .stderr_has("free some space");
        site.assert_only_the_first_claim_stands();
    }
    site.fill_all_but(3);
    site.sh("gpu-claim").succeeds();
    site.sh("rm /run/small/filler; gpu-claim").exits(75);
}

#[test]
fn a_release_needs_no_space() {
    let site = Site::new();
    site.fill_all_but(0);
    site.sh("gpu-release --all").succeeds();
    assert_eq!(site.node.modes(), [Default; 2]);
}

#[test]
fn a_read_only_directory_is_named_and_its_claims_stand() {
    let site = Site::new();
    site.sh("mount -o remount,ro /run/small").succeeds();
    for command in ["gpu-claim --json", "gpu-release --all"] {
        let refusal = site.sh(command).exits(78);
        refusal
            .stderr_has("/run/small/state")
            .stderr_has("make it writable");
        site.assert_only_the_first_claim_stands();
    }
    site.sh("mount -o remount,rw /run/small; gpu-release --all")
        .succeeds();
    assert_eq!(site.node.modes(), [Default; 2]);
}

#[test]
fn a_user_cannot_take_a_lock_and_so_block_root() {
    let site = Site::new();
    let lock = format!("/run/small/state/locks/{}", site.node.uuid(1));
    let attempt = site.machine.sh("alice", &format!("flock {lock} true"));
    attempt.stderr_has("Permission denied");
}
