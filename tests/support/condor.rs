//! An HTCondor pool in a [`Machine`]. See `tests/rigs/condor-pool`.

use super::machine::{feed, poll_until};
use super::{Machine, Output};

pub struct Condor {
    machine: Machine,
}

impl Condor {
    /// `extra` overrides the configuration, which has two slots with a simulated GPU each.
    #[track_caller]
    pub fn start(machine: &Machine, extra: &str) -> Self {
        machine.write("/etc/condor/config.d/test", &format!("{extra}\n"), 0o644);
        machine.rig("condor-pool", "up", &[]);
        let machine = machine.clone();
        Self { machine }
    }

    /// Submits a `/bin/sh` script. `commands` are lines of a submit file, such as `request_gpus = 1`.
    #[track_caller]
    pub fn submit(&self, user: &str, commands: &str, script: &str) -> u32 {
        let save = r#"file=$(mktemp -p "$HOME"); cat >"$file"; chmod 755 "$file"; echo "$file""#;
        let mut shell = self.machine.command(user, "sh");
        let saved = feed(shell.args(["-ec", save]), &format!("#!/bin/sh\n{script}\n"));
        let description = format!(
            "executable = {}\n\
             output = condor-$(Cluster).out\n\
             error = condor-$(Cluster).err\n\
             should_transfer_files = no\n\
             leave_in_queue = JobStatus == 4\n\
             {commands}\n\
             queue\n",
            saved.succeeds().stdout.trim()
        );
        let mut submit = self.machine.command(user, "condor_submit");
        let ids = feed(submit.args(["-terse", "-"]), &description).succeeds();
        ids.stdout.split('.').next().unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn remove(&self, job: u32) {
        self.client(&format!("condor_rm {job}"));
    }

    /// Such as `HoldReason` or `NumJobStarts`. It is empty once the job has been removed.
    #[track_caller]
    pub fn job_attribute(&self, job: u32, name: &str) -> String {
        self.client(&format!("condor_q -allusers {job} -af {name}"))
    }

    #[track_caller]
    pub fn job_state(&self, job: u32) -> &'static str {
        match self.job_attribute(job, "JobStatus").as_str() {
            "1" => "idle",
            "2" | "6" => "running",
            "3" => "removing",
            "4" => "completed",
            "5" => "held",
            "7" => "suspended",
            "" => "removed",
            other => panic!("job {job} has the unknown status {other}"),
        }
    }

    /// An attribute's value on each slot.
    #[track_caller]
    pub fn slot_attribute(&self, name: &str) -> Vec<String> {
        let values = self.client(&format!("condor_status -af {name}"));
        values.lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for_state(&self, job: u32, state: &str) {
        poll_until(&format!("job {job} is {state}"), || {
            self.job_state(job) == state
        });
    }

    /// Waits until the job is completed or removed, and fails early if it is held.
    #[track_caller]
    pub fn wait(&self, job: u32) -> Output {
        poll_until(&format!("job {job} ends"), || match self.job_state(job) {
            "held" => panic!("held: {}", self.job_attribute(job, "HoldReason")),
            state => matches!(state, "completed" | "removed"),
        });
        self.output(job)
    }

    /// What the job has written so far. The code is -1 unless it has exited.
    #[track_caller]
    pub fn output(&self, job: u32) -> Output {
        let stream = |extension| {
            let file = format!("condor-{job}.{extension}");
            self.machine.read_from_homes(|name| name == file)
        };
        Output {
            code: self.job_attribute(job, "ExitCode").parse().unwrap_or(-1),
            stdout: stream("out"),
            stderr: stream("err"),
        }
    }

    #[track_caller]
    fn client(&self, line: &str) -> String {
        let output = self.machine.sh("root", line).succeeds();
        output.stdout.trim().to_owned()
    }
}
