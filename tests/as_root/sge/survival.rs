//! Whatever a job's owner submits and whatever the driver does, the queue stays out of state E, no
//! finished job runs again, and no job starts without its GPUs.

use std::fs;
use std::process::Command;

use super::cell::{Cell, exclusive};
use crate::support::{Effect, Run, binary, wait_until};

/// Leaves a line for each run, however its output is redirected or limited.
const COUNTED: &str = r#"echo "$CUDA_VISIBLE_DEVICES" >>"$HOME/ran.$JOB_ID""#;

fn runs(cell: &Cell, job: u32) -> String {
    fs::read_to_string(cell.machine.home("alice").join(format!("ran.{job}"))).unwrap_or_default()
}

#[test]
fn odd_submissions_run_once_with_their_gpu() {
    let cell = Cell::with_cards(16);
    cell.configure("job_summary = true");
    let long = "x".repeat(20_000);
    let options = [
        "-o /dev/full -e /dev/full".into(),
        "-S /bin/dash -v PATH=".into(),
        "-v CUDA_VISIBLE_DEVICES=7,CUDA_DEVICE_ORDER=FASTEST_FIRST".into(),
        format!("-v LONG={long}"),
        // The shepherd reads the tail of a long line as a variable of its own.
        format!("-v LONG={}SGE_JOB_SPOOL_DIR=/tmp", &long[..9994]),
        r"-v RAW=$'\xff\xfe',RUST_BACKTRACE=full,TZ=/dev/zero".into(),
        "-v LD_LIBRARY_PATH=/tmp,LD_PRELOAD=,MALLOC_ARENA_MAX=1".into(),
        "-N --help".into(),
        "-l h_cpu=2,h_stack=1M".into(),
        "-notify -l h_fsize=100K,h_vmem=1G".into(),
    ];
    let submit = |options: &String| cell.qsub("alice", &format!("-l gpu=1 {options}"), COUNTED);
    let jobs = options.each_ref().map(submit);
    for (job, options) in jobs.into_iter().zip(options) {
        let output = cell.wait(job).succeeds();
        let ran = runs(&cell, job);
        assert!(
            ran.trim_end().parse::<u8>().is_ok(),
            "{options:.60}: {ran:?}"
        );
        assert_eq!(
            (&*output.stderr, cell.accounting_rows(job)),
            ("", 1),
            "{options:.60}"
        );
    }
    let qrsh = cell
        .machine
        .sh("alice", "qrsh -now n echo hi; qrsh -now n -l gpu=1 echo hi");
    assert_eq!(qrsh.succeeds().stdout, "hi\nhi\n");
    cell.assert_nothing_is_left();
}

/// In MiB. Grid Engine sets no limit below 10, which a release build starts in but a debug build
/// does not.
fn least_memory_to_start() -> u64 {
    let starts = |mib: &u64| {
        let mut prolog = Command::new("prlimit");
        prolog
            .arg(format!("--as={}", mib << 20))
            .arg(binary("gpu-prolog"));
        prolog.arg("--version").run().code == 0
    };
    let least = (10..64).find(starts).unwrap();
    assert!(least == 10 || cfg!(debug_assertions));
    least + u64::from(least > 10)
}

/// Root may raise its limits again, except in a container. There the job is refused.
#[test]
fn tiny_limits_cost_the_job_at_most() {
    let cell = Cell::with_cards(16);
    cell.configure("job_summary = true");
    cell.machine
        .sh("alice", "head -c 100000 /dev/zero >full")
        .succeeds();
    let long = format!("-l h_fsize=1 -v LONG={}", "x".repeat(20_000));
    let least = least_memory_to_start();
    let tight = [least, least + 2].map(|mib| format!("-l h_vmem={mib}M"));
    let limits = [
        "-l h_fsize=1 -o full -e full",
        &long,
        &tight[0],
        &tight[1],
        "-l h_data=1",
    ];
    let jobs = limits.map(|limit| {
        ["-l gpu=1", ""].map(|gpu| cell.qsub("alice", &format!("{gpu} {limit}"), COUNTED))
    });
    for (limit, pair) in limits.into_iter().zip(jobs) {
        for (job, gpus) in pair.into_iter().zip([1, 0]) {
            wait_until(&format!("job {job} has been tried"), || {
                cell.accounting_rows(job) > 0
            });
            wait_until(
                &format!("job {job} ({limit:.40}) ends or is refused"),
                || {
                    assert_eq!(cell.queue_state("node1"), "", "{:?}", cell.output(job));
                    assert_eq!(
                        cell.accounting_rows(job),
                        1,
                        "{limit:.40}: {:?}",
                        cell.output(job)
                    );
                    matches!(cell.job_state(job).as_deref(), None | Some("Eqw"))
                },
            );
            let ran = runs(&cell, job);
            if cell.job_state(job).is_some() {
                assert_eq!(ran, "");
                cell.output(job).stderr_has("limit");
            } else {
                assert_eq!(
                    (ran.lines().count(), ran.split_whitespace().count()),
                    (1, gpus),
                    "{limit:.40}"
                );
            }
        }
    }
    cell.assert_nothing_is_left();
}

