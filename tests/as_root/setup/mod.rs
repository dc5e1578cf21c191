//! The packages, `gpulatch setup` and `gpulatch doctor`.

mod doctor;
mod package;
mod schedulers;
mod sge;
mod torque;

use crate::support::{Machine, Output, Sge};

/// As under sudo or in a package's script, which have none of a scheduler's variables.
#[track_caller]
fn gpulatch(machine: &Machine, arguments: &str) -> Output {
    let line = format!("env -i PATH=/usr/local/bin:/usr/bin:/bin gpulatch {arguments}");
    machine.sh("root", &line)
}

/// All of a cell's configuration that setup could touch.
#[track_caller]
fn configuration(sge: &Sge, machine: &Machine) -> String {
    let own =
        "qconf -sconfl 2>&1 && qconf -sconf node1 || :; qconf -se node1 | grep ^complex_values";
    let shared = [&["-sc"][..], &["-sq", "all.q"], &["-sconf"]].map(|shown| sge.qconf(shown));
    shared.concat() + &machine.sh("root", own).succeeds().stdout
}

/// Runs the commands that setup showed for chaining hooks, as an admin would paste them.
#[track_caller]
fn paste_fixes(machine: &Machine, refusal: &Output) {
    let blocks = refusal.stdout.split("\n\n");
    let commands: Vec<_> = blocks.filter(|block| block.starts_with("mkdir")).collect();
    assert!(!commands.is_empty(), "no commands in\n{refusal:?}");
    machine.sh("root", &commands.join("\n")).succeeds();
}
