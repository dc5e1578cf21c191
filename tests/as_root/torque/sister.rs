//! This machine is node1, the second node of job 6.node1, on which TORQUE gave it GPUs 2 and 3.

use std::fs;

use crate::support::Mode::{Default, ExclusiveProcess};
use crate::support::{Machine, Mode, Node};
use crate::torque::{Job, Mom, Recording};

/// As a pbs_mom 6.1.3 saved it on a sister node, but for the job's number and its owner's home.
const JOB_FILE: &str = include_str!("sister.JB");
const JOB_FILE_PATH: &str = "mom_priv/jobs/6.node1.JB";
const ASSIGNED: &str = "node2-gpu/1+node2-gpu/0+node1-gpu/3+node1-gpu/2";
const HELD: [Mode; 4] = [Default, Default, ExclusiveProcess, ExclusiveProcess];

fn job() -> Recording {
    Recording::named("two_nodes_sister")
}

/// Does as the mom does when it joins a job.
fn join<'a>(node: &'a Node, machine: &'a Machine, job: &Recording, assigned: &str) -> Mom<'a> {
    let mom = Mom::in_machine(node, machine);
    machine.allow_job_claims(&["bob"]);
    mom.sister_prologue(job).succeeds().prints_nothing();
    assert!(JOB_FILE.contains(ASSIGNED));
    node.write(JOB_FILE_PATH, &JOB_FILE.replace(ASSIGNED, assigned));
    mom
}

fn task(mom: &Mom, job: &Recording) -> Job {
    mom.task(job, &["bash"])
}

#[test]
fn tasks_that_start_together_share_one_claim_until_the_epilogue() {
    let (node, machine) = (Node::new(4), Machine::new());
    let mom = join(&node, &machine, &job(), ASSIGNED);
    assert_eq!(node.modes(), [Default; 4]);
    let tasks = [(); 4].map(|()| task(&mom, &job()));
    let mut tasks = tasks.map(Job::started);
    assert_eq!(tasks.each_mut().map(Job::gpus), ["2,3"; 4]);
    assert_eq!(node.modes(), HELD);
    assert_eq!(node.records().len(), 1);

    for task in tasks {
        task.finish().succeeds().prints_nothing();
    }
    mom.epilogue(&job(), 0);
    assert_eq!(node.modes(), [Default; 4]);
    assert_eq!(
        fs::read_dir(node.state_dir().join("torque"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn with_no_epilogue_the_gpus_come_free_when_the_last_task_is_killed() {
    let (node, machine) = (Node::new(4), Machine::new());
    let mom = join(&node, &machine, &job(), ASSIGNED);
    let [first, second] = [(); 2].map(|()| task(&mom, &job()).started());
    first.kill();
    machine.sh("bob", "gpu-claim --gpu 3 -- true").exits(75);
    second.kill();
    machine.sh("bob", "gpu-claim --gpu 3").succeeds();
    assert_eq!(node.modes(), [Default, Default, Default, ExclusiveProcess]);

    let refused = task(&mom, &job())
        .finish()
        .exits(75)
        .stderr_has("bob, by hand");
    assert_eq!(refused.stderr.lines().count(), 1);
}

#[test]
fn a_task_that_mpirun_gave_the_first_nodes_variables_gets_this_nodes_gpus() {
    let (node, machine) = (Node::new(4), Machine::new());
    let mom = join(&node, &machine, &job(), ASSIGNED);
    let mut job = job();
    job.job_env = Recording::named("two_nodes_first").job_env;
    assert_eq!(task(&mom, &job).started().gpus(), "2,3");
    assert_eq!(node.modes(), HELD);
}

#[test]
fn gres_is_picked_on_a_sister_too() {
    let (node, machine) = (Node::new(4), Machine::new());
    let mut job = job().asking(":gpus=2", "");
    job.prologue.argv[5] += ",gres=gpu:3";
    let mom = join(&node, &machine, &job, "");
    assert_eq!(task(&mom, &job).started().gpus(), "0,1,2");
}

#[test]
fn a_sister_that_was_assigned_no_gpu_shows_none() {
    let (node, machine) = (Node::new(4), Machine::new());
    let job = job().asking("2:ppn=8:gpus=2", "node2:gpus=2+node1");
    let mom = join(&node, &machine, &job, "node2-gpu/1+node2-gpu/0");
    assert_eq!(task(&mom, &job).started().gpus(), "");
    assert_eq!(node.calls("nvmlInit"), 0);
}

#[test]
fn no_more_is_adopted_than_the_job_asked_for() {
    let (node, machine) = (Node::new(4), Machine::new());
    let job = job().asking("2:ppn=8:gpus=2", "node2+node1:gpus=1");
    let mom = join(&node, &machine, &job, "node1-gpu/3+node1-gpu/2");
    task(&mom, &job)
        .finish()
        .exits(77)
        .stderr_has("asked for 1");
    assert_eq!(node.setter_calls(), 0);
}

#[test]
fn without_the_sudo_rule_only_jobs_with_gpus_fail() {
    let (node, machine) = (Node::new(4), Machine::new());
    let mom = join(&node, &machine, &job(), ASSIGNED);
    machine.allow_manual_claims(&[]);
    task(&mom, &job())
        .finish()
        .exits(77)
        .stderr_has("rule for jobs");

    let plain = job().asking(":gpus=2", "");
    mom.sister_prologue(&plain).succeeds();
    assert_eq!(task(&mom, &plain).started().gpus(), "");
}

#[test]
fn the_helper_serves_only_a_task_of_the_owners_running_job() {
    let (node, machine) = (Node::new(4), Machine::new());
    let mom = join(&node, &machine, &job(), ASSIGNED);
    let own_mom = format!(
        "{}/pbs_mom -c 'PBS_JOBID=6.node1 gpulatch start true; exit'",
        node.dir().display()
    );
    machine
        .sh("alice", &own_mom)
        .exits(77)
        .stderr_has("no task that pbs_mom started");

    fs::remove_file(node.path(JOB_FILE_PATH)).unwrap();
    task(&mom, &job())
        .finish()
        .exits(77)
        .stderr_has("no job 6.node1");

    let mut of_bob = job();
    of_bob.prologue.argv[2] = "bob".into();
    mom.sister_prologue(&of_bob).succeeds();
    node.write(JOB_FILE_PATH, JOB_FILE);
    task(&mom, &job())
        .finish()
        .exits(77)
        .stderr_has("no job 6.node1");
    assert_eq!(node.calls("nvmlInit"), 0);
}

#[test]
fn the_note_of_a_job_that_ended_with_no_epilogue_goes_when_the_next_joins() {
    let (node, machine) = (Node::new(4), Machine::new());
    let mom = join(&node, &machine, &job(), ASSIGNED);
    let note = node.state_dir().join("torque/6.node1.json");
    let mut next = job();
    next.prologue.argv[1] = "7.node1".into();
    mom.sister_prologue(&next).succeeds();
    assert!(note.exists());
    fs::remove_file(node.path(JOB_FILE_PATH)).unwrap();
    mom.sister_prologue(&next).succeeds();
    assert!(!note.exists());
}

#[test]
fn a_sites_script_may_call_the_prologue_from_any_directory() {
    let (node, machine) = (Node::new(4), Machine::new());
    let mom = join(&node, &machine, &job(), ASSIGNED).with_scripts();
    mom.sister_prologue(&job()).succeeds();
    assert_eq!(task(&mom, &job()).started().gpus(), "2,3");
}
