//! `gpulatch setup` on a real Slurm and HTCondor, and on a TORQUE mom's directory.
//!
//! These machines have the programs but none of the packaged links, as after `cargo install`.

use super::{gpulatch, paste_fixes};
use crate::support::{Condor, Machine, Mode, Node, Slurm, wait_until};

const MOM_PRIV: &str = "/var/spool/torque/mom_priv";
const HOLD: &str = "until [ -e go ]; do sleep 0.1; done";

/// As `cargo install --root /usr/local` leaves it.
fn from_cargo(node: &Node) -> Machine {
    let machine = Machine::with(node);
    machine
        .sh("root", "mv /usr/bin/gpu{latch,-*} /usr/local/bin")
        .succeeds();
    machine
}

#[test]
fn slurm_jobs_get_exclusive_gpus_after_setup_and_undo_restores_the_file() {
    let node = Node::new(2);
    let machine = from_cargo(&node);
    let slurm = Slurm::start(&machine, 2, "");
    let before = machine.read("/etc/slurm/slurm.conf");
    gpulatch(&machine, "setup slurm --apply")
        .succeeds()
        .stdout_has("scontrol reconfigure");
    gpulatch(&machine, "setup slurm --apply")
        .succeeds()
        .stdout_has("Nothing to change");
    machine.sh("root", "scontrol reconfigure").succeeds();

    let job = slurm.sbatch("alice", "--gres=gpu:1", HOLD);
    wait_until("the GPU is exclusive", || {
        node.modes().contains(&Mode::ExclusiveProcess)
    });
    machine.sh("alice", "touch go").succeeds();
    slurm.wait(job).succeeds();
    assert_eq!(node.modes(), [Mode::Default; 2]);

    gpulatch(&machine, "doctor --removal")
        .exits(1)
        .stdout_has("Prolog in /etc/slurm/slurm.conf");
    gpulatch(&machine, "setup slurm --undo").succeeds();
    assert_eq!(machine.read("/etc/slurm/slurm.conf"), before);
    gpulatch(&machine, "doctor --removal")
        .exits(1)
        .stdout_has("Prolog of the running cluster");
    machine.sh("root", "scontrol reconfigure").succeeds();
    gpulatch(&machine, "doctor --removal").succeeds();
}

#[test]
fn a_slurm_hook_is_found_however_the_file_was_typed() {
    let machine = Machine::with(&Node::new(1));
    let conf =
        "# Préférences\r\nClusterName=c\r\nInclude %c.conf\r\n#Epilog=/old\r\nPrologFlags=Serial";
    machine.write("/etc/slurm/slurm.conf", conf, 0o640);
    machine.write(
        "/etc/slurm/c.conf",
        "PrologEpilogTimeout=20\tprolog = /opt/site # ours\r\n",
        0o644,
    );
    let refusal = gpulatch(&machine, "setup slurm --apply")
        .exits(78)
        .stdout_has("Prolog runs the site's own /opt/site\n")
        .stdout_has("PrologFlags=Serial,Alloc")
        .stdout_has("raise PrologEpilogTimeout");
    paste_fixes(&machine, &refusal);
    machine.write(
        "/etc/slurm/c.conf",
        "Prolog=/etc/gpulatch/slurm-prolog\n",
        0o644,
    );
    gpulatch(&machine, "setup slurm --apply")
        .succeeds()
        .stdout_has("add line `Epilog=");
    gpulatch(&machine, "setup slurm --undo").succeeds();
    assert_eq!(machine.read("/etc/slurm/slurm.conf"), conf);
    assert_eq!(
        machine
            .sh("root", "stat -c %a /etc/slurm/slurm.conf")
            .stdout,
        "640\n"
    );
}

