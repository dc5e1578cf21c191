//! From submission to release, for every kind of job that has a prolog.

use super::cell::{Cell, REPORT, exclusive, holding, reports};
use crate::support::wait_until;

#[test]
fn a_job_has_its_gpus_in_exclusive_mode_and_gives_them_back() {
    let cell = Cell::with_cards(4);
    let show = "echo $CUDA_DEVICE_ORDER $NVIDIA_VISIBLE_DEVICES $GPULATCH_CLAIM";
    let held = cell.hold("-l gpu=2", show);
    assert_eq!(held.gpus, "0,1");
    assert_eq!(exclusive(&cell.node), "0,1");
    assert_eq!(cell.node.states(), ["claimed", "claimed", "free", "free"]);
    let claim = cell.node.status()["claims"][0].clone();
    assert_eq!(claim["user"], "alice");
    assert_eq!(claim["scheduler"], "sge");
    assert_eq!(claim["job"], format!("{}.1", held.job));

    let output = cell.finish(held);
    let (id, uuids) = (
        claim["id"].as_str().unwrap(),
        format!("{},{}", cell.node.uuid(0), cell.node.uuid(1)),
    );
    assert_eq!(
        output.stdout,
        format!("PCI_BUS_ID {uuids} {id}\ngpus=0,1\n")
    );
    assert_eq!(output.stderr, "");
    cell.assert_nothing_is_left();
    let named = format!("id={id} user=alice scheduler=sge job=1.1 gpus={uuids}");
    let logged = cell.node.syslog();
    let events: Vec<_> = logged
        .iter()
        .filter_map(|line| line.split_once("]: "))
        .collect();
    let events: Vec<_> = events.iter().map(|(_, event)| *event).collect();
    assert_eq!(
        events,
        [format!("claim {named}"), format!("release {named}")]
    );
}

#[test]
fn a_burst_of_forty_mixed_jobs_never_shares_a_card() {
    let cell = Cell::with_cards(4);
    // mkdir fails if another job has the card.
    let script = format!(
        "set -e; cards=$(echo $CUDA_VISIBLE_DEVICES | tr , ' ')
         for card in $cards; do
             mkdir {locks}/$card
             [ $(readlink {modes}/$card) = exclusive_process ]
         done
         sleep 0.3
         for card in $cards; do rmdir {locks}/$card; done
         {REPORT}",
        locks = cell.machine.dir().join("locks").display(),
        modes = cell.node.path("modes").display(),
    );
    let locks = format!("mkdir -m 777 {}/locks", cell.machine.dir().display());
    cell.machine.sh("root", &locks).succeeds();
    let kinds = [
        ("-l gpu=1", 1),
        ("", 0),
        ("-l gpu=1", 1),
        ("-l gpu=2", 2),
        ("-l gpu=1", 1),
        ("-pe smp 3 -l gpu=1", 3),
        ("-l gpu=0", 0),
        ("-l gpu=1", 1),
    ];
    let users = ["alice", "bob", "alice"].into_iter().cycle();
    let jobs: Vec<_> = (kinds.into_iter().cycle().zip(users).take(40))
        .map(|((options, count), user)| (cell.qsub(user, &format!("-h {options}"), &script), count))
        .collect();
    cell.machine.sh("root", "qrls -u '*'").succeeds();
    for (job, count) in jobs {
        assert_eq!(cell.gpus_of(job).split_terminator(',').count(), count);
        assert_eq!(cell.accounting_rows(job), 1, "job {job} was requeued");
    }
    cell.assert_nothing_is_left();
}

#[test]
fn a_job_that_asks_for_no_gpu_sees_none_and_loads_no_driver() {
    let cell = Cell::with_cards(4);
    assert_eq!(cell.gpus_for(""), "");
    assert_eq!(cell.node.calls("nvmlInit"), 0);
    assert!(!cell.node.state_dir().exists());

    let owner = cell.hold("-l gpu=1", "");
    let id = cell.node.status()["claims"][0]["id"].clone();
    let loads = cell.node.calls("nvmlInit");
    let inherited = format!("-v CUDA_VISIBLE_DEVICES=0,GPULATCH_CLAIM={id}");
    assert_eq!(cell.gpus_for(&inherited), "");
    assert_eq!(cell.node.calls("nvmlInit"), loads);
    assert_eq!(exclusive(&cell.node), owner.gpus);
    assert_eq!(cell.gpus_for(&format!("-l gpu=1 {inherited}")), "1");

    cell.configure("unrequested = 'leave'");
    let left = cell.qsub(
        "alice",
        &inherited,
        &format!("{REPORT}; echo \"[$GPULATCH_CLAIM]\""),
    );
    let untouched = cell.submit("");
    assert_eq!(cell.wait(left).stdout, "gpus=0\n[]\n");
    assert_eq!(cell.gpus_of(untouched), "unset");
    assert_eq!(exclusive(&cell.node), "0");
}

