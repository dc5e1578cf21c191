//! What a job gets, and what it leaves.

use super::{SHOW, Site};
use crate::support::Mode::{Default, ExclusiveProcess};

#[test]
fn a_job_has_its_gpus_exclusively_until_it_ends() {
    let site = Site::new(3);
    let script = format!("{SHOW}; echo $CUDA_DEVICE_ORDER $GPULATCH_CLAIM");
    let job = site.hold("alice", "--gres=gpu:2", &script);
    assert_eq!(
        site.node.modes(),
        [ExclusiveProcess, ExclusiveProcess, Default]
    );
    let [claim] = &site.claims()[..] else {
        panic!("expected one claim");
    };
    assert_eq!(
        [&claim["user"], &claim["scheduler"], &claim["job"]],
        ["alice", "slurm", job.to_string().as_str()]
    );
    let id = claim["id"].as_str().unwrap();
    let expected = format!("{}PCI_BUS_ID {id}\n", site.shown(&[0, 1]));
    assert_eq!(site.slurm.output(job).stdout, expected);

    assert_eq!(
        site.run("--gres=gpu:1", SHOW).succeeds().stdout,
        site.shown(&[2])
    );
    site.cancel(job);
    site.assert_nothing_is_left();
    let usage = std::fs::read_to_string(site.node.data_dir().join("usage.jsonl"));
    assert_eq!(usage.unwrap().lines().count(), 2);
}

#[test]
fn a_job_with_no_gpu_sees_none_and_loads_no_nvml() {
    let site = Site::new(1);
    let inherited =
        "CUDA_VISIBLE_DEVICES=0 SLURM_JOB_GPUS=0 SLURM_STEP_GPUS=0 SLURM_GPUS_ON_NODE=1";
    let srun = || {
        site.machine
            .sh("bob", &format!("{inherited} srun sh -c '{SHOW}'"))
    };
    assert_eq!(srun().succeeds().stdout, "cuda= nvidia=void\n");
    assert_eq!(site.run("", SHOW).succeeds().stdout, "cuda= nvidia=void\n");
    site.configure("unrequested = 'leave'");
    assert_eq!(srun().succeeds().stdout, "cuda=unset nvidia=\n");
    let inherited_claim = site.run("--export=ALL,GPULATCH_CLAIM=abc", "echo $GPULATCH_CLAIM");
    assert_eq!(inherited_claim.succeeds().stdout, "\n");
    assert_eq!(site.node.calls("nvmlInit"), 0);
    assert!(!site.node.state_dir().exists());
}

#[test]
fn each_task_sees_the_part_that_slurm_gave_it() {
    let site = Site::new(2);
    let script = format!(
        "srun -n1 --gres=none sh -c '{SHOW}'
         srun -n2 -l --gpu-bind=map_gpu:1,0 sh -c '{SHOW}' | sort"
    );
    let (first, second) = (site.shown(&[1]), site.shown(&[0]));
    assert_eq!(
        site.run("-n2 --gres=gpu:2", &script).succeeds().stdout,
        format!("cuda= nvidia=void\n0: {first}1: {second}")
    );
}

#[test]
fn an_array_task_that_ends_leaves_the_other_its_gpu() {
    let site = Site::new(2);
    let script = "touch started-$SLURM_ARRAY_TASK_ID; exec sleep 600";
    let array = site
        .slurm
        .sbatch("alice", "--array=1-2 --gres=gpu:1", script);
    let cancel = format!(
        "until [ -e started-1 -a -e started-2 ]; do sleep 0.1; done
         scancel {array}_1
         while squeue -h -r -o %K | grep -qx 1; do sleep 0.1; done"
    );
    site.machine.sh("alice", &cancel).succeeds();
    let modes = site.node.modes();
    assert!(
        modes.contains(&Default) && modes.contains(&ExclusiveProcess),
        "{modes:?}"
    );
    assert_eq!(site.claims().len(), 1);
}

#[test]
fn an_allocation_with_no_step_holds_its_gpu() {
    let site = Site::new(1);
    site.machine
        .sh("alice", "salloc --no-shell --gres=gpu:1")
        .succeeds();
    crate::support::wait_until("the Prolog has run", || site.claims().len() == 1);
    site.machine.sh("root", "gpu-claim").exits(75);
    assert_eq!(site.node.modes(), [ExclusiveProcess]);
    site.cancel(1);
    site.assert_nothing_is_left();
}

#[test]
fn a_comment_opts_out_of_exclusive_mode_and_the_gpu_is_still_held() {
    let site = Site::new(1);
    let comment = "--comment='two ranks, GPULATCH_MULTI_PROCESS=1'";
    let job = site.hold("alice", &format!("--gres=gpu:1 {comment}"), "");
    assert_eq!(site.node.modes(), [Default]);
    site.machine.sh("root", "gpu-claim").exits(75);
    site.cancel(job);

    site.run("--gres=gpu:1 --export=ALL,GPULATCH_MULTI_PROCESS=1", "")
        .succeeds()
        .stdout_has("opt out with --comment=GPULATCH_MULTI_PROCESS=1");
}

#[test]
fn a_sites_own_hooks_can_call_ours() {
    let site = Site::new(1);
    for (link, command) in [
        ("prolog", "gpu-prolog"),
        ("task-prolog", "gpu-prolog"),
        ("epilog", "gpu-epilog"),
    ] {
        let script = format!("#!/bin/sh\necho export SITE=own\n/usr/bin/{command} slurm\n");
        site.machine.write(
            &format!("/usr/libexec/gpulatch/slurm-{link}"),
            &script,
            0o755,
        );
    }
    let output = site.run("--gres=gpu:1", &format!("echo $SITE; {SHOW}"));
    assert_eq!(
        output.succeeds().stdout,
        format!("own\n{}", site.shown(&[0]))
    );
    site.assert_nothing_is_left();
}

#[test]
fn the_manuals_examples_run() {
    let site = Site::new(2);
    let manual = include_str!("../../../docs/slurm.md").lines();
    let examples: Vec<_> = manual
        .map(|line| line.trim_start_matches("$ "))
        .filter(|line| line.starts_with("srun "))
        .collect();
    let output = site.machine.sh("alice", &examples.join("\n"));
    assert_eq!(output.succeeds().stdout, "0,1\n");
}
