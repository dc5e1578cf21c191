//! `gpulatch drain` and `resume`.

use super::{admin, assert_fine, health};
use crate::promises::claims::{claim, hold, try_claim};
use crate::support::{Effect, Mode, Node, Run};

#[test]
fn a_drain_lets_a_job_finish_outlives_a_reboot_and_ends_with_resume() {
    let node = Node::new(2);
    let mut job = hold(&node, "--gpu 0").running;
    let drained = admin(&node, "drain 0 --reason fan").succeeds();
    drained.stderr_has("still claimed");
    assert!(!job.has_exited());
    assert_eq!(node.modes()[0], Mode::ExclusiveProcess);
    job.finish().succeeds();

    std::fs::remove_dir_all(node.state_dir()).unwrap();
    assert_eq!(node.states(), ["drained", "free"]);
    try_claim(&node, "--gpu 0").exits(75).stderr_has("fan");
    assert_fine(&node);
    health(&node, "").stdout_has("1 of 2 GPUs in service; 1 drained");

    admin(&node, "resume 0").succeeds().prints_nothing();
    claim(&node, "-n 2");
}

#[test]
fn cards_are_drained_and_resumed_with_the_driver_down() {
    let node = Node::new(2);
    assert_fine(&node);
    node.edit(|node| node.fault = vec![Effect::LibraryMismatch.always()]);
    admin(&node, "drain --all").succeeds();
    admin(&node, "resume 1").succeeds().stderr_has("mismatch");
    node.edit(|node| node.fault.clear());
    assert_eq!(node.states(), ["drained", "free"]);
}

#[test]
fn forget_all_with_the_driver_down_drops_nothing() {
    let node = Node::new(2);
    admin(&node, "drain 0").succeeds();
    node.edit(|node| node.fault = vec![Effect::LibraryMismatch.always()]);
    admin(&node, "forget --all").exits(69).stderr_has("UUID");
    node.edit(|node| node.fault.clear());
    assert_eq!(node.states(), ["drained", "free"]);
}

#[test]
fn a_card_that_is_not_there_drains_none_of_the_list() {
    let node = Node::new(2);
    admin(&node, "drain 0,5").exits(65).stderr_has("no GPU 5");
    assert_eq!(node.states(), ["free"; 2]);
}

#[test]
fn a_drained_card_takes_its_mig_instances_with_it() {
    let node = Node::named("mig-a100");
    let instance = node.mig_uuid(1, 0);
    admin(&node, "drain 1").succeeds();
    try_claim(&node, &format!("--gpu {instance}")).exits(75);
    admin(&node, &format!("resume {instance}")).stderr_has("still withheld");
    admin(&node, "resume --all").succeeds();
    claim(&node, &format!("--gpu {instance}"));
}

#[test]
fn a_reason_stays_text() {
    let node = Node::new(1);
    let mut drain = node.command("gpulatch");
    let words = ["drain", "0", "--reason", "a\n\x1b[2Jb"];
    drain.args(words).run().succeeds();
    let status = node.command("gpu-status").run();
    assert!(!status.stdout.contains('\x1b'), "{status:?}");
    let log = node.syslog().concat();
    assert!(log.contains(r"a\n\u{1b}[2Jb"), "{log}");
}
