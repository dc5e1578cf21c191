//! Findings from a card's own readings, and readings that must raise none.

use super::{admin, assert_fine, assert_has, findings, only};
use crate::promises::claims::{claim, try_claim};
use crate::support::{Description, Effect, Node};

#[test]
fn each_warning_names_its_card_and_evidence_and_withholds_nothing() {
    let failing = "fault = [{ effect = 'unknown', function = 'nvmlDeviceGetTemperature' }]";
    for (fault, code, evidence) in [
        (
            "ecc_uncorrected = 2",
            "ecc_uncorrectable",
            "2 uncorrectable",
        ),
        ("remap_pending = true", "remap_pending", "reset"),
        ("remap_failed = true", "remap_failed", "replaced"),
        (
            "retired_pages_pending = true",
            "retirement_pending",
            "reboot",
        ),
        (
            "throttle_reasons = 0x08",
            "hardware_slowdown",
            "heat or power",
        ),
        ("throttle_reasons = 0x48", "hardware_slowdown", "of heat;"),
        (
            "throttle_reasons = 0x88",
            "hardware_slowdown",
            "power brake",
        ),
        ("throttle_reasons = 0x20", "temperature", "35 C"),
        ("temperature = 89", "temperature", "89 C"),
        ("pcie_width = 4", "pcie_width", "x4 instead of x16"),
        (
            "persistence = false",
            "persistence_off",
            "nvidia-persistenced",
        ),
        (failing, "reading_failed", "temperature"),
    ] {
        let node = Node::from_toml(&format!("[[gpu]]\n[[gpu]]\n{fault}"));
        let text = only(&node, "warning", code, Some(1));
        assert_has(&text, &["GPU 1", &node.uuid(1), "0000:02:00.0", evidence]);
        claim(&node, "--gpu 1");
    }
}

#[test]
fn routine_readings_raise_no_alarm() {
    let cards = [
        "pcie_generation = 1\nthrottle_reasons = 0x1",
        "throttle_reasons = 0x4\nutilization = 100\ntemperature = 83",
        "throttle_reasons = 0x4000_0000",
        "nvlinks = [true, false, false]",
        "ecc_corrected = 90\necc_uncorrected_earlier = 3\nremapped_rows = 3",
        "pcie_width = 8\npcie_max_width = 8",
        "retired_pages_pending = false\ndisplay_attached = true\nmemory_used_mib = 480",
        "mig = [{ index = 0 }, { index = 2 }]",
    ];
    let node = Node::from_toml(&cards.map(|card| format!("[[gpu]]\n{card}\n")).concat());
    // The second check has the first to compare with.
    assert_fine(&node);
    assert_fine(&node);
}

#[test]
fn a_reading_that_is_unsupported_or_withheld_raises_no_alarm() {
    let readings = [
        "Temperature",
        "TemperatureV",
        "TemperatureThreshold",
        "CurrentClocksEventReasons",
        "RemappedRows",
        "TotalEccErrors",
        "CurrentClocksThrottleReasons",
        "CurrPcieLinkWidth",
        "MaxPcieLinkWidth",
        "PersistenceMode",
        "RetiredPagesPendingStatus",
        "NvLinkState",
    ]
    .map(|name| format!("nvmlDeviceGet{name}"));
    let node = Node::new(2);
    node.edit(|node| {
        node.gpu[0].unsupported = readings.to_vec();
        node.gpu[1].fault = readings
            .iter()
            .map(|it| Effect::NoPermission.on(it))
            .collect();
    });
    assert_fine(&node);
    node.edit(|node| node.missing_symbols = readings.to_vec());
    assert_fine(&node);
    node.edit(Description::use_driver_470);
    assert_fine(&node);
}

#[test]
fn a_desktop_with_xorg_and_a_geforce_lacks_only_persistence() {
    let found = findings(&Node::named("desktop"), 1);
    let codes: Vec<_> = found.iter().map(|finding| &finding["code"]).collect();
    assert_eq!(codes, ["persistence_off"; 2]);
}

#[test]
fn a_recovery_action_withholds_that_card_until_it_is_gone() {
    let node = Node::new(2);
    node.edit(|node| node.gpu[0].recovery_action = 1);
    let text = only(&node, "critical", "recovery_action", Some(0));
    assert_has(&text, &["a GPU reset", "gpulatch drain 0"]);
    assert_eq!(node.states(), ["unhealthy", "free"]);
    try_claim(&node, "-n 2").exits(75);
    admin(&node, "resume 0").stderr_has("still withheld");

    node.edit(|node| node.gpu[0].recovery_action = 0);
    assert_fine(&node);
    claim(&node, "-n 2");
}

#[test]
fn ecc_errors_show_in_the_lifetime_count_when_the_recent_one_was_lost() {
    let node = Node::from_toml("[[gpu]]\necc_uncorrected_earlier = 5");
    assert_fine(&node);
    node.edit(|node| node.gpu[0].ecc_uncorrected_earlier = 6);
    for _ in 0..2 {
        let text = only(&node, "warning", "ecc_uncorrectable", Some(0));
        assert_has(&text, &["1 uncorrectable"]);
    }
    admin(&node, "resume 0").succeeds();
    assert_fine(&node);
}

#[test]
fn an_nvlink_that_was_up_is_missed_across_reboots_and_drains_until_accepted() {
    let node = Node::from_toml("[[gpu]]\nnvlinks = [true, true, false, true]");
    assert_fine(&node);
    node.edit(|node| node.gpu[0].nvlinks[1] = false);
    std::fs::remove_dir_all(node.state_dir()).unwrap();
    for words in ["drain 0", "resume 0", "resume --all"] {
        admin(&node, words).succeeds();
    }
    let text = only(&node, "warning", "nvlink_down", Some(0));
    assert_has(&text, &["NVLink 1 went down"]);

    admin(&node, "resume 0").succeeds();
    assert_fine(&node);
}

#[test]
fn a_narrow_slot_can_be_accepted_and_a_narrower_link_still_shows() {
    let node = Node::from_toml("[[gpu]]\npcie_width = 8");
    admin(&node, "resume 0").succeeds();
    assert_fine(&node);
    node.edit(|node| node.gpu[0].pcie_width = 4);
    only(&node, "warning", "pcie_width", Some(0));
}
