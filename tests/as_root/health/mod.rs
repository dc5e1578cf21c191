//! The sensor and the health check under real schedulers, and as other users.

mod condor;
mod sge;

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::health::{formats::eventful_node, health, xid};
use crate::promises::claims::{hold, kill_holder};
use crate::support::{Effect, Machine, Node, Run, wait_until};

const NOBODY: u32 = 65534;

/// Waits, at a pace that suits a scheduler's client, until `read` gives `expected`.
#[track_caller]
#[allow(clippy::print_stdout)]
fn wait_for(expected: &str, read: impl Fn() -> String) {
    let mut last = String::new();
    wait_until(&format!("the scheduler shows {expected:?}"), || {
        let now = read();
        if now != last {
            // The harness shows this only with a failure.
            println!("the scheduler shows {now:?}");
        }
        last = now;
        std::thread::sleep(Duration::from_millis(200));
        last == expected
    });
}

#[test]
fn promtool_accepts_the_metrics() {
    let (node, dead, broken) = (eventful_node(), eventful_node(), Node::new(1));
    dead.edit(|node| node.fault = vec![Effect::LibraryMismatch.always()]);
    broken.configure("set_mod = false");
    let rig = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/rigs/promtool");
    for node in [node, dead, broken, Node::new(0)] {
        let metrics = health(&node, "--format prometheus").stdout_has("gpulatch_health_status");
        let file = std::fs::File::open(node.write("metrics", &metrics.stdout)).unwrap();
        let mut promtool = Command::new(rig);
        promtool.args(["check", "metrics"]).stdin(Stdio::from(file));
        promtool.run().succeeds();
    }
}

#[test]
fn any_user_sees_the_verdicts_whatever_roots_umask() {
    let node = Node::new(3);
    node.kernel_says(&xid(7, 1, 79));
    let script = "umask 077; \"$0\" --config \"$2\"; \"$1\" --config \"$2\" drain 2";
    let mut root = Command::new("sh");
    root.args(["-c", script]);
    root.args(["gpu-health", "gpulatch"].map(crate::support::binary));
    root.arg(node.config()).run().succeeds();
    // As with dmesg_restrict, the log itself is not for users.
    std::fs::remove_file(node.path("kmsg")).unwrap();

    let mut status = node.command_as(NOBODY, "gpu-status");
    let gpus = &status.arg("--json").run().json()["gpus"];
    assert_eq!(gpus[1]["reasons"][0]["code"], "xid");
    assert_eq!(gpus[2]["state"], "drained");
    let checked = node.command_as(NOBODY, "gpu-health").run();
    checked.exits(2).stdout_has("Xid 79");
}

#[test]
fn a_user_can_check_but_changes_nothing() {
    let node = Node::new(1);
    kill_holder(hold(&node, "-n 1"));
    let calls = node.setter_calls();
    let run = |name, words: &[&str]| node.command_as(NOBODY, name).args(words).run();
    run("gpu-health", &[]).exits(1).stdout_has("stale_claim");
    run("gpu-health", &["--repair"]).exits(3).stdout_has("root");
    for verb in ["drain", "resume", "forget"] {
        run("gpulatch", &[verb, "0"]).exits(77);
    }
    assert_eq!((node.records().len(), node.setter_calls()), (1, calls));
}

#[test]
fn a_missing_driver_is_a_fault_only_with_a_card_of_the_hosts_own_on_the_bus() {
    let node = Node::from_toml("fault = [{ effect = 'driver_not_loaded' }]");
    let machine = Machine::with(&node);
    let bus = "/sys/bus/pci/devices";
    machine
        .sh("root", &format!("mount -t tmpfs tmpfs {bus}"))
        .succeeds();
    let check_with = |slot: u8, vendor: &str, class: &str, driver: &str| {
        let script = format!(
            "mkdir {bus}/0000:0{slot}:00.0; cd $_; echo {vendor} >vendor; echo {class} >class
             ln -s ../../drivers/{driver} driver; gpu-health"
        );
        machine.sh("root", &script)
    };
    check_with(1, "0x1a03", "0x030000", "ast").succeeds();
    check_with(2, "0x10de", "0x040300", "snd_hda_intel").succeeds();
    check_with(3, "0x10de", "0x030200", "vfio-pci").succeeds();
    let checked = check_with(4, "0x10de", "0x030200", "nouveau");
    checked.exits(2).stdout_has("driver_missing");
}
