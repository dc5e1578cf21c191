//! Which GPUs a job gets on its first node, and when it loses them.

use super::{Mom, Recording};
use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::{Effect, Node, Process, Run, wait_until};

#[test]
fn a_job_has_its_gpus_in_exclusive_mode_from_prologue_to_epilogue() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("exclusive_process"));
    assert_eq!(node.modes(), [Default; 4]);

    let mut running = mom.start(&job);
    assert_eq!(
        node.modes(),
        [ExclusiveProcess, ExclusiveProcess, Default, Default]
    );
    let claim = &node.status()["claims"][0];
    assert_eq!([&claim["scheduler"], &claim["job"]], ["torque", "2.node1"]);
    assert_eq!(running.gpus(), "0,1");
    assert_eq!(running.variable("CUDA_DEVICE_ORDER"), "PCI_BUS_ID");
    assert_eq!(running.variable("GPULATCH_CLAIM"), claim["id"]);
    let uuids = format!("{},{}", node.uuid(0), node.uuid(1));
    assert_eq!(running.variable("NVIDIA_VISIBLE_DEVICES"), uuids);

    let session = running.session;
    running.finish().succeeds().prints_nothing();
    for _twice in 0..2 {
        mom.epilogue(&job, session).prints_nothing();
        assert_eq!(node.modes(), [Default; 4]);
        assert!(node.records().is_empty());
    }
}

#[test]
fn each_recorded_kind_of_job_gets_its_gpus_and_gives_them_back() {
    let node = Node::new(4);
    let mom = Mom::on(&node);
    for (name, gpus) in [
        ("one_gpu", "0"),
        ("gres", "0,1"),
        ("gpus_as_gres", "0,1"),
        ("array_1", "3"),
        ("odd_name", "3"),
        ("interactive", "3"),
        ("mom_restarted", "0"),
        ("two_nodes_first", "0,1"),
    ] {
        let job = Recording::named(name);
        let mut running = mom.start(&job);
        assert_eq!(running.gpus(), gpus, "{name}");
        let exclusive = node
            .modes()
            .into_iter()
            .filter(|&mode| mode == ExclusiveProcess);
        assert_eq!(exclusive.count(), gpus.split(',').count(), "{name}");
        mom.end(&job, running).prints_nothing();
        assert_eq!(node.modes(), [Default; 4], "{name}");
    }
}

#[test]
fn torques_numbers_are_device_minors_on_this_very_host() {
    let node = Node::from_toml("gpu = [{ minor = 2 }, { minor = 0 }, { minor = 1 }]");
    let job = Recording::named("one_gpu").assigned("node10-gpu2\nnode1-gpu0\n");
    let mut running = Mom::on(&node).start(&job);
    assert_eq!(running.gpus(), "1");
    assert_eq!(node.modes(), [Default, ExclusiveProcess, Default]);
}

#[test]
fn a_first_node_that_was_assigned_no_gpu_takes_none() {
    let node = Node::new(4);
    let job = Recording::named("two_nodes_first")
        .asking("2:ppn=8:gpus=2", "node2:ppn=8+node1:gpus=2")
        .assigned("node1-gpu1\nnode1-gpu0\n");
    assert_eq!(Mom::on(&node).start(&job).gpus(), "");
    assert_eq!(node.calls("nvmlInit"), 0);
}

#[test]
fn a_request_too_long_for_the_argument_is_read_from_the_environment() {
    let node = Node::new(2);
    let mut job = Recording::named("gres");
    job.prologue.argv[5] = "walltime=01:00:00".into();
    assert_eq!(Mom::on(&node).start(&job).gpus(), "0,1");
}

#[test]
fn shared_jobs_share_a_gpu_in_default_mode_and_with_nobody_else() {
    let node = Node::new(1);
    let mom = Mom::on(&node);
    let first = Recording::named("default_mode");
    let second = Recording::named("one_gpu").asking("gpus=1", "gpus=1:shared");
    let (mut one, mut two) = (mom.start(&first), mom.start(&second));
    assert_eq!([one.gpus(), two.gpus()], ["0", "0"]);
    assert_eq!(node.modes(), [Default]);

    mom.end(&first, one);
    assert_eq!(node.states(), ["claimed"]);
    node.command("gpu-claim").run().exits(75);
    mom.launch(&Recording::named("mom_restarted"))
        .finish()
        .exits(2);
    mom.end(&second, two);
    assert_eq!(node.states(), ["free"]);
}

