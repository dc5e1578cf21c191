//! Claims as these tests make them, and what they leave in the state directory.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Mode, Node, Output, Run, Running, wait_until};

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

pub fn try_claim(node: &Node, options: &str) -> Output {
    let mut command = node.command("gpu-claim");
    command.arg("--json").args(options.split_whitespace()).run()
}

#[track_caller]
pub fn claim(node: &Node, options: &str) -> Granted {
    Granted::from_json(&try_claim(node, options).succeeds().json())
}

pub fn release(node: &Node, id: &str) -> Output {
    node.command("gpu-release").arg(id).run()
}

/// A command that holds a claim, with its pid.
#[track_caller]
pub fn hold(node: &Node, options: &str) -> (Running, u32) {
    let pid_file = tempfile::NamedTempFile::new_in(node.dir()).unwrap();
    let mut command = node.command("gpu-claim");
    command.args(options.split_whitespace());
    // `cat` ends with the test, which has the other end of its input.
    command.args(["--", "sh", "-c", "echo $$ >$0; exec cat"]);
    let mut running = command
        .arg(pid_file.path())
        .stdin(std::process::Stdio::piped())
        .start();
    let pid = || fs::read_to_string(&pid_file).unwrap().trim().parse().ok();
    wait_until("the command runs", || {
        pid().is_some() || running.has_exited()
    });
    match pid() {
        Some(pid) => (running, pid),
        None => panic!("no claim: {:?}", running.finish()),
    }
}

/// Ends the holder and the `gpu-claim` that would have released its claim.
pub fn kill_holder((mut running, pid): (Running, u32)) {
    running.kill().unwrap();
    running.wait().unwrap();
    drop(running);
    wait_until("the holder is gone", || !is_running(pid));
}

pub fn is_running(pid: u32) -> bool {
    gpu_core::Process::with_pid(pid).is_some()
}

pub fn record_of(node: &Node, id: &str) -> PathBuf {
    node.state_dir().join(format!("claims/{id}.json"))
}

pub fn edit_record(node: &Node, id: &str, change: impl FnOnce(&mut Value)) {
    let path = record_of(node, id);
    let mut record = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    change(&mut record);
    fs::write(path, record.to_string()).unwrap();
}

/// A command that may write, and that asks for nothing itself.
#[track_caller]
pub fn reconcile(node: &Node) {
    release(node, "none").succeeds();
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
