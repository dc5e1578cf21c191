//! What a job gets, and what it leaves.

use super::{ON_CARD, PARTITIONABLE, Site};
use crate::support::{
    Mode::{Default, ExclusiveProcess},
    wait_until,
};

#[test]
fn a_job_has_its_slots_gpu_exclusively_and_keeps_its_own_variables() {
    let site = Site::new("");
    let environment = r#"environment = "OWN='a ""b"" \n é' GPULATCH_CLAIM=old LAST=c:\""#;
    let script = "printenv OWN LAST CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER GPULATCH_CLAIM";
    let job = site.hold(&format!("{environment}\n{}", ON_CARD[1]), script);
    assert_eq!(site.node.modes(), [Default, ExclusiveProcess]);
    let [claim] = &site.claims()[..] else {
        panic!("expected one claim");
    };
    assert_eq!(
        [&claim["user"], &claim["scheduler"], &claim["job"]],
        ["alice", "condor", format!("{job}.0").as_str()]
    );
    let id = claim["id"].as_str().unwrap();
    assert_eq!(
        site.condor.output(job).stdout,
        format!("a \"b\" \\n é\nc:\\\nGPU-b1223334\nPCI_BUS_ID\n{id}\n")
    );

    let other = site.condor.submit("alice", ON_CARD[0], "exit 3");
    site.condor.wait(other).exits(3).prints_nothing();
    wait_until("the other job's claim ends", || {
        site.node.records().len() == 1
    });
    assert_eq!(site.node.modes()[1], ExclusiveProcess);
    site.condor.remove(job);
    site.wait_until_nothing_is_left();
}

#[test]
fn a_dynamic_slot_claims_what_it_was_assigned_and_with_no_gpu_loads_no_nvml() {
    let site = Site::new(PARTITIONABLE);
    let inherited = "environment = \"CUDA_VISIBLE_DEVICES=0 _CONDOR_AssignedGPUs=GPU-a0223334\"";
    let plain = site
        .condor
        .submit("alice", inherited, "echo $CUDA_VISIBLE_DEVICES");
    assert_eq!(site.condor.wait(plain).succeeds().stdout, "10000\n");
    assert_eq!(site.node.calls("nvmlInit"), 0);
    assert!(!site.node.state_dir().exists(), "the helper was called");

    let job = site.hold("request_gpus = 2", "");
    assert_eq!(site.node.modes(), [ExclusiveProcess; 2]);
    site.machine
        .sh("alice", &format!("condor_hold {job}"))
        .succeeds();
    site.wait_until_nothing_is_left();
}

#[test]
fn a_job_can_opt_out_of_exclusive_mode_and_still_holds_its_gpu() {
    let site = Site::new("");
    site.hold(
        &format!("environment = GPULATCH_MULTI_PROCESS=1\n{}", ON_CARD[0]),
        "",
    );
    assert_eq!(site.node.modes(), [Default; 2]);
    site.machine.sh("bob", "gpu-claim --gpu 0").exits(75);
}

#[test]
fn a_killed_starter_frees_its_gpu() {
    let site = Site::new("");
    // The job is not run again.
    let commands = format!("{} && NumJobStarts == 0", ON_CARD[0]);
    let job = site.hold(&commands, "echo $PPID $$");
    let kill = format!("kill -KILL {}", site.condor.output(job).stdout);
    site.machine
        .sh("root", &format!("{kill}\ncondor_hold {job}"));
    site.machine
        .sh("bob", "gpu-claim --gpu 0 --wait=100s -- true")
        .succeeds();
    assert!(site.node.syslog().concat().contains("its holder is gone"));
    site.wait_until_nothing_is_left();
}

#[test]
fn a_sites_own_hooks_can_call_ours() {
    let site = Site::new("");
    let prepare = "#!/bin/sh\nad=$(cat)\nprintf '%s\\n' \"$ad\" | /usr/bin/gpu-prolog condor\n";
    site.machine
        .write("/usr/libexec/gpulatch/condor-prepare-job", prepare, 0o755);
    let exit = "#!/bin/sh\n/usr/bin/gpu-epilog condor </dev/null\ntrue\n";
    site.machine
        .write("/usr/libexec/gpulatch/condor-job-exit", exit, 0o755);
    let job = site.hold(ON_CARD[0], "");
    assert_eq!(site.node.modes(), [ExclusiveProcess, Default]);
    site.condor.remove(job);
    site.wait_until_nothing_is_left();
}

#[test]
fn a_sites_hook_that_keeps_the_ad_costs_the_job_none_of_its_variables() {
    let site = Site::new("");
    let prepare = "#!/bin/sh\nad=$(cat)\nexec /usr/bin/gpu-prolog condor\n";
    site.machine
        .write("/usr/libexec/gpulatch/condor-prepare-job", prepare, 0o755);
    let commands = format!("environment = OWN=kept\n{}", ON_CARD[0]);
    let job = site.hold(&commands, "echo $OWN");
    assert_eq!(site.condor.output(job).stdout, "kept\n");
    assert_eq!(site.node.modes(), [ExclusiveProcess, Default]);
}

#[test]
fn the_manuals_commands_turn_the_hooks_on_in_a_pool_that_runs_the_sensor() {
    let sensor = include_str!("../../../packaging/condor/gpulatch-sensor.conf");
    let site = Site::new(&format!("{sensor}\nSTARTER_JOB_HOOK_KEYWORD ="));
    site.machine.allow_manual_claims(&[]);
    let shipped = "/usr/share/gpulatch/condor/gpulatch-hooks.conf";
    site.machine.write(shipped, super::HOOKS, 0o644);
    let manual = include_str!("../../../docs/htcondor.md");
    let commands = manual.split("```").nth(1).unwrap().trim_start_matches("sh");
    let unset = "sed -i /HOOK/d /etc/condor/config.d/test";
    site.machine
        .sh("root", &format!("{unset}{commands}"))
        .succeeds();

    let job = site.hold(ON_CARD[0], "");
    assert_eq!(site.node.modes(), [ExclusiveProcess, Default]);
    site.condor.remove(job);
    site.wait_until_nothing_is_left();
}
