//! Jobs beside each other, beside manual claims, and beside processes that claimed nothing.

use super::{SHOW, Site};
use crate::support::{
    Mode::{Default, ExclusiveProcess, Prohibited},
    Node, Process, wait_until,
};

#[test]
fn jobs_and_manual_claims_never_share_a_card() {
    let site = Site::new(2);
    site.machine.allow_manual_claims(&["alice", "bob"]);
    let job = site.hold(
        "alice",
        "--gres=gpu:1",
        "TMPDIR=$PWD gpu-claim --gpu 1 -- true; echo $?",
    );
    assert_eq!(site.slurm.output(job).stdout, "77\n");
    site.machine.sh("bob", "gpu-claim --gpu 0").exits(75);
    site.machine
        .sh("bob", "gpu-claim")
        .stdout_has("CUDA_VISIBLE_DEVICES='1'");
    site.cancel(job);

    site.refuses("--gres=gpu:2", "GPU 1: claimed (bob, by hand)");
    assert_eq!(site.node.modes(), [Default, ExclusiveProcess]);
    assert_eq!(site.claims().len(), 1);

    site.configure("shortage_wait = '100s'");
    let surveys = site.node.calls("nvmlInit");
    let waiting = site.slurm.sbatch("alice", "--gres=gpu:2", SHOW);
    wait_until("the Prolog tries again", || {
        site.node.calls("nvmlInit") > surveys + 2
    });
    site.machine.sh("bob", "gpu-release --all").succeeds();
    assert_eq!(
        site.slurm.wait(waiting).succeeds().stdout,
        site.shown(&[0, 1])
    );
    site.assert_nothing_is_left();
}

#[test]
fn a_busy_or_drained_card_fails_the_job_with_the_reason() {
    let site = Site::new(1);
    let mut intruder = site.machine.spawn("bob", "exec sleep 600");
    site.node
        .edit(|node| node.gpu[0].processes.push(Process::new(intruder.pid)));
    site.refuses("--gres=gpu:1", &format!("pid {}", intruder.pid));
    let step = site.machine.sh("alice", "srun --gres=gpu:1 true");
    step.exits(1).stdout_has("bob");
    assert!(!intruder.has_exited());

    site.node.edit(|node| node.gpu[0].processes.clear());
    site.machine
        .sh("root", "gpulatch drain 0 --reason 'fan noise'")
        .succeeds();
    site.refuses("--gres=gpu:1", "fan noise");
    site.assert_nothing_is_left();
}

#[test]
fn shards_share_a_card_in_its_idle_mode_and_keep_manual_claims_off() {
    let files = [("gres.conf", "Name=gpu File=/dev/nvidia0")];
    let site = Site::with(Node::new(1), "gpu:1,shard:4", &files);
    let first = site.hold("alice", "--gres=shard:1", "echo $$");
    let pid = site.slurm.output(first).stdout.trim().parse().unwrap();
    site.node
        .edit(|node| node.gpu[0].processes.push(Process::new(pid)));
    let second = site.hold("bob", "--gres=shard:1", SHOW);
    assert_eq!(site.slurm.output(second).stdout, site.shown(&[0]));
    assert_eq!(site.claims().len(), 2);

    site.cancel(first);
    site.machine.sh("root", "gpu-claim").exits(75);
    site.cancel(second);
    assert_eq!(site.node.setter_calls(), 0);
    site.assert_nothing_is_left();

    site.configure("idle_mode = 'prohibited'");
    site.node.set_mode(0, Prohibited);
    let job = site.hold("alice", "--gres=shard:1", "");
    assert_eq!(site.node.modes(), [Default]);
    site.cancel(job);
    assert_eq!(site.node.modes(), [Prohibited]);
}

#[test]
fn mps_jobs_share_a_card_with_no_mode_switch() {
    let gres_conf = "Name=gpu File=/dev/nvidia0\nName=mps Count=100";
    let site = Site::with(Node::new(1), "gpu:1,mps:100", &[("gres.conf", gres_conf)]);
    site.hold("alice", "--gres=mps:50", "");
    let second = site.hold("alice", "--gres=mps:50", "echo $CUDA_VISIBLE_DEVICES");
    assert_eq!(site.slurm.output(second).stdout.trim(), site.node.uuid(0));
    assert_eq!(site.claims().len(), 2);
    assert_eq!(site.node.setter_calls(), 0);
}
