use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::PathBuf;

use super::*;
use crate::sge::fixtures::{read, summary};

/// An execd spool that holds one recorded job.
struct Node {
    root: tempfile::TempDir,
    job: PathBuf,
}

impl Node {
    fn new(fixture: &str, directory: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let job = root.path().join("active_jobs").join(directory);
        fs::create_dir_all(&job).unwrap();
        fs::write(job.join("config"), read(fixture, "config")).unwrap();
        fs::write(job.join("environment"), "").unwrap();
        let (job_id, task_id, _) = ids_in(&job).unwrap();
        let file = root.path().join(job_file::relative_path(job_id, task_id));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, read(fixture, "job")).unwrap();
        Self { root, job }
    }

    fn with_environment(text: &str) -> Self {
        let node = Self::new("serial", "1.1");
        fs::write(node.job.join("environment"), text).unwrap();
        node
    }

    fn spool(&self) -> Result<Spool> {
        Spool::at(&self.job)
    }
}

#[test]
fn a_plain_job_is_task_one_in_the_spool_and_task_zero_to_its_hook() {
    let node = Node::new("serial", "1.1");
    let spool = node.spool().unwrap();
    assert_eq!((spool.task_id, spool.is_pe_task), (1, false));
    assert_eq!(
        (spool.add_grp_id, spool.host_slots, spool.program),
        (Some(65400), 1, Program::Script)
    );
    assert_eq!(
        summary(&spool.resources(Duration::ZERO).unwrap()),
        "gpu=2 PerSlot"
    );
    spool.check_arguments(&job_name(1, 0), "alice").unwrap();
    for (job, owner) in [("2.1", "alice"), ("1.2", "alice"), ("1.1", "bob")] {
        assert!(spool.check_arguments(job, owner).is_err());
    }
}

#[test]
fn an_array_task_has_its_own_number() {
    let spool = Node::new("array", "4.75000").spool().unwrap();
    spool.check_arguments("4.75000", "alice").unwrap();
    assert!(Node::new("array", "4.74999").spool().is_err());
}

#[test]
fn a_parallel_task_knows_the_whole_jobs_slots_on_its_host() {
    let node = Node::new("pe-task", "9876544.1/1.node1");
    let spool = node.spool().unwrap();
    assert_eq!(
        (spool.job_id, spool.is_pe_task, spool.host_slots().unwrap()),
        (9_876_544, true, 3)
    );
    assert_eq!(
        summary(&spool.resources(Duration::ZERO).unwrap()),
        "gpu=1 PerSlot"
    );
}

#[test]
fn a_process_outside_a_spool_directory_is_no_shepherd() {
    assert!(Spool::of_shepherd(Process::current().unwrap()).is_err());
    assert_eq!(ids_in(Path::new("/home/alice/7.1")), None);
}

#[test]
fn a_line_forged_before_or_after_execds_own_is_refused() {
    for (fixture, directory) in [("forged-path", "12.1"), ("forged-argument", "26.1")] {
        let error = Node::new(fixture, directory).spool().unwrap_err();
        assert!(error.is::<Forged>(), "{error:#}");
    }
}

#[test]
fn long_lines_raw_bytes_and_harmless_line_breaks_change_nothing() {
    let node = Node::new("serial", "1.1");
    let long = format!("job_arg1={}host_slots=9\n", "x".repeat(MAX_LINE - 9));
    let config = [
        &read("serial", "config"),
        long.as_bytes(),
        b"job_arg2=\xff\n\npe_task_id=1\n",
    ];
    fs::write(node.job.join("config"), config.concat()).unwrap();
    let spool = node.spool().unwrap();
    assert_eq!((spool.host_slots, spool.is_pe_task), (1, false));
}

#[test]
fn appended_variables_win_after_a_long_unfinished_line() {
    let before = format!("A=user\nLONG={}", "x".repeat(20_000));
    let node = Node::with_environment(&before);
    let spool = node.spool().unwrap();
    spool
        .append_environment(&[("A", "0,1"), ("B", "")])
        .unwrap();
    let after = fs::read_to_string(node.job.join("environment")).unwrap();
    assert_eq!(after, before + "\nA=0,1\nB=\n");
}

#[test]
fn a_variable_that_would_be_misread_is_refused_with_the_rest() {
    let node = Node::with_environment("");
    let spool = node.spool().unwrap();
    for bad in [
        ("B", "1\nC=2"),
        ("B=", "1"),
        ("", "1"),
        ("B", &"x".repeat(MAX_LINE)),
    ] {
        assert!(spool.append_environment(&[("A", "1"), bad]).is_err());
    }
    assert_eq!(fs::read(node.job.join("environment")).unwrap(), b"");
}

#[test]
fn nothing_is_written_through_a_link_or_into_a_fifo() {
    let plants: [fn(&Path, &Path); 3] = [
        |target, name| symlink(target, name).unwrap(),
        |target, name| fs::hard_link(target, name).unwrap(),
        |_, name| nix::unistd::mkfifo(name, nix::sys::stat::Mode::S_IRWXU).unwrap(),
    ];
    for plant in plants {
        let node = Node::with_environment("");
        let (target, name) = (
            node.root.path().join("target"),
            node.job.join("environment"),
        );
        fs::rename(&name, &target).unwrap();
        plant(&target, &name);
        assert!(
            node.spool()
                .unwrap()
                .append_environment(&[("A", "1")])
                .is_err()
        );
        assert_eq!(fs::read(target).unwrap(), b"");
    }
}

#[test]
fn root_writes_only_what_the_directorys_owner_could() {
    if !nix::unistd::geteuid().is_root() {
        return eprintln!("skipped: needs root");
    }
    let node = Node::with_environment("");
    chown(&node.job, Some(64000), Some(64000)).unwrap();
    let append = || node.spool().unwrap().append_environment(&[("A", "1")]);
    assert_eq!(
        append().unwrap_err().raw_os_error(),
        Some(nix::libc::EACCES)
    );
    chown(node.job.join("environment"), Some(64000), None).unwrap();
    append().unwrap();
}

#[test]
fn granted_ids_are_not_taken_from_a_smuggled_line() {
    let ids = |text: &str| {
        let node = Node::with_environment(text);
        node.spool().unwrap().granted_ids("gpu")
    };
    let tail = format!("L={}SGE_HGR_gpu=3\n", "x".repeat(MAX_LINE - 2));
    assert_eq!(
        ids(&format!("SGE_HGR_gpu=0 1\n{tail}")).unwrap(),
        ["0", "1"]
    );
    assert!(ids("SGE_HGR_gpus=2\n").unwrap().is_empty());
    assert!(
        ids("SGE_HGR_gpu=0\nname\nSGE_HGR_gpu=3\n")
            .unwrap_err()
            .is::<Forged>()
    );
}

#[test]
fn a_host_with_only_slave_tasks_knows_its_own_share() {
    let node = Node::new("slave-task", "9876550.1/1.node2");
    let config = String::from_utf8(read("slave-task", "config")).unwrap();
    let without_hwloc = config.replace("host_slots=3", "host_slots=0");
    fs::write(node.job.join("config"), without_hwloc).unwrap();
    let spool = node.spool().unwrap();
    assert_eq!(spool.host_slots().unwrap(), 3);
    assert_eq!(spool.master_shepherd(), None);
}
