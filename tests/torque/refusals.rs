//! A prologue that cannot grant: 2 requeues the job, and 1 aborts it.

use std::time::{Duration, Instant};

use super::{Mom, Recording};
use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::{Effect, Node, Process, Run, Running, wait_until};

#[test]
fn a_shortage_requeues_after_a_pause_and_holds_nothing() {
    let node = Node::new(2);
    let (mom, job) = (Mom::on(&node), Recording::named("gres"));
    let _first = mom.start(&Recording::named("one_gpu"));
    let began = Instant::now();
    mom.launch(&job)
        .finish()
        .exits(2)
        .stderr_has("torque job 1.node1");
    assert!(began.elapsed() >= Duration::from_secs(2));
    mom.epilogue(&job, 0).prints_nothing();
    assert_eq!(node.modes(), [ExclusiveProcess, Default]);
    assert_eq!(node.records().len(), 1);
}

#[test]
fn a_prologue_waits_for_a_gpu_that_is_about_to_come_free() {
    let node = Node::new(2);
    let (mom, first) = (Mom::on(&node), Recording::named("one_gpu"));
    node.configure("shortage_wait = '10m'");
    let running = mom.start(&first);
    let attempts = node.calls("nvmlInit");
    let waiting = mom.launch(&Recording::named("gres"));
    wait_until("it tries again", || node.calls("nvmlInit") > attempts + 1);
    mom.end(&first, running);
    assert_eq!(waiting.started().gpus(), "0,1");
}

#[test]
fn a_busy_gpu_that_torque_assigned_is_never_swapped_for_another() {
    let (node, intruder) = (Node::new(4), Running::idle());
    let pid = intruder.id();
    node.edit(|node| {
        node.gpu[1].processes.push(Process {
            pid,
            ..Process::default()
        })
    });
    let refused = Mom::on(&node).launch(&Recording::named("exclusive_process"));
    refused.finish().exits(2).stderr_has(&pid.to_string());
    assert_eq!(node.modes(), [Default; 4]);
}

#[test]
fn a_request_that_is_at_fault_aborts_the_job_and_is_logged() {
    let node = Node::new(2);
    let mom = Mom::on(&node);
    for (gres, cause) in [
        ("gpu:3", "cannot ever grant 3 GPUs"),
        ("gpu:tesla:2", "is not a number of GPUs"),
    ] {
        let job = Recording::named("gres").asking("gpu:2", gres);
        mom.launch(&job).finish().exits(1).stderr_has(cause);
        // TORQUE delivers no output of a job that it aborts.
        assert!(node.syslog().iter().any(|line| line.contains(cause)));
    }
}

#[test]
fn an_assignment_that_does_not_fit_the_node_requeues() {
    let node = Node::new(2);
    let mom = Mom::on(&node);
    let mut unassigned = Recording::named("one_gpu");
    unassigned.gpu_file = None;
    let launched = [
        (Recording::named("rerun"), "there is no /dev/nvidia3"),
        (unassigned, "assigned it none on node1"),
        (
            Recording::named("array_1").assigned("node10-gpu0\n"),
            "assigned it none on node1",
        ),
        (
            Recording::named("array_2").assigned("node1-gpu0\nnode1\n"),
            "HOST-gpuN",
        ),
    ]
    .map(|(job, cause)| (mom.launch(&job), cause));
    for (job, cause) in launched {
        job.finish().exits(2).stderr_has(cause);
    }
    assert_eq!(node.setter_calls(), 0);
}

#[test]
fn a_driver_that_is_absent_crashes_or_hangs_requeues() {
    let effects = [Effect::DriverNotLoaded, Effect::Crash, Effect::Hang];
    let launched = effects.map(|effect| {
        let node = Node::new(1);
        node.configure("nvml_timeout = '1s'");
        node.edit(|node| node.fault.push(effect.always()));
        (Mom::on(&node).launch(&Recording::named("one_gpu")), node)
    });
    for (job, node) in launched {
        job.finish().exits(2).stderr_has("driver");
        assert!(node.records().is_empty());
    }
}

#[test]
fn a_broken_configuration_stops_only_jobs_with_gpus() {
    let node = Node::new(1);
    let mom = Mom::on(&node);
    node.write("config.toml", "stat_dir = '/run'");
    let job = Recording::named("one_gpu");
    mom.launch(&job).finish().exits(2).stderr_has("stat_dir");
    mom.epilogue(&job, 0);
    assert_eq!(mom.start(&Recording::named("no_gpus")).gpus(), "");
}

#[test]
fn a_script_that_drops_the_moms_arguments_is_told_so() {
    let node = Node::new(1);
    node.command("gpu-prolog")
        .arg("torque")
        .run()
        .exits(2)
        .stderr_has("\"$@\"");
    node.command("gpu-epilog").arg("torque").run().succeeds();
}

#[test]
fn a_sisters_prologue_takes_nothing_and_leaves_refusals_to_the_first_node() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("two_nodes_sister"));
    for job in [job.clone().asking("gpus=2", "gpus=many"), job.clone()] {
        mom.sister_prologue(&job).succeeds().prints_nothing();
    }
    mom.epilogue(&job, 0);
    assert_eq!(node.calls("nvmlInit"), 0);
}
