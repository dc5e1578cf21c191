//! Libraries that follow `nvml.h` and offer another choice of its functions.

use super::{assert_fine, findings, only};
use crate::promises::claims::claim;
use crate::support::{Effect, Node, Process, Running};

fn functions(names: &[&str]) -> Vec<String> {
    let names = names.iter();
    names.map(|name| format!("nvmlDeviceGet{name}")).collect()
}

#[test]
fn either_function_for_a_reading_is_enough() {
    let older = [
        "ComputeRunningProcesses_v2",
        "MemoryInfo",
        "Temperature",
        "CurrentClocksThrottleReasons",
        "RemappedRows",
    ];
    let newer = [
        "ComputeRunningProcesses_v3",
        "MemoryInfo_v2",
        "TemperatureV",
        "CurrentClocksEventReasons",
        "FieldValues",
    ];
    let work = Running::idle();
    for missing in [older, newer] {
        let node = Node::from_toml(
            "[[gpu]]\nremap_pending = true\ntemperature = 95\n\
             [[gpu]]\nremap_failed = true\nthrottle_reasons = 0x8\nmemory_mib = 99999",
        );
        node.edit(|node| {
            node.missing_symbols = functions(&missing);
            node.gpu[0].processes = vec![Process::new(work.id())];
        });
        let found = findings(&node, 1);
        let codes: Vec<_> = found.iter().map(|finding| &finding["code"]).collect();
        let expected = [
            "remap_failed",
            "remap_pending",
            "hardware_slowdown",
            "temperature",
            "unclaimed_process",
        ];
        assert_eq!(codes, expected, "without {missing:?}");
        claim(&node, "--min-memory 90GiB");
    }
}

#[test]
fn a_deprecated_function_is_an_unsupported_one() {
    let node = Node::from_toml("[[gpu]]\ntemperature = 95");
    let retired = functions(&["DisplayActive", "Temperature", "PersistenceMode"]);
    node.edit(|node| node.fault = retired.iter().map(|it| Effect::Deprecated.on(it)).collect());
    only(&node, "warning", "temperature", Some(0));
    claim(&node, "-n 1");
}

#[test]
fn a_partitioned_card_whose_instances_cannot_be_listed_is_not_at_fault() {
    let node = Node::named("mig-a100");
    node.edit(|node| node.missing_symbols = functions(&["MigDeviceHandleByIndex"]));
    assert_fine(&node);
}

#[test]
fn nvlinks_that_cannot_be_asked_about_are_not_down() {
    let node = Node::from_toml("[[gpu]]\nnvlinks = [true, true]");
    assert_fine(&node);
    node.edit(|node| node.fault = vec![Effect::NoPermission.on("nvmlDeviceGetNvLinkState")]);
    assert_fine(&node);
    node.edit(|node| node.fault = vec![Effect::Unknown.on("nvmlDeviceGetNvLinkState")]);
    only(&node, "warning", "reading_failed", Some(0));
    node.edit(|node| node.missing_symbols = functions(&["NvLinkState"]));
    assert_fine(&node);
}
