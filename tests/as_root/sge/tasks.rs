//! Parallel jobs on two execution hosts, one of which runs only slave tasks.

use std::fs;

use super::cell::{Cell, REPORT, assert_all_free, exclusive, holding, reports};
use crate::support::{Machine, Node, wait_until};

/// Four slots, two on each host, with the job's script on node1.
const SPREAD: &str = "-pe mpi 4 -masterq all.q@node1";

struct Cluster {
    cell: Cell,
    slave: Machine,
    cards: Node,
}

impl Cluster {
    fn start() -> Self {
        let (cell, cards) = (Cell::with_cards(4), Node::new(4));
        let slave = cell.add_host();
        slave.install(cards.configure("shortage_wait = '0s'"));
        slave.allow_job_claims(&[]);
        cell.set_capacity("node2", "gpu=4");
        cell.use_starter(&[&cell.machine, &slave]);
        let task = format!("{REPORT} >\"task.$1\"\nuntil [ -e \"go.$1\" ]; do sleep 0.2; done\n");
        fs::write(cell.machine.home("alice").join("task"), task).unwrap();
        Self { cell, slave, cards }
    }

    /// The GPUs that a task which was started as `sh task NAME` has.
    #[track_caller]
    fn gpus_of_task(&self, name: &str) -> String {
        let file = self.slave.home("alice").join(format!("task.{name}"));
        let read = || fs::read_to_string(&file).unwrap_or_default();
        wait_until(&format!("task {name} starts"), || read().ends_with('\n'));
        read().trim().replace("gpus=", "")
    }

    fn let_go(&self, name: &str) {
        fs::write(self.slave.home("alice").join(format!("go.{name}")), "").unwrap();
    }

    /// As cron does.
    fn reconcile(&self) {
        self.slave
            .sh("root", "gpu-health --repair || [ $? = 1 ]")
            .succeeds();
    }
}

#[test]
fn the_tasks_on_each_host_share_one_claim_that_lasts_as_long_as_any_of_them() {
    let cluster = Cluster::start();
    let Cluster { cell, slave, cards } = &cluster;
    slave
        .sh("root", "gpu-claim --gpu 0; gpu-claim --gpu 1")
        .succeeds();
    let script = "qrsh -inherit node1 sh task near &
                  (qrsh -inherit -V node2 sh task first; touch first.ended) &
                  qrsh -inherit node2 sh task second & wait";
    let job = cell.qsub("alice", &format!("{SPREAD} -l gpu=1"), script);
    let seen = ["near", "first", "second"].map(|task| cluster.gpus_of_task(task));
    assert_eq!(seen, ["0,1", "2,3", "2,3"]);
    slave.sh("root", "gpu-release --all").succeeds();
    assert_eq!((cell.node.records().len(), cards.records().len()), (1, 1));
    assert_eq!(cards.status()["claims"][0]["job"], format!("{job}.1"));

    cluster.let_go("first");
    wait_until("it ends", || {
        slave.home("alice").join("first.ended").exists()
    });
    cluster.reconcile();
    assert_eq!(exclusive(cards), "2,3");

    cluster.let_go("second");
    cluster.let_go("near");
    cell.wait(job).succeeds().prints_nothing();
    cell.assert_nothing_is_left();
    cluster.reconcile();
    assert_all_free(cards);
}

#[test]
fn a_task_gets_no_gpu_that_was_not_booked_on_its_host() {
    let Cluster { cell, slave, cards } = Cluster::start();
    // Without the rule, any call of the helper would fail the task.
    slave.allow_manual_claims(&[]);
    // Some sites hide other users' processes, and so the shepherd, from a job.
    for host in [&cell.machine, &slave] {
        host.sh("root", "mount -o remount,hidepid=2 /proc")
            .succeeds();
    }
    cell.add_complex("gpu gpu INT <= YES JOB 0 0");
    let script = format!("for host in node1 node2; do qrsh -inherit -V $host '{REPORT}'; done");
    let per_job = cell.qsub("alice", &format!("{SPREAD} -l gpu=1"), &script);
    let plain = cell.qsub("alice", SPREAD, &script);
    assert_eq!(reports(&cell.wait(per_job).succeeds()), ["0", ""]);
    assert_eq!(reports(&cell.wait(plain).succeeds()), ["", ""]);
    assert_eq!(cards.calls("nvmlInit"), 0);
}

#[test]
fn a_task_that_cannot_have_its_gpus_fails_with_one_line() {
    let Cluster { cell, slave, cards } = Cluster::start();
    let run = || {
        let script = format!("qrsh -inherit node2 '{REPORT}'");
        let options = format!("{SPREAD} -l gpu=1 -v GPULATCH_MULTI_PROCESS=1");
        let output = cell.wait(cell.qsub("alice", &options, &script));
        assert_eq!(
            output.stdout.lines().count() + output.stderr.lines().count(),
            1,
            "{output:?}"
        );
        output
    };
    slave.sh("root", "gpu-claim -n 3").succeeds();
    run()
        .exits(75)
        .stderr_has("cannot grant 2 GPUs now, with 1 free");
    slave.sh("root", "gpu-release --all").succeeds();
    assert_all_free(&cards);

    run().succeeds().stdout_has("gpus=0,1");
    assert_eq!((cards.records().len(), &*exclusive(&cards)), (1, ""));
    slave.allow_manual_claims(&[]);
    run().exits(77).stderr_has("enable the rule for jobs");
    assert_eq!(cell.queue_state("node2"), "");
}

#[test]
fn the_helper_claims_only_for_a_real_slave_task() {
    let cell = Cell::with_cards(4);
    cell.machine.allow_job_claims(&[]);
    let ask = r#"echo '{"claim_for_job":{"multi_process":false}}' | sudo /usr/libexec/gpulatch/helper job"#;
    fs::write(cell.machine.home("alice").join("ask"), ask).unwrap();
    let pretend = "cp /bin/dash sge_shepherd; ./sge_shepherd ask";
    cell.machine
        .sh("alice", pretend)
        .exits(77)
        .stderr_has("in no Grid Engine job");
    for script in ["sh ask", "qrsh -inherit node1 sh ask"] {
        let job = cell.qsub("alice", "-pe smp 2 -l gpu=1", script);
        cell.wait(job)
            .exits(77)
            .stderr_has("only the prolog claims");
    }
    cell.assert_nothing_is_left();
}

#[test]
fn a_task_on_the_master_host_does_not_start_once_its_jobs_claim_is_gone() {
    let cell = Cell::with_cards(2);
    cell.use_starter(&[&cell.machine]);
    let script = format!("{}\nqrsh -inherit node1 echo started", holding());
    let job = cell.qsub("alice", "-pe smp 2 -l gpu=1", &script);
    cell.wait_for_reports(job, 1);
    let release = format!("gpu-release {}", cell.node.status()["claims"][0]["id"]);
    cell.machine.sh("root", &release).succeeds();
    cell.let_go(job, "undefined");
    let output = cell.wait(job).stderr_has("its claim was released");
    assert_eq!(output.stdout, "gpus=0,1\n");
}