#[test]
fn picked_gpus_in_default_mode_are_still_the_jobs_alone() {
    let node = Node::new(4);
    let mom = Mom::on(&node);
    let mut one = mom.start(&Recording::named("gres").asking("gpu:2", "gpu:2:shared"));
    let mut two = mom.start(&Recording::named("gpus_as_gres").asking("gpus:2", "gpus:2:default"));
    assert_eq!([one.gpus(), two.gpus()], ["0,1", "2,3"]);
    assert_eq!(node.modes(), [Default; 4]);
}

#[test]
fn adopting_takes_a_gpu_whose_mode_torque_has_set_already() {
    let node = Node::new(1);
    node.set_mode(0, ExclusiveProcess);
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    mom.end(&job, mom.start(&job));
    assert_eq!(node.modes(), [Default]);
}

#[test]
fn one_array_member_ends_and_the_other_keeps_its_gpu() {
    let node = Node::new(4);
    let mom = Mom::on(&node);
    let first = Recording::named("array_1");
    let running = mom.start(&first);
    let _second = mom.start(&Recording::named("array_2").assigned("node1-gpu2\n"));
    mom.end(&first, running);
    assert_eq!(node.modes(), [Default, Default, ExclusiveProcess, Default]);
}

#[test]
fn a_killed_job_with_no_epilogue_leaves_its_gpu_to_the_next() {
    let node = Node::new(2);
    let mom = Mom::on(&node);
    mom.start(&Recording::named("exclusive_process")).kill();
    assert_eq!(mom.start(&Recording::named("one_gpu")).gpus(), "0");
    assert_eq!(node.modes(), [ExclusiveProcess, Default]);
}

#[test]
fn a_late_epilogue_leaves_the_next_run_of_its_job_alone() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("rerun"));
    let first = mom.start(&job);
    let old_session = first.session;
    first.kill();
    let second = mom.start(&job);
    for session in [old_session, 0] {
        mom.epilogue(&job, session).prints_nothing();
        assert_eq!(node.modes()[3], ExclusiveProcess);
    }
    mom.end(&job, second);
    assert_eq!(node.modes(), [Default; 4]);
}

#[test]
fn a_job_that_failed_after_its_prologue_is_released_without_a_session() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("never_started"));
    mom.start(&job).kill();
    mom.epilogue(&job, 0).prints_nothing();
    assert_eq!(node.modes(), [Default; 4]);
    assert!(node.records().is_empty());
}

#[test]
fn the_epilogue_ends_what_its_job_left_on_the_gpu_and_nothing_else() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    let (mut running, mut other) = (mom.start(&job), mom.start(&Recording::named("rerun")));
    let pid = running
        .ask("sleep 600 &>/dev/null & echo $!")
        .parse()
        .unwrap();
    let on_gpu = |pid| {
        vec![Process {
            pid,
            ..Process::default()
        }]
    };
    node.edit(|node| node.gpu[0].processes = on_gpu(pid));
    node.edit(|node| node.gpu[3].processes = on_gpu(other.session));
    mom.end(&job, running).prints_nothing();
    wait_until("the leftover has ended", || {
        gpu_core::Process::with_pid(pid).is_none()
    });
    assert_eq!(node.states(), ["free", "free", "free", "claimed"]);
    assert_eq!(other.gpus(), "3");
}

#[test]
fn jobs_and_manual_claims_never_share_a_gpu() {
    let node = Node::new(4);
    let mom = Mom::on(&node);
    node.command("gpu-claim")
        .args(["--gpu", "0"])
        .run()
        .succeeds();
    let assigned = Recording::named("one_gpu");
    mom.launch(&assigned)
        .finish()
        .exits(2)
        .stderr_has("by hand");

    let _adopted = mom.start(&Recording::named("rerun"));
    let mut picked = mom.start(&Recording::named("gres"));
    assert_eq!(picked.gpus(), "1,2");
    node.command("gpu-claim")
        .run()
        .exits(75)
        .stderr_has("torque job 20.node1");

    node.command("gpu-release").arg("--all").run().succeeds();
    assert_eq!(mom.start(&assigned).gpus(), "0");
}

#[test]
fn an_epilogue_ends_its_claim_after_the_driver_was_upgraded() {
    let node = Node::new(1);
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    let running = mom.start(&job);
    node.edit(|node| node.fault.push(Effect::LibraryMismatch.always()));
    mom.end(&job, running).stderr_has("not reset yet");
    assert!(node.records().is_empty());
}
