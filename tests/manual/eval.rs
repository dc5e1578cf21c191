//! `gpu-claim` with no command. Other shells than sh are in `as_root::users::shells`.

use serde_json::json;

use super::*;
use crate::support::{Process, binary, wait_until};

/// `claim` and `release` stand for the commands on this node.
pub(super) fn shell(node: &Node, script: &str) -> Command {
    let define = |name| {
        let (program, config) = (binary(&format!("gpu-{name}")), node.config());
        format!("{name}() {{ {program:?} --config {config:?} \"$@\"; }}")
    };
    let mut sh = Command::new("/bin/sh");
    sh.env_clear().stdin(Stdio::null()).arg("-c");
    sh.arg([define("claim"), define("release"), script.into()].join("\n"));
    sh
}

#[test]
fn the_claim_outlives_its_shell_for_eight_hours() {
    let node = Node::new(2);
    let script = r#"eval "$(claim --gpu 1)"; sh -c 'echo $CUDA_VISIBLE_DEVICES'"#;
    assert_eq!(shell(&node, script).run().succeeds().stdout, "1\n");
    run(&node, "gpu-claim --gpu 1 -- true").exits(75);
    run(&node, "gpu-status").stdout_has("GPU 1, 8h left");
}

#[test]
fn the_lines_work_without_quotes_too() {
    let node = Node::new(1);
    let script = "eval $(claim); echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; release";
    assert_eq!(
        shell(&node, script).run().succeeds().stdout,
        "0 PCI_BUS_ID\n"
    );
    assert_nothing_is_held(&node);
}

#[test]
fn a_refusal_stops_a_script_under_set_e() {
    let node = Node::new(1);
    let output = shell(&node, r#"set -e; eval "$(claim -n 2)"; echo ran"#).run();
    assert_eq!(output.exits(65).stdout, "");
}

#[test]
fn the_earlier_claim_can_still_be_released_after_a_refusal() {
    let node = Node::new(1);
    let script = r#"eval "$(claim)"; eval "$(claim)" || release"#;
    shell(&node, script).run().succeeds();
    assert_nothing_is_held(&node);
}

#[test]
fn a_second_claim_in_one_shell_says_how_to_end_the_first() {
    let node = Node::new(2);
    let script = r#"eval "$(claim)"; printf $GPULATCH_CLAIM; eval "$(claim)""#;
    let output = shell(&node, script).run().succeeds();
    let advice = format!("still held; end it with: gpu-release {}", output.stdout);
    output.stderr_has(&advice);
}

#[test]
fn a_claim_whose_lines_cannot_be_written_is_undone() {
    let node = Node::new(1);
    let output = shell(&node, "claim >/dev/full").run();
    output.exits(78).stderr_has("standard output");
    assert_nothing_is_held(&node);
}

#[test]
fn a_claim_whose_lines_go_nowhere_says_how_to_end_it() {
    let node = Node::new(1);
    for script in ["claim >&-", "claim >/dev/null"] {
        let output = shell(&node, script).run().succeeds();
        let (_, advice) = output.stderr.split_once("end it with: ").unwrap();
        run(&node, advice).succeeds();
        assert_nothing_is_held(&node);
    }
}

#[test]
fn json_is_the_claim_as_gpu_status_lists_it() {
    let node = Node::new(2);
    let claim = claim(&node, "--gpu 1");
    assert_eq!(
        claim["user"],
        gpu_core::user_name(nix::unistd::geteuid().as_raw())
    );
    assert_eq!(
        (&claim["scheduler"], &claim["job"]),
        (&json!("manual"), &json!(null))
    );
    assert_eq!(claim["gpus"], json!([node.uuid(1)]));
    assert_eq!(claim["variables"]["GPULATCH_CLAIM"], claim["id"]);
    assert_eq!(node.status()["claims"], json!([claim]));
}

#[test]
fn an_expired_claim_goes_to_whoever_waits() {
    let node = Node::new(1);
    claim(&node, "--for 500ms");
    run(&node, "gpu-claim --wait -- true").succeeds();
    assert_nothing_is_held(&node);
}

#[test]
fn an_expired_claim_stays_while_a_process_is_on_its_gpu() {
    let node = Node::new(1);
    claim(&node, "--for 1ms");
    let worker = Running::idle();
    node.edit(|node| node.gpu[0].processes = vec![Process::new(worker.id())]);
    run(&node, "gpu-claim -- true").exits(75);
    assert_eq!(node.modes(), [Mode::ExclusiveProcess]);
    drop(worker);
    run(&node, "gpu-claim -- true").succeeds();
}

#[test]
fn an_expired_claim_stays_while_a_process_started_under_it_runs() {
    let node = Node::new(1);
    let script = r#"eval "$(claim --for 1ms)"; exec sh -c 'echo up; exec sleep 3600'"#;
    let mut job = shell(&node, script).start();
    assert_eq!(next_line(&mut job.stdout), "up");
    run(&node, "gpu-claim -- true").exits(75);
    drop(job);
    wait_until("it is granted", || {
        run(&node, "gpu-claim -- true").code == 0
    });
}
