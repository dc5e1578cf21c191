//! Each problem that `gpulatch doctor` finds on a node, and the fix that it gives.

use super::gpulatch;
use crate::support::{Machine, Mode, Node};

fn sound(node: &Node) -> Machine {
    let machine = Machine::with(node);
    machine.allow_manual_claims(&["alice"]);
    machine
        .sh("root", "gpu-claim -- true; gpu-release --all")
        .succeeds();
    gpulatch(&machine, "doctor").succeeds();
    machine
}

#[test]
fn a_fix_that_is_a_command_cures_its_problem() {
    let node = Node::new(1);
    let machine = sound(&node);
    let state_dir = format!("chown bob {}", node.state_dir().display());
    for (damage, problem) in [
        (
            "chmod o+w /etc/gpulatch/config.toml",
            "is writable by others",
        ),
        ("chown alice /usr/bin/gpu-prolog", "is not owned by root"),
        (
            "chmod g+w /usr/libexec/gpulatch",
            "others than root can replace",
        ),
        (&state_dir, "is not owned by root"),
        (
            "sed -i /^gpulatch:/d /etc/group",
            "there is no group gpulatch",
        ),
        (
            "mv /usr/libexec/gpulatch/helper /usr/bin/gpulatch-helper",
            "only root can claim",
        ),
        (
            "cp /bin/true /usr/libexec/gpulatch/helper",
            "of another version",
        ),
    ] {
        machine.sh("root", damage).succeeds();
        let report = gpulatch(&machine, "doctor").exits(1).stdout_has(problem);
        let fix = report
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("  fix: "));
        machine.sh("root", fix.unwrap()).succeeds();
        gpulatch(&machine, "doctor").succeeds();
    }
}

#[test]
fn other_problems_come_with_advice_and_doctor_sets_nothing() {
    let node = Node::new(2);
    let machine = sound(&node);
    let setter_calls = node.setter_calls();
    let finds = |problem, fix| {
        drop(
            gpulatch(&machine, "doctor")
                .exits(1)
                .stdout_has(problem)
                .stdout_has(fix),
        )
    };
    machine
        .sh("bob", "gpulatch doctor")
        .succeeds()
        .stdout_has("skipped: file ownership");

    machine.sh("root", "rm /etc/sudoers.d/gpulatch").succeeds();
    finds("alice is in the group gpulatch, but sudo", "NOPASSWD");
    node.edit(|node| node.gpu[1].persistence = false);
    finds("GPU 1: persistence mode is off", "nvidia-persistenced");
    node.set_mode(0, Mode::ExclusiveProcess);
    finds(
        "GPU 0: in exclusive_process mode with no claim",
        "gpu-health --repair",
    );
    machine.install_config(node.configure("idle_mode = 'exclusive_process'"));
    finds("GPU 1: in the default mode", "gpulatch-idle-mode.service");
    machine.install_config(node.configure("nvml_library = '/usr/lib/absent.so'"));
    finds(
        "cannot load /usr/lib/absent.so",
        "fix: install the NVIDIA driver",
    );
    machine.install_config(node.configure("set_mod = false"));
    finds("unknown field `set_mod`", "fix: correct that line");
    assert_eq!(node.setter_calls(), setter_calls);
}
