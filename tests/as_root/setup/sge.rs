//! `gpulatch setup sge`, on cells that have a past.

use super::{configuration, gpulatch, paste_fixes};
use crate::support::{Machine, Mode, Node, Sge, wait_until};

const SHOW: &str = "echo gpus=$CUDA_VISIBLE_DEVICES";

fn cell(node: &Node) -> (Machine, Sge) {
    let machine = Machine::with(node);
    let sge = Sge::start(&machine);
    (machine, sge)
}

#[test]
fn setup_shows_first_applies_once_and_undoes_only_its_own() {
    let node = Node::new(2);
    let (machine, sge) = cell(&node);
    machine.write(
        "/usr/local/bin/disk-sensor",
        "#!/bin/sh\nwhile read x; do echo begin; echo end; done\n",
        0o755,
    );
    sge.set_global("load_sensor", "/usr/local/bin/disk-sensor");
    sge.add_complex("gpu gpu INT <= YES JOB 0 0");
    sge.set_capacity("node1", "gpu=8");
    let before = configuration(&sge, &machine);

    gpulatch(&machine, "setup sge")
        .succeeds()
        .stdout_has("change capacity gpu of node1 from 8 to 2\n")
        .stdout_has("add load_sensor of node1: /usr/local/bin/disk-sensor,/usr/bin/gpu-sensor\n")
        .stdout_has("add --apply");
    machine.sh("alice", "gpulatch setup sge --apply").exits(77);
    assert_eq!(configuration(&sge, &machine), before);

    gpulatch(&machine, "setup sge --apply").succeeds();
    let after = configuration(&sge, &machine);
    assert!(
        after.contains("NONE,[node1=root@/usr/bin/gpu-prolog sge $job_id $ja_task_id $job_owner]")
    );
    assert_eq!(
        gpulatch(&machine, "setup sge --apply").succeeds().stdout,
        "Nothing to change.\n"
    );
    assert_eq!(configuration(&sge, &machine), after);

    wait_until("the sensor reports", || {
        machine
            .sh("root", "qhost -F gpu.free")
            .stdout
            .contains("gpu.free=2")
    });
    let job = sge.qsub("alice", "-l 'gpu=2,gpu_mem=40G,gpu_model=*H100*'", SHOW);
    sge.wait(job).succeeds().stdout_has("gpus=0,1\n");

    gpulatch(&machine, "setup sge --undo").succeeds();
    assert_eq!(configuration(&sge, &machine), before);
    gpulatch(&machine, "setup sge --undo")
        .succeeds()
        .stdout_has("Nothing to undo");

    gpulatch(&machine, "setup sge --apply").succeeds();
    sge.set_capacity("node1", "gpu=1");
    gpulatch(&machine, "setup sge --undo")
        .succeeds()
        .stdout_has("keep capacity gpu of node1");
    assert!(sge.qconf(&["-se", "node1"]).contains("gpu=1"));
}

#[test]
fn undo_returns_to_what_the_site_set_between_two_runs_of_setup() {
    let node = Node::new(2);
    let (machine, sge) = cell(&node);
    gpulatch(&machine, "setup sge --apply").succeeds();
    sge.set_capacity("node1", "gpu=1");
    gpulatch(&machine, "setup sge --apply").succeeds();
    gpulatch(&machine, "setup sge --undo").succeeds();
    let host = sge.qconf(&["-se", "node1"]);
    assert!(host.contains(" gpu=1\n"), "{host}");
}

#[test]
fn a_sites_own_hook_is_kept_and_the_chain_shown_works() {
    let node = Node::new(1);
    let (machine, sge) = cell(&node);
    machine.write(
        "/usr/local/bin/site-hook",
        "#!/bin/sh\necho $1 as $(id -un)\n",
        0o755,
    );
    sge.set_queue("prolog", "/usr/local/bin/site-hook before-$job_owner");
    sge.set_global("epilog", "sgeadmin@/usr/local/bin/site-hook after");
    let before = configuration(&sge, &machine);

    let refusal = gpulatch(&machine, "setup sge --apply")
        .exits(78)
        .stdout_has("the site's own");
    assert_eq!(configuration(&sge, &machine), before);
    paste_fixes(&machine, &refusal);
    gpulatch(&machine, "setup sge --apply").succeeds();

    let job = sge.wait(sge.qsub("alice", "-l gpu=1", SHOW)).succeeds();
    assert_eq!(
        job.stdout,
        "before-alice as alice\ngpus=0\nafter as sgeadmin\n"
    );
    assert!(node.records().is_empty());
    gpulatch(&machine, "setup sge --undo").succeeds();
    gpulatch(&machine, "doctor --removal")
        .exits(1)
        .stdout_has("the prolog of all.q@node1");
}

