//! gpu-claim, gpu-release, gpu-status and the usage log, for whoever owns the state directory.

mod command;
mod eval;
mod exit_codes;
mod in_job;
pub mod keyboard;
mod placement;
mod release;
mod status;
pub mod terminal;
mod usage;
mod waiting;

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Mode, Node, Output, Run, Running};

/// `line` is a command and its arguments, split at blanks.
fn command(node: &Node, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = node.command(words.next().unwrap());
    command.args(words);
    command
}

#[track_caller]
fn run(node: &Node, line: &str) -> Output {
    command(node, line).run()
}

/// A claim that lasts until it is released, as JSON.
#[track_caller]
fn claim(node: &Node, options: &str) -> Value {
    let output = run(node, &format!("gpu-claim --json {options}"));
    output.succeeds().json()
}

#[track_caller]
fn release(node: &Node, claim: &Value) {
    let line = format!("gpu-release {}", claim["id"].as_str().unwrap());
    run(node, &line).succeeds().prints_nothing();
}

/// Makes a claim, and rewrites its record as that of a job which began three hours ago.
fn job_on(node: &Node, gpu: usize, user: &str, scheduler: &str, job: &str) -> String {
    let mut record = claim(node, &format!("--gpu {gpu}"));
    let path = format!("state/claims/{}.json", record["id"].as_str().unwrap());
    record = serde_json::from_slice(&std::fs::read(node.path(&path)).unwrap()).unwrap();
    let start = std::time::SystemTime::now() - std::time::Duration::from_secs(3 * 3600);
    record["start"] = humantime::format_rfc3339(start).to_string().into();
    (record["user"], record["scheduler"], record["job"]) =
        (user.into(), scheduler.into(), job.into());
    record["expires"] = Value::Null;
    node.write(&path, &record.to_string());
    record["id"].as_str().unwrap().into()
}

fn with_script(node: &Node, options: &str, script: &str) -> Command {
    let mut command = command(node, &format!("gpu-claim {options} -- sh -c"));
    command.arg(script);
    command
}

/// Starts a command that prints its pid once it has the GPUs, and holds them until `finish`.
fn start_holder(node: &Node, options: &str) -> Running {
    let mut command = with_script(node, options, "echo $$; exec cat");
    command.stdin(Stdio::piped()).start()
}

/// The same, once it has them.
#[track_caller]
fn hold(node: &Node, options: &str) -> (Running, u32) {
    let mut holder = start_holder(node, options);
    let pid = next_line(&mut holder.stdout).parse().unwrap();
    (holder, pid)
}

/// Reads no further than the line, so that the rest is still there for `finish`.
#[track_caller]
fn next_line(pipe: &mut Option<impl Read>) -> String {
    let reader = BufReader::with_capacity(1, pipe.as_mut().unwrap());
    reader.lines().next().expect("no more output").unwrap()
}

#[track_caller]
pub fn assert_nothing_is_held(node: &Node) {
    assert_eq!(node.records(), [] as [std::path::PathBuf; 0]);
    let modes = node.modes();
    assert!(modes.iter().all(|&mode| mode == Mode::Default), "{modes:?}");
}
