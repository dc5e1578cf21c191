//! `gpu-health`, and the commands that take cards out of service.

mod claims;
mod cron;
mod drains;
mod driver;
pub mod formats;
mod hardware;
mod libraries;
mod xids;

use serde_json::Value;

use crate::support::{Node, Output, Run};

pub fn health(node: &Node, options: &str) -> Output {
    let mut command = node.command("gpu-health");
    command.args(options.split_whitespace()).run()
}

pub fn admin(node: &Node, words: &str) -> Output {
    node.command("gpulatch").args(words.split(' ')).run()
}

/// A record of the kernel log that blames the card at that position.
pub fn xid(sequence: u32, card: usize, code: u32) -> String {
    let bus = card + 1;
    format!(
        "4,{sequence},99,-;NVRM: Xid (PCI:0000:{bus:02x}:00): {code}, pid=4242, name=train, oops"
    )
}

#[track_caller]
fn findings(node: &Node, exit: i32) -> Vec<Value> {
    let verdict = health(node, "--format json").exits(exit).json();
    verdict["findings"].as_array().unwrap().clone()
}

#[track_caller]
fn assert_fine(node: &Node) {
    assert_eq!(findings(node, 0), [] as [Value; 0]);
}

/// Asserts that there is this one finding, on that card or on the node, and returns its text.
#[track_caller]
fn only(node: &Node, severity: &str, code: &str, card: Option<usize>) -> String {
    let found = findings(node, if severity == "critical" { 2 } else { 1 });
    let [finding] = &found[..] else {
        panic!("expected only {code}: {found:#?}")
    };
    let uuid = card.map(|card| node.uuid(card));
    assert_eq!(finding["code"], code, "{finding}");
    assert_eq!(finding["severity"], severity, "{finding}");
    assert_eq!(finding["gpu"].as_str(), uuid.as_deref(), "{finding}");
    finding["text"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in {text:?}");
    }
}
