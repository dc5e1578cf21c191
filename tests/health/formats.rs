//! The four formats, and the exit codes that go with them.

use std::os::unix::process::CommandExt;

use super::{admin, health, xid};
use crate::promises::claims::{claim, edit_record};
use crate::support::{Effect, Node, Run};

/// Every kind of series, with labels that need escaping.
pub fn eventful_node() -> Node {
    let node = Node::named("mig-a100");
    let granted = claim(&node, "--gpu 0");
    edit_record(&node, &granted.id, |record| {
        record["scheduler"] = "sge".into();
        (record["user"], record["job"]) = ("alice".into(), "7\"\\\n1".into());
    });
    node.configure("expected_gpus = 5");
    node.edit(|node| {
        (node.gpu[0].utilization, node.gpu[2].persistence) = (45, false);
        node.gpu[3].fault = vec![Effect::Lost.always()];
    });
    node
}

#[test]
fn the_first_line_of_text_is_a_monitoring_plugins() {
    let node = Node::new(3);
    assert_eq!(
        health(&node, "").stdout,
        "GPU OK - 3 of 3 GPUs in service\n"
    );

    node.edit(|node| node.gpu[0].persistence = false);
    node.kernel_says(&xid(7, 2, 79).replace("train", "a|b=1\x1b[2J"));
    let text = health(&node, "").exits(2).stdout;
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(
        lines[0],
        "GPU CRITICAL - 2 of 3 GPUs in service; 1 critical (xid); 1 warning (persistence_off)"
    );
    assert!(lines[1].starts_with("critical xid: GPU 2"), "{text}");
    assert!(lines[2].starts_with("warning persistence_off"), "{text}");
    assert!(!text.contains(['|', '\x1b']), "{text}");
}

#[test]
fn bad_usage_and_a_bad_configuration_are_unknown() {
    let node = Node::new(1);
    health(&node, "--format xml").exits(3).stderr_has("xml");
    health(&node, "--help").succeeds().stdout_has("--repair");

    node.configure("set_mod = false");
    let text = health(&node, "--quiet").exits(3);
    text.stdout_has("GPU UNKNOWN - ").stdout_has("set_mod");
    let json = health(&node, "--format json").exits(3).json();
    assert!(json["schema"] == 1 && json["status"] == "unknown", "{json}");
    health(&node, "--format prometheus").stdout_has("gpulatch_health_status 3\n");
}

#[test]
fn torque_hears_error_only_when_no_card_is_usable() {
    let says_error = |node: &Node| {
        let mut link = node.command("gpu-health");
        let line = link.arg0("/usr/libexec/gpulatch/torque-node-check").run();
        assert_eq!(line.stdout.lines().count(), 1, "{line:?}");
        line.stdout.starts_with("ERROR")
    };
    let node = Node::new(2);
    claim(&node, "--gpu 0");
    node.edit(|node| node.gpu[1].recovery_action = 2);
    assert!(!says_error(&node));

    admin(&node, "drain 0").succeeds();
    assert!(says_error(&node));
    admin(&node, "resume 0").succeeds();
    node.edit(|node| node.fault = vec![Effect::LibraryMismatch.always()]);
    assert!(says_error(&node));
    health(&node, "--format torque").stdout_has("mismatch");

    assert!(!says_error(&Node::new(0)));
}

#[test]
fn prometheus_text_has_job_and_user_labels_and_no_made_up_zero() {
    let node = eventful_node();
    let (busy, lost) = (node.uuid(0), node.uuid(3));
    let job = r#"scheduler="sge",job="7\"\\\\n1",user="alice""#;
    let metrics = health(&node, "--format prometheus")
        .exits(2)
        .stdout_has("gpulatch_health_status 2\n")
        .stdout_has(&format!("_ratio{{gpu=\"0\",uuid=\"{busy}\",{job}}} 0.45\n"))
        .stdout_has(&format!("_in_service{{gpu=\"3\",uuid=\"{lost}\"}} 0\n"))
        .stdout_has(&format!("code=\"gpu_lost\",uuid=\"{lost}\"}} 1\n"));
    assert!(!metrics.stdout.contains("_ratio{gpu=\"3\""), "{metrics:?}");
}
