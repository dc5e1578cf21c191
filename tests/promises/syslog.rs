//! One syslog line for each claim, release and repair.

use std::os::unix::net::UnixDatagram;

use super::claims::*;
use crate::support::{Node, Run};

/// Without the header, such as `<30>Jan 02 03:04:05 gpulatch[42]: `.
fn events(node: &Node) -> Vec<String> {
    let event = |line: &String| line.split_once("]: ").unwrap().1.to_owned();
    node.syslog().iter().map(event).collect()
}

#[test]
fn a_claim_a_release_and_a_repair_are_one_line_each() {
    let node = Node::new(2);
    let released = claim(&node, "-n 2");
    try_claim(&node, "").exits(75);
    for _twice in 0..2 {
        release(&node, &released.id).succeeds();
    }
    let stale = kill_holder(hold(&node, ""));
    node.status();
    for _twice in 0..2 {
        reconcile(&node);
    }

    let user = gpu_core::user_name(nix::unistd::geteuid().as_raw());
    let [released, stale] = [released, stale].map(|Granted { id, gpus }| {
        let gpus = gpus.join(",");
        format!("id={id} user={user} scheduler=manual job=- gpus={gpus}")
    });
    let expected = [
        format!("claim {released}"),
        format!("release {released}"),
        format!("claim {stale}"),
        format!("repair: removed stale claim {stale}: its holder is gone"),
    ];
    assert_eq!(events(&node), expected);
    let lines = node.syslog();
    assert!(lines[0].starts_with("<30>") && lines[3].starts_with("<28>"));
}

#[test]
fn what_a_user_wrote_stays_on_one_line_of_bounded_length() {
    let node = Node::new(1);
    let reason = format!("a\n<0>forged\r\x1b[2J{}", "é".repeat(2000));
    let mut drain = node.command("gpulatch");
    drain
        .args(["drain", "0", "--reason", &reason])
        .run()
        .succeeds();
    let [line] = &node.syslog()[..] else {
        panic!("{:?}", node.syslog())
    };
    assert!(line.contains(r"a\n<0>forged\r\u{1b}[2Jéé"), "{line}");
    assert!(line.len() <= 1024 && line.ends_with('é'), "{line}");
}

#[test]
fn a_syslog_that_is_absent_or_has_stopped_reading_holds_nothing_up() {
    let node = Node::new(1);
    let path = node.path("deaf");
    node.configure(&format!("syslog_socket = {path:?}"));
    let cycle = || {
        claim_command(&node, "-- true")
            .run()
            .succeeds()
            .prints_nothing()
    };
    cycle();

    let _never_read = UnixDatagram::bind(&path).unwrap();
    // A sender's own buffer can fill before the queue does, so each line gets a new one.
    let send = || {
        let sender = UnixDatagram::unbound()?;
        sender.set_nonblocking(true)?;
        sender.send_to(b"filler", &path)
    };
    while send().is_ok() {}
    cycle();
    assert!(node.records().is_empty());
}