#[test]
fn a_forged_line_in_the_spool_costs_that_job_alone() {
    let cell = Cell::with_cards(4);
    let job = cell.submit(r"-l gpu=1 -b y echo $'x\nhost_slots=4'");
    let refusal = cell.refusal_of(job);
    assert!(refusal.contains("without that line break"), "{refusal}");
    assert_eq!(cell.node.calls("nvmlInit"), 0);
}

#[test]
fn a_job_that_is_deleted_during_its_prolog_leaves_nothing() {
    let cell = Cell::with_cards(2);
    cell.configure("nvml_timeout = '5m'");
    cell.node
        .edit(|node| node.fault = vec![Effect::Hang.on("nvmlDeviceSetComputeMode")]);
    let job = cell.qsub("alice", "-l gpu=2", COUNTED);
    wait_until("the prolog is switching a mode", || cell.node.hangs() > 0);
    cell.qdel(job);
    let trace = format!("sge/spool/execd/node1/active_jobs/{job}.1/signal");
    let log = cell.machine.dir().join("sge/spool/execd/node1/messages");
    wait_until("execd has passed the deletion on", || {
        cell.machine.dir().join(&trace).exists()
            || fs::read_to_string(&log).unwrap().contains("SIGNAL jid")
    });
    cell.node.edit(|node| node.fault.clear());
    cell.wait(job);
    assert_eq!(runs(&cell, job), "");
    cell.assert_nothing_is_left();
}

#[test]
fn a_broken_configuration_holds_back_gpu_jobs_only_if_none_ever_loaded() {
    let cell = Cell::with_cards(2);
    let typo = || {
        cell.machine
            .write("/etc/gpulatch/config.toml", "set_mod = true\n", 0o644)
    };
    typo();
    cell.add_complex("mem_free mem_free MEMORY <= YES YES 0 0");
    cell.set_capacity("node1", "mem_free=8G");
    let (waiting, plain) = (cell.submit("-l gpu=1"), cell.submit("-l mem_free=1M"));
    assert_eq!(cell.wait(plain).succeeds().stdout, "gpus=\n");
    assert_eq!(cell.accounting_rows(plain), 1);
    cell.wait_for_requeue(waiting, "set_mod");
    cell.machine.install_config(&cell.node);
    assert_eq!(cell.wait(waiting).stdout, "gpus=0\n");

    let before = cell.hold("-l gpu=1", "");
    typo();
    assert_eq!(cell.gpus_for("-l gpu=1"), "1");
    cell.finish(before);
    assert!(
        cell.node
            .syslog()
            .iter()
            .any(|line| line.contains("set_mod"))
    );
    cell.assert_nothing_is_left();
}

/// The driver fails under a running job, whose epilog must let it go, and then fails a prolog.
fn survives(reason: &str, fail: impl Fn(&Cell), repair: impl Fn(&Cell)) {
    let cell = Cell::with_cards(2);
    let running = cell.hold("-l gpu=1", COUNTED);
    let finished = running.job;
    cell.configure("nvml_timeout = '3s'");
    fail(&cell);
    cell.finish(running).stderr_has("not reset yet");
    assert!(cell.node.records().is_empty());

    let (waiting, plain) = (cell.submit("-l gpu=2"), cell.submit(""));
    assert_eq!(cell.gpus_of(plain), "");
    cell.wait_for_requeue(waiting, reason);
    assert_eq!(exclusive(&cell.node), "0");
    cell.configure("nvml_timeout = '1m'");
    repair(&cell);
    assert_eq!(cell.wait(waiting).stdout, "gpus=0,1\n");
    assert_eq!(
        (&*runs(&cell, finished), cell.accounting_rows(finished)),
        ("0\n", 1)
    );
    cell.assert_nothing_is_left();
}

fn survives_fault(reason: &str, effect: Effect) {
    survives(
        reason,
        |cell| {
            _ = cell
                .node
                .edit(|node| node.fault = vec![effect.on("nvmlInit")])
        },
        |cell| _ = cell.node.edit(|node| node.fault.clear()),
    );
}

#[test]
fn a_missing_driver_requeues_gpu_jobs() {
    survives(
        "libnvidia-ml",
        |cell| fs::rename(cell.node.library(), cell.node.path("away")).unwrap(),
        |cell| fs::rename(cell.node.path("away"), cell.node.library()).unwrap(),
    );
}

#[test]
fn a_hanging_driver_requeues_gpu_jobs() {
    survives_fault("driver", Effect::Hang);
}

#[test]
fn a_crashing_driver_requeues_gpu_jobs() {
    survives_fault("crashed", Effect::Crash);
}

#[test]
fn a_driver_upgrade_under_running_jobs_requeues_gpu_jobs() {
    survives_fault("match", Effect::LibraryMismatch);
}