#[test]
fn condor_advertises_the_real_cards_after_setup() {
    let node = Node::new(2);
    let machine = from_cargo(&node);
    let condor = Condor::start(&machine, "");
    gpulatch(&machine, "setup condor --apply")
        .succeeds()
        .stdout_has("condor_restart");
    gpulatch(&machine, "setup condor --apply")
        .succeeds()
        .stdout_has("Nothing to change");
    machine
        .sh("root", "condor_restart -peaceful -startd")
        .succeeds();
    wait_until("the slots have the sensor's ads", || {
        condor
            .slot_attribute("GpuUsableIds")
            .iter()
            .any(|ids| ids.contains(&node.uuid(0)[..12]))
    });
    let job = condor.submit("alice", "request_gpus = 1", "echo $NVIDIA_VISIBLE_DEVICES");
    let granted = condor.wait(job).succeeds().stdout;
    assert!(
        (0..2).any(|card| granted.trim() == node.uuid(card)),
        "{granted}"
    );

    let hooks = include_str!("../../../packaging/condor/gpulatch-hooks.conf");
    machine.write("/etc/condor/config.d/hooks", hooks, 0o644);
    gpulatch(&machine, "doctor")
        .exits(1)
        .stdout_has("file /etc/sudoers.d/gpulatch-jobs");
    machine
        .sh("root", "rm /etc/condor/config.d/hooks")
        .succeeds();

    gpulatch(&machine, "doctor --removal")
        .exits(1)
        .stdout_has("STARTD_CRON_GPULATCH_EXECUTABLE");
    gpulatch(&machine, "setup condor --undo").succeeds();
    assert_eq!(
        machine.sh("root", "ls /etc/condor/config.d").stdout,
        "test\n"
    );
    gpulatch(&machine, "doctor --removal").succeeds();
}

#[test]
fn a_moms_directory_gets_its_links_and_lines_and_keeps_the_sites_own() {
    let machine = Machine::with(&Node::new(1));
    gpulatch(&machine, "setup torque")
        .exits(78)
        .stderr_has("set PBS_HOME");
    let awkward =
        "$job_starter /opt/starter\n$job_starter_run_privileged\tTrue\r\n$prologalarm 20\n";
    machine.write(&format!("{MOM_PRIV}/config"), awkward, 0o644);
    gpulatch(&machine, "setup torque")
        .exits(78)
        .stdout_has("end with: exec /usr/libexec/gpulatch/start")
        .stdout_has("refuses every job")
        .stdout_has("raise it to 75");

    machine.write(&format!("{MOM_PRIV}/config"), "$pbsserver head\n", 0o644);
    machine.write(
        &format!("{MOM_PRIV}/epilogue"),
        "#!/bin/sh\necho site $1\n",
        0o500,
    );
    let refusal = gpulatch(&machine, "setup torque --apply").exits(78);
    paste_fixes(&machine, &refusal);
    let epilogue = format!("{MOM_PRIV}/epilogue 1.head alice alice name 0 '' '' batch '' 0");
    assert_eq!(
        machine.sh("root", &epilogue).succeeds().stdout,
        "site 1.head\n"
    );

    let listing =
        format!("ls {MOM_PRIV} /etc/sudoers.d /usr/libexec/gpulatch; cat {MOM_PRIV}/config");
    let before = machine.sh("root", &listing).stdout;
    gpulatch(&machine, "setup torque --apply").succeeds();
    gpulatch(&machine, "setup torque")
        .succeeds()
        .stdout_has("Nothing to change");
    let installed = format!(
        "cd {MOM_PRIV}; readlink prologue epilogue.parallel; cat config; visudo -c
         sudo -l -U bob /usr/libexec/gpulatch/helper job"
    );
    machine
        .sh("root", &installed)
        .succeeds()
        .stdout_has("/usr/bin/gpu-prolog\n/usr/bin/gpu-epilog\n$pbsserver head\n")
        .stdout_has("\n$job_starter /usr/libexec/gpulatch/start\n");
    gpulatch(&machine, "setup torque --undo").succeeds();
    assert_eq!(machine.sh("root", &listing).stdout, before);
    gpulatch(&machine, "doctor --removal")
        .exits(1)
        .stdout_has("mom_priv/epilogue\n");
}
