//! `gpu-claim -- COMMAND`.

use std::ffi::OsStr;
use std::os::unix::{ffi::OsStrExt, process::ExitStatusExt};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;
use crate::support::{Mode::ExclusiveProcess, wait_until};

#[test]
fn the_gpus_are_exclusive_while_the_command_runs_and_default_afterwards() {
    let node = Node::new(3);
    let (holder, _) = hold(&node, "-n 2");
    assert_eq!(
        node.modes(),
        [ExclusiveProcess, ExclusiveProcess, Mode::Default]
    );
    assert_eq!(node.states(), ["claimed", "claimed", "free"]);
    holder.finish().succeeds().prints_nothing();
    assert_nothing_is_held(&node);
}

#[test]
fn the_command_gets_the_claims_variables_and_keeps_the_rest_as_they_were() {
    let node = Node::new(3);
    let output = command(&node, "gpu-claim --gpu 2,1 -- env")
        .env("CUDA_VISIBLE_DEVICES", "0")
        .env("RAW", OsStr::from_bytes(b"\xff"))
        .run();
    let uuids = format!("{},{}", node.uuid(1), node.uuid(2));
    output
        .succeeds()
        .stdout_has("CUDA_VISIBLE_DEVICES=1,2\n")
        .stdout_has("CUDA_DEVICE_ORDER=PCI_BUS_ID\n")
        .stdout_has(&format!("NVIDIA_VISIBLE_DEVICES={uuids}\n"))
        .stdout_has("GPULATCH_CLAIM=")
        .stdout_has("RAW=\u{fffd}\n");
}

#[test]
fn the_commands_words_are_never_taken_for_options() {
    let node = Node::new(1);
    let mut printf = command(&node, "gpu-claim -- printf [%s] --help -n --");
    assert_eq!(
        printf.args(["", "a b"]).run().stdout,
        "[--help][-n][--][][a b]"
    );
}

#[test]
fn the_command_inherits_no_descriptor_and_no_signal_setting_of_gpu_claim() {
    let node = Node::new(1);
    for probe in [
        "ls /proc/self/fd",
        "grep -E ^Sig(Blk|Ign) /proc/self/status",
    ] {
        let mut plain = Command::new("env");
        let plain = plain.args(probe.split(' ')).run().succeeds();
        assert_eq!(
            run(&node, &format!("gpu-claim -- {probe}")).stdout,
            plain.stdout
        );
    }
}

#[test]
fn the_exit_status_is_the_commands() {
    let node = Node::new(1);
    for code in [0, 1, 75, 255] {
        let mut exit = with_script(&node, "", &format!("exit {code}"));
        exit.run().exits(code).prints_nothing();
    }
    for signal in [Signal::SIGKILL, Signal::SIGSEGV, Signal::SIGPIPE] {
        let script = format!("ulimit -c 0; kill -{} $$", signal as i32);
        let status = with_script(&node, "", &script).status().unwrap();
        assert_eq!(status.signal(), Some(signal as i32));
    }
    assert_nothing_is_held(&node);
}

#[test]
fn a_command_that_cannot_run_exits_as_in_a_shell_and_holds_nothing() {
    let node = Node::new(1);
    run(&node, "gpu-claim -- no-such-program")
        .exits(127)
        .stderr_has("cannot run no-such-program");
    run(&node, "gpu-claim -- ./config.toml").exits(126);
    assert_nothing_is_held(&node);
}

#[test]
fn signals_to_gpu_claim_reach_the_command() {
    let node = Node::new(1);
    let script = "trap 'echo usr1' USR1; trap 'echo real-time' 40; trap 'exit 9' TERM
                  echo up; while :; do sleep 0.05; done";
    let mut running = with_script(&node, "", script).start();
    assert_eq!(next_line(&mut running.stdout), "up");
    running.signal(Signal::SIGUSR1);
    assert_eq!(next_line(&mut running.stdout), "usr1");
    let real_time = format!("kill -40 {}", running.id());
    Command::new("sh").args(["-c", &real_time]).run().succeeds();
    assert_eq!(next_line(&mut running.stdout), "real-time");
    running.signal(Signal::SIGTERM);
    running.finish().exits(9);
    assert_nothing_is_held(&node);
}

#[test]
fn a_command_that_outlives_a_killed_gpu_claim_keeps_its_gpu_until_it_ends() {
    let node = Node::new(1);
    let (mut holder, pid) = hold(&node, "");
    holder.signal(Signal::SIGKILL);
    wait_until("gpu-claim is dead", || holder.has_exited());
    run(&node, "gpu-claim -- true").exits(75);

    kill(Pid::from_raw(pid as i32), Signal::SIGKILL).unwrap();
    wait_until("the command is dead", || {
        gpu_core::Process::with_pid(pid).is_none()
    });
    run(&node, "gpu-claim -- true").succeeds();
    assert_nothing_is_held(&node);
}

#[test]
fn multi_process_keeps_the_default_mode_and_still_holds_the_gpu() {
    let node = Node::new(1);
    let _holder = hold(&node, "--multi-process");
    assert_eq!(node.modes(), [Mode::Default]);
    run(&node, "gpu-claim -- true").exits(75);
}

#[test]
fn a_claim_past_its_time_is_never_taken_from_under_its_command() {
    let node = Node::new(1);
    let (holder, _) = hold(&node, "--for 1ms");
    wait_until("it is overdue", || {
        run(&node, "gpu-status").stdout.contains("overdue")
    });
    run(&node, "gpu-claim -- true").exits(75);
    holder.finish().succeeds();
    assert_nothing_is_held(&node);
}
