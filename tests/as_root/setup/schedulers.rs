//! `gpulatch setup` on a real Slurm and HTCondor.
//!
//! These machines have the programs but none of the packaged links, as after `cargo install`.

use super::{gpulatch, paste_fixes};
use crate::support::{Condor, Machine, Mode, Node, Slurm, wait_until};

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
    // slurmd still runs the hooks, and would drain the node if their links had gone.
    machine
        .sh("root", "test -x /usr/local/libexec/gpulatch/slurm-prolog")
        .succeeds();
    gpulatch(&machine, "doctor --removal")
        .exits(1)
        .stdout_has("Prolog of the running cluster");
    machine.sh("root", "scontrol reconfigure").succeeds();
    gpulatch(&machine, "doctor --removal").succeeds();
}

#[test]
fn a_slurm_hook_is_found_however_the_file_was_typed() {
    let node = Node::new(1);
    let machine = Machine::with(&node);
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
        .stdout_has("the prolog may take 120 s")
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
