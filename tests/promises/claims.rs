//! Claims as these tests make them, and what they leave in the state directory.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Mode, Node, Output, Process, Run, Running, wait_until};

pub const PROCESS_LIST: &str = "nvmlDeviceGetComputeRunningProcesses";

#[derive(Clone)]
pub struct Granted {
    pub id: String,
    /// UUIDs.
    pub gpus: Vec<String>,
}

impl Granted {
    /// From the JSON of `gpu-claim`, or from a claim in that of `gpu-status`.
    pub fn from_json(claim: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        Self {
            id: text(&claim["id"]),
            gpus: claim["gpus"].as_array().unwrap().iter().map(text).collect(),
        }
    }
}

pub fn claim_command(node: &Node, options: &str) -> Command {
    let mut command = node.command("gpu-claim");
    command.args(options.split_whitespace());
    command
}

pub fn try_claim(node: &Node, options: &str) -> Output {
    claim_command(node, options).arg("--json").run()
}

pub fn granted_or(output: Output) -> Result<Granted, Output> {
    match output.code {
        0 => Ok(Granted::from_json(&output.json())),
        _ => Err(output),
    }
}

#[track_caller]
pub fn claim(node: &Node, options: &str) -> Granted {
    granted_or(try_claim(node, options)).unwrap()
}

pub fn release(node: &Node, id: &str) -> Output {
    node.command("gpu-release").arg(id).run()
}

/// `gpu-claim -- cat`, which ends with its input.
pub struct Held {
    pub claim: Granted,
    pub running: Running,
    pub holder: u32,
}

pub fn try_hold(node: &Node, options: &str) -> Result<Held, Output> {
    let script = "echo $$ $GPULATCH_CLAIM $NVIDIA_VISIBLE_DEVICES; exec cat";
    let mut command = claim_command(node, options);
    command.args(["--", "sh", "-c", script]);
    let mut running = command.stdin(Stdio::piped()).start();
    let mut line = String::new();
    let mut stdout = BufReader::new(running.stdout.as_mut().unwrap());
    stdout.read_line(&mut line).unwrap();
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [holder, id, gpus] => Ok(Held {
            claim: Granted {
                id: id.into(),
                gpus: gpus.split(',').map(String::from).collect(),
            },
            running,
            holder: holder.parse().unwrap(),
        }),
        _ => Err(running.finish()),
    }
}

#[track_caller]
pub fn hold(node: &Node, options: &str) -> Held {
    try_hold(node, options).unwrap()
}

/// Ends the holder and, before it, the `gpu-claim` that would have released its claim.
pub fn kill_holder(mut held: Held) -> Granted {
    held.running.kill().unwrap();
    held.running.wait().unwrap();
    wait_until("the holder is gone", || !is_running(held.holder));
    held.claim
}

pub fn is_running(pid: u32) -> bool {
    gpu_core::Process::with_pid(pid).is_some()
}

/// A process that was started with the claim's variables.
pub fn process_of(id: &str) -> Running {
    let mut sleep = Command::new("sleep");
    let running = Running::spawn(sleep.arg("3600").env("GPULATCH_CLAIM", id));
    // Its environment appears a moment after exec has begun.
    let process = gpu_core::Process::with_pid(running.id()).unwrap();
    wait_until("it has its environment", || {
        process.variable("GPULATCH_CLAIM").as_deref() == Some(id)
    });
    running
}

/// A process on a card, with a pid higher than any that Linux gives out.
pub fn stranger() -> Process {
    Process {
        foreign: true,
        ..Process::new(5_000_000)
    }
}

pub fn record_of(node: &Node, id: &str) -> PathBuf {
    node.state_dir().join(format!("claims/{id}.json"))
}

pub fn record_ids(node: &Node) -> Vec<String> {
    let id = |path: &PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(".json")?.into());
    node.records().iter().filter_map(id).collect()
}

pub fn read_record(node: &Node, id: &str) -> Value {
    serde_json::from_slice(&fs::read(record_of(node, id)).unwrap()).unwrap()
}

pub fn edit_record(node: &Node, id: &str, change: impl FnOnce(&mut Value)) {
    let mut record = read_record(node, id);
    change(&mut record);
    fs::write(record_of(node, id), record.to_string()).unwrap();
}

pub fn expire(node: &Node, id: &str) {
    edit_record(node, id, |record| {
        record["expires"] = record["start"].clone()
    });
}

pub fn date_from_earlier_boot(node: &Node, id: &str) {
    edit_record(node, id, |record| record["boot_id"] = "earlier".into());
}

/// A command that may write, and that asks for nothing itself.
#[track_caller]
pub fn reconcile(node: &Node) {
    release(node, "none").succeeds();
}

#[track_caller]
pub fn assert_disjoint<'c>(claims: impl IntoIterator<Item = &'c Granted>) {
    let mut seen = BTreeSet::new();
    for gpu in claims.into_iter().flat_map(|claim| &claim.gpus) {
        assert!(seen.insert(gpu), "{gpu} was granted twice");
    }
}

/// No record, no tag, no draft of either, and every card in `idle` mode.
#[track_caller]
pub fn assert_nothing_is_held(node: &Node, idle: Mode) {
    let tags = fs::read_dir(node.state_dir().join("tags"));
    let tags: Vec<_> = tags.into_iter().flatten().collect();
    let (records, modes) = (node.records(), node.modes());
    assert!(
        records.is_empty() && tags.is_empty() && modes.iter().all(|mode| *mode == idle),
        "left behind: {records:?} {tags:?} {modes:?}"
    );
}
