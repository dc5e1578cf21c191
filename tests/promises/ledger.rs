//! Stale and damaged records, and claims that fail halfway.

use std::fs::{self, File};

use super::claims::*;
use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::{Node, Process, Run, Running};

#[test]
fn a_claim_that_finds_too_few_gpus_changes_nothing() {
    let node = Node::new(2);
    claim(&node, "");
    let setter_calls = node.setter_calls();
    try_claim(&node, "-n 2").exits(75).stderr_has("with 1 free");
    assert_eq!(
        (node.records().len(), node.setter_calls()),
        (1, setter_calls)
    );
}

#[test]
fn a_claim_that_cannot_be_delivered_is_undone() {
    let node = Node::new(2);
    let full = File::create("/dev/full").unwrap();
    let output = claim_command(&node, "-n 2").stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(78));
    assert_nothing_is_held(&node, Default);
}

#[test]
fn a_record_from_an_earlier_boot_or_of_a_reused_pid_is_stale() {
    let reuse_pid = |node: &Node, id: &str| {
        edit_record(node, id, |record| {
            record["holders"][0]["started"] = 1.into()
        });
        // The test's own holder would still count as a process of the job, by its variables.
        edit_record(node, id, |record| record["uid"] = 54321.into());
    };
    type Outdate = fn(&Node, &str);
    let ways: [(Outdate, _); 2] = [
        (date_from_earlier_boot, "earlier boot"),
        (reuse_pid, "its holder is gone"),
    ];
    for (outdate, why) in ways {
        let node = Node::new(1);
        let held = hold(&node, "");
        outdate(&node, &held.claim.id);
        reconcile(&node);
        assert_nothing_is_held(&node, Default);
        assert!(node.syslog()[1].contains(why), "{:?}", node.syslog());
    }
}

#[test]
fn a_claim_outlives_its_holder_while_a_process_of_the_job_is_left() {
    let node = Node::new(1);
    let id = kill_holder(hold(&node, "")).id;
    let off_the_gpu = process_of(&id);
    try_claim(&node, "").exits(75);

    // As in a container: nothing but the card ties it to the job.
    let on_the_gpu = Running::idle();
    node.edit(|sim| sim.gpu[0].processes = vec![Process::new(on_the_gpu.id())]);
    drop(off_the_gpu);
    try_claim(&node, "").exits(75);
    assert_eq!(
        (record_ids(&node), node.modes()),
        (vec![id], vec![ExclusiveProcess])
    );
    drop(on_the_gpu);
    claim(&node, "");
}

#[test]
fn a_damaged_record_keeps_its_gpu_until_it_is_released() {
    type Damage = fn(String) -> String;
    let damages: [(Damage, _); 5] = [
        (|_| String::new(), "is damaged"),
        (|text| text[..text.len() / 2].into(), "is damaged"),
        (|text| text.replace("\"gpus\"", "\"gpuz\""), "is damaged"),
        (
            |text| text.replace("\"id\":\"", "\"id\":\"0"),
            "another claim",
        ),
        (
            |text| text.replace("\"schema\":1", "\"schema\":2"),
            "newer gpulatch",
        ),
    ];
    for (damage, cause) in damages {
        let node = Node::new(2);
        let id = kill_holder(hold(&node, "--multi-process")).id;
        let record = record_of(&node, &id);
        fs::write(&record, damage(fs::read_to_string(&record).unwrap())).unwrap();

        assert_eq!(claim(&node, "").gpus, [node.uuid(1)]);
        let refusal = try_claim(&node, "").exits(75).stderr_has(cause);
        let refusal = refusal.stderr_has(record.to_str().unwrap());
        refusal.stderr_has(&format!("gpu-release {id}"));
        node.command("gpu-status").run().stdout_has(&id);

        release(&node, &id).succeeds();
        assert_eq!(claim(&node, "").gpus, [node.uuid(0)]);
    }
}

#[test]
fn a_damaged_or_missing_tag_never_frees_a_claimed_gpu() {
    let node = Node::new(1);
    // In the default mode, nothing on the card shows that it is taken.
    claim(&node, "--multi-process");
    let tag = node.state_dir().join(format!("tags/{}.json", node.uuid(0)));
    fs::write(&tag, "\0\0\0").unwrap();
    let refusal = try_claim(&node, "").exits(75).stderr_has("is damaged");
    refusal.stderr_has(tag.to_str().unwrap());
    fs::remove_file(tag).unwrap();
    try_claim(&node, "").exits(75).stderr_has("claimed");
}

#[test]
fn a_state_directory_that_cannot_be_made_is_named() {
    let node = Node::new(1);
    node.write("state", "a file");
    let refusal = try_claim(&node, "").exits(78);
    refusal.stderr_has(node.state_dir().to_str().unwrap());
    assert_eq!(node.setter_calls(), 0);
}
