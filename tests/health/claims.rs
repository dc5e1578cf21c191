//! Modes, processes and claims that disagree, and `--repair`.

use nix::unistd::geteuid;

use super::{assert_fine, assert_has, health, only};
use crate::promises::claims::{
    assert_nothing_is_held, claim, edit_record, hold, kill_holder, record_of, release, try_claim,
};
use crate::support::{Effect, Mode, Node, Process, Running};

#[test]
fn a_claim_with_its_own_process_is_fine() {
    let node = Node::new(3);
    let held = hold(&node, "--gpu 0");
    let pid = held.holder;
    claim(&node, "--gpu 1 --multi-process");
    node.edit(|node| {
        node.gpu[0].processes = vec![Process::new(pid)];
        // The owner's container, whose pid means nothing here.
        node.gpu[1].processes = vec![Process {
            foreign: true,
            ..Process::new(u32::MAX - 1)
        }];
    });
    assert_fine(&node);
}

#[test]
fn a_card_left_exclusive_is_reset_only_by_repair() {
    let node = Node::new(2);
    node.set_mode(1, Mode::ExclusiveProcess);
    let text = only(&node, "warning", "mode_mismatch", Some(1));
    assert_has(&text, &["exclusive_process", "--repair"]);
    try_claim(&node, "--gpu 1").exits(75);
    assert_eq!(node.setter_calls(), 0);

    let repaired = health(&node, "--repair").succeeds();
    repaired.stdout_has("GPU 1 was set from exclusive_process to default");
    assert_eq!(node.modes(), [Mode::Default; 2]);
    assert_has(&node.syslog().concat(), &["repair: set gpu="]);
}

#[test]
fn repair_leaves_claimed_and_busy_cards_and_kills_nothing() {
    let node = Node::new(3);
    let mut stranger = Running::idle();
    claim(&node, "--gpu 0");
    node.set_mode(1, Mode::ExclusiveProcess);
    node.set_mode(2, Mode::ExclusiveProcess);
    node.edit(|node| {
        node.gpu[1].processes = vec![Process::new(stranger.id())];
        node.gpu[2].fault = vec![Effect::Unknown.on("nvmlDeviceGetComputeRunningProcesses")];
    });
    health(&node, "--repair").exits(2);
    assert_eq!(node.modes(), [Mode::ExclusiveProcess; 3]);
    assert!(!stranger.has_exited());
}

#[test]
fn repair_applies_the_idle_mode_and_says_when_it_cannot() {
    let node = Node::named("mig-a100");
    node.configure("idle_mode = 'prohibited'");
    node.edit(|node| node.gpu[3].fault = vec![Effect::Ignore.always()]);
    let repaired = health(&node, "--repair").exits(1);
    repaired.stdout_has("GPU 3 stays in default");
    let (shut, open) = (Mode::Prohibited, Mode::Default);
    assert_eq!(node.modes(), [shut, open, shut, open]);
    only(&node, "warning", "mode_mismatch", Some(3));
}

#[test]
fn with_set_mode_off_repair_calls_no_setter() {
    let node = Node::new(2);
    node.configure("set_mode = false\nidle_mode = 'prohibited'");
    node.set_mode(1, Mode::ExclusiveProcess);
    health(&node, "--repair").exits(1);
    assert_eq!(node.setter_calls(), 0);
}

#[test]
fn a_claimed_card_whose_mode_was_changed_is_reported() {
    let node = Node::new(1);
    claim(&node, "-n 1");
    node.set_mode(0, Mode::Default);
    let text = only(&node, "warning", "mode_mismatch", Some(0));
    assert_has(&text, &["by hand", "its mode is default"]);
}

#[test]
fn a_mode_that_cannot_be_restored_is_critical() {
    let node = Node::new(1);
    let granted = claim(&node, "-n 1");
    node.edit(|node| node.gpu[0].fault = vec![Effect::Ignore.always()]);
    release(&node, &granted.id);
    only(&node, "critical", "mode_stuck", Some(0));
    node.edit(|node| node.gpu[0].fault.clear());
    assert_fine(&node);
}

#[test]
fn an_idle_process_with_no_claim_is_named_with_its_user() {
    let node = Node::new(2);
    let stranger = Running::idle();
    node.edit(|node| node.gpu[1].processes = vec![Process::new(stranger.id())]);
    let user = gpu_core::user_name(geteuid().as_raw());
    let text = only(&node, "warning", "unclaimed_process", Some(1));
    assert_has(&text, &[&format!("pid {} ({user})", stranger.id())]);
}

#[test]
fn another_users_process_on_a_claimed_card_is_named() {
    let node = Node::new(1);
    let stranger = Running::idle();
    let granted = claim(&node, "-n 1");
    edit_record(&node, &granted.id, |record| {
        (record["uid"], record["user"]) = (64001.into(), "alice".into());
    });
    node.edit(|node| node.gpu[0].processes = vec![Process::new(stranger.id())]);
    let text = only(&node, "warning", "foreign_process", Some(0));
    assert_has(&text, &["alice", &format!("pid {}", stranger.id())]);
}

#[test]
fn a_process_of_the_same_users_other_claim_is_named() {
    let node = Node::new(2);
    let held = hold(&node, "--gpu 0");
    let pid = held.holder;
    let _second = hold(&node, "--gpu 1");
    node.edit(|node| node.gpu[1].processes = vec![Process::new(pid)]);
    let text = only(&node, "warning", "foreign_process", Some(1));
    assert_has(&text, &[&format!("pid {pid}")]);
}

#[test]
fn a_stale_claim_is_reaped_and_told_once() {
    let node = Node::new(1);
    kill_holder(hold(&node, "-n 1"));
    let told = health(&node, "--quiet").exits(1);
    told.stdout_has("stale_claim").stdout_has("been removed");
    assert_nothing_is_held(&node, Mode::Default);
    health(&node, "--quiet").succeeds().prints_nothing();
}

#[test]
fn a_claim_that_ran_out_is_a_finding_only_while_it_is_in_use() {
    let node = Node::new(1);
    let granted = claim(&node, "-n 1");
    let work = Running::idle();
    node.edit(|node| node.gpu[0].processes = vec![Process::new(work.id())]);
    edit_record(&node, &granted.id, |record| {
        record["expires"] = "2020-01-01T00:00:00Z".into();
    });
    let text = only(&node, "warning", "stale_claim", Some(0));
    assert_has(&text, &["its time is up", &format!("pid {}", work.id())]);
    drop(work);
    assert_fine(&node);
    assert_nothing_is_held(&node, Mode::Default);
}

#[test]
fn a_claim_is_reported_once_it_has_been_idle_for_long() {
    let node = Node::new(1);
    claim(&node, "-n 1");
    assert_fine(&node);
    node.configure("idle_warning = '1us'");
    only(&node, "warning", "idle_claim", Some(0));
    node.edit(|node| node.gpu[0].utilization = 3);
    assert_fine(&node);
}

#[test]
fn a_damaged_record_is_told_once_with_its_card() {
    let node = Node::new(2);
    let granted = claim(&node, "--gpu 1");
    std::fs::write(record_of(&node, &granted.id), "{").unwrap();
    let text = only(&node, "critical", "damaged_record", Some(1));
    assert_has(&text, &[&format!("gpu-release {}", granted.id)]);
}
