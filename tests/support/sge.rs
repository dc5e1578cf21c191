//! A Grid Engine cell in a [`Machine`]. See `tests/rigs/sge-cell`.

use std::fs;

use super::machine::{feed, poll_until};
use super::{Machine, Output, Run};

pub struct Sge {
    machine: Machine,
}

impl Sge {
    /// A cell with the queue all.q on node1, and the parallel environments smp and mpi.
    #[track_caller]
    pub fn start(machine: &Machine) -> Self {
        machine.rig("sge-cell", "up", &[]);
        let machine = machine.clone();
        Self { machine }
    }

    /// Adds node2, with nothing installed on it, to all.q. It is an admin but not a submit host.
    #[track_caller]
    pub fn add_host(&self) -> Machine {
        self.machine.rig("sge-cell", "add-host", &[]);
        self.machine.second_host()
    }

    #[track_caller]
    pub fn restart_execd(&self, host: &str) {
        self.machine.rig("sge-cell", "restart-execd", &[host]);
    }

    #[track_caller]
    pub fn qconf(&self, arguments: &[&str]) -> String {
        self.client("qconf", arguments)
    }

    /// `definition` is a line of `qconf -sc`, such as `gpu gpu INT <= YES JOB 0 0`.
    #[track_caller]
    pub fn add_complex(&self, definition: &str) {
        let name = definition.split_whitespace().next().unwrap();
        self.edit(&["-sc"], "-Mc", "complexes", name, definition);
    }

    /// `capacity` is such as `gpu=4`.
    #[track_caller]
    pub fn set_capacity(&self, host: &str, capacity: &str) {
        self.qconf(&["-mattr", "exechost", "complex_values", capacity, host]);
    }

    /// Sets an attribute of all.q, such as `prolog`.
    #[track_caller]
    pub fn set_queue(&self, attribute: &str, value: &str) {
        let line = format!("{attribute} {value}");
        self.edit(&["-sq", "all.q"], "-Mq", "all.q", attribute, &line);
    }

    /// Sets a global parameter, such as `load_sensor`. Hosts hear of it within a few seconds.
    #[track_caller]
    pub fn set_global(&self, parameter: &str, value: &str) {
        let line = format!("{parameter} {value}");
        self.edit(&["-sconf"], "-Mconf", "global", parameter, &line);
    }

    /// Submits a `/bin/sh` script. `options` are split by the shell.
    #[track_caller]
    pub fn qsub(&self, user: &str, options: &str, script: &str) -> u32 {
        let mut qsub = self.machine.command(user, "bash");
        qsub.args(["-c", &format!("qsub -terse {options}")]);
        let id = feed(&mut qsub, &format!("{script}\n")).succeeds().stdout;
        id.trim().split('.').next().unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn qdel(&self, job: u32) {
        self.client("qdel", &[&job.to_string()]);
    }

    /// As in `qstat`, such as `r` or `Eqw`; for an array, that of its first line.
    #[track_caller]
    pub fn job_state(&self, job: u32) -> Option<String> {
        let jobs = self.client("qstat", &["-u", "*"]);
        column_of(&jobs, &job.to_string(), 4)
    }

    /// The state letters of all.q on `host`, which are empty when all is well.
    #[track_caller]
    pub fn queue_state(&self, host: &str) -> String {
        let queues = self.client("qstat", &["-f"]);
        let name = format!("all.q@{host}");
        assert!(queues.contains(&name), "no {name} in\n{queues}");
        column_of(&queues, &name, 5).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_state(&self, job: u32, state: &str) {
        poll_until(&format!("job {job} is in state {state}"), || {
            self.job_state(job).as_deref() == Some(state)
        });
    }

    /// Waits until the job has left the cell, and fails early if an error state would keep it there.
    #[track_caller]
    pub fn wait(&self, job: u32) -> Output {
        poll_until(&format!("job {job} ends"), || {
            let Some(state) = self.job_state(job) else {
                return true;
            };
            let stuck = state.contains('E')
                || state.contains("qw") && self.queue_state("node1").contains('E');
            assert!(
                !stuck,
                "job {job} ({state}) or its queue is in error\n{:?}",
                self.output(job)
            );
            false
        });
        self.output(job)
    }

    /// What the job and its hooks have written so far, over all tasks. The code is that of its last
    /// accounting row, or -1.
    pub fn output(&self, job: u32) -> Output {
        let stream = |letter: char| {
            let suffix = format!(".{letter}{job}.");
            let is_stream = |name: &str| format!("{name}.").contains(&suffix);
            self.machine.read_from_homes(is_stream)
        };
        Output {
            code: self.exit_statuses(job).pop().unwrap_or(-1),
            stdout: stream('o'),
            stderr: stream('e'),
        }
    }

    /// One for each attempt to run the job, array task and `qrsh -inherit`.
    pub fn accounting_rows(&self, job: u32) -> usize {
        self.exit_statuses(job).len()
    }

    fn exit_statuses(&self, job: u32) -> Vec<i32> {
        let common = self.machine.dir().join("sge/root/default/common");
        let rows = fs::read(common.join("accounting")).unwrap_or_default();
        String::from_utf8_lossy(&rows)
            .lines()
            .map(|row| row.split(':').collect::<Vec<_>>())
            .filter(|fields| fields.len() > 13 && fields[5] == job.to_string())
            .map(|fields| fields[12].parse().unwrap())
            .collect()
    }

    /// Replaces the line of an object that starts with `key`. qconf takes the name of some objects
    /// from that of the file.
    #[track_caller]
    fn edit(&self, show: &[&str], modify: &str, name: &str, key: &str, line: &str) {
        let object = self.qconf(show);
        let kept = object
            .lines()
            .filter(|line| !line.starts_with('#') && line.split_whitespace().next() != Some(key));
        let text = kept.chain([line, ""]).collect::<Vec<_>>().join("\n");
        let file = self.machine.home("root").join(name);
        fs::write(&file, text).unwrap();
        self.qconf(&[modify, file.to_str().unwrap()]);
    }

    #[track_caller]
    fn client(&self, program: &str, arguments: &[&str]) -> String {
        let mut client = self.machine.command("root", program);
        client.args(arguments).env("SGE_SINGLE_LINE", "1");
        client.run().succeeds().stdout
    }
}

fn column_of(table: &str, first_word: &str, column: usize) -> Option<String> {
    let is_wanted = |line: &&str| line.split_whitespace().next() == Some(first_word);
    let line = table.lines().find(is_wanted)?;
    line.split_whitespace().nth(column).map(str::to_owned)
}
