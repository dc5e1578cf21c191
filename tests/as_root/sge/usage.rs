//! What a job did with its GPUs agrees with what the simulator was told.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::cell::Cell;
use crate::support::Accounted;

#[test]
fn a_jobs_usage_is_logged_and_summed_up_in_its_output() {
    let cell = Cell::with_cards(2);
    cell.configure("job_summary = true");
    cell.node.edit(|node| {
        for gpu in &mut node.gpu {
            (gpu.energy_millijoules, gpu.accounting) = (Some(5_000_000), true);
        }
    });
    let busy = cell.hold("-l gpu=2", "");
    cell.node.edit(|node| {
        node.gpu[0].energy_millijoules = Some(8_600_000);
        node.gpu[1].energy_millijoules = Some(6_800_000);
        node.gpu[0].accounted = vec![Accounted {
            pid: 4242,
            utilization: 80,
            max_memory_mib: 3072,
            start_us: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap()
                .as_micros() as u64,
            duration_ms: 100,
        }];
    });
    let output = cell
        .finish(busy)
        .stdout_has("held 2 GPUs")
        .stdout_has("1.50 Wh")
        .stdout_has("3.0 GiB");
    assert_eq!(output.stdout.lines().count(), 4, "{output:?}");
    cell.wait(cell.submit("-l gpu=1"))
        .stdout_has("never used a GPU");
    assert_eq!(cell.gpus_for(""), "");

    let log = std::fs::read_to_string(cell.node.data_dir().join("usage.jsonl")).unwrap();
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let of = |line: &Value| {
        json!(["user", "job", "energy_joules", "peak_memory_bytes", "used"].map(|key| &line[key]))
    };
    assert_eq!(
        lines.iter().map(of).collect::<Vec<_>>(),
        [
            json!(["alice", "1.1", 5400.0, 3u64 << 30, true]),
            json!(["alice", "2.1", 0.0, 0, false])
        ]
    );
    assert_eq!(
        lines[0]["gpus"],
        json!([cell.node.uuid(0), cell.node.uuid(1)])
    );
    cell.machine
        .sh("alice", "gpulatch usage --by job")
        .succeeds()
        .stdout_has("2.1");
}
