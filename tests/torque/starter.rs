//! `gpulatch start` as `$job_starter`.

use super::{Mom, Recording};
use crate::support::Node;

const KIND_OF_SHELL: &str = "shopt -q login_shell && echo login $0 || echo plain $0";

#[test]
fn the_jobs_shell_is_a_login_shell_whose_profile_sees_the_gpus() {
    let node = Node::new(4);
    let mom = Mom::on(&node);
    node.write("home/.profile", "IN_PROFILE=$CUDA_VISIBLE_DEVICES");
    let mut running = mom.start(&Recording::named("rerun"));
    assert_eq!(running.ask(KIND_OF_SHELL), "login -bash");
    assert_eq!(running.variable("IN_PROFILE"), "3");
}

#[test]
fn a_task_on_the_first_node_has_the_jobs_gpus_and_is_no_login() {
    let node = Node::new(4);
    let (mom, job) = (Mom::on(&node), Recording::named("gres"));
    let _running = mom.start(&job);
    let from_pbsdsh = job.clone().with_variable("PBS_TASKNUM", "2");
    for (task, program) in [(from_pbsdsh, "/bin/bash"), (job, "bash")] {
        let mut task = mom.task(&task, &[program]).started();
        assert_eq!(task.ask(KIND_OF_SHELL), format!("plain {program}"));
        assert_eq!(task.gpus(), "0,1");
    }
    assert_eq!(node.records().len(), 1);
}

#[test]
fn a_tasks_words_and_exit_status_pass_through() {
    let node = Node::new(1);
    let (mom, job) = (Mom::on(&node), Recording::named("no_gpus"));
    let words = [
        "sh",
        "-c",
        "printf '[%s]' \"$@\"; exit 7",
        "sh",
        "--help",
        "",
        "a 'b'",
    ];
    let output = mom.task(&job, &words).finish().exits(7);
    assert_eq!(output.stdout, "[--help][][a 'b']");
    mom.task(&job, &["/no/such"])
        .finish()
        .exits(127)
        .stderr_has("/no/such");
}

#[test]
fn a_job_that_asks_for_no_gpu_sees_none_and_loads_no_driver() {
    let node = Node::new(4);
    let mom = Mom::on(&node);
    let mut owner = mom.start(&Recording::named("rerun"));
    let inits = node.calls("nvmlInit");
    let claim = owner.variable("GPULATCH_CLAIM");
    let job = Recording::named("own_variable").with_variable("GPULATCH_CLAIM", &claim);
    for (setting, gpus) in [("hide", ""), ("leave", "3")] {
        node.configure(&format!("unrequested = '{setting}'"));
        let mut running = mom.start(&job);
        assert_eq!(running.gpus(), gpus);
        assert_eq!(running.variable("GPULATCH_CLAIM"), "");
        mom.end(&job, running).prints_nothing();
    }
    assert_eq!(node.calls("nvmlInit"), inits);
    assert_eq!(node.states()[3], "claimed");
}

#[test]
fn a_job_whose_prologue_was_killed_does_not_start_without_its_gpus() {
    let node = Node::new(1);
    let (mom, job) = (Mom::on(&node), Recording::named("one_gpu"));
    mom.write_aux_files(&job);
    let refused = mom.task(&job, &["/bin/bash", "-c", "true"]).finish();
    refused.exits(75).stderr_has("no prologue locked");
}
