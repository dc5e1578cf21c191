//! One owner, and no false shortage, when many claims start at once.

use std::process::Stdio;

use super::claims::*;
use crate::support::{Mode, Node, Run};

/// Starts a `gpu-claim` for each set of options at the same moment. Returns those that succeeded.
fn race(node: &Node, wishes: &[&str]) -> Vec<Granted> {
    // A busy test machine must not pass for a stuck card.
    node.configure("nvml_timeout = \"10m\"");
    let (gate, opener) = std::io::pipe().unwrap();
    let start = |options: &&str| {
        let claim = claim_command(node, options);
        let mut racer = std::process::Command::new("/bin/sh");
        racer.args(["-c", "read -r _; exec \"$@\" --json", "racer"]);
        racer.arg(claim.get_program()).args(claim.get_args());
        let gate = Stdio::from(gate.try_clone().unwrap());
        racer.env_clear().stdin(gate).start()
    };
    let racers: Vec<_> = wishes.iter().map(start).collect();
    drop(opener);

    let mut granted = Vec::new();
    for racer in racers {
        match granted_or(racer.finish()) {
            Ok(claim) => granted.push(claim),
            Err(refusal) => drop(refusal.exits(75).stderr_has("claimed")),
        }
    }
    assert_disjoint(&granted);
    assert_eq!(node.records().len(), granted.len());
    for (card, mode) in node.modes().into_iter().enumerate() {
        let uuid = node.uuid(card);
        let is_granted = granted.iter().any(|claim| claim.gpus.contains(&uuid));
        assert_eq!(mode == Mode::ExclusiveProcess, is_granted, "card {card}");
    }
    granted
}

fn release_all(node: &Node) {
    node.command("gpu-release").arg("--all").run().succeeds();
    assert_nothing_is_held(node, Mode::Default);
}

#[test]
fn sixty_four_claims_for_eight_gpus_never_share_one() {
    let node = Node::new(8);
    assert_eq!(race(&node, &[""; 64]).len(), 8);
    release_all(&node);
}

#[test]
fn eight_claims_for_eight_gpus_all_succeed() {
    let node = Node::named("eight-cards-two-sockets");
    for _ in 0..5 {
        assert_eq!(race(&node, &[""; 8]).len(), 8);
        release_all(&node);
    }
}

#[test]
fn claims_of_mixed_sizes_that_fit_all_succeed() {
    let node = Node::new(8);
    for _ in 0..5 {
        assert_eq!(race(&node, &["-n 3", "-n 2", "-n 2", "-n 1"]).len(), 4);
        release_all(&node);
    }
}

#[test]
fn claims_that_exclude_each_other_do_not_all_give_up() {
    let node = Node::new(3);
    for _ in 0..5 {
        let overlapping = ["--gpu 0,1", "--gpu 1,2", "--gpu 2,0", "-n 2", "-n 3"];
        assert_eq!(race(&node, &overlapping).len(), 1);
        release_all(&node);
    }
}

#[test]
fn a_stale_claim_that_all_racers_find_is_repaired_once() {
    let node = Node::new(4);
    kill_holder(hold(&node, "-n 4"));
    assert_eq!(race(&node, &[""; 8]).len(), 4);
    let log = std::fs::read_to_string(node.path("data/usage.jsonl")).unwrap();
    assert_eq!(log.lines().count(), 1);
}

#[test]
fn racing_releases_all_succeed_and_end_the_claim_once() {
    let node = Node::new(2);
    let id = claim(&node, "-n 2").id;
    let racers = [(); 8].map(|()| node.command("gpu-release").arg(&id).start());
    for racer in racers {
        racer.finish().succeeds();
    }
    assert_nothing_is_held(&node, Mode::Default);
    let log = std::fs::read_to_string(node.path("data/usage.jsonl")).unwrap();
    assert_eq!(log.lines().count(), 1);
}
