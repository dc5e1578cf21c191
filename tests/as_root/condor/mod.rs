//! The hooks under a real HTCondor, through real sudo.

mod cycle;
mod refusals;
mod trust;

use crate::support::{Condor, Machine, Mode, Node, wait_until};
use std::fs;

const HOOKS: &str = include_str!("../../../packaging/condor/gpulatch-hooks.conf");
/// The cards that `condor_gpu_discovery -simulate:2,2` reports.
const CARDS: &str = r#"
    [[gpu]]
    uuid = "GPU-a0223334-4445-5667-899a-abbccddeeff0"
    [[gpu]]
    uuid = "GPU-b1223334-4445-5667-899a-abbccddeeff0"
"#;
const PARTITIONABLE: &str =
    "SLOT_TYPE_1 = 100%\nSLOT_TYPE_1_PARTITIONABLE = true\nNUM_SLOTS_TYPE_1 = 1";
/// One GPU, in the static slot that has card 0 or card 1.
const ON_CARD: [&str; 2] = [
    "request_gpus = 1\nrequirements = SlotID == 1",
    "request_gpus = 1\nrequirements = SlotID == 2",
];

struct Site {
    condor: Condor,
    machine: Machine,
    node: Node,
}

impl Site {
    /// `extra` is HTCondor's configuration. bob may claim by hand.
    fn new(extra: &str) -> Self {
        let node = Node::from_toml(CARDS);
        node.configure("shortage_wait = '1s'");
        let machine = Machine::with(&node);
        let links = "cd /usr/libexec/gpulatch
                     ln -sf /usr/bin/gpu-sensor condor-sensor
                     ln -sf /usr/bin/gpu-sensor condor-inventory
                     ln -sf /usr/bin/gpu-prolog condor-prepare-job
                     ln -sf /usr/bin/gpu-epilog condor-job-exit";
        machine.sh("root", links).succeeds();
        machine.allow_job_claims(&["bob"]);
        Self {
            condor: Condor::start(&machine, &format!("{HOOKS}\n{extra}")),
            machine,
            node,
        }
    }

    /// Starts a job of alice's that runs `script` and then stays until it is ended.
    #[track_caller]
    fn hold(&self, commands: &str, script: &str) -> u32 {
        let script = format!("{script}\ntouch started-$1; exec sleep 600");
        let commands = format!("arguments = $(Cluster)\n{commands}");
        let job = self.condor.submit("alice", &commands, &script);
        let started = self.machine.home("alice").join(format!("started-{job}"));
        wait_until("the job starts", || started.exists());
        job
    }

    /// Submits a job of alice's that says when it has run, and logs its events.
    #[track_caller]
    fn submit_logged(&self, commands: &str) -> u32 {
        let commands = format!("log = events\n{commands}");
        self.condor.submit("alice", &commands, "echo script ran")
    }

    /// Waits until a job from [`Self::submit_logged`] is sent back to the queue with `why`.
    #[track_caller]
    fn wait_for_requeue(&self, job: u32, why: &str) {
        let log = self.machine.home("alice").join("events");
        wait_until(&format!("the job is requeued with {why:?}"), || {
            let events = fs::read_to_string(&log).unwrap_or_default();
            assert!(
                !events.contains("was held") && !events.contains("executing"),
                "{events}"
            );
            (events.lines()).any(|line| line.contains("status 300") && line.contains(why))
        });
        assert_eq!(self.condor.output(job).stdout, "");
    }

    #[track_caller]
    fn claims(&self) -> Vec<serde_json::Value> {
        let status = self.machine.sh("bob", "gpu-status --json").succeeds();
        status.json()["claims"].as_array().unwrap().clone()
    }

    /// The schedd may hear of a job's end before JOB_EXIT has run.
    #[track_caller]
    fn wait_until_nothing_is_left(&self) {
        wait_until("no claim and no mode is left", || {
            self.node.records().is_empty() && self.node.modes() == [Mode::Default; 2]
        });
    }
}
