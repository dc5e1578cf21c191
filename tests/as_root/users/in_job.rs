//! Manual claims beside and inside the jobs of a real Grid Engine.

use super::Site;
use crate::manual::assert_nothing_is_held;
use crate::support::{Node, Output, Sge};

struct Cell {
    site: Site,
    sge: Sge,
}

impl Cell {
    fn new(node: Node, config: &str) -> Self {
        let site = Site::new(node, config);
        let sge = Sge::start(&site.machine);
        sge.add_complex("gpu gpu INT <= YES JOB 0 0");
        sge.set_capacity("node1", "gpu=4");
        for hook in ["prolog", "epilog"] {
            sge.set_queue(
                hook,
                &format!("root@/usr/bin/gpu-{hook} sge $job_id $ja_task_id $job_owner"),
            );
        }
        Self { site, sge }
    }

    #[track_caller]
    fn job(&self, options: &str, script: &str) -> Output {
        self.sge.wait(self.sge.qsub("alice", options, script))
    }
}

#[test]
fn inside_a_job_gpu_claim_shares_out_the_jobs_own_gpus_and_no_others() {
    let cell = Cell::new(Node::new(4), "");
    let bobs = cell.site.claim("bob", "--gpu 0");
    let script = r#"
        echo job $CUDA_VISIBLE_DEVICES
        gpu-release; echo release of the job $?
        gpu-claim -n 3 -- true; echo three $?
        gpu-claim --gpu 3 -- true; echo another $?
        eval "$(gpu-claim)"; echo first $CUDA_VISIBLE_DEVICES
        gpu-claim -- sh -c 'echo second $CUDA_VISIBLE_DEVICES; gpu-claim -- true; echo third $?'
        gpu-release
        gpu-claim -n 2 -- sh -c 'echo both $CUDA_VISIBLE_DEVICES'
        gpu-status | grep -c 'claimed  alice'"#;
    let expected = "job 1,2\nrelease of the job 77\nthree 77\nanother 77\nfirst 1\nsecond 2\nthird 75\nboth 1,2\n2\n";
    assert_eq!(cell.job("-l gpu=2", script).stdout, expected);
    cell.site
        .sh("bob", &format!("gpu-release {bobs}"))
        .succeeds();
    assert_nothing_is_held(&cell.site.node);
    assert_eq!(cell.site.node.setter_calls(), 6);
}

#[test]
fn more_tasks_than_gpus_take_turns_on_the_jobs_own() {
    let cell = Cell::new(Node::new(4), "");
    let task = "mkdir gpu$CUDA_VISIBLE_DEVICES && sleep 0.2 && rmdir gpu$CUDA_VISIBLE_DEVICES && echo $CUDA_VISIBLE_DEVICES";
    let script =
        format!("for i in 1 2 3 4 5 6; do gpu-claim --wait -- sh -c '{task}' & done; wait");
    let used = cell.job("-l gpu=2", &script).stdout;
    assert_eq!(
        used.lines().filter(|gpu| ["0", "1"].contains(gpu)).count(),
        6,
        "{used}"
    );
}

#[test]
fn a_job_with_no_gpu_gets_none_by_hand_even_with_its_variables_cleared() {
    let cell = Cell::new(Node::new(4), "");
    let request = r#"{"claim":{"count":1,"among":[],"multi_process":false,"wait":{"secs":0,"nanos":0},"for_command":false}}"#;
    let script = format!(
        "env -i /usr/bin/gpu-claim -- true; echo $?
         echo '{request}' | sudo -n /usr/libexec/gpulatch/helper manual >/dev/null; echo $?"
    );
    assert_eq!(
        cell.job("", &script).stderr_has("batch job").stdout,
        "77\n77\n"
    );
}
