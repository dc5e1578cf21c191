//! Ordinary users, who reach the root helper through the real sudo and the shipped rules.

mod console;
mod cycle;
mod in_job;
mod limits;
mod own_directory;
mod refusals;
mod shells;

use crate::support::{Machine, Node, Output};

/// alice and bob may claim by hand.
struct Site {
    machine: Machine,
    node: Node,
}

impl Site {
    fn new(node: Node, config: &str) -> Self {
        let machine = Machine::with(node.configure(config));
        machine.allow_manual_claims(&["alice", "bob"]);
        Self { machine, node }
    }

    fn with_gpus(count: usize) -> Self {
        Self::new(Node::new(count), "")
    }

    #[track_caller]
    fn sh(&self, user: &str, script: &str) -> Output {
        self.machine.sh(user, script)
    }

    /// Makes a claim that lasts, and returns its id.
    #[track_caller]
    fn claim(&self, user: &str, options: &str) -> String {
        let claim = self.sh(user, &format!("gpu-claim --json {options}"));
        claim.succeeds().json()["id"].as_str().unwrap().into()
    }

    /// `gpu-status --json`, for a user with no privilege at all.
    #[track_caller]
    fn status(&self) -> serde_json::Value {
        self.sh("condor", "gpu-status --json").succeeds().json()
    }
}
