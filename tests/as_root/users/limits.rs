//! The `[manual]` table of the configuration.

use super::Site;
use crate::support::{Node, wait_until};

fn limited(gpus: usize, limit: &str) -> Site {
    Site::new(Node::new(gpus), &format!("[manual]\n{limit}"))
}

#[test]
fn only_the_listed_users_may_claim() {
    let site = limited(2, "users = ['alice']");
    site.sh("bob", "gpu-claim -- true")
        .exits(77)
        .stderr_has("manual.users");
    site.claim("alice", "");
    site.claim("root", "");
}

#[test]
fn only_the_listed_gpus_may_be_claimed() {
    let site = limited(3, "gpus = [2]");
    site.sh("alice", "gpu-claim --gpu 0")
        .exits(77)
        .stderr_has("you may claim only GPU 2");
    site.sh("alice", "gpu-claim -n 2 --wait").exits(77);
    site.sh("alice", "gpu-claim")
        .succeeds()
        .stdout_has("CUDA_VISIBLE_DEVICES='2'");
    site.sh("bob", "gpu-claim").exits(75);
    site.claim("root", "--gpu 0");
}

#[test]
fn a_users_claims_add_up_to_max_gpus_even_when_they_race() {
    let site = limited(6, "max_gpus = 2");
    site.sh("alice", "gpu-claim -n 3")
        .exits(77)
        .stderr_has("2 per user");
    let race =
        "for i in 1 2 3 4 5; do (set +e; gpu-claim &>/dev/null; echo $?) & done | sort | xargs";
    assert_eq!(site.sh("alice", race).stdout, "0 0 77 77 77\n");
    site.claim("bob", "-n 2");
}

#[test]
fn a_place_in_line_counts_towards_max_gpus() {
    let site = limited(2, "max_gpus = 1");
    site.claim("alice", "--gpu 0");
    let _waiter = site.machine.spawn("bob", "exec gpu-claim --gpu 0 --wait");
    wait_until("bob is in line", || {
        site.status()["waiters"][0]["user"] == "bob"
    });
    site.sh("bob", "gpu-claim --gpu 1")
        .exits(77)
        .stderr_has("has or awaits 1");
}

#[test]
fn max_time_caps_both_what_is_asked_and_the_default() {
    let site = limited(2, "max_time = '2h'");
    site.sh("alice", "gpu-claim --for 3h")
        .exits(77)
        .stderr_has("use --for 2h");
    site.claim("alice", "");
    let status = site.sh("bob", "gpu-claim -- gpu-status").succeeds().stdout;
    assert_eq!(status.matches(", 2h left").count(), 2, "{status}");
}
