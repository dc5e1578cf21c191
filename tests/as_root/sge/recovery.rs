//! GPUs that are taken behind the scheduler's back, and jobs that end badly.

use nix::sys::signal::Signal::SIGTERM;

use super::cell::{Cell, REPORT, exclusive, holding};
use crate::support::{Process, wait_until};

#[test]
fn a_killed_shepherds_gpus_are_granted_again_once_its_processes_are_gone() {
    let cell = Cell::with_cards(2);
    cell.configure("shortage_wait = '0s'");
    // With no variable left, only the job's extra group ties this process to the claim.
    let script = format!("echo $PPID $$ >pids; {REPORT}; exec env -i sleep 3600");
    let job = cell.qsub("alice", "-l gpu=2", &script);
    cell.wait_for_reports(job, 1);
    let kill = |which| format!("read shepherd job <~alice/pids; kill -9 ${which}");
    cell.machine.sh("root", &kill("shepherd")).succeeds();

    let next = cell.submit("-l gpu=2");
    cell.wait_for_requeue(next, &format!("claimed (alice, sge job {job}.1)"));
    assert_eq!(exclusive(&cell.node), "0,1");
    cell.machine.sh("root", &kill("job")).succeeds();
    assert_eq!(cell.wait(next).stdout, "gpus=0,1\n");
    cell.assert_nothing_is_left();
    let repaired = |line: &String| line.contains("repair") && line.contains("holder is gone");
    assert!(cell.node.syslog().iter().any(repaired));
}

#[test]
fn a_job_waits_for_a_gpu_that_is_held_by_hand_and_holds_nothing_meanwhile() {
    let cell = Cell::with_cards(2);
    cell.configure("shortage_wait = '10m'");
    cell.machine.allow_manual_claims(&["bob"]);
    let by_hand = cell.machine.spawn("bob", "exec gpu-claim -- sleep 3600");
    wait_until("bob has a GPU", || exclusive(&cell.node) == "0");
    assert_eq!(cell.gpus_for("-l gpu=1"), "1");

    let (loads, switches) = (cell.node.calls("nvmlInit"), cell.node.setter_calls());
    let job = cell.qsub("alice", "-l gpu=2", &holding());
    wait_until("the prolog tries again", || {
        cell.node.calls("nvmlInit") > loads + 1
    });
    assert_eq!(cell.node.setter_calls(), switches);
    assert_eq!(cell.output(job).stdout, "");

    by_hand.signal(SIGTERM);
    assert_eq!(cell.wait_for_reports(job, 1), ["0,1"]);
    let refused = cell.machine.sh("bob", "gpu-claim -- true");
    refused.exits(75).stderr_has(&format!("sge job {job}.1"));
    cell.let_go(job, "undefined");
    assert_eq!(cell.gpus_of(job), "0,1");
    assert_eq!(cell.accounting_rows(job), 1);
    cell.assert_nothing_is_left();
}

#[test]
fn a_shortage_that_lasts_requeues_the_job_and_it_runs_later() {
    let cell = Cell::with_cards(2);
    cell.configure("shortage_wait = '1s'");
    cell.machine.sh("root", "gpu-claim --gpu 1").succeeds();
    let job = cell.submit("-r n -l gpu=2");
    cell.wait_for_requeue(job, "cannot grant 2 GPUs now, with 1 free");
    assert_eq!(exclusive(&cell.node), "1");
    cell.machine.sh("root", "gpu-release --all").succeeds();
    assert_eq!(cell.wait(job).succeeds().stdout, "gpus=0,1\n");
    cell.assert_nothing_is_left();
}

#[test]
fn a_job_that_is_deleted_or_outlives_execd_gives_its_gpus_back() {
    let cell = Cell::with_cards(2);
    let (deleted, lasting) = (cell.hold("-l gpu=1", ""), cell.hold("-l gpu=1", ""));
    cell.qdel(deleted.job);
    cell.wait(deleted.job).exits(137);
    cell.restart_execd("node1");
    assert_eq!(exclusive(&cell.node), lasting.gpus);
    cell.let_go(lasting.job, "undefined");
    wait_until("the epilog has run", || exclusive(&cell.node).is_empty());
    assert!(cell.node.records().is_empty());
}

#[test]
fn a_rescheduled_job_claims_afresh_under_the_same_id() {
    let cell = Cell::with_cards(2);
    let held = cell.hold("-r y -l gpu=2", "echo $GPULATCH_CLAIM");
    cell.machine
        .sh("root", &format!("qmod -rj {}", held.job))
        .succeeds();
    assert_eq!(cell.wait_for_reports(held.job, 2), ["0,1", "0,1"]);
    let output = cell.finish(held).stdout;
    let lines: Vec<_> = output.lines().collect();
    assert_ne!(lines[0], lines[2]);
    cell.assert_nothing_is_left();
}

#[test]
fn the_epilog_ends_what_its_job_left_on_a_gpu_and_nothing_else() {
    let cell = Cell::with_cards(2);
    cell.set_global("execd_params", "ENABLE_ADDGRP_KILL=false");
    cell.restart_execd("node1");
    let leave = "setsid sleep 3600 >/dev/null 2>&1 & echo $! >pid.$JOB_ID";
    let jobs = [cell.hold("-l gpu=1", leave), cell.hold("-l gpu=1", leave)];
    let pids = jobs.each_ref().map(|held| {
        let file = cell.machine.home("alice").join(format!("pid.{}", held.job));
        std::fs::read_to_string(file)
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    });
    cell.node.edit(|node| {
        for (gpu, pid) in node.gpu.iter_mut().zip(pids) {
            gpu.processes = vec![Process::new(pid)];
        }
    });

    let [first, _] = jobs;
    cell.finish(first);
    let is_running = |pid| {
        cell.machine
            .sh("root", &format!("ps -o s= {pid} | grep S"))
            .code
            == 0
    };
    assert_eq!(pids.map(is_running), [false, true]);
    assert!(
        cell.node
            .syslog()
            .iter()
            .any(|line| line.contains("sent SIGTERM"))
    );
    assert_eq!(exclusive(&cell.node), "1");
}
