//! The load sensor's side of the conversation, and its hold on the driver.

use super::Sensor;
use crate::health::admin;
use crate::promises::claims::{assert_nothing_is_held, hold, kill_holder};
use crate::support::{Mode, Node, Run, wait_until};

#[test]
fn it_answers_each_line_and_ends_on_quit_with_its_input_still_open() {
    let node = Node::from_toml("banner = 'WARNING: a stub library'\n[[gpu]]");
    let mut sensor = Sensor::start(&node);
    sensor.send(&[b"\n\r\n\xff quitter", &[b'x'; 20_000][..], b"\n QUIT\r\n\n"].concat());
    for _ in 0..3 {
        assert_eq!(sensor.receive()["gpu.free"], "1");
    }
    wait_until("it exits", || sensor.process.has_exited());
    assert_eq!(std::io::read_to_string(sensor.output).unwrap(), "");
    sensor.process.finish().succeeds();
    wait_until("its worker is gone", || node.nvml_clients().is_empty());
}

#[test]
fn it_ends_with_its_input_and_says_nothing_unasked() {
    let node = Node::new(1);
    node.command("gpu-sensor").run().succeeds().prints_nothing();
}

#[test]
fn reports_share_one_worker_and_ask_for_nothing_slow_or_known() {
    let node = Node::from_toml("[[gpu]]\n[[gpu]]\nrecovery_action = 1");
    let mut sensor = Sensor::start(&node);
    sensor.report();
    let (worker, starts) = (node.nvml_clients(), node.calls("nvmlInit"));
    for _ in 0..20 {
        sensor.report();
    }
    assert_eq!(
        (node.nvml_clients(), node.calls("nvmlInit")),
        (worker, starts)
    );
    let calls = |name| node.calls(&format!("nvmlDeviceGet{name}"));
    assert_eq!(
        ["Name", "PciInfo", "MaxClockInfo", "MigMode"].map(calls),
        [2; 4]
    );
    let slow = ["TotalEnergyConsumption", "CpuAffinity", "TotalEccErrors"];
    assert_eq!(slow.map(calls), [0; 3]);
}

#[test]
fn it_reconciles_as_it_goes() {
    let node = Node::new(1);
    let mut sensor = Sensor::start(&node);
    let holder = hold(&node, "-n 1");
    assert_eq!(sensor.counts(), [0, 0, 1, 1]);
    kill_holder(holder);
    assert_eq!(sensor.counts(), [1; 4]);
    assert_nothing_is_held(&node, Mode::Default);
}

#[test]
fn a_drain_makes_it_let_go_of_the_driver_without_being_asked() {
    let node = Node::new(2);
    let mut sensor = Sensor::start(&node);
    sensor.report();
    assert_eq!(node.nvml_clients().len(), 1);
    admin(&node, "drain 1").succeeds();
    wait_until("the driver is free", || node.nvml_clients().is_empty());

    assert_eq!(sensor.counts(), [1, 1, 1, 2]);
    assert_eq!(node.nvml_clients(), [0; 0]);
}

#[test]
fn with_every_card_drained_it_leaves_the_driver_alone_until_resume() {
    let node = Node::new(2);
    let mut sensor = Sensor::start(&node);
    sensor.report();
    admin(&node, "drain --all").succeeds();
    let starts = node.calls("nvmlInit");
    assert_eq!(sensor.counts(), [0, 0, 0, 2]);
    assert_eq!(node.calls("nvmlInit"), starts);
    assert_eq!(node.nvml_clients(), [0; 0]);

    admin(&node, "resume --all").succeeds();
    assert_eq!(sensor.counts(), [2; 4]);
}