#[test]
fn each_task_of_an_array_has_a_claim_of_its_own() {
    let cell = Cell::with_cards(4);
    let job = cell.qsub("alice", "-t 1-2 -l gpu=1", &holding());
    let gpus = cell.wait_for_reports(job, 2);
    assert_ne!(gpus[0], gpus[1]);
    cell.let_go(job, "1");
    wait_until("the first task ends", || cell.accounting_rows(job) == 1);
    assert_eq!(exclusive(&cell.node), gpus[1]);
    assert_eq!(cell.node.status()["claims"][0]["job"], format!("{job}.2"));
    cell.let_go(job, "2");
    cell.wait(job).succeeds();
    cell.assert_nothing_is_left();
}

#[test]
fn a_binary_and_a_qrsh_command_get_their_gpus() {
    let cell = Cell::with_cards(4);
    for submit in [
        "qsub -sync y -o out -b y",
        "qrsh -now n",
        "qrsh -now n -noshell",
    ] {
        let line = format!(": >out; {submit} -l gpu=3 printenv CUDA_VISIBLE_DEVICES; cat out");
        let output = cell.machine.sh("alice", &line).succeeds();
        assert_eq!(output.stdout.lines().last(), Some("0,1,2"), "{submit}");
    }
    cell.assert_nothing_is_left();
}

#[test]
fn a_job_that_opts_out_of_exclusive_mode_still_holds_its_gpu() {
    let cell = Cell::with_cards(2);
    let ranks = cell.hold("-l gpu=1 -v GPULATCH_MULTI_PROCESS=1", "");
    let other = cell.hold("-l gpu=1 -v GPULATCH_MULTI_PROCESS=0", "");
    assert_eq!((&*ranks.gpus, &*other.gpus), ("0", "1"));
    assert_eq!(exclusive(&cell.node), "1");
    assert_eq!(cell.node.states(), ["claimed", "claimed"]);
    cell.finish(ranks);
    cell.finish(other);
    cell.assert_nothing_is_left();
}

#[test]
fn the_master_is_asked_only_if_execds_job_file_is_not_understood() {
    let cell = Cell::with_cards(4);
    let count_calls = r#"
        mkdir /run/bin; ln -s "$(readlink -f "$SGE_ROOT/bin/$SGE_ARCH")"/* /run/bin; rm /run/bin/qstat
        printf '#!/bin/sh\necho "$*" >>/run/asked; exec /usr/local/bin/qstat "$@"\n' >/run/bin/qstat
        chmod +x /run/bin/qstat; : >/run/asked
        ln -sfn /run/bin "$SGE_ROOT/bin/$SGE_ARCH""#;
    cell.machine.sh("root", count_calls).succeeds();
    assert_eq!(cell.gpus_for("-l gpu=2"), "0,1");
    assert_eq!(cell.gpus_for(""), "");
    assert_eq!(cell.machine.read("/run/asked"), "");

    cell.before_prolog(r#"printf x >>"/proc/$PPID/cwd/../../jobs/00/0000/000$2.1""#);
    let job = cell.submit("-pe smp 3 -l gpu=1");
    assert_eq!(cell.gpus_of(job), "0,1,2");
    assert_eq!(cell.machine.read("/run/asked"), format!("-j {job} -xml\n"));
}

#[test]
fn gpu_claim_in_a_job_shares_out_the_jobs_own_gpus() {
    let cell = Cell::with_cards(4);
    cell.machine.allow_manual_claims(&["alice"]);
    let _first = cell.hold("-l gpu=1", "");
    let within = format!("gpu-claim -- sh -c '{REPORT}'; gpu-claim -n 2 -- true");
    let job = cell.qsub("alice", "-l gpu=1", &within);
    assert_eq!(reports(&cell.wait(job).exits(77)), ["1"]);
    let without = cell.qsub("alice", "", "gpu-claim -- true");
    cell.wait(without).exits(77).stderr_has("batch job");
}
