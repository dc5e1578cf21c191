//! Drivers that are missing, old or broken, and cards that fail. Hangs are in `hangs`.

use super::claims::*;
use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::{Description, Effect, Fault, Node, Run};

const SETTER: &str = "nvmlDeviceSetComputeMode";

#[test]
fn a_driver_that_does_not_work_is_named_and_nothing_is_held() {
    for (fault, cause) in [
        (Effect::DriverNotLoaded.always(), "not loaded"),
        (Effect::LibraryMismatch.always(), "version mismatch"),
        (Effect::NoPermission.always(), "permission"),
        (Effect::Crash.always(), "crashed"),
        (Effect::Unknown.on("nvmlDeviceGetCount"), "cannot count"),
        (Effect::Crash.on("nvmlDeviceGetUUID"), "every GPU"),
    ] {
        let node = Node::new(2);
        node.edit(|sim| sim.fault = vec![fault]);
        try_claim(&node, "").exits(69).stderr_has(cause);
        assert_nothing_is_held(&node, Default);
        node.edit(|sim| sim.fault.clear());
        claim(&node, "-n 2");
    }
}

#[test]
fn a_library_that_is_missing_or_is_none_is_named() {
    let node = Node::new(1);
    let (absent, text) = (node.path("absent.so"), node.write("text.so", "text"));
    for library in [
        absent.to_str().unwrap(),
        text.to_str().unwrap(),
        "libabsent.so.1",
    ] {
        node.configure(&format!("nvml_library = {library:?}"));
        try_claim(&node, "").exits(69).stderr_has(library);
        assert_nothing_is_held(&node, Default);
    }
}

#[test]
fn after_a_driver_upgrade_live_claims_stay_and_can_be_released() {
    let node = Node::new(2);
    let (kept, ended) = (hold(&node, ""), claim(&node, ""));
    node.edit(|sim| sim.fault = vec![Effect::LibraryMismatch.always()]);
    release(&node, &ended.id).succeeds().stderr_has("mismatch");
    assert_eq!(record_ids(&node), [&*kept.claim.id]);

    node.edit(|sim| sim.fault.clear());
    reconcile(&node);
    assert_eq!(node.modes(), [ExclusiveProcess, Default]);
}

/// Card 1 of 3 has the fault. The others are granted, and it is back once the fault is gone.
fn costs_one_card(fault: Fault) {
    println!("{fault:?}");
    let node = Node::new(3);
    reconcile(&node);
    node.edit(|sim| sim.gpu[1].fault = vec![fault]);
    try_claim(&node, "-n 3").exits(75).stderr_has("GPU 1: ");
    assert_eq!((node.records(), node.modes()), (vec![], vec![Default; 3]));

    let granted = claim(&node, "-n 2");
    assert_eq!(granted.gpus, [node.uuid(0), node.uuid(2)]);
    release(&node, &granted.id).succeeds().prints_nothing();
    node.edit(|sim| sim.gpu[1].fault.clear());
    release(&node, &claim(&node, "-n 3").id).succeeds();
    assert_nothing_is_held(&node, Default);
}

#[test]
fn one_dead_card_costs_one_card() {
    use Effect::*;
    for effect in [Lost, Unknown, NoPermission, Crash] {
        costs_one_card(effect.always());
    }
}

#[test]
fn a_failed_query_never_counts_as_idle() {
    for query in [
        PROCESS_LIST,
        "nvmlDeviceGetComputeMode",
        "nvmlDeviceGetMigMode",
        "nvmlDeviceGetDisplayActive",
        "nvmlDeviceGetFieldValues",
    ] {
        costs_one_card(Effect::Unknown.on(query));
    }
    costs_one_card(Effect::NoPermission.on(PROCESS_LIST));
    costs_one_card(Effect::Crash.on(PROCESS_LIST));
}

#[test]
fn a_card_whose_mode_does_not_switch_is_left_out() {
    use Effect::*;
    for effect in [Ignore, NotSupported, Unknown, Lost, Crash] {
        costs_one_card(effect.on(SETTER));
    }
}

#[test]
fn a_card_whose_mode_cannot_be_restored_is_withheld_until_it_can() {
    let node = Node::new(1);
    let granted = claim(&node, "");
    node.edit(|sim| sim.fault = vec![Effect::Ignore.always()]);
    let released = release(&node, &granted.id).succeeds();
    released.stderr_has("does not read back");
    try_claim(&node, "").exits(75);

    node.edit(|sim| sim.fault.clear());
    reconcile(&node);
    assert_nothing_is_held(&node, Default);
}

#[test]
fn a_claim_with_a_lost_card_is_released_and_its_other_card_restored() {
    let node = Node::new(2);
    let granted = claim(&node, "-n 2");
    node.edit(|sim| sim.gpu[0].fault = vec![Effect::Lost.always()]);
    release(&node, &granted.id).succeeds().stderr_has("GPU 0");
    assert_eq!(node.states(), ["lost", "free"]);
    assert_eq!(node.modes()[1], Default);
}

#[test]
fn a_card_that_supports_few_queries_can_still_be_claimed() {
    let node = Node::new(1);
    let unsupported = [
        PROCESS_LIST,
        "nvmlDeviceGetMigMode",
        "nvmlDeviceGetFieldValues",
        "nvmlDeviceGetDisplayActive",
        "nvmlDeviceGetMemoryInfo",
        "nvmlDeviceGetTotalEnergyConsumption",
    ];
    node.edit(|sim| sim.gpu[0].unsupported = unsupported.map(String::from).into());
    assert!(node.status()["gpus"][0]["processes"].is_null());
    let granted = claim(&node, "");
    assert_eq!(node.modes(), [ExclusiveProcess]);
    release(&node, &granted.id).succeeds().prints_nothing();
    assert_nothing_is_held(&node, Default);
}

#[test]
fn either_generation_of_symbols_is_enough() {
    let only_newest = |sim: &mut Description| {
        sim.missing_symbols = vec![
            format!("{PROCESS_LIST}_v2"),
            "nvmlDeviceGetMemoryInfo".into(),
        ]
    };
    for driver in [Description::use_driver_470, only_newest] {
        let node = Node::new(2);
        node.edit(driver);
        node.edit(|sim| sim.gpu[0].processes = vec![stranger()]);
        let granted = claim(&node, "--min-memory 40GiB");
        assert_eq!(node.states(), ["busy", "claimed"]);
        try_claim(&node, "").exits(75).stderr_has("pid 5000000");
        release(&node, &granted.id).succeeds().prints_nothing();
        assert_nothing_is_held(&node, Default);
    }
}

#[test]
fn what_the_library_prints_does_not_reach_the_output() {
    let node = Node::new(1);
    node.edit(|sim| sim.banner = Some("WARNING: this is a stub".into()));
    let mut command = claim_command(&node, "-- true");
    command.run().succeeds().prints_nothing();
}
