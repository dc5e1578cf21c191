//! A job that cannot have its GPUs now goes back to the queue, and one that never can is held.

use super::{ON_CARD, PARTITIONABLE, Site};
use crate::support::{
    Effect,
    Mode::{Default, ExclusiveProcess},
};

#[test]
fn jobs_and_manual_claims_never_share_a_card() {
    let site = Site::new(PARTITIONABLE);
    site.machine.sh("bob", "gpu-claim --gpu 1").succeeds();
    let job = site.submit_logged("request_gpus = 2");
    site.wait_for_requeue(job, "GPU 1: claimed (bob, by hand)");
    assert_eq!(site.node.modes(), [Default, ExclusiveProcess]);
    site.machine.sh("bob", "gpu-release --all").succeeds();
    assert_eq!(site.condor.wait(job).succeeds().stdout, "script ran\n");

    site.hold("request_gpus = 2", "");
    site.machine
        .sh("bob", "gpu-claim")
        .exits(75)
        .stderr_has("alice, condor job");
}

#[test]
fn a_job_waits_in_the_queue_while_the_node_is_broken() {
    let site = Site::new("");
    let break_config = || {
        site.machine
            .write("/etc/gpulatch/config.toml", "set_mod = \"\\", 0o644)
    };
    break_config();
    let job = site.submit_logged(ON_CARD[0]);
    site.wait_for_requeue(job, "set_mod");

    site.machine.allow_manual_claims(&[]);
    site.node
        .edit(|node| node.fault = vec![Effect::Crash.on("nvmlInit")]);
    site.machine.install_config(&site.node);
    site.wait_for_requeue(job, "enable the rule for jobs");
    site.machine.allow_job_claims(&[]);
    site.wait_for_requeue(job, "crash");

    let configure = |toml: &str| site.machine.install_config(site.node.configure(toml));
    configure("nvml_library = '/absent/libnvidia-ml.so.1'");
    site.wait_for_requeue(job, "/absent/libnvidia-ml.so.1");
    site.node
        .edit(|node| node.fault = vec![Effect::Hang.on("nvmlInit")]);
    configure(&format!(
        "nvml_timeout = '2s'\nnvml_library = {:?}",
        site.node.library()
    ));
    site.wait_for_requeue(job, "driver is hung");

    site.node.edit(|node| node.fault.clear());
    configure("nvml_timeout = '30s'");
    assert_eq!(site.condor.wait(job).succeeds().stdout, "script ran\n");
    site.wait_until_nothing_is_left();
}

#[test]
fn a_hook_that_crashes_requeues_the_job_and_a_removed_job_stops_waiting() {
    let site = Site::new("");
    site.machine
        .install_config(site.node.configure("shortage_wait = '100s'"));
    site.machine.sh("bob", "gpu-claim --gpu 0").succeeds();
    let job = site.submit_logged(ON_CARD[0]);
    let wait_for_helper = "until helper=$(pgrep -ox helper); do sleep 0.1; done";
    let crash = format!("{wait_for_helper}; kill -ABRT $(pgrep -x condor-prepare-)");
    site.machine.sh("root", &crash).succeeds();
    site.wait_for_requeue(job, "<no message>");

    let remove = format!(
        "{wait_for_helper}; condor_rm {job}
         timeout 60 sh -c 'while pgrep -x helper; do sleep 0.1; done'"
    );
    site.machine.sh("root", &remove).succeeds();
    site.machine.sh("bob", "gpu-release --all").succeeds();
    site.wait_until_nothing_is_left();
}

#[test]
fn a_gpu_that_can_never_be_granted_holds_the_job() {
    let site = Site::new("");
    site.node
        .edit(|node| node.gpu[0].mig = Some(vec![crate::support::Mig::default()]));
    let job = site.submit_logged(ON_CARD[0]);
    site.condor.wait_for_state(job, "held");
    let reason = site.condor.job_attribute(job, "HoldReason");
    assert!(reason.contains("is in MIG mode"), "{reason}");
    site.wait_until_nothing_is_left();
}
