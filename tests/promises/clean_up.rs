//! The epilog ends what its job left on its GPUs, and nobody else's process.

use super::claims::*;
use crate::support::{Effect, Mode, Node, Process, Running};
use crate::torque::{Job, Mom, Recording};

/// A process that a job starts, and that ends with the test at the latest.
fn start_in(job: &mut Job, preamble: &str) -> u32 {
    let wait = format!("exec tail --pid={} -f /dev/null", std::process::id());
    let script = format!("{{ {preamble} sh -c 'echo $$; {wait} >/dev/null' & }} 2>&- | head -1");
    job.ask(&script).parse().unwrap()
}

fn put_on_card_0(node: &Node, pids: &[u32]) {
    node.edit(|sim| sim.gpu[0].processes = pids.iter().copied().map(Process::new).collect());
}

fn signals_sent(node: &Node) -> Vec<String> {
    let signal = |line: &String| Some(line.split_once("sent ")?.1.split_once(',')?.0.into());
    node.syslog().iter().filter_map(signal).collect()
}

#[test]
fn leftovers_get_sigterm_and_then_sigkill() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    let mut running = mom.start(&job);
    let polite = start_in(&mut running, "");
    let stubborn = start_in(&mut running, "trap '' TERM;");
    let not_on_a_gpu = start_in(&mut running, "");
    put_on_card_0(&node, &[polite, stubborn]);
    mom.end(&job, running).prints_nothing();

    assert!(!is_running(polite) && !is_running(stubborn) && is_running(not_on_a_gpu));
    let expected = [
        format!("SIGTERM to pid {polite}"),
        format!("SIGTERM to pid {stubborn}"),
        format!("SIGKILL to pid {stubborn}"),
    ];
    assert_eq!(signals_sent(&node), expected);
    assert_eq!(node.states(), ["free"; 4]);
}

#[test]
fn what_is_not_provably_the_jobs_is_reported_and_never_signalled() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    let (mut running, mut other) = (mom.start(&job), mom.start(&Recording::named("rerun")));
    let (same_number, xorg) = (Running::idle(), Running::idle());
    let spared = [
        start_in(&mut other, ""),
        // It has the job's variables, but anyone can give a process those.
        start_in(&mut running, "setsid"),
        same_number.id(),
    ];
    let own = start_in(&mut running, "");
    put_on_card_0(&node, &[&spared[..], &[own]].concat());
    node.edit(|sim| {
        sim.gpu[0].processes[2].foreign = true;
        sim.gpu[0].processes.push(stranger());
        sim.gpu[0].graphics_processes = vec![Process::new(xorg.id())];
    });

    let mut report = mom.end(&job, running).stderr_has("GPU 0 stays busy");
    for pid in spared {
        assert!(is_running(pid));
        report = report.stderr_has(&format!("pid {pid} "));
    }
    assert!(is_running(xorg.id()));
    assert_eq!(signals_sent(&node), [format!("SIGTERM to pid {own}")]);
    assert_eq!(node.states(), ["busy", "free", "free", "claimed"]);
    try_claim(&node, "--gpu 0").exits(75);
}

#[test]
fn a_card_with_only_a_display_server_on_it_is_free_again() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    let mut running = mom.start(&job);
    let xorg = start_in(&mut running, "");
    node.edit(|sim| sim.gpu[0].graphics_processes = vec![Process::new(xorg)]);
    mom.end(&job, running).prints_nothing();
    assert!(is_running(xorg));
    assert_eq!(node.states(), ["free"; 4]);
}

#[test]
fn with_end_leftovers_off_they_are_only_reported() {
    let node = Node::new(4);
    node.configure("end_leftovers = false");
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    let mut running = mom.start(&job);
    let leftover = start_in(&mut running, "");
    put_on_card_0(&node, &[leftover]);
    mom.end(&job, running).stderr_has("stays busy");
    assert!(is_running(leftover));
}

#[test]
fn a_release_by_hand_signals_nobody() {
    let node = Node::new(1);
    let held = hold(&node, "");
    put_on_card_0(&node, &[held.holder]);
    let released = release(&node, &held.claim.id).succeeds();
    released.stderr_has("stays busy");
    assert!(is_running(held.holder));
    assert_eq!(node.states(), ["busy"]);
}

#[test]
fn an_epilog_does_not_wait_out_nvml_timeout() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    let running = mom.start(&job);
    node.configure("nvml_timeout = \"1h\"");
    node.edit(|sim| sim.fault = vec![Effect::Hang.always()]);
    mom.end(&job, running).stderr_has("hung");
    assert!(node.records().is_empty());

    node.edit(|sim| sim.fault.clear());
    reconcile(&node);
    assert_nothing_is_held(&node, Mode::Default);
}
