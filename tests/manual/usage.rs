//! A claim's line in the usage log, against what the simulator was told.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::*;
use crate::support::{Accounted, Effect, Process};

const MIB: u64 = 1 << 20;

/// As the sensor does for each report.
pub(super) fn sample(node: &Node) {
    let mut sensor = command(node, "gpu-sensor sge")
        .stdin(Stdio::piped())
        .start();
    std::io::Write::write_all(sensor.stdin.as_mut().unwrap(), b"\nquit\n").unwrap();
    sensor.finish().succeeds();
}

#[track_caller]
fn only_line(node: &Node) -> Value {
    serde_json::from_slice(&fs::read(node.data_dir().join("usage.jsonl")).unwrap()).unwrap()
}

#[track_caller]
fn assert_has(line: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(line.get(key), Some(value), "{key} in {line}");
    }
}

fn set_energy(node: &Node, millijoules: &[u64]) {
    node.edit(|node| {
        for (gpu, &counter) in node.gpu.iter_mut().zip(millijoules) {
            gpu.energy_millijoules = Some(counter);
        }
    });
}

fn time(value: &Value) -> SystemTime {
    humantime::parse_rfc3339(value.as_str().unwrap()).unwrap()
}

#[test]
fn energy_is_what_the_claims_own_cards_counted_while_it_lasted() {
    let node = Node::new(3);
    set_energy(&node, &[5_000, 70_000, 900]);
    let began = SystemTime::now() - Duration::from_millis(1);
    let claim = claim(&node, "--gpu 0,1");
    set_energy(&node, &[3_605_500, 1_070_000, 999_999]);
    release(&node, &claim);
    run(&node, "gpu-release --all").succeeds();

    let line = only_line(&node);
    assert_has(
        &line,
        json!({
            "schema": 1, "claim": claim["id"], "user": claim["user"], "job": null, "gpus": claim["gpus"],
            "energy_joules": 4600.5, "gpu_energy_joules": [3600.5, 1000.0],
        }),
    );
    assert!(
        [
            began,
            time(&line["start"]),
            time(&line["end"]),
            SystemTime::now()
        ]
        .is_sorted()
    );
    let report = run(&node, "gpulatch usage --by gpu --format csv")
        .succeeds()
        .stdout;
    let row = report.lines().find(|row| row.starts_with(&node.uuid(0)));
    assert_eq!(row.unwrap().split(',').nth(3), Some("3600.5"));
}

#[test]
fn what_was_not_measured_is_null() {
    let node = Node::named("desktop");
    release(&node, &claim(&node, "-n 2"));
    let line = only_line(&node);
    assert_has(
        &line,
        json!({
            "energy_joules": null, "mean_utilization": null, "peak_memory_bytes": null, "used": null,
            "measured_by": null,
        }),
    );
    assert!(line["gpu_energy_joules"][0].is_f64() && line["gpu_energy_joules"][1].is_null());
}

#[test]
fn a_counter_that_started_again_gives_no_energy() {
    let node = Node::new(1);
    set_energy(&node, &[9_000]);
    let claim = claim(&node, "");
    set_energy(&node, &[10]);
    release(&node, &claim);
    assert_has(&only_line(&node), json!({"energy_joules": null}));
}

#[test]
fn a_mig_instance_is_not_charged_its_whole_cards_energy() {
    let node = Node::named("mig-a100");
    release(&node, &claim(&node, "--model 3g.20gb"));
    assert_has(
        &only_line(&node),
        json!({"gpus": [node.mig_uuid(1, 0)], "energy_joules": null}),
    );
}

#[test]
fn a_release_with_no_driver_is_still_logged() {
    let node = Node::new(1);
    let claim = claim(&node, "");
    node.edit(|node| node.fault = vec![Effect::LibraryMismatch.on("nvmlInit")]);
    run(&node, "gpu-release --all")
        .succeeds()
        .stderr_has("not reset yet");
    assert_has(
        &only_line(&node),
        json!({"claim": claim["id"], "energy_joules": null}),
    );
}

#[test]
fn a_claim_that_nobody_released_is_logged_when_it_is_cleared() {
    let node = Node::new(1);
    set_energy(&node, &[0]);
    let expired = claim(&node, "--for 1ms");
    set_energy(&node, &[2_000]);
    claim(&node, "--wait");
    assert_has(
        &only_line(&node),
        json!({"claim": expired["id"], "energy_joules": 2.0}),
    );
}

