//! Nodes shaped like real ones give a job the right cards.

use super::cell::{Cell, exclusive};
use crate::support::Node;

fn cell_on(node: &str) -> Cell {
    let cell = Cell::on(Node::named(node));
    cell.add_complex("gpu_mem gpu_mem MEMORY <= YES NO 0 0");
    cell.add_complex("gpu_model gpu_model RESTRING == YES NO NONE 0");
    cell
}

#[test]
fn a_pair_is_linked_and_single_gpus_leave_the_other_pair_whole() {
    let cell = cell_on("two-nvlink-pairs");
    let held = ["-l gpu=1", "-l gpu=1", "-l gpu=2"].map(|options| cell.hold(options, "").gpus);
    assert_eq!(held, ["0", "2", "1,3"]);
}

#[test]
fn a_set_stays_on_one_switch_or_one_socket() {
    let cell = cell_on("eight-cards-two-sockets");
    let held = ["-l gpu=1", "-l gpu=4", "-l gpu=2"].map(|options| cell.hold(options, "").gpus);
    assert_eq!(held, ["0", "4,5,6,7", "2,3"]);
}

#[test]
fn memory_and_model_pick_among_mixed_cards() {
    let cell = cell_on("mixed-models");
    // A job stays pending until the sensor has reported what the host has.
    cell.set_global("load_sensor", "/usr/bin/gpu-sensor");
    for (request, gpus) in [
        ("gpu=1", "1"),
        ("gpu=1,gpu_mem=40G", "0"),
        ("gpu=2,gpu_mem=41G", "2,3"),
        ("gpu=1,gpu_mem=80G", "2"),
        ("gpu=1,gpu_model=*L40S*", "3"),
        ("gpu=2,gpu_model=*T4*|*H100*", "1,2"),
    ] {
        assert_eq!(cell.gpus_for(&format!("-l '{request}'")), gpus, "{request}");
    }
    let refusal = cell.refusal_of(cell.submit("-l gpu=2,gpu_mem=60G"));
    assert!(refusal.contains("1 x Tesla T4 (15.0 GiB)"), "{refusal}");
    cell.assert_nothing_is_left();
}

#[test]
fn mig_instances_are_granted_by_uuid_and_their_parent_never() {
    let cell = cell_on("mig-a100");
    cell.set_capacity("node1", "gpu=5");
    let node = &cell.node;
    assert_eq!(cell.gpus_for("-l gpu=1"), node.mig_uuid(1, 2));
    assert_eq!(node.setter_calls(), 0);
    let all = cell.hold("-l gpu=5", "").gpus;
    let expected = [
        node.uuid(0),
        node.mig_uuid(1, 0),
        node.mig_uuid(1, 2),
        node.uuid(2),
        node.uuid(3),
    ];
    assert_eq!(all, expected.join(","));
    assert_eq!(exclusive(node), "0,2,3");
}

#[test]
fn a_desktop_lends_its_display_card_only_if_it_is_told_to() {
    let cell = cell_on("desktop");
    cell.configure("shortage_wait = '0s'");
    assert_eq!(cell.hold("-l gpu=1", "").gpus, "1");
    let second = cell.submit("-l gpu=1");
    cell.wait_for_requeue(second, "display");
    cell.configure("console = 'last'");
    assert_eq!(cell.wait(second).stdout, "gpus=0\n");
}

#[test]
fn a_cpu_share_gives_way_to_what_the_user_set() {
    let cell = Cell::with_cards(1);
    cell.configure("cpu_share = true");
    let online = cell.machine.read("/sys/devices/system/cpu/online");
    let count = cell.machine.sh("root", "getconf _NPROCESSORS_ONLN").stdout;
    let (cpus, count) = (online.trim(), count.trim());
    let inherited = "-v GPULATCH_CLAIM=earlier,GPULATCH_CPUS=100-199,OMP_NUM_THREADS=100";
    for (options, expected) in [
        ("", format!("{cpus} {count}")),
        ("-v OMP_NUM_THREADS=77", format!("{cpus} 77")),
        (inherited, format!("{cpus} {count}")),
        ("-binding env linear:1", " ".into()),
    ] {
        let show = r#"echo "$GPULATCH_CPUS $OMP_NUM_THREADS""#;
        let job = cell.qsub("alice", &format!("-l gpu=1 {options}"), show);
        assert_eq!(cell.wait(job).stdout, expected + "\n", "{options}");
    }
}
