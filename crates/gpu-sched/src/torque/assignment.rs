//! The GPUs that TORQUE assigned to a job, and the claim that follows from them.

use super::GpuRequest;
use crate::job::Job;
use gpu_core::{Claim, Failure, Kind, Node, Request, Result, Selector, Wanted};
use std::{collections::BTreeSet, fs, io::ErrorKind::NotFound, path::Path};

/// Device minors end here, which also bounds a range.
const LAST_MINOR: u32 = 255;

/// Each GPU's host and the N of its /dev/nvidiaN.
#[derive(Default)]
pub(super) struct Assignment(BTreeSet<(String, u32)>);

impl Assignment {
    /// The mom writes no such file for a job that was assigned none.
    pub fn from_gpu_file(path: &Path) -> Result<Self> {
        match fs::read_to_string(path) {
            Ok(text) => Self::parse(&text),
            Err(error) if error.kind() == NotFound => Ok(Self::default()),
            Err(error) => Err(Failure::io("read", path, &error)),
        }
    }

    /// Reads a GPU file's lines, `node1-gpu0`, or `exec_gpus`, `node1-gpu/0+node2-gpu/0-1,3`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut gpus = BTreeSet::new();
        for entry in text.split('+').flat_map(str::split_whitespace) {
            let (host, minors) = parse_entry(entry).ok_or_else(|| {
                Kind::NotNow.because(format!(
                    "TORQUE assigned {entry:?}, which is not of the form HOST-gpuN; see qstat -f"
                ))
            })?;
            gpus.extend(minors.into_iter().map(|minor| (host.into(), minor)));
        }
        Ok(Self(gpus))
    }

    pub fn on(&self, host: &str) -> Vec<Selector> {
        let here = self.0.iter().filter(|(name, _)| is_same_host(name, host));
        here.map(|&(_, minor)| Selector::Minor(minor)).collect()
    }

    /// What the job is due on `host`: TORQUE's choice where it made one.
    pub fn share_of(&self, host: &str, asked: GpuRequest) -> Result<Option<Share>> {
        let assigned = self.on(host);
        if !assigned.is_empty() {
            Ok(Some(Share::Assigned(assigned)))
        } else if self.0.is_empty() && asked.gres > 0 {
            Ok(Some(Share::Any(asked.gres as usize)))
        } else if asked.on_every_node > 0 || (self.0.is_empty() && asked.in_all > 0) {
            Err(Kind::NotNow.because(format!(
                "the job asks for gpus=, but TORQUE assigned it none on {host}; if the scheduler here never does, ask with -l gres=gpu:N"
            )))
        } else {
            Ok(None)
        }
    }
}

pub(super) enum Share {
    Assigned(Vec<Selector>),
    Any(usize),
}

impl Share {
    pub fn claim(
        self,
        node: &Node,
        job: Job,
        make: impl FnOnce(&Request) -> Result<Claim>,
    ) -> Result<Claim> {
        let mut request = match self {
            Self::Any(count) => job.request(Wanted::any(count)),
            Self::Assigned(gpus) => Request {
                // TORQUE may give such a GPU to several jobs.
                shared: job.multi_process,
                ..job.request(Wanted::default()).adopting(gpus)
            },
        };
        request.wait = node.config.shortage_wait;
        make(&request).map_err(|failure| match failure.kind {
            // The user did not choose these GPUs, so the job deserves another node.
            Kind::Never if request.adopt => Kind::NotNow.because(format!(
                "{failure}; correct this node's gpus= in the server's nodes file"
            )),
            _ => failure,
        })
    }
}

fn parse_entry(entry: &str) -> Option<(&str, Vec<u32>)> {
    let (host, numbers) = entry.rsplit_once("-gpu")?;
    let mut minors = Vec::new();
    for range in numbers.trim_start_matches('/').split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last <= LAST_MINOR).then(|| minors.extend(first..=last))?;
    }
    Some((host, minors))
}

/// Whole names: node1 is not node10. Either may lack the domain.
pub(super) fn is_same_host(one: &str, other: &str) -> bool {
    let mut labels = one.split('.').zip(other.split('.'));
    labels.all(|(one, other)| one.eq_ignore_ascii_case(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_gets_its_own_gpus_and_each_once() {
        for (text, host, minors) in [
            (
                "node10-gpu0\nnode1-gpu3\nnode1-gpu2\n",
                "node1",
                &[2, 3][..],
            ),
            ("node1-gpu0\n", "node10", &[]),
            ("Node1.example.org-gpu1\r\n\r\n", "node1", &[1]),
            ("node1-gpu1 \nnode1-gpu1", "node1.example.org", &[1]),
            ("node1.east-gpu0\nnode1.west-gpu1", "node1.west", &[1]),
            ("rack-gpu1-gpu12\nrack-gpu2", "rack-gpu1", &[12]),
            ("node2-gpu/1+node1-gpu/0-1,3", "node1", &[0, 1, 3]),
        ] {
            let expected: Vec<_> = minors.iter().copied().map(Selector::Minor).collect();
            assert_eq!(
                Assignment::parse(text).unwrap().on(host),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_line_that_names_no_gpu_is_never_skipped() {
        for text in [
            "node1",
            "node1-gpu",
            "node1-gpux",
            "node1-gpu2-1",
            "node1-gpu0-4000000000",
        ] {
            assert!(Assignment::parse(text).is_err(), "{text}");
        }
    }
}
