//! The load sensor answers whatever goes wrong, and recovers by itself.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::Sensor;
use crate::support::{Effect, Node, wait_until};

const NONE_OF_TWO: [u32; 4] = [0, 0, 0, 2];

#[test]
fn a_failing_driver_means_none_free_until_it_works_again() {
    let node = Node::new(2);
    let mut sensor = Sensor::start(&node);
    for effect in [
        Effect::DriverNotLoaded,
        Effect::LibraryMismatch,
        Effect::Crash,
    ] {
        assert_eq!(sensor.counts(), [2; 4]);
        node.edit(|node| node.fault = vec![effect.always()]);
        assert_eq!([sensor.counts(), sensor.counts()], [NONE_OF_TWO; 2]);
        node.edit(|node| node.fault.clear());
    }
    let log = node.syslog();
    let mismatches = log.iter().filter(|line| line.contains("mismatch"));
    assert_eq!(mismatches.count(), 1, "{log:#?}");
}

#[test]
fn it_starts_without_a_driver_and_finds_one_later() {
    let node = Node::new(2);
    fs::rename(node.library(), node.path("aside")).unwrap();
    let mut sensor = Sensor::start(&node);
    assert_eq!(sensor.counts(), [0; 4]);
    fs::rename(node.path("aside"), node.library()).unwrap();
    assert_eq!(sensor.counts(), [2; 4]);
}

#[test]
fn it_sees_an_upgrade_that_only_new_processes_suffer_from() {
    let node = Node::new(2);
    let mut sensor = Sensor::start(&node);
    let replace_library = || {
        fs::copy(node.library(), node.path("new")).unwrap();
        fs::rename(node.path("new"), node.library()).unwrap();
    };
    sensor.report();
    replace_library();
    assert_eq!(sensor.counts(), [2; 4]);

    let mismatch = |call| Effect::LibraryMismatch.on(call);
    node.edit(|node| node.fault = ["nvmlInit", "nvmlInitWithFlags"].map(mismatch).into());
    replace_library();
    assert_eq!(sensor.counts(), NONE_OF_TWO);
}

#[test]
fn a_hung_driver_gets_an_answer_no_backlog_and_no_pile_of_probes() {
    let node = Node::new(2);
    node.configure("nvml_timeout = '2s'");
    let mut sensor = Sensor::start(&node);
    sensor.wait_for([2; 4]);
    node.edit(|node| node.fault = vec![Effect::HangForever.always()]);
    sensor.send(b"\n");
    wait_until("the worker hangs", || node.hangs() > 0);
    sensor.send(&[b'\n'; 50]);
    for _ in 0..51 {
        assert_eq!(sensor.receive()["gpu"], "0");
    }
    assert!(node.hangs() <= 3, "{} probes", node.hangs());
    wait_until("no probe is left", || node.nvml_clients().is_empty());

    node.edit(|node| node.fault.clear());
    sensor.wait_for([2; 4]);
}

#[test]
fn a_hung_or_lost_card_costs_that_card_while_it_lasts() {
    let node = Node::new(3);
    node.configure("nvml_timeout = '4s'");
    let mut sensor = Sensor::start(&node);
    for effect in [Effect::HangForever, Effect::Lost] {
        sensor.wait_for([3; 4]);
        node.edit(|node| node.gpu[1].fault = vec![effect.always()]);
        sensor.wait_for([2, 2, 2, 3]);
        node.edit(|node| node.gpu[1].fault.clear());
    }
    sensor.wait_for([3; 4]);
}

#[test]
fn beside_a_lost_card_one_worker_serves_on_and_starts_nvml_anew() {
    let node = Node::new(4);
    let mut sensor = Sensor::start(&node);
    sensor.report();
    let (worker, starts) = (node.nvml_clients(), node.calls("nvmlInit"));
    node.edit(|node| {
        node.gpu[1].fault = vec![Effect::Lost.always()];
        node.gpu[2].fault = vec![Effect::Unknown.on("nvmlDeviceGetComputeMode")];
        node.gpu[3].absent = true;
    });
    assert_eq!(sensor.counts(), [1, 1, 1, 4]);
    assert_eq!(node.nvml_clients(), worker);
    wait_until("it looks for cards that came back", || {
        assert_eq!(sensor.counts(), [1, 1, 1, 4]);
        node.calls("nvmlInit") > starts
    });
    node.edit(|node| node.gpu = vec![Default::default(); 4]);
    assert_eq!(sensor.counts(), [4; 4]);
    assert_eq!(node.nvml_clients(), worker);
}

#[test]
fn a_killed_worker_is_replaced_unnoticed() {
    let node = Node::new(2);
    let mut sensor = Sensor::start(&node);
    for _ in 0..3 {
        assert_eq!(sensor.counts(), [2; 4]);
        let worker = Pid::from_raw(node.nvml_clients()[0] as i32);
        kill(worker, Signal::SIGKILL).unwrap();
        wait_until("it is gone", || node.nvml_clients().is_empty());
    }
}

#[test]
fn a_bad_configuration_means_none_free_until_it_is_mended() {
    let node = Node::new(2);
    let good = fs::read_to_string(node.config()).unwrap();
    fs::remove_file(node.config()).unwrap();
    let mut sensor = Sensor::start(&node);
    for _ in 0..2 {
        assert_eq!(sensor.counts(), [0; 4]);
        node.write("config.toml", &good);
        assert_eq!(sensor.counts(), [2; 4]);
        node.write("config.toml", "set_mode = maybe");
    }
    sensor.process.finish().succeeds().stderr_has("config.toml");
}

#[test]
fn an_unusable_state_directory_means_none_free_until_it_is_mended() {
    let node = Node::new(2);
    let mut sensor = Sensor::start(&node);
    sensor.report();
    fs::remove_dir_all(node.state_dir()).unwrap();
    node.write("state", "a file in its place");
    assert_eq!(sensor.counts(), NONE_OF_TWO);
    fs::remove_file(node.state_dir()).unwrap();
    assert_eq!(sensor.counts(), [2; 4]);
}

#[test]
fn the_consumable_keeps_its_name_through_a_broken_configuration_and_a_panic() {
    let node = Node::new(1);
    node.configure("sge.resource = 'cards'");
    let mut sensor = Sensor::start(&node);
    assert_eq!(sensor.report()["cards"], "1");
    let good = fs::read_to_string(node.config()).unwrap();
    node.write("config.toml", "broken");
    assert_eq!(sensor.report()["cards"], "0");
    node.write("config.toml", &good);

    // Rounding this size up overflows, which is a panic in a test build.
    let path = node.data_dir().join("inventory.json");
    let mut inventory: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    inventory["gpus"][0]["memory"] = u64::MAX.into();
    fs::write(path, inventory.to_string()).unwrap();
    node.edit(|node| node.fault = vec![Effect::DriverNotLoaded.always()]);
    assert_eq!(sensor.report()["cards"], "0");
    node.edit(|node| node.fault.clear());
    assert_eq!(sensor.report()["cards"], "1");
    let said = sensor.process.finish().succeeds().stderr;
    assert_eq!(said.contains("panicked"), cfg!(debug_assertions), "{said}");
}
