//! What the load sensor reports.

use super::Sensor;
use crate::health::xid;
use crate::promises::claims::{claim, edit_record, release};
use crate::support::{Mode, Node, Process, Running};

/// Turns a claim by hand into a job's.
pub fn claim_as_job(node: &Node, card: usize, scheduler: &str) {
    let granted = claim(node, &format!("--gpu {card}"));
    edit_record(node, &granted.id, |record| {
        (record["scheduler"], record["job"]) = (scheduler.into(), "7.1".into());
    });
}

#[test]
fn it_reports_what_son_of_grid_engines_sensor_does() {
    let node = Node::from_toml(
        "[[gpu]]\nname = 'Tesla T4'\nmemory_mib = 1024\nutilization = 45\nmax_sm_clock_mhz = 1590\n\
         [[gpu]]\nname = 'NVIDIA A40'\nmemory_mib = 2000",
    );
    let work = Running::idle();
    node.edit(|node| node.gpu[0].processes = vec![Process::new(work.id())]);
    let values = Sensor::start(&node).report();
    for (name, value) in [
        ("gpu.ndev", "2"),
        ("gpu.ncuda", "2"),
        ("gpu.names", "Tesla T4;NVIDIA A40;"),
        ("gpu.cuda.0.mem_free", "536870912"),
        ("gpu.cuda.0.procs", "1"),
        ("gpu.cuda.0.clock", "1590"),
        ("gpu.cuda.0.util", "45"),
        ("gpu.cuda.1.procs", "0"),
        ("gpu.cuda.procsum", "1"),
        ("gpu.cuda.procfreexcl", "1"),
        ("gpu_mem", "2147483648"),
        ("gpu_model", "NVIDIA A40;Tesla T4"),
    ] {
        assert_eq!(values[name], value, "{name}");
    }

    let complexes = gpu_sched::report::sge::complexes(2);
    let names = complexes.iter().filter_map(|line| line.split(' ').next());
    let mut defined: Vec<_> = names.chain(["gpu", "gpu_mem", "gpu_model"]).collect();
    defined.sort_unstable();
    assert_eq!(values.keys().collect::<Vec<_>>(), defined);
}

#[test]
fn the_consumable_is_the_card_count_while_only_its_own_jobs_take_cards() {
    let node = Node::new(4);
    let mut sensor = Sensor::start(&node);
    claim_as_job(&node, 0, "sge");
    assert_eq!(sensor.counts(), [4, 3, 4, 4]);

    let by_hand = claim(&node, "--gpu 1");
    assert_eq!(sensor.counts(), [2, 2, 4, 4]);
    release(&node, &by_hand.id).succeeds();
    assert_eq!(sensor.counts(), [4, 3, 4, 4]);

    node.set_mode(2, Mode::Prohibited);
    assert_eq!(sensor.counts(), [2, 2, 4, 4]);
    node.set_mode(2, Mode::Default);
    node.edit(|node| node.gpu[0].recovery_action = 1);
    assert_eq!(sensor.counts(), [3, 3, 3, 4]);
}

#[test]
fn a_console_card_is_free_only_where_jobs_may_have_it() {
    let node = Node::named("desktop");
    let mut sensor = Sensor::start(&node);
    assert_eq!(sensor.counts(), [1, 1, 2, 2]);
    node.configure("console = 'last'");
    assert_eq!(sensor.counts(), [2; 4]);
}

#[test]
fn an_unsupported_reading_is_left_out_rather_than_zero() {
    let values = Sensor::start(&Node::named("desktop")).report();
    let has = |name| values.contains_key(&format!("gpu.cuda.1.{name}"));
    assert_eq!(["util", "procs", "mem_free"].map(has), [false, false, true]);
}

#[test]
fn mig_instances_count_and_their_parent_does_not() {
    let node = Node::named("mig-a100");
    let mut sensor = Sensor::start(&node);
    assert_eq!(sensor.counts(), [5; 4]);
    node.edit(|node| node.gpu[0].mig = node.gpu[1].mig.clone());
    assert_eq!(sensor.counts(), [6; 4]);
    node.edit(|node| node.gpu[0].mig = None);
    assert_eq!(sensor.counts(), [5; 4]);
}

#[test]
fn an_xid_withholds_its_card_with_no_health_check_run() {
    let node = Node::new(2);
    let mut sensor = Sensor::start(&node);
    node.kernel_says(&xid(6, 0, 31));
    assert_eq!(sensor.counts(), [2; 4]);
    node.kernel_says(&xid(7, 1, 48));
    assert_eq!(sensor.counts(), [1, 1, 1, 2]);
    assert_eq!(node.states(), ["free", "unhealthy"]);

    crate::health::admin(&node, "resume 1").succeeds();
    assert_eq!(sensor.counts(), [2; 4]);
}

#[test]
fn the_consumable_may_have_any_name_and_a_model_cannot_end_the_report() {
    let node = Node::from_toml("[[gpu]]\nname = \"a\\nend\"\n[[gpu]]");
    node.configure("sge.resource = 'gpu.ndev'");
    claim(&node, "--gpu 1");
    let values = Sensor::start(&node).report();
    assert_eq!(values["gpu.ndev"], "1");
    assert!(values["gpu.names"].starts_with(r"a\nend;"), "{values:?}");
}

#[test]
fn an_rsmap_gets_no_load_value() {
    let node = Node::new(2);
    node.configure("sge.rsmap = true");
    claim(&node, "--gpu 1");
    let values = Sensor::start(&node).report();
    assert_eq!((values.get("gpu"), &*values["gpu.free"]), (None, "1"));
}
