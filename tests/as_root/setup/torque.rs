//! `gpulatch setup` on a TORQUE mom's directory.

use super::{gpulatch, paste_fixes};
use crate::support::{Machine, Node};

const MOM_PRIV: &str = "/var/spool/torque/mom_priv";

#[test]
fn a_moms_directory_gets_its_links_and_lines_and_keeps_the_sites_own() {
    let node = Node::new(1);
    let machine = Machine::with(&node);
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

    let listing = format!("ls {MOM_PRIV} /etc/sudoers.d; cat {MOM_PRIV}/config");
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

#[test]
fn chains_keep_hooks_that_are_links_and_release_after_an_epilogue_that_fails() {
    let node = Node::new(1);
    let machine = Machine::with(&node);
    let (prologue, epilogue) = (
        "#!/bin/sh\necho before\n",
        "#!/bin/sh\necho after; exit 3\n",
    );
    machine.write(&format!("{MOM_PRIV}/prologue"), prologue, 0o500);
    machine.write(&format!("{MOM_PRIV}/clean-up"), epilogue, 0o500);
    let in_mom_priv = |line: &str| machine.sh("root", &format!("cd {MOM_PRIV}; {line}"));
    in_mom_priv("ln -s prologue prologue.parallel; ln -s clean-up epilogue").succeeds();
    paste_fixes(&machine, &gpulatch(&machine, "setup torque").exits(78));
    gpulatch(&machine, "setup torque --apply").succeeds();

    let job = in_mom_priv(
        "./prologue.parallel 1.head alice alice name gres=gpu:1 batch ''
         ./epilogue 1.head alice alice name $$ '' '' batch '' 0 || echo $?",
    );
    assert_eq!(job.succeeds().stdout, "before\nafter\n3\n");
    assert_eq!(node.setter_calls(), 2);
    assert!(node.records().is_empty());

    in_mom_priv("ln -sf epilogue.parallel epilogue").succeeds();
    gpulatch(&machine, "setup torque")
        .succeeds()
        .stdout_has("Nothing to change");
}

#[test]
fn setup_stops_at_what_would_fail_jobs_or_give_root_away() {
    let node = Node::new(1);
    let machine = Machine::with(&node);
    let config = format!("{MOM_PRIV}/config");
    machine.write(&config, "$job_starter_run_privileged Y # ours\r\n", 0o644);
    let damage = format!(
        "ln -s /opt/gone/gpu-prolog {MOM_PRIV}/prologue
         chown alice /usr/libexec/gpulatch/helper"
    );
    machine.sh("root", &damage).succeeds();
    gpulatch(&machine, "setup torque --apply")
        .exits(78)
        .stdout_has("refuses every job")
        .stdout_has("prologue is a link to nothing")
        .stdout_has("helper is not owned by root");

    let damage = "chown root /usr/libexec/gpulatch/helper; cd /usr/libexec/gpulatch
                  cp helper '/usr/bin/a helper'; chmod g+w .";
    machine.sh("root", damage).succeeds();
    machine.install_config(node.configure("helper = '/usr/bin/helper'"));
    gpulatch(&machine, "setup torque --apply")
        .exits(78)
        .stdout_has("/usr/libexec/gpulatch is writable by others");
    machine.install_config(node.configure("helper = '/usr/bin/a helper'"));
    gpulatch(&machine, "setup torque --apply")
        .exits(78)
        .stderr_has("cannot be given the path");
}