#[test]
fn samples_give_the_mean_utilisation_and_the_peak_memory() {
    let node = Node::new(2);
    let claim = claim(&node, "-n 2");
    for (utilization, memory) in [(100, 700), (50, 9000), (30, 100)] {
        node.edit(|node| {
            (node.gpu[0].utilization, node.gpu[0].memory_used_mib) = (utilization, memory)
        });
        sample(&node);
    }
    release(&node, &claim);
    assert_has(
        &only_line(&node),
        json!({
            "mean_utilization": 30.0, "gpu_utilization": [60.0, 0.0], "peak_memory_bytes": 9000 * MIB,
            "used": true, "measured_by": "samples",
        }),
    );
}

#[test]
fn a_gpu_counts_as_used_if_a_sample_finds_a_process_even_at_rest() {
    let worker = Running::idle();
    for (processes, used) in [(vec![], false), (vec![Process::new(worker.id())], true)] {
        let node = Node::new(1);
        let claim = claim(&node, "");
        node.edit(|node| node.gpu[0].processes = processes);
        sample(&node);
        node.edit(|node| node.gpu[0].processes.clear());
        release(&node, &claim);
        assert_has(
            &only_line(&node),
            json!({"mean_utilization": 0.0, "used": used}),
        );
    }
}

#[test]
fn the_drivers_accounting_counts_only_this_claims_processes() {
    let node = Node::new(1);
    let record = |pid, utilization, max_memory_mib| Accounted {
        pid,
        utilization,
        max_memory_mib,
        start_us: UNIX_EPOCH.elapsed().unwrap().as_micros() as u64,
        duration_ms: 200,
    };
    node.edit(|node| {
        (node.gpu[0].accounting, node.gpu[0].accounted) = (true, vec![record(7, 100, 70_000)])
    });
    let claim = claim(&node, "");
    node.edit(|node| node.gpu[0].accounted.push(record(8, 80, 1234)));
    std::thread::sleep(Duration::from_millis(200)); // the time for which that process runs
    release(&node, &claim);

    let line = only_line(&node);
    assert_has(
        &line,
        json!({"peak_memory_bytes": 1234 * MIB, "used": true, "measured_by": "accounting"}),
    );
    let held = time(&line["end"])
        .duration_since(time(&line["start"]))
        .unwrap();
    let expected = 80.0 * 0.2 / held.as_secs_f64();
    let mean = line["mean_utilization"].as_f64().unwrap();
    assert!((mean - expected).abs() < 0.5, "{expected} in {line}");
}

#[test]
fn the_report_spans_a_rotation_and_a_torn_line() {
    let node = Node::new(1);
    let log = node.data_dir().join("usage.jsonl");
    run(&node, "gpu-claim -- true").succeeds();
    fs::rename(&log, log.with_extension("jsonl.1")).unwrap();
    fs::write(&log, r#"{"schema":1,"cla"#).unwrap();
    run(&node, "gpu-claim -- true").succeeds();
    let report = run(&node, "gpulatch usage --since 1h --format json").succeeds();
    assert_eq!(
        report.stderr_has("usage.jsonl:1: skipped").json()["total"]["claims"],
        2
    );
}

#[test]
fn a_time_in_another_zone_is_never_taken_for_utc() {
    let node = Node::new(1);
    let line = |end: &str| {
        let (start, end) = ("2026-01-01T00:00:00Z", format!("2026-01-01T03:00:{end}"));
        json!({"schema": 1, "user": "alice", "gpus": ["GPU-a"], "start": start, "end": end})
    };
    let ends = ["00.000+00:00", "00.5+02:00", "00+02:00", "00.5-02:00"];
    node.write("log", &ends.map(|end| line(end).to_string()).join("\r\n"));
    let report = run(&node, "gpulatch usage --format json log").succeeds();
    let report = report.stderr_has("not in UTC").stderr_has("and 2 more");
    assert_eq!(report.json()["total"]["gpu_hours"], 3.0);
}

#[test]
fn a_log_that_cannot_be_written_fails_no_release_and_is_reported() {
    let node = Node::new(1);
    claim(&node, "");
    fs::create_dir(node.data_dir().join("usage.jsonl")).unwrap();
    for line in ["gpu-release --all", "gpu-claim -- true"] {
        run(&node, line).succeeds().stderr_has("cannot log usage");
    }
    assert_nothing_is_held(&node);
    assert!(
        node.syslog()
            .iter()
            .any(|line| line.contains("cannot log usage"))
    );
}
