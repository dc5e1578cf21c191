//! `--quiet`, and runs that overlap.

use super::health;
use crate::support::{Effect, Node, Run, wait_until};

#[test]
fn quiet_prints_when_a_finding_appears_changes_or_clears() {
    let node = Node::new(2);
    let quiet = || health(&node, "--quiet");
    quiet().succeeds().prints_nothing();

    node.edit(|node| node.gpu[1].ecc_uncorrected = 1);
    quiet().exits(1).stdout_has("1 uncorrectable");
    quiet().exits(1).prints_nothing();

    node.edit(|node| node.gpu[1].ecc_uncorrected = 2);
    let changed = quiet().exits(1).stdout_has("2 uncorrectable");
    assert!(!changed.stdout.contains("cleared"), "{changed:?}");

    node.edit(|node| node.gpu[1].ecc_uncorrected = 0);
    quiet().succeeds().stdout_has("cleared ecc_uncorrectable");
    quiet().succeeds().prints_nothing();
}

#[test]
fn a_wavering_temperature_and_a_growing_idle_time_are_no_news() {
    let node = Node::from_toml("[[gpu]]\ntemperature = 91");
    node.configure("idle_warning = '0s'");
    crate::promises::claims::claim(&node, "-n 1");
    health(&node, "--quiet").stdout_has("idle_claim");
    node.edit(|node| node.gpu[0].temperature = 93);
    health(&node, "--quiet").exits(1).prints_nothing();
}

#[test]
fn a_dead_driver_clears_no_finding_of_a_card() {
    let node = Node::from_toml("[[gpu]]\nremap_failed = true");
    health(&node, "--quiet").exits(1);
    node.edit(|node| node.fault = vec![Effect::LibraryMismatch.always()]);
    let told = health(&node, "--quiet").exits(2);
    assert!(!told.stdout.contains("cleared"), "{told:?}");
    health(&node, "--quiet").exits(2).prints_nothing();

    node.edit(|node| (node.fault, node.gpu[0].remap_failed) = (vec![], false));
    let told = health(&node, "--quiet").stdout_has("cleared driver_mismatch");
    told.stdout_has("cleared remap_failed");
}

#[test]
fn neither_a_run_by_hand_nor_a_failed_write_uses_up_the_news() {
    let node = Node::from_toml("[[gpu]]\npersistence = false");
    health(&node, "").exits(1);
    let full = std::fs::File::create("/dev/full").unwrap();
    let mut unheard = node.command("gpu-health");
    let unheard = unheard.arg("--quiet").stdout(full).output().unwrap();
    assert_eq!(unheard.status.code(), Some(3));
    health(&node, "--quiet").stdout_has("persistence_off");
}

#[test]
fn runs_that_overlap_a_stuck_one_give_up_and_start_no_probe() {
    let node = Node::new(1);
    node.configure("nvml_timeout = '10m'");
    node.edit(|node| node.fault = vec![Effect::Hang.on("nvmlInit")]);
    let first = node.command("gpu-health").start();
    wait_until("the first run hangs", || node.hangs() == 1);

    health(&node, "--quiet").exits(3).prints_nothing();
    health(&node, "").exits(3).stdout_has("still running");
    assert_eq!(node.hangs(), 1);

    node.edit(|node| node.fault.clear());
    let next = node.command("gpu-health").start();
    first.finish().succeeds();
    next.finish().succeeds();
}
