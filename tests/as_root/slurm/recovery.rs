//! Killed jobs and skipped Epilogs.

use super::{SHOW, Site};
use crate::support::Mode::{Default, ExclusiveProcess};

impl Site {
    /// Ends a job that has `options` while the Epilog does nothing.
    fn skip_an_epilog(&self, options: &str) {
        let link = |target| format!("ln -sf {target} /usr/libexec/gpulatch/slurm-epilog");
        self.machine.sh("root", &link("/bin/true")).succeeds();
        self.run(options, "").succeeds();
        self.machine
            .sh("root", &link("/usr/bin/gpu-epilog"))
            .succeeds();
    }
}

#[test]
fn a_killed_job_frees_its_gpu() {
    let site = Site::new(1);
    let job = site.hold("alice", "--gres=gpu:1", "echo $$");
    let kill = format!("kill -KILL {}", site.slurm.output(job).stdout);
    site.machine.sh("alice", &kill).succeeds();
    site.slurm.wait(job).exits(137);
    site.assert_nothing_is_left();
}

#[test]
fn a_job_whose_slurmstepd_was_killed_frees_its_gpu_when_slurm_ends_it() {
    let site = Site::new(1);
    let job = site.hold("alice", "--gres=gpu:1", "echo $PPID $$");
    let kill = format!("kill -KILL {}", site.slurm.output(job).stdout);
    site.machine.sh("root", &kill).succeeds();
    site.cancel(job);
    site.assert_nothing_is_left();
}

#[test]
fn the_next_job_puts_a_skipped_epilog_right() {
    let site = Site::new(2);
    site.skip_an_epilog("--gres=gpu:2");
    assert_eq!(site.node.modes(), [ExclusiveProcess; 2]);
    let job = site.hold("bob", "--gres=gpu:1", SHOW);
    assert_eq!(site.slurm.output(job).stdout, site.shown(&[0]));
    assert_eq!(site.node.modes(), [ExclusiveProcess, Default]);
    assert_eq!(site.claims().len(), 1);
}

#[test]
fn the_health_check_and_a_manual_claim_put_a_skipped_epilog_right() {
    let site = Site::new(2);
    site.machine.allow_manual_claims(&["bob"]);
    let running = site.hold("alice", "--gres=gpu:1", "");
    site.skip_an_epilog("--gres=gpu:1");
    site.machine.sh("root", "gpu-health");
    assert_eq!(site.node.modes(), [ExclusiveProcess, Default]);
    assert!(site.node.syslog().concat().contains("ended with no Epilog"));

    site.skip_an_epilog("--gres=gpu:1");
    site.machine
        .sh("bob", "gpu-claim --gpu 1 -- true")
        .succeeds();
    site.cancel(running);
    site.assert_nothing_is_left();
}

#[test]
fn a_controller_that_does_not_answer_ends_no_claim() {
    let site = Site::new(1);
    site.skip_an_epilog("--gres=gpu:1");
    site.machine
        .write("/usr/bin/squeue", "#!/bin/sh\nexit 1\n", 0o755);
    site.machine.sh("root", "gpu-claim").exits(75);
    assert!(
        site.node
            .syslog()
            .concat()
            .contains("cannot tell which Slurm jobs have ended")
    );

    for _ in 0..2 {
        let by_hand = site.machine.sh("root", "SLURM_JOB_ID=1 gpu-epilog slurm");
        by_hand.succeeds().prints_nothing();
    }
    site.assert_nothing_is_left();
}

#[test]
fn a_requeued_job_gives_up_what_its_last_run_held() {
    let site = Site::new(2);
    let prolog = |gpus| {
        let job = "SLURM_JOB_ID=7 SLURM_JOB_UID=64001 SLURMD_NODENAME=node1";
        let conf = "SLURM_CONF=/etc/slurm/slurm.conf";
        let line = format!("{job} {conf} SLURM_JOB_GPUS={gpus} gpu-prolog slurm");
        site.machine.sh("root", &line).succeeds()
    };
    prolog("0").prints_nothing();
    prolog("1").prints_nothing();
    assert_eq!(site.node.modes(), [Default, ExclusiveProcess]);
    prolog("../x").stderr_has("not a list of numbers");
    assert!(site.claims().is_empty());
}
