//! With `set_mode = false`, no NVML setter of any kind is ever called.

use std::fs::File;

use super::claims::*;
use crate::support::{Effect, Mode, Node, Run};
use crate::torque::{Mom, Recording};

const IDLE_MODES: [Mode; 3] = [Mode::Default, Mode::ExclusiveProcess, Mode::Prohibited];

/// Every path that sets a mode when it may. Cards 2 and 3 start in modes that a repair would reset.
fn use_every_command(node: &Node) {
    node.set_mode(2, Mode::ExclusiveProcess);
    node.set_mode(3, Mode::Prohibited);
    let look = || {
        node.command("gpu-status").run().succeeds();
        node.status();
        check_health(node, &[]);
        reconcile(node);
    };
    for options in ["-n 2", "--multi-process"] {
        let granted = claim(node, options);
        look();
        release(node, &granted.id).succeeds();
    }
    let (mom, job) = (Mom::on(node), Recording::named("one_gpu"));
    mom.end(&job, mom.start(&job));
    let mut with_command = node.command("gpu-claim");
    with_command.args(["--", "true"]).run().succeeds();

    for sensor in ["sge", "torque", "condor", "condor-inventory"] {
        kill_holder(hold(node, ""));
        ask_sensor(node, sensor);
    }
    kill_holder(hold(node, ""));
    look();
    date_from_earlier_boot(node, &claim(node, "").id);
    look();
    let damaged = claim(node, "");
    std::fs::write(record_of(node, &damaged.id), "{").unwrap();
    look();
    release(node, &damaged.id).succeeds();

    // A claim that is undone, since it cannot be handed over.
    let full = File::create("/dev/full").unwrap();
    let mut undelivered = node.command("gpu-claim");
    let status = undelivered.stdout(full).output().unwrap().status;
    assert_eq!(status.code(), Some(78));
    node.edit(|sim| sim.gpu[1].fault = vec![Effect::Lost.always()]);
    try_claim(node, "-n 4").exits(75);
    look();
    assert!(node.records().is_empty());

    let beside_a_repair = claim(node, "");
    check_health(node, &["--repair"]);
    release(node, &beside_a_repair.id).succeeds();
    check_health(node, &["--repair"]);
}

fn check_health(node: &Node, options: &[&str]) {
    let report = node.command("gpu-health").args(options).run();
    assert!(report.code < 3 && !report.stdout.is_empty(), "{report:?}");
}

fn ask_sensor(node: &Node, scheduler: &str) {
    let requests = File::open(node.write("requests", "\nquit\n")).unwrap();
    let mut sensor = node.command("gpu-sensor");
    let report = sensor.arg(scheduler).stdin(requests).run().succeeds();
    assert!(!report.stdout.is_empty(), "{report:?}");
}

fn node_with(settings: &str, idle: Mode) -> Node {
    let node = Node::new(4);
    node.configure(&format!("{settings}\nidle_mode = \"{}\"", idle.name()));
    node
}

#[test]
fn no_command_calls_a_setter_in_any_idle_mode() {
    for idle in IDLE_MODES {
        let node = node_with("set_mode = false", idle);
        use_every_command(&node);
        assert_eq!(node.setter_calls(), 0, "idle_mode {idle:?}");
        use Mode::*;
        assert_eq!(
            node.modes(),
            [Default, Default, ExclusiveProcess, Prohibited]
        );
    }
}

#[test]
fn the_same_commands_call_setters_when_they_may() {
    let node = node_with("set_mode = true", Mode::Default);
    use_every_command(&node);
    assert!(node.setter_calls() > 0);
}

#[test]
fn a_mode_switched_before_set_mode_was_turned_off_is_left_alone() {
    for idle in IDLE_MODES {
        let node = node_with("set_mode = true", idle);
        let (released, killed) = (claim(&node, ""), hold(&node, "--multi-process"));
        let before = node.setter_calls();
        node.configure("set_mode = false");
        kill_holder(killed);
        release(&node, &released.id).succeeds();
        assert!(node.records().is_empty());
        assert_eq!(node.setter_calls(), before, "idle_mode {idle:?}");
    }
}
