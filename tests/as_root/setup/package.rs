//! The built packages, installed in throw-away machines.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{configuration, gpulatch};
use crate::support::{Machine, Mode, Node, Output, Sge, wait_until};

const HOLD: &str = "echo gpus=$CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep 0.1; done";

/// From the directory that `GPULATCH_PACKAGES` names, or else made from the debug build.
fn package(extension: &str) -> String {
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    let make = || {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("package");
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/package");
        let made = Command::new(script).arg("--debug").arg(&dir).output();
        Output::from(made.unwrap()).succeeds();
        dir
    };
    let dir =
        DIR.get_or_init(|| std::env::var_os("GPULATCH_PACKAGES").map_or_else(make, PathBuf::from));
    let mut files = dir
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path().display().to_string());
    files.find(|file| file.ends_with(extension)).unwrap()
}

/// The triggers are other packages', such as the slow one that indexes the man pages.
#[track_caller]
fn dpkg(machine: &Machine, arguments: &str) -> Output {
    machine.sh(
        "root",
        &format!("env -i PATH=$PATH dpkg --no-triggers {arguments}"),
    )
}

/// The shipped configuration, with one line added.
#[track_caller]
fn point_at_simulator(machine: &Machine, node: &Node) {
    let line = format!("nvml_library = {:?}", node.library());
    machine
        .sh(
            "root",
            &format!("sed -i '1i {line}' /etc/gpulatch/config.toml"),
        )
        .succeeds();
}

#[test]
fn the_deb_takes_a_fresh_cell_to_its_first_gpu_job_and_back() {
    let install = format!("--install {}", package(".deb"));
    let (node, machine) = (Node::new(2), Machine::new());
    let sge = Sge::start(&machine);
    let fresh = configuration(&sge, &machine);
    dpkg(&machine, &install).succeeds();
    assert_eq!(configuration(&sge, &machine), fresh);
    point_at_simulator(&machine, &node);

    gpulatch(&machine, "setup sge --apply").succeeds();
    gpulatch(&machine, "doctor")
        .succeeds()
        .stdout_has("ok: sge");
    assert_eq!(node.setter_calls(), 0);
    let job = sge.qsub("alice", "-l gpu=1", HOLD);
    wait_until("the job has a GPU", || {
        sge.output(job).stdout.contains("gpus=0\n")
    });
    assert_eq!(node.modes(), [Mode::ExclusiveProcess, Mode::Default]);

    let claims = || machine.sh("root", "gpu-status --json").json()["claims"][0]["id"].clone();
    let claim = claims();
    assert!(claim.is_string());
    dpkg(&machine, &install).succeeds();
    assert_eq!(claims(), claim, "an upgrade keeps the claim");
    assert_eq!(node.modes(), [Mode::ExclusiveProcess, Mode::Default]);

    gpulatch(&machine, "setup sge --undo")
        .exits(75)
        .stderr_has("jobs still hold GPUs");
    dpkg(&machine, "--remove gpulatch")
        .exits(1)
        .stderr_has("the epilog of all.q@node1");
    machine.sh("alice", "touch go").succeeds();
    sge.wait(job).succeeds();
    assert_eq!(node.modes(), [Mode::Default; 2]);

    // This job has no GPU, and no queue will name the hooks, but it still needs its epilog.
    machine.sh("alice", "rm go").succeeds();
    let job = sge.qsub("alice", "", HOLD);
    wait_until("the job runs", || {
        sge.output(job).stdout.contains("gpus=\n")
    });
    gpulatch(&machine, "setup sge --undo").succeeds();
    assert_eq!(configuration(&sge, &machine), fresh);
    let refusal = format!("named by the epilog of the running job {job}\n");
    dpkg(&machine, "--remove gpulatch")
        .exits(1)
        .stderr_has(&refusal);
    machine.sh("alice", "touch go").succeeds();
    sge.wait(job).succeeds();

    dpkg(&machine, "--purge gpulatch").succeeds();
    let left = "ls -d /usr/bin/gpu-* /usr/libexec/gpulatch /etc/gpulatch /etc/*/gpulatch*";
    assert_eq!(machine.sh("root", left).stdout, "");
    sge.wait(sge.qsub("alice", "", "true")).succeeds();
    assert_eq!(sge.queue_state("node1"), "");
}

