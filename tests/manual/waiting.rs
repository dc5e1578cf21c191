//! `gpu-claim --wait`.

use nix::sys::signal::Signal;

use super::*;
use crate::support::{Process, wait_until};

/// Returns once it has said its place.
#[track_caller]
fn join_line(node: &Node, options: &str, place: usize) -> Running {
    let mut waiter = start_holder(node, &format!("--wait {options}"));
    let said = next_line(&mut waiter.stderr);
    assert!(said.contains(&format!("place {place} in line")), "{said}");
    waiter
}

fn line_length(node: &Node) -> usize {
    node.status()["waiters"].as_array().unwrap().len()
}

#[test]
fn waiters_are_served_in_the_order_in_which_they_came() {
    let node = Node::new(1);
    let first = claim(&node, "");
    let line = [1, 2, 3, 4].map(|place| join_line(&node, "", place));
    release(&node, &first);
    for (served, mut waiter) in line.into_iter().enumerate() {
        wait_until("the next is served", || line_length(&node) == 3 - served);
        next_line(&mut waiter.stdout);
        waiter.finish().succeeds();
    }
    assert_nothing_is_held(&node);
}

#[test]
fn a_waiter_says_who_holds_the_cards_and_when_it_moves_up() {
    let node = Node::new(1);
    let user = claim(&node, "")["user"].as_str().unwrap().to_owned();
    let (ahead, mut behind) = (join_line(&node, "", 1), join_line(&node, "", 2));
    ahead.signal(Signal::SIGKILL);
    let said = next_line(&mut behind.stderr);
    assert!(said.contains("place 1 in line"), "{said}");
    assert!(
        said.contains(&format!("GPU 0: claimed ({user}, by hand)")),
        "{said}"
    );
}

#[test]
fn a_waiter_holds_nothing_and_leaves_nothing() {
    let node = Node::new(2);
    let first = claim(&node, "--gpu 0");
    let waiter = join_line(&node, "-n 2", 1);
    assert_eq!(node.states(), ["claimed", "free"]);
    waiter.signal(Signal::SIGTERM);
    waiter.finish().exits(143);
    assert_eq!(node.setter_calls(), 1);
    run(&node, "gpu-claim -- true").succeeds();
    release(&node, &first);
    assert_nothing_is_held(&node);
}

#[test]
fn small_requests_do_not_starve_a_large_one() {
    let node = Node::new(2);
    let (first, second) = (claim(&node, ""), claim(&node, ""));
    let mut large = join_line(&node, "-n 2", 1);
    let mut small = join_line(&node, "", 2);
    release(&node, &first);
    run(&node, "gpu-claim -- true")
        .exits(75)
        .stderr_has("is waiting for it");
    release(&node, &second);
    next_line(&mut large.stdout);
    assert_eq!(node.status()["waiters"][0]["count"], 1);
    large.finish().succeeds();
    next_line(&mut small.stdout);
}

#[test]
fn a_waiter_keeps_nobody_off_cards_that_it_cannot_use() {
    let node = Node::named("mixed-models");
    claim(&node, "--model H100");
    let _waiter = join_line(&node, "--model H100", 1);
    run(&node, "gpu-claim -n 3 -- true").succeeds();
}

#[test]
fn a_waiter_for_a_drained_card_holds_nobody_up_and_starts_on_resume() {
    let node = Node::new(2);
    run(&node, "gpulatch drain 0").succeeds();
    let mut waiter = join_line(&node, "-n 2", 1);
    run(&node, "gpu-claim -- true").succeeds();
    run(&node, "gpulatch resume 0").succeeds();
    next_line(&mut waiter.stdout);
}

#[test]
fn a_waiter_notices_when_a_strangers_process_leaves() {
    let node = Node::new(1);
    let stranger = Running::idle();
    node.edit(|node| node.gpu[0].processes = vec![Process::new(stranger.id())]);
    let mut waiter = join_line(&node, "", 1);
    drop(stranger);
    next_line(&mut waiter.stdout);
}

#[test]
fn willingness_to_wait_refuses_nobody_while_there_is_room_for_all() {
    let node = Node::new(8);
    let racers = ["--wait", ""].repeat(4).into_iter();
    let racers = racers.map(|wait| command(&node, &format!("gpu-claim --json {wait}")).start());
    for racer in Vec::from_iter(racers) {
        racer.finish().succeeds();
    }
    assert_eq!(node.states(), ["claimed"; 8]);
}
