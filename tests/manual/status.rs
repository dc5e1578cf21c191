//! `gpu-status`.

use serde_json::json;

use super::terminal::{CTRL_C, Terminal};
use super::*;
use crate::support::{Effect, Process, wait_until};

#[track_caller]
fn table(node: &Node) -> String {
    let table = run(node, "gpu-status").succeeds().stdout;
    let fits = |line: &str| unicode_width::UnicodeWidthStr::width(line) <= 80;
    assert!(table.lines().all(fits), "{table}");
    table
}

/// Free, claimed, busy, console, drained, unhealthy and lost.
fn one_of_each() -> Node {
    let node = Node::new(7);
    job_on(&node, 1, "alice", "sge", "42.1");
    run(&node, "gpulatch drain 4 --reason fan").succeeds();
    node.set_mode(2, Mode::ExclusiveProcess);
    node.edit(|node| {
        (node.gpu[1].utilization, node.gpu[1].memory_used_mib) = (97, 41_000);
        (node.gpu[3].display_active, node.gpu[3].display_attached) = (true, true);
        node.gpu[5].recovery_action = 1;
        node.gpu[6].fault = vec![Effect::Lost.always()];
    });
    node
}

#[test]
fn the_table_shows_each_state_and_why() {
    let expected = "\
GPU  NAME            STATE      OWNER  JOB   AGE  UTIL           MEMORY
0    H100 80GB HBM3  free                         ........   0%  ........  0/80G
1    H100 80GB HBM3  claimed    alice  42.1   3h  ########  97%  ####.... 40/80G
2    H100 80GB HBM3  busy                         ........   0%  ........  0/80G
3    H100 80GB HBM3  console                      ........   0%  ........  0/80G
4    H100 80GB HBM3  drained                      ........   0%  ........  0/80G
5    H100 80GB HBM3  unhealthy                    ........   0%  ........  0/80G
6    H100 80GB HBM3  lost                         unknown        unknown

GPU 2: set to exclusive_process with no claim; gpu-health --repair resets it
GPU 3: drives a display in use
GPU 4: drained: fan
GPU 5: the driver asks for a GPU reset
GPU 6: ";
    let table = table(&one_of_each());
    assert!(table.starts_with(expected), "{table}");
}

#[test]
fn json_has_the_promised_keys() {
    let node = one_of_each();
    let status = node.status();
    assert_eq!(status["schema"], 1);
    let states = [
        "free",
        "claimed",
        "busy",
        "console",
        "drained",
        "unhealthy",
        "lost",
    ];
    assert_eq!(node.states(), states);

    let keys = |object: &Value, keys: &str| {
        Value::from_iter(keys.split(' ').map(|key| object.get(key).unwrap().clone()))
    };
    let (gpus, claim) = (&status["gpus"], &status["claims"][0]);
    assert_eq!(
        keys(claim, "user scheduler job gpus"),
        json!(["alice", "sge", "42.1", [node.uuid(1)]])
    );
    assert_eq!(
        keys(&gpus[1], "index uuid name reasons mode claims"),
        json!([
            1,
            node.uuid(1),
            "NVIDIA H100 80GB HBM3",
            [],
            "exclusive_process",
            [claim["id"]]
        ])
    );
    assert_eq!(
        gpus[4]["reasons"],
        json!([{"code": "drained", "text": "drained: fan"}])
    );
    assert_eq!(
        keys(&gpus[6], "uuid mode utilization"),
        json!([node.uuid(6), null, null])
    );
}

#[test]
fn long_and_hostile_names_stay_text_within_80_columns() {
    let node = Node::named("mig-a100");
    job_on(
        &node,
        0,
        "alice.lastname@ad.example.org",
        "sge",
        "12345678.75000",
    );
    job_on(
        &node,
        2,
        "山田\x1b[2J\nroot",
        "torque",
        "77[3].head.cluster.example.org",
    );
    let table = table(&node);
    assert!(!table.contains('\x1b'), "{table}");
    assert!(
        table.contains("(alice.lastname@ad.example.org, sge job 12345678.75000)"),
        "{table}"
    );
    assert!(table.contains("  77[3]  "), "{table}");
}

#[test]
fn what_a_card_cannot_report_is_unknown_and_not_zero() {
    let node = Node::named("desktop");
    let table = table(&node);
    assert!(table.lines().nth(2).unwrap().contains("unknown"), "{table}");
    let geforce = &node.status()["gpus"][1];
    assert_eq!(
        (&geforce["utilization"], &geforce["processes"]),
        (&Value::Null, &Value::Null)
    );
}