#[test]
fn what_the_deb_installs_is_accepted_by_the_programs_that_read_it() {
    let (deb, node, machine) = (package(".deb"), Node::new(2), Machine::new());
    dpkg(&machine, &format!("--install {deb}")).succeeds();
    point_at_simulator(&machine, &node);
    let checks = r#"
        visudo -cf /etc/sudoers.d/gpulatch
        getent group gpulatch | grep ':$'
        test -z "$(find /etc/systemd -name 'gpulatch*')"
        named=$(grep -rhoE '/usr/libexec/gpulatch/[a-z-]+' /usr/share/gpulatch)
        for link in /usr/libexec/gpulatch/* $named; do test -x $link; done
        for command in /usr/bin/gpu{latch,-*}; do
            zgrep -q -e '\\-\\-config' /usr/share/man/man1/${command##*/}.1.gz
            bash -ec ". /usr/share/bash-completion/completions/${command##*/}; complete -p ${command##*/}"
        done
        zgrep -q idle_mode /usr/share/man/man5/gpulatch.toml.5.gz"#;
    machine.sh("root", checks).succeeds();

    machine.sh("alice", "gpu-claim -- true").exits(77);
    machine.sh("root", "usermod -aG gpulatch alice").succeeds();
    machine.sh("alice", "gpu-claim -- true").succeeds();
    let rotate = "gpu-claim -- true; logrotate -f /etc/logrotate.d/gpulatch; cat /var/lib/gpulatch/usage.jsonl.1";
    machine.sh("root", rotate).succeeds().stdout_has("alice");

    let cron = "sh -c \"$(sed -n 's/^[^#].* root //p' /etc/cron.d/gpulatch)\"";
    node.edit(|node| node.gpu[1].recovery_action = 1);
    let timer = "mkdir -p /etc/systemd/system/timers.target.wants; cd $_";
    machine
        .sh(
            "root",
            &format!("{timer}; touch gpulatch-health.timer; {cron}"),
        )
        .prints_nothing();
    machine
        .sh(
            "root",
            &format!("{timer}; rm gpulatch-health.timer; {cron}"),
        )
        .stdout_has("reset");

    let boot = "sed -i '1i idle_mode = \"prohibited\"' /etc/gpulatch/config.toml
                $(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/gpulatch-idle-mode.service)";
    machine.sh("root", boot);
    assert_eq!(node.modes()[0], Mode::Prohibited);
}

#[test]
fn the_rpm_installs_and_is_not_removed_from_under_a_claim() {
    let (rpm, node, machine) = (package(".rpm"), Node::new(1), Machine::new());
    machine
        .sh("root", &format!("rpm --nodeps -i {rpm}"))
        .succeeds();
    point_at_simulator(&machine, &node);
    gpulatch(&machine, "doctor").succeeds();

    machine.sh("root", "gpu-claim").succeeds();
    machine
        .sh("root", &format!("rpm --nodeps -U --replacepkgs {rpm}"))
        .succeeds();
    machine
        .sh("root", "rpm -e gpulatch")
        .exits(1)
        .stderr_has("still holds GPUs");
    machine
        .sh(
            "root",
            "gpu-release --all; rpm -e gpulatch; ! test -e /usr/bin/gpulatch",
        )
        .succeeds();
    assert_eq!(node.modes(), [Mode::Default]);
}

#[test]
fn the_tarball_unpacks_into_a_working_installation() {
    let (tarball, node, machine) = (package(".tar.gz"), Node::new(1), Machine::new());
    let unpack = format!("tar -C / -xf {tarball}; groupadd --system gpulatch");
    machine.sh("root", &unpack).succeeds();
    point_at_simulator(&machine, &node);
    gpulatch(&machine, "doctor").succeeds();
    machine
        .sh("root", "gpu-claim -- printenv CUDA_VISIBLE_DEVICES")
        .succeeds()
        .stdout_has("0\n");
}
