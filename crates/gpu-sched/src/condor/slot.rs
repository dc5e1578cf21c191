//! What the startd says about a starter's slot.
//!
//! The hook's environment and the `.machine.ad` in the job's directory say the same, but the job's
//! owner can replace both.

use crate::daemon;
use gpu_core::{Kind, Process, Result, Selector};
use serde::Deserialize;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq)]
pub(super) struct Slot {
    /// `CLUSTER.PROC`
    pub job: String,
    pub gpus: Vec<Selector>,
    /// The startd lists one of them several times, for several jobs at once.
    pub shared: bool,
}

/// Attributes come back spelled as the configuration spells them, so these are in lower case.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Ad {
    name: String,
    slottype: String,
    jobid: Option<String>,
    assignedgpus: Option<String>,
}

impl Slot {
    /// `starter` must be genuine: its environment chooses the startd and the configuration.
    pub fn of(starter: Process) -> Result<Self> {
        // "PID <ADDRESS> ...", of its parent. The rest holds session keys, and must not be shown.
        let inherited = starter.variable("CONDOR_INHERIT").unwrap_or_default();
        let startd = inherited.split(' ').nth(1).ok_or_else(|| {
            Kind::NotPermitted.because("the condor_starter above the caller has no startd")
        })?;
        let program = daemon::client_of(Some(starter), "condor_status");
        let mut status = daemon::client(&program);
        status.args(["-direct", startd, "-json"]);
        status.args(["-attributes", "Name,SlotType,JobId,AssignedGPUs"]);
        for name in ["CONDOR_CONFIG", "LD_LIBRARY_PATH"] {
            status.envs(starter.variable(name).map(|value| (name, value)));
        }
        let ads = daemon::ask(&mut status, PATIENCE).and_then(|json| parse(&json));
        let ads = ads.map_err(|error| {
            Kind::NotNow.because(format!(
                "{} -direct: {error:#}; root must be allowed to READ from this node's startd",
                program.display()
            ))
        })?;
        Self::among(&ads, label(starter).as_deref())
    }

    fn among(ads: &[Ad], label: Option<&str>) -> Result<Self> {
        let is_labelled = |ad: &&Ad| {
            label.is_none() || label == ad.name.split('@').next() || label == ad.jobid.as_deref()
        };
        let busy = ads.iter().filter(|ad| ad.jobid.is_some());
        let [ad] = busy.filter(is_labelled).collect::<Vec<_>>()[..] else {
            return Err(Kind::NotNow.because(
                "cannot tell which slot this job runs in; leave STARTER_LOG_NAME_APPEND unset",
            ));
        };

        let mut gpus = Vec::new();
        for id in ad.gpus() {
            // An id such as CUDA0 counts in an order that only the inventory program knew.
            let Ok(gpu @ Selector::Uuid(_)) = id.parse() else {
                return Err(Kind::BadSetup.because(format!(
                    "the startd calls a GPU {id:?}; its inventory must name GPUs by UUID"
                )));
            };
            if !gpus.contains(&gpu) {
                gpus.push(gpu);
            }
        }
        // A partitionable slot lists the GPUs of its dynamic slots as well.
        let listings = |id: &str| {
            let top = ads.iter().filter(|ad| ad.slottype != "dynamic");
            top.flat_map(Ad::gpus).filter(|other| *other == id).count()
        };
        Ok(Self {
            job: ad.jobid.clone().unwrap_or_default(),
            gpus,
            shared: ad.gpus().any(|id| listings(id) > 1),
        })
    }
}

impl Ad {
    fn gpus(&self) -> impl Iterator<Item = &str> {
        let ids = self.assignedgpus.as_deref().unwrap_or_default();
        ids.split([',', ' ']).filter(|id| !id.is_empty())
    }
}

fn parse(json: &[u8]) -> anyhow::Result<Vec<Ad>> {
    Ok(serde_json::from_slice(&json.to_ascii_lowercase())?)
}

/// What the startd told the starter to add to its log's name: the slot's name, or the job's id.
/// A machine with a single slot may get none.
fn label(starter: Process) -> Option<String> {
    let line = std::fs::read(format!("/proc/{}/cmdline", starter.pid)).ok()?;
    let line = String::from_utf8_lossy(&line);
    let label = line.split('\0').skip_while(|word| *word != "-a").nth(1);
    label.map(str::to_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTITIONED: &str = r#"[
        {"Name": "slot1@n", "SlotType": "Partitionable", "AssignedGPUs": "GPU-aa,GPU-bb,GPU-bb"},
        {"Name": "slot1_1@n", "SlotType": "Dynamic", "AssignedGPUs": "GPU-aa", "JobId": "7.0"},
        {"Name": "slot1_10@n", "SlotType": "Dynamic", "AssignedGpus": "GPU-bb", "JobId": "8.1"},
        {"Name": "slot1_2@n", "SlotType": "Dynamic", "AssignedGPUs": null, "JobId": "9.0"}]"#;

    fn slot(json: &str, label: Option<&str>) -> Result<(String, usize, bool)> {
        let slot = Slot::among(&parse(json.as_bytes()).unwrap(), label)?;
        Ok((slot.job, slot.gpus.len(), slot.shared))
    }

    #[test]
    fn a_slot_is_found_by_its_whole_name_or_its_job() {
        for (label, job, gpus, shared) in [
            ("slot1_1", "7.0", 1, false),
            ("slot1_10", "8.1", 1, true),
            ("9.0", "9.0", 0, false),
        ] {
            let found = slot(PARTITIONED, Some(label)).unwrap();
            assert_eq!(found, (job.into(), gpus, shared));
        }
    }

    #[test]
    fn only_a_lone_busy_slot_needs_no_label() {
        assert!(slot(PARTITIONED, None).is_err());
        assert!(slot(PARTITIONED, Some("slot1")).is_err());
        let lone = r#"[{"Name": "n", "AssignedGPUs": "GPU-aa, MIG-bb", "JobId": "1.0"}]"#;
        assert_eq!(slot(lone, None).unwrap(), ("1.0".into(), 2, false));
    }

    #[test]
    fn ids_that_are_not_uuids_are_refused() {
        for id in ["CUDA0", "0"] {
            let json = format!(r#"[{{"AssignedGPUs": "{id}", "JobId": "1.0"}}]"#);
            assert!(slot(&json, None).unwrap_err().message.contains("by UUID"));
        }
    }
}
