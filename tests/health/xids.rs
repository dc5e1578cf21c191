//! Xids in the kernel log.

use std::fs;

use super::{admin, assert_fine, assert_has, findings, health, only, xid};
use crate::promises::claims::{claim, try_claim};
use crate::support::{Effect, Node};

#[test]
fn hardware_xids_withhold_their_own_card() {
    let codes = [48, 64, 74, 79, 95, 119, 120, 140];
    let node = Node::new(codes.len() + 1);
    for (card, code) in codes.into_iter().enumerate() {
        node.kernel_says(&xid(100 + code, card, code));
    }
    let found = findings(&node, 2);
    assert_eq!(found.len(), codes.len());
    for (card, (finding, code)) in found.iter().zip(codes).enumerate() {
        assert_eq!(finding["gpu"], node.uuid(card));
        let text = finding["text"].as_str().unwrap();
        assert_has(text, &[&format!("Xid {code},"), "pid=4242", "reboot"]);
    }
    try_claim(&node, "-n 2").exits(75).stderr_has("Xid 48");
    assert_eq!(claim(&node, "-n 1").gpus, [node.uuid(codes.len())]);
}

#[test]
fn faults_of_programs_and_of_other_cards_raise_no_alarm() {
    let node = Node::new(1);
    for code in [13, 31, 43, 45, 68, 109] {
        node.kernel_says(&xid(code, 0, code));
    }
    node.kernel_says(&xid(200, 7, 79));
    // A process's name, and a line that a program wrote to the log.
    node.kernel_says(&xid(201, 0, 31).replace("train", "NVRM: Xid (PCI:0000:01:00): 79,"));
    node.kernel_says(&format!("1{}", xid(202, 0, 79)));
    assert_fine(&node);
}

#[test]
fn the_verdict_outlasts_the_log_but_not_the_boot() {
    let node = Node::new(2);
    node.kernel_says(&xid(7, 1, 79));
    only(&node, "critical", "xid", Some(1));
    node.write("kmsg", "");
    only(&node, "critical", "xid", Some(1));
    assert_eq!(node.states(), ["free", "unhealthy"]);

    let verdict = node.state_dir().join(format!("xids/{}.json", node.uuid(1)));
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let text = fs::read_to_string(&verdict).unwrap();
    fs::write(verdict, text.replace(boot.trim(), "an-earlier-boot")).unwrap();
    assert_fine(&node);
}

#[test]
fn resume_dismisses_the_xids_so_far_and_no_later_one() {
    let node = Node::new(1);
    node.kernel_says(&xid(7, 0, 48));
    only(&node, "critical", "xid", Some(0));
    node.kernel_says(&xid(8, 0, 95));
    admin(&node, "resume 0").stderr_has("dismissed Xid 95");
    assert_fine(&node);

    node.kernel_says(&xid(9, 0, 48));
    only(&node, "critical", "xid", Some(0));
}

#[test]
fn an_xid_withholds_every_mig_instance_of_its_card_and_is_told_once() {
    let node = Node::named("mig-a100");
    node.kernel_says(&xid(7, 1, 119).replace("):", " GPU-I:01):"));
    only(&node, "critical", "xid", Some(1));
    try_claim(&node, &format!("--gpu {}", node.mig_uuid(1, 2))).exits(75);
}

#[test]
fn a_log_that_cannot_be_read_is_noted_and_is_no_finding() {
    let node = Node::new(1);
    fs::remove_file(node.path("kmsg")).unwrap();
    let checked = health(&node, "").succeeds();
    checked.stdout_has("note: new Xids were not looked for");
}

#[test]
fn an_xid_that_takes_the_driver_down_is_told_and_outlasts_the_outage() {
    let node = Node::new(2);
    assert_fine(&node);
    node.kernel_says(&xid(7, 1, 119));
    node.edit(|node| node.fault = vec![Effect::Unknown.always()]);
    let found = findings(&node, 2);
    let codes: Vec<_> = found.iter().map(|finding| &finding["code"]).collect();
    assert_eq!(codes, ["driver_failed", "xid"]);
    node.edit(|node| node.fault.clear());
    assert_eq!(node.states(), ["free", "unhealthy"]);
}

#[test]
fn a_forgotten_card_that_comes_back_still_has_its_xid() {
    let node = Node::new(2);
    assert_fine(&node);
    node.kernel_says(&xid(7, 1, 79));
    node.edit(|node| node.gpu[1].absent = true);
    health(&node, "").exits(2).stdout_has("Xid 79");
    admin(&node, "forget --all").succeeds();
    assert_fine(&node);
    node.edit(|node| node.gpu[1].absent = false);
    assert_eq!(node.states(), ["free", "unhealthy"]);
}
