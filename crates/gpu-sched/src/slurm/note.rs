//! What the Prolog, as root, leaves for the TaskProlog, as the user: one file per GPU job.

use gpu_core::{ClaimId, GpuUuid, Node, Shelf};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    pub cluster: Cluster,
    pub outcome: Outcome,
}

/// How to ask about the job later, from a command that slurmd did not start.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Cluster {
    pub squeue: PathBuf,
    pub slurm_conf: PathBuf,
    pub node: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    /// The Prolog is at work, or it was killed.
    Unfinished,
    Granted(Grant),
    Refused(String),
    /// None of the job's GPUs is NVIDIA's.
    OtherMake,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Grant {
    pub claim: ClaimId,
    /// Each GPU under its position in slurmd's list.
    pub gpus: Vec<(usize, GpuUuid)>,
    pub confined: bool,
}

/// The notes, named by job id.
pub(super) fn shelf(node: &Node) -> Shelf {
    node.state("slurm")
}
