//! A claim as it is stored, and the variables that it gives a job.

use crate::{GpuUuid, Identity, Mode, Process, cpu_share};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::SystemTime};

/// The `scheduler` of a claim that was made by hand.
pub const MANUAL: &str = "manual";

/// The variables of a job that has no GPU. An unset `CUDA_VISIBLE_DEVICES` would show them all.
pub const NO_GPUS: [(&str, &str); 3] = [
    ("CUDA_VISIBLE_DEVICES", ""),
    ("NVIDIA_VISIBLE_DEVICES", "void"),
    ("GPULATCH_CLAIM", ""),
];

/// Random, so never reused. Safe in a file name and on a shell line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ClaimId(String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub id: ClaimId,
    /// False while pending: its worker is still taking GPUs, and `gpus` is empty.
    pub granted: bool,
    pub uid: u32,
    pub user: String,
    pub scheduler: String,
    pub job: Option<String>,

    pub(crate) boot_id: String,
    /// Where the pids of `supervisor` and `holders` mean something.
    pub(crate) pid_namespace: Option<u64>,
    pub(crate) supervisor: Process,
    /// The claim lasts while one of these lives. Empty where nothing stands for the job.
    pub holders: Vec<Holder>,
    pub(crate) joinable: bool,
    #[serde(with = "humantime_serde")]
    pub start: SystemTime,
    #[serde(with = "humantime_serde")]
    pub expires: Option<SystemTime>,

    pub gpus: Vec<Identity>,
    /// The mode that was asked for, or `None` to leave it alone.
    pub mode: Option<Mode>,
    /// Those of `gpus` that were really put in `mode`.
    pub switched: Vec<GpuUuid>,
    pub shared: bool,
    /// Whether `CUDA_VISIBLE_DEVICES` holds UUIDs instead of indices.
    pub by_uuid: bool,
    pub cpus: Vec<usize>,
    /// Each GPU's energy counter at the start, in millijoules.
    pub(crate) energy_at_start: Vec<Option<u64>>,
}

/// A process that stands for a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    #[serde(flatten)]
    pub process: Process,
    pub mark: Mark,
}

/// How the kernel still tells a job's processes once they no longer descend from its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    None,
    /// A supplementary group that the scheduler gave to this job alone.
    Group(u32),
    /// The session that the holder leads.
    Session,
}

impl Claim {
    pub fn is_manual(&self) -> bool {
        self.scheduler == MANUAL
    }

    pub fn has(&self, gpu: &GpuUuid) -> bool {
        self.gpus.iter().any(|own| own.uuid == *gpu)
    }

    pub fn is_held_by(&self, process: Process) -> bool {
        self.holders.iter().any(|holder| holder.process == process)
    }

    /// What the job's environment gets. `is_set` says whether the job has a variable already:
    /// the CPU share gives way to what the user or the scheduler chose.
    pub fn variables(&self, is_set: impl Fn(&str) -> bool) -> Vec<(&'static str, String)> {
        let list = |by_uuid: bool| {
            let name = |gpu: &Identity| {
                gpu.index
                    .filter(|_| !by_uuid)
                    .map_or(gpu.uuid.to_string(), |index| index.to_string())
            };
            self.gpus.iter().map(name).collect::<Vec<_>>().join(",")
        };
        let mut variables = vec![
            ("CUDA_VISIBLE_DEVICES", list(self.by_uuid)),
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
            ("NVIDIA_VISIBLE_DEVICES", list(true)),
            ("GPULATCH_CLAIM", self.id.to_string()),
        ];
        if !self.cpus.is_empty() {
            let share = [
                ("GPULATCH_CPUS", cpu_share::format_list(&self.cpus)),
                ("OMP_NUM_THREADS", self.cpus.len().to_string()),
            ];
            variables.extend(share.into_iter().filter(|(name, _)| !is_set(name)));
        }
        variables
    }

    /// For people: "alice, sge job 42.1".
    pub fn owner(&self) -> String {
        match &self.job {
            Some(job) => format!("{}, {} job {job}", self.user, self.scheduler),
            None => format!("{}, by hand", self.user),
        }
    }
}

/// The claim as syslog lines name it.
impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let gpus: Vec<_> = self.gpus.iter().map(|gpu| gpu.uuid.as_str()).collect();
        let job = self.job.as_deref().unwrap_or("-");
        write!(
            f,
            "id={} user={} scheduler={} job={job} gpus={}",
            self.id,
            self.user,
            self.scheduler,
            gpus.join(",")
        )
    }
}

impl ClaimId {
    pub(crate) fn new() -> Self {
        Self(crate::store::unique_name())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ClaimId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if (1..=64).contains(&text.len())
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            Ok(Self(text))
        } else {
            Err("not a claim id; gpu-status lists them".into())
        }
    }
}

impl FromStr for ClaimId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
