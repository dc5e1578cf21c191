//! A driver call that never returns: an answer by the deadline, and no pile of stuck workers.

use nix::sys::signal::Signal;

use super::claims::*;
use super::tracer::Unkillable;
use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::{Effect, Node, Output, Run, Running, wait_until};

const INIT: &str = "nvmlInit";
/// Leaves the healthy cards time to answer on a busy test machine.
const SHORT_DEADLINE: &str = "nvml_timeout = \"8s\"";

/// Starts a claim, and returns once its worker hangs, with the worker's pid.
fn hung_claim(node: &Node, options: &str) -> (Running, u32) {
    let before = node.hangs();
    let claim = claim_command(node, options).arg("--json").start();
    wait_until("the worker hangs", || node.hangs() > before);
    let is_its_worker =
        |pid: &u32| gpu_core::ProcessInfo::of(*pid).is_some_and(|info| info.parent == claim.id());
    let worker = node.nvml_clients().into_iter().find(is_its_worker);
    (claim, worker.unwrap())
}

#[test]
fn a_hang_at_the_start_ends_at_the_deadline_and_leaves_no_worker() {
    let node = Node::new(2);
    node.configure("nvml_timeout = \"1s\"");
    node.edit(|sim| sim.fault = vec![Effect::HangForever.on(INIT)]);
    try_claim(&node, "").exits(69).stderr_has("hung");
    node.command("gpu-status").run().exits(69);
    wait_until("no worker is left", || node.nvml_clients().is_empty());
    assert_nothing_is_held(&node, Default);
}

#[test]
fn two_hung_cards_cost_two_cards() {
    let node = Node::new(3);
    reconcile(&node);
    node.configure(SHORT_DEADLINE).edit(|sim| {
        sim.gpu[0].fault = vec![Effect::Hang.always()];
        sim.gpu[1].fault = vec![Effect::Hang.on(PROCESS_LIST)];
    });
    assert_eq!(claim(&node, "").gpus, [node.uuid(2)]);
    assert_eq!(node.states(), ["unhealthy", "unhealthy", "claimed"]);

    node.edit(|sim| sim.gpu.iter_mut().for_each(|gpu| gpu.fault.clear()));
    node.configure("nvml_timeout = \"60s\"");
    claim(&node, "-n 2");
    assert_eq!(node.modes(), [ExclusiveProcess; 3]);
}

#[test]
fn a_card_that_hangs_once_it_is_switched_is_left_out_and_restored_later() {
    let node = Node::new(2);
    node.configure(SHORT_DEADLINE);
    let fault = Effect::Hang.on("nvmlDeviceGetTotalEnergyConsumption");
    node.edit(|sim| sim.gpu[0].fault = vec![fault]);
    assert_eq!(claim(&node, "").gpus, [node.uuid(1)]);

    node.edit(|sim| sim.gpu[0].fault.clear());
    node.configure("nvml_timeout = \"60s\"");
    reconcile(&node);
    assert_eq!(node.modes(), [Default, ExclusiveProcess]);
}

#[test]
fn ctrl_c_during_a_hang_undoes_the_claim() {
    let node = Node::new(2);
    node.configure("nvml_timeout = \"1h\"");
    let last = (0..2).max_by_key(|&card| node.uuid(card)).unwrap();
    node.edit(|sim| sim.gpu[last].fault = vec![Effect::Hang.on("nvmlDeviceSetComputeMode")]);
    let (claim, _) = hung_claim(&node, "-n 2");
    assert!(node.modes().contains(&ExclusiveProcess));
    claim.signal(Signal::SIGINT);
    claim.finish().exits(130);
    assert_nothing_is_held(&node, Default);
}

#[test]
fn a_worker_does_not_outlive_its_supervisor() {
    let node = Node::new(1);
    node.edit(|sim| sim.gpu[0].fault = vec![Effect::HangForever.on(PROCESS_LIST)]);
    let (supervisor, worker) = hung_claim(&node, "");
    drop(supervisor);
    wait_until("the worker has ended", || !is_running(worker));
    node.edit(|sim| sim.gpu[0].fault.clear());
    claim(&node, "");
}

/// While a worker is stuck in the driver's start-up, no other is sent after it.
fn nothing_follows_a_stuck_worker(settings: &str, give_up: impl Fn(Running) -> Output) {
    let node = Node::new(1);
    node.configure(settings);
    node.edit(|sim| sim.fault = vec![Effect::Hang.on(INIT)]);
    let (first, worker) = hung_claim(&node, "");
    let stuck = Unkillable::new(worker);
    give_up(first);
    for _ in 0..3 {
        let refusal = try_claim(&node, "").exits(69);
        refusal.stderr_has(&format!("pid {worker} is still stuck"));
    }
    node.command("gpu-status").run().exits(69);
    assert_eq!(node.calls(INIT), 1);

    node.edit(|sim| sim.fault.clear());
    drop(stuck);
    wait_until("the worker has ended", || !is_running(worker));
    claim(&node, "");
}

#[test]
fn nothing_follows_a_worker_that_is_stuck_past_its_deadline() {
    nothing_follows_a_stuck_worker(SHORT_DEADLINE, |claim| claim.finish().exits(69));
}

#[test]
fn nothing_follows_a_worker_that_is_stuck_after_ctrl_c() {
    nothing_follows_a_stuck_worker("nvml_timeout = \"1h\"", |claim| {
        claim.signal(Signal::SIGINT);
        claim.finish().exits(130)
    });
}

#[test]
fn a_worker_that_is_stuck_on_a_card_withdraws_only_that_card() {
    let node = Node::new(3);
    node.configure(SHORT_DEADLINE);
    node.edit(|sim| sim.gpu[0].fault = vec![Effect::Hang.on(PROCESS_LIST)]);
    let (first, worker) = hung_claim(&node, "");
    let stuck = Unkillable::new(worker);
    first.finish().succeeds();
    claim(&node, "");
    try_claim(&node, "").exits(75).stderr_has("hangs");
    assert_eq!(node.hangs(), 1);

    node.edit(|sim| sim.gpu[0].fault.clear());
    drop(stuck);
    wait_until("the worker has ended", || !is_running(worker));
    assert_eq!(claim(&node, "").gpus, [node.uuid(0)]);
}

#[test]
fn a_lock_that_is_never_given_up_withdraws_only_its_card() {
    let node = Node::new(2);
    reconcile(&node);
    node.configure(SHORT_DEADLINE);
    let lock = node.state_dir().join("locks").join(node.uuid(0));
    let lock = std::fs::File::open(lock).unwrap();
    let _held = nix::fcntl::Flock::lock(lock, nix::fcntl::FlockArg::LockExclusive).unwrap();
    assert_eq!(claim(&node, "").gpus, [node.uuid(1)]);
    try_claim(&node, "").exits(75);
}