#[test]
fn a_process_with_no_claim_is_named_with_its_user() {
    let (node, stranger) = (Node::new(1), Running::idle());
    node.edit(|node| node.gpu[0].processes = vec![Process::new(stranger.id())]);
    let user = gpu_core::user_name(nix::unistd::getuid().as_raw());
    let note = format!(
        "GPU 0: in use by pid {} ({user}) with no claim",
        stranger.id()
    );
    run(&node, "gpu-status").stdout_has(&note);
}

#[test]
fn waiters_are_listed_in_their_order() {
    let node = Node::new(2);
    claim(&node, "-n 2");
    let _line = ["--wait -n 2", "--wait --gpu 1"].map(|options| {
        let mut waiter = start_holder(&node, options);
        next_line(&mut waiter.stderr);
        waiter
    });
    let table = table(&node);
    let places = Vec::from_iter(table.lines().filter(|line| line.starts_with("Place")));
    assert!(
        places[0].starts_with("Place 1") && places[0].ends_with("for 2 GPUs"),
        "{table}"
    );
    assert!(
        places[1].starts_with("Place 2") && places[1].ends_with("for GPU 1"),
        "{table}"
    );
}

#[test]
fn a_card_that_is_held_but_idle_is_pointed_out_until_it_works() {
    let node = Node::new(1);
    node.configure("idle_warning = '1ms'");
    claim(&node, "");
    assert!(table(&node).contains(". idle"));
    super::usage::sample(&node);
    assert!(table(&node).contains("GPU 0: held but idle for "));
    assert_eq!(node.status()["gpus"][0]["reasons"][0]["code"], "idle");
    node.edit(|node| node.gpu[0].utilization = 50);
    assert!(!table(&node).contains("idle"));
}

#[test]
fn it_changes_nothing_even_where_there_is_something_to_repair() {
    let node = Node::new(1);
    table(&node);
    assert!(!node.state_dir().exists() && !node.data_dir().exists());

    claim(&node, "--for 1ms");
    let files = || {
        let mut find = Command::new("find");
        let find = find
            .args([node.state_dir(), node.data_dir()])
            .args(["-printf", "%p %C@\n"]);
        (find.run().stdout, node.setter_calls(), node.syslog())
    };
    let before = files();
    wait_until("it is stale", || {
        node.status()["gpus"][0]["reasons"][0]["code"] == "stale"
    });
    assert_eq!(files(), before);
}

#[test]
fn with_no_driver_it_exits_69_and_still_lists_the_claims() {
    let node = Node::new(1);
    job_on(&node, 0, "alice", "sge", "42.1");
    node.edit(|node| node.fault = vec![Effect::LibraryMismatch.on("nvmlInit")]);
    run(&node, "gpu-status")
        .exits(69)
        .stdout_has("(alice, sge job 42.1): GPU 0");
    let status = run(&node, "gpu-status --json").exits(69).json();
    assert_eq!(status["claims"][0]["job"], "42.1");
}

#[test]
fn colour_is_for_terminals_only() {
    let node = Node::new(1);
    let mut terminal = Terminal::at(&node);
    assert!(
        terminal
            .run("gpu-status $C")
            .contains("\x1b[32mfree\x1b[0m")
    );
    assert_eq!(terminal.run("gpu-status $C | cat"), table(&node));
    assert_eq!(terminal.run("NO_COLOR=1 gpu-status $C"), table(&node));
    assert!(!table(&node).contains('\x1b'));
}

#[test]
fn watch_redraws_in_place_until_ctrl_c() {
    let node = Node::new(1);
    let mut terminal = Terminal::at(&node);
    terminal.enter("gpu-status $C --watch").expect("free");
    claim(&node, "");
    assert!(terminal.expect("claimed").contains("\x1b[H"));
    terminal.press(CTRL_C).prompt();
    wait_until("its worker is gone", || node.nvml_clients().is_empty());
}

#[test]
fn watch_outlasts_a_driver_fault_and_ends_with_its_reader() {
    let node = Node::new(1);
    node.edit(|node| node.fault = vec![Effect::DriverNotLoaded.on("nvmlInit")]);
    let mut watch = command(&node, "gpu-status --watch --json").start();
    let mut next = || serde_json::from_str::<Value>(&next_line(&mut watch.stdout)).unwrap();
    assert_eq!(next()["gpus"], json!([]));
    node.edit(|node| node.fault.clear());
    wait_until("it shows the GPU", || next()["gpus"][0]["state"] == "free");
    drop(watch.stdout.take());
    watch.finish().succeeds();
}
