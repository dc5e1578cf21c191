//! A Slurm cluster in a [`Machine`]. See `tests/rigs/slurm-cluster`.

use super::machine::{feed, poll_until};
use super::{Machine, Output};

pub struct Slurm {
    machine: Machine,
}

impl Slurm {
    /// `extra` ends slurm.conf. Hooks that it names must be in place already, as must any
    /// `/etc/slurm/gres.conf` of the test's own.
    #[track_caller]
    pub fn start(machine: &Machine, gpus: usize, extra: &str) -> Self {
        Self::start_with_gres(machine, gpus, &format!("gpu:{gpus}"), extra)
    }

    /// The same, with `gres` as the node's `Gres` in slurm.conf.
    #[track_caller]
    pub fn start_with_gres(machine: &Machine, gpus: usize, gres: &str, extra: &str) -> Self {
        machine.write("/etc/slurm/extra.conf", &format!("{extra}\n"), 0o644);
        machine.rig("slurm-cluster", "up", &[&gpus.to_string(), gres]);
        let machine = machine.clone();
        Self { machine }
    }

    /// Submits a `/bin/sh` script. `options` are split by the shell.
    #[track_caller]
    pub fn sbatch(&self, user: &str, options: &str, script: &str) -> u32 {
        let line = format!("sbatch --parsable -o slurm-%j.out -e slurm-%j.err {options}");
        let mut sbatch = self.machine.command(user, "bash");
        let id = feed(
            sbatch.args(["-c", &line]),
            &format!("#!/bin/sh\n{script}\n"),
        );
        id.succeeds().stdout.trim().parse().unwrap()
    }

    #[track_caller]
    pub fn scancel(&self, job: u32) {
        self.client(&format!("scancel {job}"));
    }

    /// Such as `RUNNING` or `COMPLETED`.
    #[track_caller]
    pub fn job_state(&self, job: u32) -> String {
        self.client(&format!("squeue -h -t all -j {job} -o %T"))
    }

    /// Such as `idle` or `drained`.
    #[track_caller]
    pub fn node_state(&self) -> String {
        self.client("sinfo -h -o %T")
    }

    #[track_caller]
    pub fn wait_for_state(&self, job: u32, state: &str) {
        poll_until(&format!("job {job} is {state}"), || {
            self.job_state(job) == state
        });
    }

    /// Waits until the job and its epilog have ended.
    #[track_caller]
    pub fn wait(&self, job: u32) -> Output {
        poll_until(&format!("job {job} ends"), || {
            self.client(&format!("squeue -h -j {job}")).is_empty()
        });
        self.output(job)
    }

    /// What the job has written so far, and its exit code, which is 0 until it ends.
    #[track_caller]
    pub fn output(&self, job: u32) -> Output {
        let stream = |extension| {
            let file = format!("slurm-{job}.{extension}");
            self.machine.read_from_homes(|name| name == file)
        };
        let record = self.client(&format!("scontrol show job {job}"));
        let mut fields = record.split_whitespace();
        let status = fields.find_map(|field| field.strip_prefix("ExitCode=")?.split_once(':'));
        let code = match status.unwrap() {
            (code, "0") => code.parse().unwrap(),
            (_, signal) => 128 + signal.parse::<i32>().unwrap(),
        };
        Output {
            code,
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
