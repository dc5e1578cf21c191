//! The load sensor under a real execd.

use super::wait_for;
use crate::health::xid;
use crate::support::{Effect, Machine, Node, Sge, wait_until};

fn cell(node: &Node) -> (Machine, Sge) {
    let machine = Machine::with(node);
    let sge = Sge::start(&machine);
    let complexes = gpu_sched::report::sge::complexes(3).join("\n");
    machine.write("/etc/gpu-complexes", &format!("{complexes}\n"), 0o644);
    let add = "qconf -sc | cat - /etc/gpu-complexes >all; qconf -Mc all";
    machine.sh("root", add).succeeds();
    sge.add_complex("gpu gpu INT <= YES JOB 0 0");
    sge.set_capacity("node1", "gpu=3");
    for hook in ["prolog", "epilog"] {
        let line = format!("root@/usr/bin/gpu-{hook} sge $job_id $ja_task_id $job_owner");
        sge.set_queue(hook, &line);
    }
    sge.set_global("load_sensor", "/usr/bin/gpu-sensor");
    shows(&machine, "gpu=3 gpu.free=3 gpu.healthy=3");
    (machine, sge)
}

#[track_caller]
fn shows(machine: &Machine, expected: &str) {
    let qhost = r"qhost -F gpu,gpu.free,gpu.healthy -h node1 |
        sed -nE 's/.* h[a-z]:(gpu[.a-z]*=[0-9]+).*/\1/p' | LC_ALL=C sort -t= -k1,1 | xargs";
    wait_for(expected, || machine.sh("root", qhost).stdout.trim().into());
}

#[test]
fn qhost_follows_jobs_claims_the_console_and_faults() {
    let node = Node::new(3);
    let (machine, sge) = cell(&node);
    let all = machine.sh("root", "qhost -F -h node1");
    all.stdout_has("gpu.names=NVIDIA H100 80GB HBM3;NVIDIA")
        .stdout_has("gpu.cuda.2.mem_free=79.6");

    let job = sge.qsub("alice", "-l gpu=1", "sleep 600");
    shows(&machine, "gpu=2 gpu.free=2 gpu.healthy=3");
    machine.sh("root", "gpu-claim").succeeds();
    shows(&machine, "gpu=1 gpu.free=1 gpu.healthy=3");
    sge.qdel(job);
    machine.sh("root", "gpu-release --all").succeeds();
    shows(&machine, "gpu=3 gpu.free=3 gpu.healthy=3");

    node.edit(|node| (node.gpu[0].display_active, node.gpu[0].display_attached) = (true, true));
    shows(&machine, "gpu=2 gpu.free=2 gpu.healthy=3");
    node.kernel_says(&xid(7, 1, 79));
    node.edit(|node| node.gpu[2].fault = vec![Effect::Lost.always()]);
    shows(&machine, "gpu=0 gpu.free=0 gpu.healthy=1");

    // The scheduler passes the GPU job over for a later one, and never sends it to the prolog.
    let waiting = sge.qsub("alice", "-l gpu=1", "echo $NVIDIA_VISIBLE_DEVICES");
    sge.wait(sge.qsub("bob", "", "true"));
    assert_eq!(sge.job_state(waiting).as_deref(), Some("qw"));
    node.edit(|node| node.gpu[2].fault.clear());
    sge.wait(waiting).stdout_has(&node.uuid(2));
    assert_eq!(sge.accounting_rows(waiting), 1);
}

#[test]
fn jobs_keep_running_while_the_worker_is_killed_or_hung() {
    let node = Node::new(3);
    node.configure("nvml_timeout = '4s'");
    let (machine, sge) = cell(&node);
    let sensor = || machine.sh("root", "pgrep -ox gpu-sensor").succeeds().stdout;
    let first_sensor = sensor();
    let long = sge.qsub("alice", "-l gpu=1", "until [ -e stop ]; do sleep 0.2; done");
    shows(&machine, "gpu=2 gpu.free=2 gpu.healthy=3");

    let kill_worker = format!("kill -9 $(pgrep -P {})", first_sensor.trim());
    wait_until("a worker is killed", || {
        machine.sh("root", &kill_worker).code == 0
    });
    sge.wait(sge.qsub("bob", "-l gpu=1", "echo ran"))
        .stdout_has("ran");

    node.edit(|node| node.fault = vec![Effect::HangForever.always()]);
    shows(&machine, "gpu=0 gpu.free=0 gpu.healthy=0");
    sge.wait(sge.qsub("bob", "", "echo ran")).stdout_has("ran");
    assert_eq!(sge.job_state(long).as_deref(), Some("r"));

    node.edit(|node| node.fault.clear());
    shows(&machine, "gpu=2 gpu.free=2 gpu.healthy=3");
    machine.sh("alice", "touch stop").succeeds();
    sge.wait(long);
    assert_eq!(sge.accounting_rows(long), 1);
    assert_eq!(
        (sensor(), sge.queue_state("node1")),
        (first_sensor, "".into())
    );
}
