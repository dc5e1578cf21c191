//! `gpu-claim` in a job that is known only by its variables. Real ones are in `as_root::users::in_job`.

use super::*;

/// Returns the shell of a job that has GPU 1, and the id of its claim.
fn job(node: &Node, script: &str) -> (Command, String) {
    let user = gpu_core::user_name(nix::unistd::getuid().as_raw());
    let id = job_on(node, 1, &user, "slurm", "7");
    let mut job = eval::shell(node, script);
    job.envs([("SLURM_JOB_ID", "7"), ("GPULATCH_CLAIM", &id)]);
    job.env("TMPDIR", node.dir()).current_dir(node.dir());
    (job, id)
}

#[test]
fn it_stays_within_the_jobs_gpu_after_an_eval() {
    let node = Node::new(2);
    let script = r#"for i in 1 2; do eval "$(claim)"; echo $CUDA_VISIBLE_DEVICES; release; done"#;
    assert_eq!(job(&node, script).0.run().succeeds().stdout, "1\n1\n");
    assert_eq!(node.states(), ["free", "claimed"]);
}

#[test]
fn an_empty_or_relative_tmpdir_counts_as_none() {
    let node = Node::new(2);
    let (mut job, id) = job(&node, "TMPDIR= claim && cd / && TMPDIR=scratch claim");
    let output = job.run();
    let own = format!("/tmp/gpulatch-{}", nix::unistd::getuid());
    std::fs::remove_dir_all(format!("{own}/{id}")).unwrap();
    let _ = std::fs::remove_dir(own); // stays if whoever runs the tests has claims there
    output.exits(75).stdout_has("CUDA_VISIBLE_DEVICES='1'");
}

#[test]
fn multi_process_says_that_it_cannot_change_the_jobs_mode() {
    let node = Node::new(2);
    let output = job(&node, "claim --multi-process -- true").0.run();
    output.succeeds().stderr_has("when you submit the job");
    assert_eq!(node.modes()[1], Mode::ExclusiveProcess);
}
