//! A driver that gives no answer, and cards that are gone.

use super::{admin, assert_fine, assert_has, health, only};
use crate::promises::claims::{claim, try_claim};
use crate::support::{Effect, Node};

/// A node whose cards have been seen once.
fn known(cards: usize) -> Node {
    let node = Node::new(cards);
    assert_fine(&node);
    node
}

#[test]
fn each_failure_of_the_driver_is_named_once_and_leaves_claims_alone() {
    let node = known(2);
    claim(&node, "-n 1");
    for (effect, code, remedy) in [
        (Effect::DriverNotLoaded, "driver_missing", "modprobe"),
        (Effect::LibraryMismatch, "driver_mismatch", "reboot"),
        (Effect::Unknown, "driver_failed", "kernel log"),
        (Effect::Crash, "driver_failed", "kernel log"),
    ] {
        node.edit(|node| node.fault = vec![effect.always()]);
        assert_has(&only(&node, "critical", code, None), &[remedy]);
    }
    std::fs::remove_file(node.library()).unwrap();
    only(&node, "critical", "driver_missing", None);
    assert_eq!(node.records().len(), 1);
}

#[test]
fn a_hung_driver_is_named_and_no_probe_is_left() {
    let node = known(2);
    node.configure("nvml_timeout = '1s'");
    node.edit(|node| node.fault = vec![Effect::HangForever.on("nvmlInit")]);
    only(&node, "critical", "driver_hung", None);
    crate::support::wait_until("the probe is gone", || node.nvml_clients().is_empty());
}

#[test]
fn a_node_without_nvidia_hardware_is_fine_unless_it_should_have_some() {
    assert_fine(&Node::new(0));
    let node = Node::from_toml("fault = [{ effect = 'driver_not_loaded' }]");
    // With an NVIDIA card on this machine's own bus, only the configuration can say so.
    let bus = std::fs::read_dir("/sys/bus/pci/devices").into_iter();
    let mut vendors =
        (bus.flatten().flatten()).flat_map(|it| std::fs::read(it.path().join("vendor")));
    if vendors.any(|vendor| vendor.starts_with(b"0x10de")) {
        node.configure("expected_gpus = 0");
    }
    assert_fine(&node);
    std::fs::remove_file(node.library()).unwrap();
    health(&node, "").succeeds().stdout_has("no NVIDIA GPU");
    health(&node, "--quiet").succeeds().prints_nothing();

    node.configure("expected_gpus = 2");
    only(&node, "critical", "driver_missing", None);
}

#[test]
fn a_card_that_fails_costs_that_card_alone() {
    let processes = "nvmlDeviceGetComputeRunningProcesses";
    for (fault, code) in [
        (Effect::Lost.always(), "gpu_lost"),
        (Effect::Unknown.always(), "gpu_lost"),
        (Effect::Unknown.on(processes), "query_failed"),
        (Effect::Crash.on(processes), "gpu_unresponsive"),
    ] {
        let node = known(3);
        node.edit(|node| node.gpu[1].fault = vec![fault]);
        only(&node, "critical", code, Some(1));
        try_claim(&node, "--gpu 1").exits(75);
        claim(&node, "-n 2");

        node.edit(|node| node.gpu[1].fault.clear());
        assert_fine(&node);
    }
}

#[test]
fn a_card_that_the_driver_dropped_is_missed_until_it_is_forgotten() {
    let node = known(3);
    node.edit(|node| node.gpu[0].absent = true);
    let forget = format!("forget {}", node.uuid(0));
    assert_has(&only(&node, "critical", "gpu_lost", Some(0)), &[&forget]);

    let present = admin(&node, &format!("forget {}", node.uuid(1)));
    present.exits(65).stderr_has("still in the node");
    admin(&node, &forget).succeeds();
    assert_fine(&node);
    assert_eq!(node.states(), ["free"; 2]);
}

#[test]
fn a_lost_card_is_counted_once_when_its_index_has_shifted() {
    let node = known(3);
    node.edit(|node| {
        node.gpu[0].absent = true;
        node.gpu[2].fault = vec![Effect::Lost.always()];
    });
    let checked = health(&node, "").exits(2);
    checked.stdout_has("1 of 3 GPUs in service; 2 critical");
}

#[test]
fn a_new_card_in_the_same_slot_replaces_the_old_one() {
    let node = known(2);
    node.edit(|node| node.gpu[1].uuid = Some("GPU-00000000-new".into()));
    assert_fine(&node);
}

#[test]
fn cards_that_were_never_seen_are_missed_too() {
    let node = Node::new(3);
    node.configure("expected_gpus = 4");
    assert_has(&only(&node, "critical", "gpu_missing", None), &["1 of 4"]);

    let node = Node::from_toml("[[gpu]]\n[[gpu]]\nfault = [{ effect = 'lost' }]");
    assert_has(&only(&node, "critical", "gpu_lost", None), &["GPU 1"]);
}

#[test]
fn a_damaged_inventory_is_reported_and_kept() {
    let node = known(1);
    let inventory = node.data_dir().join("inventory.json");
    std::fs::write(&inventory, "{").unwrap();
    let text = only(&node, "warning", "damaged_inventory", None);
    assert_has(&text, &["inventory.json", "remove it"]);
    assert_eq!(std::fs::read(inventory).unwrap(), b"{");
}
