//! Which GPU a number in `SLURM_JOB_GPUS` stands for.
//!
//! It is a position in slurmd's own list, and neither a device's minor nor NVML's index. slurmd
//! builds that list like this:
//!
//! 1. Take the files of gres.conf: those for every node, then those under this node's `NodeName`.
//! 2. For each `gpu[:TYPE]:COUNT` in the node's `Gres` in slurm.conf, in that order, keep the first
//!    COUNT files of that type.
//! 3. With AutoDetect, make up any shortfall from the detected GPUs, lowest minor first, and sort
//!    the list into PCI order.

use super::conf::{self, Line};
use gpu_core::{Identity, Kind, Result, Selector};
use std::path::Path;

/// What Slurm's configuration says about this node's GPUs.
pub(super) struct Layout {
    /// The outcome of step 2.
    listed: Vec<Device>,
    /// What slurm.conf declares beyond `listed`, or `None` if it does not describe the node.
    shortfall: Option<Vec<Gres>>,
    detection: Detection,
    /// Slurm may give one GPU to several jobs.
    pub shared: bool,
    /// A device cgroup hides other GPUs from a job, which counts its own from 0.
    pub confined: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Device {
    Nvidia(Selector),
    /// Its files do not tell which instance it is.
    MigInstance,
    OtherMake,
}

#[derive(PartialEq)]
enum Detection {
    Off,
    Nvidia,
    OtherMake,
}

/// One entry of a node's `Gres`, in lower case: `NAME[:TYPE][:no_consume][:COUNT]`.
struct Gres {
    name: String,
    /// Empty for any.
    kind: String,
    count: usize,
    consumed: bool,
}

impl Layout {
    pub fn read(slurm_conf: &Path, cluster: &str, node: &str) -> Result<Self> {
        let beside = |name| match slurm_conf.with_file_name(name) {
            path if path.exists() => conf::read(&path, cluster),
            _ => Ok(Vec::new()),
        };
        let slurm = conf::read(slurm_conf, cluster)?;
        let lines = lines_for(node, beside("gres.conf")?)?;
        let mut declared = declared(node, &slurm)?;

        let is_share = |name: &str| matches!(name.to_lowercase().as_str(), "shard" | "mps");
        let shared = match &declared {
            Some(all) => all
                .iter()
                .any(|gres| is_share(&gres.name) || (gres.name == "gpu" && !gres.consumed)),
            // A dynamic node's Gres is on slurmd's command line, so it may be any that is allowed.
            None => (slurm.iter().filter_map(|line| line.get("GresTypes")))
                .any(|names| names.split(',').any(is_share)),
        };
        let shared = shared || (lines.iter()).any(|line| line.get("Name").is_some_and(is_share));

        let files = files(&lines)?;
        let listed = match &mut declared {
            Some(declared) => keep_declared(files, declared),
            None => files.into_iter().map(|(_, device)| device).collect(),
        };
        let mut detectors = lines.iter().filter_map(|line| line.get("AutoDetect"));
        Ok(Self {
            listed,
            shortfall: declared,
            detection: match detectors.next_back().map(str::to_lowercase).as_deref() {
                None | Some("off") => Detection::Off,
                Some("rsmi" | "oneapi" | "nrt") => Detection::OtherMake,
                Some(_) => Detection::Nvidia,
            },
            shared,
            confined: (beside("cgroup.conf")?.iter()).any(|line| {
                ["yes", "true", "up", "1"]
                    .iter()
                    .any(|yes| line.is("ConstrainDevices", yes))
            }),
        })
    }

    /// The device at each position. `detect` gives the node's GPUs in PCI order, and is called only
    /// under AutoDetect.
    pub fn devices(
        &self,
        positions: &[usize],
        detect: impl FnOnce() -> Result<Vec<Identity>>,
    ) -> Result<Vec<Device>> {
        let all = match self.detection {
            Detection::Off => self.listed.clone(),
            Detection::Nvidia => self.among(detect()?),
            Detection::OtherMake => return Ok(vec![Device::OtherMake; positions.len()]),
        };
        let at = |&position: &usize| {
            all.get(position).cloned().ok_or_else(|| {
                Kind::BadSetup.because(format!(
                    "Slurm assigned its GPU number {position}, but its configuration gives this \
                     node {} GPUs; check gres.conf, and restart slurmd if it has changed",
                    all.len()
                ))
            })
        };
        positions.iter().map(at).collect()
    }