#[test]
fn look_alikes_and_always_exclusive_cards_come_with_their_setting() {
    let node = Node::new(2);
    (0..2).for_each(|card| node.set_mode(card, Mode::ExclusiveProcess));
    let (machine, sge) = cell(&node);
    sge.add_complex("ngpus ngpus INT <= YES YES 1 0");
    gpulatch(&machine, "setup sge")
        .succeeds()
        .stdout_has("set resource = \"ngpus\" under [sge]")
        .stdout_has("set idle_mode = \"exclusive_process\"");

    let reconfigure = |settings| machine.install_config(node.configure(settings));
    reconfigure("idle_mode = 'exclusive_process'\nsge.resource = 'ngpus'");
    gpulatch(&machine, "setup sge")
        .succeeds()
        .stdout_has("set default_request = 1");
    reconfigure("sge.default_request = 1");
    let applied = gpulatch(&machine, "setup sge --apply").succeeds();
    assert!(!applied.stdout.contains("warning"), "{applied:?}");
    sge.wait(sge.qsub("alice", "-l ngpus=2", SHOW))
        .stdout_has("gpus=0,1\n");

    sge.add_complex("has_gpu gpu BOOL == YES NO 0 0");
    reconfigure("sge.resource = 'gpu'");
    gpulatch(&machine, "setup sge")
        .exits(78)
        .stdout_has("gpu is the shortcut of the complex has_gpu");
    reconfigure("sge.resource = 'has_gpu'");
    gpulatch(&machine, "setup sge")
        .exits(78)
        .stdout_has("has_gpu is not consumable");
}

#[test]
fn each_host_is_set_up_and_undone_alone() {
    let (node, other_node) = (Node::new(1), Node::new(2));
    let (machine, sge) = cell(&node);
    let other = sge.add_host();
    gpulatch(&machine, "setup sge --apply").succeeds();
    sge.wait(sge.qsub("alice", "-q all.q@node2", "true"))
        .succeeds();

    other.install(&other_node);
    gpulatch(&other, "doctor --removal").succeeds();
    gpulatch(&other, "setup sge --apply")
        .succeeds()
        .stdout_has("capacity gpu of node2: 2");
    gpulatch(&machine, "setup sge --undo")
        .succeeds()
        .stdout_has("keep complex gpu: node2 still has GPUs");
    gpulatch(&machine, "doctor --removal").succeeds();
    sge.wait(sge.qsub("alice", "-l gpu=2 -q all.q@node2", SHOW))
        .stdout_has("gpus=0,1\n");
}

#[test]
fn doctor_sees_what_the_cell_has_wrong_and_setup_mends_it() {
    let node = Node::new(2);
    let (machine, sge) = cell(&node);
    machine.allow_manual_claims(&[]);
    gpulatch(&machine, "doctor")
        .exits(1)
        .stdout_has("missing: complex gpu");
    gpulatch(&machine, "setup sge --apply").succeeds();

    sge.set_queue(
        "prolog",
        "/usr/bin/gpu-prolog sge $job_id $ja_task_id $job_owner",
    );
    sge.set_queue("epilog", "root@/usr/bin/gpu-epilog sge $job_id");
    sge.set_capacity("node1", "gpu=4");
    gpulatch(&machine, "doctor")
        .exits(1)
        .stdout_has("prolog of all.q@node1 lacks root@")
        .stdout_has("wrong path or arguments")
        .stdout_has(
            "capacity gpu of node1 is 4, and should be 2\n  fix: gpulatch setup sge --apply",
        );
    gpulatch(&machine, "setup sge --apply").succeeds();
    gpulatch(&machine, "doctor").succeeds();

    machine.sh("root", "qconf -km").succeeds();
    wait_until("the master is down", || {
        gpulatch(&machine, "doctor")
            .stdout
            .contains("the master must be up")
    });
    gpulatch(&machine, "doctor --removal").exits(1);
}
