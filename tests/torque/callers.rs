//! Hooks and starters whose parent is not a plain pbs_mom.

use super::{Mom, Recording};
use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::Node;

#[track_caller]
fn serves_jobs(node: &Node, mom: &Mom) {
    for name in ["gres", "exclusive_process"] {
        let job = Recording::named(name);
        let mut running = mom.start(&job);
        assert_eq!(running.gpus(), "0,1", "{name}");
        assert_eq!(node.modes(), [ExclusiveProcess; 2]);
        mom.end(&job, running).prints_nothing();
        assert_eq!(node.modes(), [Default; 2]);
    }
    assert_eq!(mom.start(&Recording::named("no_gpus")).gpus(), "");
}

#[test]
fn a_claim_outlives_the_sites_script_that_called_the_prologue() {
    let node = Node::new(2);
    serves_jobs(&node, &Mom::on(&node).with_scripts());
}

#[test]
fn a_mom_under_another_name_starts_its_jobs() {
    let node = Node::new(2);
    serves_jobs(&node, &Mom::on(&node).under_another_name());
}

#[test]
fn hooks_tried_from_one_shell_leave_no_claim() {
    let node = Node::new(1);
    let mom = Mom::on(&node).under_another_name();
    mom.try_hooks(&Recording::named("one_gpu")).succeeds();
    assert_eq!(node.setter_calls(), 2);
    assert!(node.records().is_empty());
}
