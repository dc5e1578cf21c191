//! Each way in which gpu-claim refuses, in each of its three forms.

use super::*;
use crate::support::Effect;

/// Nothing runs, `eval` is told to hide every GPU and fail, and the ledger and modes stay as they are.
#[track_caller]
fn assert_refused(node: &Node, options: &str, code: i32, reason: &str) {
    let before = (node.records(), node.modes());
    let hiding = format!(
        "export CUDA_VISIBLE_DEVICES='';\nexport NVIDIA_VISIBLE_DEVICES='void';\n/bin/sh -c 'exit {code}'\n"
    );
    for (form, stdout) in [("-- echo ran", ""), ("--json", ""), ("", &hiding)] {
        let output = run(node, &format!("gpu-claim {options} {form}"));
        assert_eq!(output.exits(code).stderr_has(reason).stdout, stdout);
    }
    assert_eq!((node.records(), node.modes()), before);
}

#[test]
fn bad_usage_is_2_and_says_what_to_type() {
    let node = Node::new(2);
    let long_model = format!("--model {}", "*".repeat(500));
    for (options, reason) in [
        ("-n 0", "from 1 up"),
        ("-n -1", "from 1 up"),
        ("-n two", "from 1 up"),
        ("-n 2 --gpu 0,0", "more than the 1 named"),
        ("--gpu nvidia0", "give an index or a UUID"),
        ("--min-memory 40", "such as 40GiB"),
        ("--for 5", "30s, 15m, 8h or 2d"),
        ("--for 0s", "more than 0s"),
        ("--for 30M", "minutes or months"),
        ("--for 99YEARS", "ten years"),
        ("--for 99years", "ten years"),
        ("--wait 5m", "--wait=10m"),
        ("python train.py", "a command goes after --"),
        (&long_model, "too long"),
    ] {
        assert_refused(&node, options, 2, reason);
    }
}

#[test]
fn an_empty_command_is_bad_usage_and_no_claim_for_eight_hours() {
    let node = Node::new(1);
    run(&node, "gpu-claim --").exits(2).stderr_has("no command");
    assert_nothing_is_held(&node);
}

#[test]
fn what_the_node_can_never_grant_is_65_even_with_wait() {
    let node = Node::new(2);
    assert_refused(&node, "-n 3 --wait", 65, "this node has 2 x NVIDIA H100");
    assert_refused(&node, "-n 18446744073709551615", 65, "cannot ever grant");
    assert_refused(&node, "--gpu 2", 65, "there is no GPU 2");
    assert_refused(&node, "--gpu GPU-", 65, "matches several GPUs");
    let twice = format!("--gpu 1,{}", node.uuid(1));
    assert_refused(&node, &twice, 65, "names GPU 1 twice");
    assert_refused(&node, "--model V100|", 65, "cannot ever grant");
}

#[test]
fn no_working_driver_is_69() {
    let node = Node::new(1);
    for effect in [
        Effect::DriverNotLoaded,
        Effect::LibraryMismatch,
        Effect::Crash,
    ] {
        node.edit(|node| node.fault = vec![effect.on("nvmlInit")]);
        assert_refused(&node, "", 69, "driver");
    }
    node.configure("nvml_library = '/nonexistent/libnvidia-ml.so.1'");
    assert_refused(&node, "", 69, "/nonexistent/libnvidia-ml.so.1");
}

#[test]
fn a_hung_driver_is_69() {
    let node = Node::new(1);
    node.configure("nvml_timeout = '1s'");
    node.edit(|node| node.fault = vec![Effect::Hang.on("nvmlInit")]);
    assert_refused(&node, "", 69, "hung");
}

#[test]
fn not_free_now_is_75_and_names_the_holder() {
    let node = Node::new(2);
    let user = claim(&node, "--gpu 0")["user"].as_str().unwrap().to_owned();
    let reason = format!("GPU 0: claimed ({user}, by hand)");
    assert_refused(&node, "-n 2", 75, &reason);
    assert_refused(&node, "-n 2 --wait=100ms", 75, &reason);
}

#[test]
fn a_drained_or_sick_card_is_75() {
    let node = Node::new(2);
    run(&node, "gpulatch drain 0 --reason fan").succeeds();
    node.edit(|node| node.gpu[1].recovery_action = 1);
    assert_refused(&node, "--gpu 0", 75, "drained: fan");
    assert_refused(&node, "--gpu 1", 75, "reset");
}

#[test]
fn a_batch_job_with_no_gpu_is_77() {
    let node = Node::new(1);
    for variable in [
        "SGE_JOB_SPOOL_DIR",
        "PBS_JOBID",
        "SLURM_JOB_ID",
        "_CONDOR_SLOT",
    ] {
        let output = command(&node, "gpu-claim -- true").env(variable, "1").run();
        output.exits(77).stderr_has("ask the scheduler");
    }
}

#[test]
fn a_bad_configuration_is_78() {
    let node = Node::new(1);
    node.configure("stat_dir = '/tmp'");
    assert_refused(&node, "", 78, "stat_dir");
    let node = Node::new(1);
    node.configure("manual.max_time = '0s'");
    assert_refused(&node, "", 78, "more than 0s");
}
