//! The caller's side of the root helper, and what the two say to each other.
//!
//! The helper's one argument picks the sudoers rule. It reads one JSON request on stdin and writes
//! JSON lines. No request has a place for a path, a uid, a pid or a job id.

use gpu_core::{Claim, ClaimId, Config, Failure, Kind, Process, Result, Selector};
use serde::{Deserialize, Serialize};
use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::Duration,
};

const SUDO: &str = "/usr/bin/sudo";
const SUDO_REFUSED: i32 = 1;

/// Who is asking: this process, or whoever the helper found above its sudo.
#[derive(Clone, Copy)]
pub struct Caller {
    pub uid: u32,
    pub process: Process,
}

impl Caller {
    pub fn myself() -> Result<Self> {
        Ok(Self {
            uid: nix::unistd::geteuid().as_raw(),
            process: Process::current()?,
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    Claim(ManualClaim),
    /// These claims, and with `all` every manual claim of the caller's.
    Release {
        ids: Vec<ClaimId>,
        all: bool,
    },
    ClaimForJob {
        multi_process: bool,
    },
    ReleaseForJob,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManualClaim {
    pub count: usize,
    pub among: Vec<Selector>,
    pub min_memory: Option<u64>,
    pub model: Option<String>,
    pub multi_process: bool,
    pub wait: Duration,
    pub lifetime: Option<Duration>,
    /// The calling process is about to become the command, and the claim ends with it.
    pub for_command: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Waiting { why: Failure, place: usize },
    Done(Box<Outcome>),
    Failed(Failure),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub claim: Option<Claim>,
    pub warnings: Vec<String>,
}

impl Call {
    /// The helper's argument, and so the sudoers rule, that this call needs.
    pub fn rule(&self) -> &'static str {
        match self {
            Self::Claim(_) | Self::Release { .. } => "manual",
            Self::ClaimForJob { .. } | Self::ReleaseForJob => "job",
        }
    }

    pub fn make(
        &self,
        config: &Config,
        mut waiting: impl FnMut(&Failure, usize),
    ) -> Result<Outcome> {
        let failed = |error| {
            Kind::NotPermitted.because(format!(
                "cannot reach the root helper through {SUDO}: {error}"
            ))
        };
        let mut sudo = Command::new(SUDO);
        if matches!(self, Self::Release { .. }) {
            // Out of reach of a second Ctrl-C, which would leave the modes unrestored.
            sudo.process_group(0);
        }
        let mut sudo = sudo
            .args(["-n", "--"])
            .arg(&config.helper)
            .arg(self.rule())
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(failed)?;
        // If sudo has refused already this fails, and its own words say why.
        let _ = sudo
            .stdin
            .take()
            .map(|stdin| serde_json::to_writer(stdin, self));

        let mut outcome = None;
        for line in sudo
            .stdout
            .take()
            .into_iter()
            .flat_map(|stdout| BufReader::new(stdout).lines())
            .map_while(Result::ok)
        {
            match serde_json::from_str(&line) {
                Ok(Reply::Waiting { why, place }) => waiting(&why, place),
                Ok(Reply::Done(done)) => outcome = Some(Ok(*done)),
                Ok(Reply::Failed(failure)) => outcome = Some(Err(failure)),
                Err(_) => {} // PAM modules may write here too
            }
        }
        let ended = sudo.wait_with_output().map_err(failed)?;
        outcome.unwrap_or_else(|| {
            if ended.status.code() != Some(SUDO_REFUSED) {
                let status = ended.status;
                return Err(Kind::NotNow.because(format!(
                    "the root helper ended without an answer ({status}); try again"
                )));
            }
            let remedy = match self.rule() {
                "manual" => "to claim by hand, ask an admin to add you to the group gpulatch",
                _ => "an admin must enable the rule for jobs in /etc/sudoers.d/gpulatch",
            };
            let said = String::from_utf8_lossy(&ended.stderr);
            let said = said
                .lines()
                .last()
                .map_or(ended.status.to_string(), String::from);
            Err(Kind::NotPermitted
                .because(format!("cannot run the root helper ({said}); {remedy}")))
        })
    }
}