    /// Step 3.
    fn among(&self, detected: Vec<Identity>) -> Vec<Device> {
        let is_listed = |gpu: &Identity| {
            (self.listed.iter())
                .any(|device| matches!(device, Device::Nvidia(file) if file.matches(gpu)))
        };
        let mut unused: Vec<_> = detected.iter().filter(|gpu| !is_listed(gpu)).collect();
        unused.sort_by_key(|gpu| gpu.minor);

        let mut shortfall: Vec<_> = self.shortfall.iter().flatten().collect();
        let wanted = (shortfall.iter().map(|gres| gres.count)).fold(0, usize::saturating_add);
        let is_undescribed = self.shortfall.is_none() && self.listed.is_empty();
        if is_undescribed || wanted >= unused.len() || self.listed.contains(&Device::MigInstance) {
            unused.clear();
        }
        // The longest type goes first, since "a10" is also part of "a100".
        shortfall.sort_by_key(|gres| std::cmp::Reverse(gres.kind.len()));
        for gres in shortfall {
            let is_kind = |gpu: &mut &Identity| {
                let name = gpu.name.to_lowercase().replace(" mig ", " ");
                name.replace(' ', "_").contains(&gres.kind)
            };
            unused
                .extract_if(.., is_kind)
                .take(gres.count)
                .for_each(drop);
        }
        let used = detected.iter().filter(|gpu| !unused.contains(gpu));
        used.map(|gpu| Device::Nvidia(Selector::Uuid(gpu.uuid.to_string())))
            .collect()
    }
}

/// Step 1.
fn lines_for(node: &str, all: Vec<Line>) -> Result<Vec<Line>> {
    let (mut lines, named): (Vec<_>, Vec<_>) =
        (all.into_iter()).partition(|line| line.get("NodeName").is_none());
    for line in named {
        if line.names_node(node)? {
            lines.push(line);
        }
    }
    Ok(lines)
}

/// Each GPU with its type.
fn files(lines: &[Line]) -> Result<Vec<(String, Device)>> {
    let mut files = Vec::new();
    for line in lines.iter().filter(|line| line.is("Name", "gpu")) {
        let kind = line.get("Type").unwrap_or_default().to_lowercase();
        let mut devices: Vec<_> = line.names("File")?.chunks(1).map(device).collect();
        if line.get("MultipleFiles").is_some() {
            devices.push(device(&line.names("MultipleFiles")?));
        }
        files.extend(devices.into_iter().map(|device| (kind.clone(), device)));
    }
    Ok(files)
}

fn device(files: &[String]) -> Device {
    let minor = |path: &Path| {
        path.file_name()?
            .to_str()?
            .strip_prefix("nvidia")?
            .parse()
            .ok()
    };
    let of_file = |file: &String| {
        let target = Path::new(file).canonicalize().ok();
        target.as_deref().and_then(minor).or(minor(file.as_ref()))
    };
    match files.iter().find_map(of_file) {
        _ if files.iter().any(|file| file.contains("nvidia-cap")) => Device::MigInstance,
        Some(minor) => Device::Nvidia(Selector::Minor(minor)),
        None => Device::OtherMake,
    }
}

/// Step 2. Leaves in `declared` the GPUs for which there was no file.
fn keep_declared(mut files: Vec<(String, Device)>, declared: &mut Vec<Gres>) -> Vec<Device> {
    declared.retain(|gres| gres.name == "gpu");
    let mut kept = Vec::new();
    for gres in declared {
        let before = kept.len();
        let of_kind = files.extract_if(.., |(kind, _)| gres.kind.is_empty() || *kind == gres.kind);
        kept.extend(of_kind.take(gres.count).map(|(_, device)| device));
        gres.count -= kept.len() - before;
    }
    kept
}

/// The node's `Gres`, if slurm.conf gives it one.
fn declared(node: &str, slurm: &[Line]) -> Result<Option<Vec<Gres>>> {
    let mut default = None;
    for line in slurm {
        if line.is("NodeName", "DEFAULT") {
            default = line.get("Gres").or(default);
        } else if line.names_node(node)? {
            let entries = line.get("Gres").or(default).map(str::to_lowercase);
            return Ok(entries.map(|entries| entries.split(',').map(Gres::parse).collect()));
        }
    }
    Ok(None)
}

impl Gres {
    fn parse(entry: &str) -> Self {
        // Lines pasted from `scontrol show node` end in the sockets, as in "gpu:2(S:0-1)".
        let entry = entry.split('(').next().unwrap_or(entry);
        let mut fields: Vec<_> =
            (entry.split(':').filter(|&field| field != "no_consume")).collect();
        let count = fields.last().and_then(|last| last.parse().ok());
        fields.truncate(fields.len() - usize::from(count.is_some()));
        let field = |at: usize| fields.get(at).copied().unwrap_or_default().to_owned();
        Self {
            name: field(0),
            kind: field(1),
            count: count.unwrap_or(1),
            consumed: !entry.contains(":no_consume"),
        }
    }
}

#[cfg(test)]
mod tests;
