//! Nothing leaks, and nobody else is hurt, when a command gets SIGKILL at any step.
//!
//! A step is a system call after which a file or a mode differs. A kill anywhere between two steps
//! leaves the same behind as a kill just after the first.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::claims::*;
use super::tracer::{Victim, run_and_kill};
use crate::support::{Effect, Mode, Node, Output};

/// Neither the mode that a claim sets nor the one that the driver starts in.
const IDLE: Mode = Mode::Prohibited;

/// Every file under `dir`, with its size. A mode is a link, whose size is that of its name.
fn listing(dir: &Path) -> Vec<(PathBuf, u64)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let Ok(meta) = entry.metadata() else { continue };
        files.push((entry.path(), meta.len()));
        if meta.is_dir() {
            files.extend(listing(&entry.path()));
        }
    }
    files
}

/// On a node of four cards, of which card 3 is a bystander's, `prepare` gives the command to kill.
/// `judge` sees its output, and the one claim that it may have left.
fn kill_at_every_step(
    least_steps: usize,
    prepare: impl Fn(&Node) -> Command,
    judge: impl Fn(&Output, Option<&Granted>),
) {
    for victim in [Victim::Command, Victim::Caller] {
        for step in 1.. {
            let node = Node::new(4);
            node.configure("idle_mode = \"prohibited\"");
            (0..4).for_each(|card| node.set_mode(card, IDLE));
            let bystander = claim(&node, "--gpu 3");
            let command = prepare(&node);

            let dirs = [node.state_dir(), node.data_dir(), node.path("modes")];
            let look = || dirs.each_ref().map(|dir| listing(dir));
            let (mut before, mut steps) = (look(), 0);
            let output = run_and_kill(command, victim, || {
                let now = look();
                steps += usize::from(now != before);
                before = now;
                steps == step
            });
            println!("{victim:?} killed after step {step}: {output:?}");
            node.edit(|sim| sim.gpu.iter_mut().for_each(|gpu| gpu.fault.clear()));
            judge(&output, recover(&node, &bystander).as_ref());
            if steps < step {
                assert!(steps >= least_steps, "only {steps} steps were seen");
                break;
            }
        }
    }
}

/// The next command is a claim for all that should be free. Returns what the killed one left.
fn recover(node: &Node, bystander: &Granted) -> Option<Granted> {
    let status = node.status();
    let claims = status["claims"].as_array().unwrap().iter();
    let is_lasting = |id: &str| read_record(node, id)["expires"].is_string();
    let mut lasting = claims
        .map(Granted::from_json)
        .filter(|claim| claim.id != bystander.id && is_lasting(&claim.id));
    let left = lasting.next();
    let held = left.as_ref().map_or(0, |claim| claim.gpus.len());
    assert!(matches!(held, 0 | 2), "half a claim was left");

    let rest = claim(node, &format!("-n {}", 3 - held));
    let owners: Vec<_> = [&rest, bystander].into_iter().chain(&left).collect();
    assert_disjoint(owners.iter().copied());
    assert_eq!(node.records().len(), owners.len());
    assert_eq!(node.modes(), [Mode::ExclusiveProcess; 4]);

    node.command("gpu-release").arg("--all").output().unwrap();
    assert_nothing_is_held(node, IDLE);
    left
}

/// A claim with no holder that was killed between its grant and its output cannot be told from one
/// that was delivered, so it stays, whole.
fn kept_if_delivered(output: &Output, left: Option<&Granted>) {
    if !output.stdout.is_empty() {
        assert!(output.stdout.contains(&left.unwrap().id));
    }
    assert!(matches!(output.code, 0 | 137) || left.is_none());
}

#[test]
fn a_claim_for_a_shell() {
    kill_at_every_step(
        15,
        |node| claim_command(node, "-n 2 --json"),
        kept_if_delivered,
    );
}

#[test]
fn a_claim_for_a_command_and_its_release() {
    kill_at_every_step(
        20,
        |node| claim_command(node, "-n 2 -- true"),
        |_, left| assert!(left.is_none()),
    );
}

#[test]
fn a_release() {
    let prepare = |node: &Node| {
        let mut command = node.command("gpu-release");
        command.arg(claim(node, "-n 2").id);
        command
    };
    // Its first step is the one that ends the claim.
    kill_at_every_step(7, prepare, |_, left| assert!(left.is_none()));
}

#[test]
fn the_repair_of_a_stale_claim() {
    let prepare = |node: &Node| {
        kill_holder(hold(node, "-n 2"));
        let mut command = node.command("gpu-release");
        command.arg("none");
        command
    };
    kill_at_every_step(7, prepare, |_, left| assert!(left.is_none()));
}

#[test]
fn a_claim_that_has_to_be_undone() {
    let prepare = |node: &Node| {
        let last = (0..3).max_by_key(|&card| node.uuid(card)).unwrap();
        node.edit(|sim| sim.gpu[last].fault = vec![Effect::Ignore.always()]);
        claim_command(node, "-n 3 --json")
    };
    kill_at_every_step(20, prepare, |output, left| {
        assert!(output.code != 0 && output.stdout.is_empty() && left.is_none());
    });
}
