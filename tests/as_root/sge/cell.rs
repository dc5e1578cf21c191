//! A cell that is set up as docs/grid-engine.md says.

use std::fs;
use std::ops::Deref;

use crate::support::{Machine, Mode, Node, Output, Sge, wait_until};

/// A line of a job script that prints `gpus=0,1`, `gpus=` or `gpus=unset`.
pub const REPORT: &str = r#"echo "gpus=${CUDA_VISIBLE_DEVICES-unset}""#;
pub const ARGUMENTS: &str = "sge $job_id $ja_task_id $job_owner";

pub struct Cell {
    sge: Sge,
    pub machine: Machine,
    pub node: Node,
}

impl Cell {
    pub fn with_cards(cards: usize) -> Self {
        Self::on(Node::new(cards))
    }

    pub fn on(node: Node) -> Self {
        let machine = Machine::with(&node);
        let sge = Sge::start(&machine);
        sge.add_complex("gpu gpu INT <= YES YES 0 0");
        sge.set_capacity("node1", &format!("gpu={}", node.modes().len()));
        sge.set_queue("prolog", &format!("root@/usr/bin/gpu-prolog {ARGUMENTS}"));
        sge.set_queue("epilog", &format!("root@/usr/bin/gpu-epilog {ARGUMENTS}"));
        Self { sge, machine, node }
    }

    pub fn configure(&self, extra: &str) {
        self.machine.install_config(self.node.configure(extra));
    }

    /// Makes `gpulatch start` the queue's starter, which must then exist on every host.
    pub fn use_starter(&self, hosts: &[&Machine]) {
        let link = "ln -sf /usr/bin/gpulatch /usr/libexec/gpulatch/start";
        for host in hosts {
            host.sh("root", link).succeeds();
        }
        self.set_queue("starter_method", "/usr/libexec/gpulatch/start");
    }

    /// Puts a script of the site's own in front of the prolog.
    pub fn before_prolog(&self, script: &str) {
        let script = format!("#!/bin/sh\n{script}\nexec /usr/bin/gpu-prolog \"$@\"\n");
        self.machine.write("/usr/local/sbin/prolog", &script, 0o755);
        self.set_queue(
            "prolog",
            &format!("root@/usr/local/sbin/prolog {ARGUMENTS}"),
        );
    }

    /// Submits one of alice's jobs, which reports its GPUs and ends.
    #[track_caller]
    pub fn submit(&self, options: &str) -> u32 {
        self.qsub("alice", options, REPORT)
    }

    /// The GPUs that such a job had. Nothing else may have been printed.
    #[track_caller]
    pub fn gpus_of(&self, job: u32) -> String {
        let output = self.wait(job).succeeds();
        let gpus = reports(&output);
        assert!(
            output.stdout.lines().count() == 1 && gpus.len() == 1 && output.stderr.is_empty(),
            "job {job}: {output:?}"
        );
        gpus[0].clone()
    }

    #[track_caller]
    pub fn gpus_for(&self, options: &str) -> String {
        self.gpus_of(self.submit(options))
    }

    /// Starts one of alice's jobs, which runs `script` and then waits for [`Self::finish`].
    #[track_caller]
    pub fn hold(&self, options: &str, script: &str) -> Held {
        let job = self.qsub("alice", options, &format!("{script}\n{}", holding()));
        Held {
            job,
            gpus: self.wait_for_reports(job, 1).remove(0),
        }
    }

    #[track_caller]
    pub fn wait_for_reports(&self, job: u32, count: usize) -> Vec<String> {
        wait_until(&format!("job {job} reports its GPUs"), || {
            reports(&self.output(job)).len() >= count
        });
        reports(&self.output(job))
    }

    /// Lets a job that ends in [`holding`] go on. A job that is no array is task "undefined".
    pub fn let_go(&self, job: u32, task: &str) {
        let file = self.machine.home("alice").join(format!("go.{job}.{task}"));
        fs::write(file, "").unwrap();
    }

    #[track_caller]
    pub fn finish(&self, held: Held) -> Output {
        self.let_go(held.job, "undefined");
        self.wait(held.job).succeeds()
    }

    /// Waits until the job is refused for good, deletes it, and returns the one line that says why.
    #[track_caller]
    pub fn refusal_of(&self, job: u32) -> String {
        self.wait_for_state(job, "Eqw");
        let output = self.output(job);
        self.qdel(job);
        assert!(
            output.stdout.is_empty() && output.stderr.lines().count() == 1,
            "{output:?}"
        );
        assert_eq!(self.queue_state("node1"), "");
        output.stderr
    }

    /// Waits until the job has been sent back to wait, without having started, for this reason.
    #[track_caller]
    pub fn wait_for_requeue(&self, job: u32, reason: &str) {
        wait_until(&format!("job {job} is requeued: {reason}"), || {
            self.output(job).stderr.contains(reason) && self.accounting_rows(job) > 0
        });
        assert_eq!(self.output(job).stdout, "");
        assert!(!self.queue_state("node1").contains('E'));
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_all_free(&self.node);
        assert_eq!(self.queue_state("node1"), "");
    }
}

impl Deref for Cell {
    type Target = Sge;

    fn deref(&self) -> &Sge {
        &self.sge
    }
}

pub struct Held {
    pub job: u32,
    pub gpus: String,
}

/// The end of a job script that reports its GPUs and keeps them until it is let go.
pub fn holding() -> String {
    format!("{REPORT}\nuntil [ -e \"$HOME/go.$JOB_ID.$SGE_TASK_ID\" ]; do sleep 0.2; done")
}

pub fn reports(output: &Output) -> Vec<String> {
    let lines = output.stdout.lines();
    lines
        .filter_map(|line| Some(line.trim_end().rsplit_once("gpus=")?.1.to_owned()))
        .collect()
}

/// The cards in exclusive mode, as `CUDA_VISIBLE_DEVICES` would list them.
pub fn exclusive(node: &Node) -> String {
    let modes = node.modes().into_iter().enumerate();
    let cards = modes.filter(|(_, mode)| *mode == Mode::ExclusiveProcess);
    let cards: Vec<_> = cards.map(|(card, _)| card.to_string()).collect();
    cards.join(",")
}

#[track_caller]
pub fn assert_all_free(node: &Node) {
    assert_eq!(exclusive(node), "");
    assert_eq!(node.records(), [] as [&std::path::Path; 0]);
    let tags = fs::read_dir(node.state_dir().join("tags"));
    assert_eq!(tags.map_or(0, Iterator::count), 0);
}
