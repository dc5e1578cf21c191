//! `gpu-release`.

use super::*;
use crate::support::Process;

#[test]
fn only_the_claims_that_are_named_end() {
    let node = Node::new(3);
    let ids = [0, 1, 2].map(|_| claim(&node, "")["id"].as_str().unwrap().to_owned());
    let mut release = command(&node, &format!("gpu-release {} {}", ids[0], ids[2]));
    release
        .env("GPULATCH_CLAIM", &ids[1])
        .run()
        .succeeds()
        .prints_nothing();
    assert_eq!(node.states(), ["free", "claimed", "free"]);
}

#[test]
fn with_no_id_it_ends_the_shells_claim_and_a_second_time_does_nothing() {
    let node = Node::new(2);
    let (own, _other) = (claim(&node, ""), claim(&node, ""));
    for _ in 0..2 {
        let mut release = node.command("gpu-release");
        release.env("GPULATCH_CLAIM", own["id"].as_str().unwrap());
        release.run().succeeds().prints_nothing();
        assert_eq!(node.modes(), [Mode::Default, Mode::ExclusiveProcess]);
    }
}

#[test]
fn all_ends_every_claim_of_the_callers() {
    let node = Node::new(3);
    claim(&node, "-n 2");
    let (holder, _) = hold(&node, "");
    run(&node, "gpu-release --all").succeeds().prints_nothing();
    assert_nothing_is_held(&node);

    // The command runs on, and its end must not release the GPU's next owner.
    claim(&node, "-n 3");
    holder.finish().succeeds().prints_nothing();
    assert_eq!(node.modes(), [Mode::ExclusiveProcess; 3]);
}

#[test]
fn with_nothing_to_release_it_succeeds_and_says_so() {
    let node = Node::new(1);
    claim(&node, "");
    run(&node, "gpu-release")
        .succeeds()
        .stderr_has("nothing to release");
    run(&node, "gpu-release 0")
        .succeeds()
        .stderr_has("there is no claim 0");
    assert_eq!(node.states(), ["claimed"]);
}

#[test]
fn a_path_is_no_claim_id() {
    let node = Node::new(1);
    run(&node, "gpu-release ../../config").exits(2);
    let mut release = node.command("gpu-release");
    let output = release.env("GPULATCH_CLAIM", "../../config").run();
    output
        .exits(2)
        .stderr_has("GPULATCH_CLAIM is not a claim id");
}

#[test]
fn a_process_left_on_the_gpu_is_named_and_not_signalled() {
    let node = Node::new(1);
    claim(&node, "");
    let mut worker = Running::idle();
    node.edit(|node| node.gpu[0].processes = vec![Process::new(worker.id())]);
    let output = run(&node, "gpu-release --all").succeeds();
    output.stderr_has(&format!(
        "stays busy: it is still in use by pid {}",
        worker.id()
    ));
    assert_eq!(node.states(), ["busy"]);
    assert!(!worker.has_exited());
}
