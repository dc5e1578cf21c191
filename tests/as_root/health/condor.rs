//! The shipped configuration under a real startd.

use super::wait_for;
use crate::health::{health, xid};
use crate::support::{Condor, Effect, Machine, Node};

const SENSOR: &str = include_str!("../../../packaging/condor/gpulatch-sensor.conf");
const SLOTS: &str = include_str!("../../../packaging/condor/gpulatch-slots.conf");

/// The pool's own layout of slots is undone first.
fn pool(node: &Node, slots: &str) -> (Machine, Condor) {
    let machine = Machine::with(node);
    let links = "cd /usr/libexec/gpulatch
        for link in condor-sensor condor-inventory; do ln -sf /usr/bin/gpu-sensor $link; done";
    machine.sh("root", links).succeeds();
    let config = format!("SLOT_TYPE_1 =\nNUM_SLOTS_TYPE_1 =\n{SENSOR}{slots}\nGPULATCH_PERIOD = 1");
    let condor = Condor::start(&machine, &config);
    (machine, condor)
}

#[track_caller]
fn shows(condor: &Condor, attributes: &str, slots: &str) {
    // Which slot has which GPU is the startd's choice.
    wait_for(slots, || {
        let mut rows = condor.slot_attribute(attributes);
        rows.sort();
        rows.join("; ")
    });
}

#[test]
fn each_gpu_has_a_slot_with_its_ad_and_jobs_avoid_the_sick_and_the_taken() {
    let node = Node::from_toml(
        "[[gpu]]\nname = 'T4'\nmemory_mib = 15360\nutilization = 45\n\
         [[gpu]]\nname = 'A40'\nmemory_mib = 46068\n\
         [[gpu]]\nname = 'L4'\nmemory_mib = 23034",
    );
    let (machine, condor) = pool(&node, SLOTS);
    shows(
        &condor,
        "Cpus GpuModel GpuMemoryMb GpuUtilization GpuHealthy 'time() - GpuUpdateTime < 60'",
        "2 A40 46068 0 true true; 2 L4 23034 0 true true; 2 T4 15360 45 true true",
    );
    let script = "echo $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES $OMP_NUM_THREADS";
    let gets = |job, card| {
        let uuid = node.uuid(card);
        assert_eq!(condor.wait(job).stdout, format!("{uuid} {uuid} 2\n"));
    };
    let big = "request_gpus = 1\nrequire_gpus = GlobalMemoryMb > 40000 && Capability >= 8.0";
    gets(condor.submit("alice", big, script), 1);

    node.kernel_says(&xid(7, 0, 79));
    health(&node, "").exits(2);
    machine.sh("root", "gpu-claim --gpu 1").succeeds();
    let states = "claimed false; free true; unhealthy false";
    shows(&condor, "GpuState Start", states);
    let jobs = [(); 2].map(|()| condor.submit("alice", "request_gpus = 1", script));
    jobs.into_iter().for_each(|job| gets(job, 2));

    node.edit(|node| node.fault = vec![Effect::LibraryMismatch.always()]);
    let none = "false false; false false; false false";
    shows(&condor, "GpuHealthy Start", none);
}

#[test]
fn a_partitionable_slot_runs_other_jobs_while_no_gpu_is_usable() {
    let node = Node::from_toml("[[gpu]]\nrecovery_action = 1");
    let (_machine, condor) = pool(&node, "use FEATURE : PartitionableSlot");
    shows(&condor, "GPUs GpuHealthy", "1 false");
    let waiting = condor.submit("alice", "request_gpus = 1", "true");
    condor.wait(condor.submit("alice", "", "true")).succeeds();
    assert_eq!(condor.job_state(waiting), "idle");
    node.edit(|node| node.gpu[0].recovery_action = 0);
    condor.wait(waiting).succeeds();
}

#[test]
fn a_node_without_gpus_runs_jobs_under_the_same_files() {
    let node = Node::from_toml("fault = [{ effect = 'driver_not_loaded' }]");
    let (_machine, condor) = pool(&node, SLOTS);
    condor.wait(condor.submit("alice", "", "true")).succeeds();
}
