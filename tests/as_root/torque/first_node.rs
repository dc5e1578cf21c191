use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::{Machine, Node};
use crate::torque::{Mom, Recording};

#[test]
fn a_job_gets_its_gpu_with_no_sudo_rule_and_cannot_reach_past_it() {
    let (node, machine) = (Node::new(4), Machine::new());
    let (mom, job) = (
        Mom::in_machine(&node, &machine),
        Recording::named("odd_name"),
    );
    let mut running = mom.start(&job);
    assert_eq!([running.ask("id -un"), running.gpus()], ["alice", "3"]);
    assert_eq!(node.modes(), [Default, Default, Default, ExclusiveProcess]);
    assert_eq!(
        running.ask("TMPDIR=$PWD gpu-claim -n 2 -- true 2>/dev/null; echo $?"),
        "77"
    );

    machine.allow_manual_claims(&["bob"]);
    machine.sh("bob", "gpu-claim --gpu 3 -- true").exits(75);
    mom.end(&job, running).prints_nothing();
    assert_eq!(node.modes(), [Default; 4]);
    machine.sh("bob", "gpu-claim --gpu 3 -- true").succeeds();
}

#[test]
fn a_starter_that_the_mom_runs_as_root_starts_nothing() {
    let node = Node::new(1);
    let (mom, job) = (Mom::on(&node), Recording::named("no_gpus"));
    node.write("mom_priv/config", "$job_starter_run_privileged\tTrue\r\n");
    mom.launch(&job)
        .finish()
        .exits(78)
        .stderr_has("would run as root");
    node.write("mom_priv/config", "$job_starter_run_privileged off\n");
    mom.launch(&job).finish().succeeds();
}

#[test]
fn the_twins_act_as_first_node_hooks_where_qsub_selects_them_there() {
    let (node, machine) = (Node::new(1), Machine::new());
    let mom = Mom::in_machine(&node, &machine);
    let mut job = Recording::named("one_gpu");
    job.prologue.argv[0] += ".parallel";
    job.epilogue.argv[0] += ".parallel";
    let running = mom.start(&job);
    assert_eq!(node.modes(), [ExclusiveProcess]);
    mom.end(&job, running);
    assert_eq!(node.modes(), [Default]);
}
