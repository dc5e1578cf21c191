//! Whatever is wrong with the node, it is not drained, and jobs with no GPU still run.

use super::{SHOW, Site};
use crate::support::{Effect, Mode, Node, wait_until};

#[test]
fn a_broken_driver_fails_gpu_jobs_only() {
    let site = Site::new(1);
    for (fault, why) in [
        (Effect::LibraryMismatch.always(), "mismatch"),
        (Effect::Crash.on("nvmlInit"), "crash"),
        (Effect::Crash.on("nvmlDeviceSetComputeMode"), "gpulatch: "),
        (Effect::Hang.on("nvmlInit"), "gpulatch: "),
    ] {
        if fault.effect == Effect::Hang {
            site.configure("nvml_timeout = '2s'");
        }
        site.node.edit(|node| node.fault = vec![fault]);
        site.refuses("--gres=gpu:1", why);
    }
    assert!(site.node.hangs() > 0);
    site.node.edit(|node| node.fault.clear());
    site.configure("nvml_timeout = '30s'\nnvml_library = '/absent/libnvidia-ml.so.1'");
    site.refuses("--gres=gpu:1", "/absent/libnvidia-ml.so.1");
    site.run("", "").succeeds();
    site.assert_nothing_is_left();
}

#[test]
fn a_driver_that_breaks_under_a_job_leaves_it_running_and_its_epilog_working() {
    let site = Site::new(1);
    let job = site.hold("alice", "--gres=gpu:1", "");
    site.node
        .edit(|node| node.fault = vec![Effect::LibraryMismatch.always()]);
    let step = format!("srun --jobid={job} --overlap sh -c '{SHOW}'");
    assert_eq!(
        site.machine.sh("alice", &step).succeeds().stdout,
        site.shown(&[0])
    );
    site.cancel(job);
    assert_eq!(site.slurm.node_state(), "idle");
    assert!(site.node.records().is_empty());

    site.node.edit(|node| node.fault.clear());
    site.run("--gres=gpu:1", "").succeeds();
    site.assert_nothing_is_left();
}

#[test]
fn a_broken_configuration_fails_gpu_jobs_only_if_no_good_one_was_seen() {
    let site = Site::new(1);
    let break_it = || {
        site.machine
            .write("/etc/gpulatch/config.toml", "set_mod = 1\n", 0o644)
    };
    break_it();
    site.refuses("--gres=gpu:1", "set_mod");
    assert_eq!(site.run("", SHOW).succeeds().stdout, "cuda= nvidia=void\n");

    site.machine.install_config(&site.node);
    site.run("--gres=gpu:1", "").succeeds();
    break_it();
    assert_eq!(
        site.run("--gres=gpu:1", SHOW).succeeds().stdout,
        site.shown(&[0])
    );
    site.assert_nothing_is_left();
}

#[test]
fn a_changed_gres_conf_or_a_full_disk_fails_gpu_jobs_only() {
    let site = Site::new(2);
    site.machine.write(
        "/etc/slurm/gres.conf",
        "Name=gpu File=/dev/nvidia0\n",
        0o644,
    );
    site.refuses("--gres=gpu:2", "restart slurmd if it has changed");

    let fill =
        "mkdir /run/full; mount -t tmpfs -o size=4k,mode=755 tmpfs /run/full; echo >/run/full/x";
    site.machine.sh("root", fill).succeeds();
    site.configure("state_dir = '/run/full'");
    site.refuses("--gres=gpu:1", "no Prolog has locked this job's GPUs");
    assert!(site.node.syslog().concat().contains("free some space"));
    site.run("", "").succeeds();
    assert_eq!(site.node.modes(), [Mode::Default; 2]);
}

#[test]
fn a_prolog_that_is_terminated_starts_no_job_without_its_gpus() {
    let site = Site::new(1);
    site.machine.sh("root", "gpu-claim").succeeds();
    site.configure("shortage_wait = '100s'");
    let job = site.slurm.sbatch("alice", "--gres=gpu:1", "");
    let note = site.node.state_dir().join(format!("slurm/{job}.json"));
    wait_until("the Prolog starts", || note.exists());
    site.machine
        .sh(
            "root",
            "kill $(pgrep -P $(pgrep -x slurmd) -x slurm-prolog)",
        )
        .succeeds();
    site.slurm
        .wait(job)
        .exits(1)
        .stdout_has("the Prolog was killed");
    assert_eq!(site.slurm.node_state(), "idle");
}

#[test]
fn a_share_of_a_card_does_not_start_without_its_prolog() {
    let gres_conf = "Name=gpu File=/dev/nvidia[0-1]\nName=shard Count=2 File=/dev/nvidia0\n\
                     Name=mps Count=100 File=/dev/nvidia1";
    let files = [("gres.conf", gres_conf)];
    let site = Site::with(Node::new(2), "gpu:2,shard:2,mps:100", &files);
    site.configure("state_dir = '/dev/null/state'");
    for share in ["--gres=shard:1", "--gres=mps:50"] {
        site.refuses(share, "gpulatch: ");
    }
    let inherited = "--export=ALL,CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50";
    site.run(inherited, "").succeeds();
}

#[test]
fn hooks_that_lack_the_schedulers_name_drain_no_node() {
    let site = Site::new(1);
    for hook in ["prolog", "epilog"] {
        let script = format!("#!/bin/sh\nexec /usr/bin/gpu-{hook}\n");
        let link = format!("/usr/libexec/gpulatch/slurm-{hook}");
        site.machine.write(&link, &script, 0o755);
    }
    site.refuses("--gres=gpu:1", "no Prolog has locked this job's GPUs");
    site.run("", "").succeeds();
    assert_eq!(site.slurm.node_state(), "idle");
}
