//! A job gets as many GPUs as Grid Engine booked for it.

use super::cell::{Cell, exclusive};

#[track_caller]
fn assert_counts(cell: &Cell, cases: &[(&str, usize)]) {
    let jobs: Vec<_> = cases
        .iter()
        .map(|(options, _)| cell.submit(options))
        .collect();
    for (job, (options, count)) in jobs.into_iter().zip(cases) {
        let gpus = cell.gpus_of(job);
        assert_eq!(
            gpus.split_terminator(',').count(),
            *count,
            "{options}: {gpus}"
        );
    }
    cell.assert_nothing_is_left();
}

#[test]
fn a_request_per_slot_is_multiplied_and_rounded_up() {
    let cell = Cell::with_cards(16);
    cell.add_complex("gpu g DOUBLE <= YES YES 0 0");
    cell.add_complex("ngpu ngpu INT <= YES YES 0 0");
    cell.add_complex("gpus gpus INT <= YES YES 0 0");
    cell.set_capacity("node1", "ngpu=99,gpus=99");
    assert_counts(
        &cell,
        &[
            ("-pe smp 3 -l gpu=2", 6),
            ("-pe smp 10 -l gpu=0.2", 2),
            ("-l gpu=0.5", 1),
            ("-l g=2", 2),
            ("-l gpu=3 -l gpu=1", 1),
            ("-l ngpu=3", 0),
            ("-l ngpu=3,gpu=1,gpus=2", 1),
            ("-N gpu=3 -v gpu=3 -ac gpu=3", 0),
        ],
    );
}

#[test]
fn a_request_per_job_is_taken_as_the_scheduler_reads_it() {
    let cell = Cell::with_cards(16);
    cell.add_complex("gpu gpu INT <= YES JOB 0 0");
    assert_counts(
        &cell,
        &[
            ("-pe smp 4 -l gpu=1", 1),
            ("-l gpu=0x2", 2),
            ("-l gpu=010", 8),
            ("-l gpu=1.5", 2),
            ("-l gpu", 1),
        ],
    );
}

#[test]
fn a_site_names_its_own_resource_and_default() {
    let cell = Cell::with_cards(4);
    cell.add_complex("cuda cuda INT <= YES JOB 1 0");
    cell.set_capacity("node1", "cuda=4");
    cell.configure("[sge]\nresource = 'cuda'\ndefault_request = 1");
    assert_counts(
        &cell,
        &[("-l cuda=2", 2), ("-l gpu=3", 1), ("", 1), ("-l cuda=0", 0)],
    );
}

#[test]
fn a_request_for_more_than_the_node_has_is_refused_with_the_reason() {
    let cell = Cell::with_cards(4);
    cell.set_capacity("node1", "gpu=8");
    let reason = "cannot ever grant 5 GPUs; this node has 4 x NVIDIA H100";
    let refusal = cell.refusal_of(cell.submit("-l gpu=5"));
    assert!(refusal.contains(reason), "{refusal}");
    let logged = cell.node.syslog();
    assert!(
        logged.len() == 1 && logged[0].contains(reason),
        "{logged:?}"
    );
    assert_eq!(cell.node.setter_calls(), 0);
    cell.assert_nothing_is_left();
}

/// This Grid Engine has no RSMAP, so the job sets the variable in which others name their grant.
#[test]
fn the_ids_of_an_rsmap_are_adopted_and_never_replaced() {
    let cell = Cell::with_cards(4);
    cell.configure("shortage_wait = '0s'\n[sge]\nrsmap = true");
    let held = cell.hold("-l gpu=2 -v SGE_HGR_gpu='gpu1 3'", "");
    assert_eq!(held.gpus, "1,3");
    assert_eq!(exclusive(&cell.node), "1,3");
    let by_uuid = format!("-l gpu=1 -v SGE_HGR_gpu={}", cell.node.uuid(2));
    assert_eq!(cell.gpus_for(&by_uuid), "2");
    assert_eq!(cell.gpus_for("-v SGE_HGR_gpu=0"), "");

    let surplus = cell.refusal_of(cell.submit("-l gpu=1 -v SGE_HGR_gpu='0 2'"));
    assert!(
        surplus.contains("names 2 GPUs for a request of 1"),
        "{surplus}"
    );
    let (taken, none) = (
        cell.submit("-l gpu=1 -v SGE_HGR_gpu=3"),
        cell.submit("-l gpu=1"),
    );
    cell.wait_for_requeue(none, "set sge.rsmap = false");
    cell.qdel(none);
    cell.wait_for_requeue(taken, "claimed (alice, sge job 1.1)");
    cell.finish(held);
    assert_eq!(cell.wait(taken).stdout, "gpus=3\n");
}
