//! Files of format 1, as docs/formats.md describes them, must open for ever: an upgrade keeps live
//! claims. Never change a file in `v1/`; a new format gets a directory of its own.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_core::{Config, Drain, UsageRecord, Xid};
use serde::Serialize;
use serde_json::{Value, json};

use super::claims::*;
use crate::support::{Mode, Node, Run};

const MANUAL_CLAIM: &str = "e062dc4212171b95";
/// Its holders have ended.
const JOB_CLAIM: &str = "7c41f09be3a8d526";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/promises/formats/v1")
}

/// As if the files had been written in this boot.
fn copy_tree(from: &Path, to: &Path) {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let copy = to.join(entry.file_name());
        match fs::read_to_string(entry.path()) {
            Ok(text) => fs::write(copy, text.replace("BOOT_ID", boot_id.trim())).unwrap(),
            Err(_) => copy_tree(&entry.path(), &copy),
        }
    }
}

fn upgraded_node() -> Node {
    let node = Node::from_toml(&fs::read_to_string(fixtures().join("node.toml")).unwrap());
    copy_tree(&fixtures().join("state"), &node.state_dir());
    copy_tree(&fixtures().join("data"), &node.data_dir());
    node.set_mode(0, Mode::ExclusiveProcess);
    node.set_mode(3, Mode::ExclusiveProcess);
    node
}

fn stored(node: &Node, name: &str) -> Value {
    serde_json::from_slice(&fs::read(node.path(name)).unwrap()).unwrap()
}

/// Keys may have been added since.
#[track_caller]
fn assert_keeps(stored: &Value, loaded: &Value) {
    match stored {
        Value::Object(keys) => (keys.iter().filter(|(key, _)| *key != "schema"))
            .for_each(|(key, value)| assert_keeps(value, loaded.get(key).expect(key))),
        Value::Array(items) => {
            assert_eq!(items.len(), loaded.as_array().unwrap().len());
            (0..items.len()).for_each(|at| assert_keeps(&stored[at], &loaded[at]));
        }
        _ => assert_eq!(stored, loaded),
    }
}

#[track_caller]
fn assert_survives<T: Serialize + serde::de::DeserializeOwned>(stored: &Value) {
    let loaded: T = serde_json::from_value(stored.clone()).unwrap();
    assert_keeps(stored, &json!(loaded));
}

#[test]
fn every_value_is_read() {
    let node = upgraded_node();
    let core = gpu_core::Node::read_only(Config::load(Some(&node.config())).unwrap());
    for id in [MANUAL_CLAIM, JOB_CLAIM] {
        let loaded = core.ledger.record(&id.parse().unwrap()).unwrap();
        assert_keeps(&read_record(&node, id), &json!(loaded));
    }
    let inventory = json!({"gpus": core.known_gpus().unwrap()});
    assert_keeps(&stored(&node, "data/inventory.json"), &inventory);
    assert_survives::<Drain>(&stored(
        &node,
        &format!("data/drains/{}.json", node.uuid(1)),
    ));
    assert_survives::<Xid>(&stored(&node, &format!("state/xids/{}.json", node.uuid(2)))["xid"]);
    assert_survives::<UsageRecord>(&stored(&node, "data/usage.jsonl"));
}

#[test]
fn claims_drains_and_verdicts_stay_in_force() {
    let node = upgraded_node();
    let states = ["claimed", "drained", "unhealthy", "claimed", "busy", "free"];
    assert_eq!(node.states(), states);
    let status = node.status();
    assert_eq!(status["problems"], json!([]));
    assert_eq!(
        status["gpus"][1]["reasons"][0]["text"],
        "drained: fan rattles"
    );

    // The job is over, and the Xid of its card was dismissed.
    assert_eq!(claim(&node, "--gpu 3").gpus, [node.uuid(3)]);
    try_claim(&node, "--gpu 0").exits(75).stderr_has("alice");
}

#[test]
fn old_tags_restore_the_mode_and_the_old_log_is_continued() {
    let node = upgraded_node();
    edit_record(&node, MANUAL_CLAIM, |record| {
        record["uid"] = nix::unistd::geteuid().as_raw().into()
    });
    release(&node, MANUAL_CLAIM).succeeds().prints_nothing();
    assert_nothing_is_held(&node, Mode::Default);

    let mut usage = node.command("gpulatch");
    let report = usage.args(["usage", "--format", "json"]).run().succeeds();
    assert_eq!(report.json()["total"]["claims"], 3, "{report:?}");
    let log = fs::read_to_string(node.path("data/usage.jsonl")).unwrap();
    assert!(log.contains(r#""measured_by":"samples""#), "{log}");
}

#[test]
fn health_remembers_cards_links_and_what_it_has_reported() {
    let node = upgraded_node();
    node.edit(|sim| {
        sim.gpu[0].nvlinks[1] = false;
        sim.gpu[4].absent = true;
    });
    let report = node.command("gpu-health").arg("--quiet").run().exits(2);
    let report = report.stdout_has("NVLink 1").stdout_has(&node.uuid(4));
    report.stdout_has("cleared");
}
