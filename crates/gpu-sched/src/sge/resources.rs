//! A job's hard resource requests, and what they mean in GPUs.

use anyhow::{Result, bail, ensure};

/// More than any host has.
const MOST_GPUS: f64 = 1024.0;

/// How often the scheduler books a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumable {
    /// `NO`: never booked.
    No,
    /// `YES`: once for each slot.
    PerSlot,
    /// `JOB`: once, on the master host.
    PerJob,
    /// `HOST` (Open Cluster Scheduler): once on each host.
    PerHost,
    /// A rule that is not known here, or a request for only the master or the slave tasks.
    Unknown,
}

impl Consumable {
    /// From the number in a request's `CE_consumable`.
    pub(super) fn from_code(code: u32) -> Self {
        match code {
            0 => Self::No,
            1 => Self::PerSlot,
            2 => Self::PerJob,
            3 => Self::PerHost,
            _ => Self::Unknown,
        }
    }
}

/// One `-l name=value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// The complex's full name, even if its shortcut was typed.
    pub name: String,
    /// The value as typed: user text.
    pub text: String,
    /// The value as the scheduler understood it: `0x2` is 2 and `true` is 1.
    pub value: f64,
    pub consumable: Consumable,
}

/// The hard requests of one job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources(pub Vec<Request>);

impl Resources {
    /// The request with exactly this name. As in the scheduler, the last one counts.
    pub fn get(&self, name: &str) -> Option<&Request> {
        self.0.iter().rfind(|request| request.name == name)
    }

    /// How many GPUs the job is owed on a host where it has `host_slots` slots.
    ///
    /// A job that does not name the resource gets `default_request`, unmultiplied: such a job does
    /// not show how the complex is booked, and too high a guess would take other jobs' cards.
    pub fn gpu_count(&self, resource: &str, default_request: u32, host_slots: u32) -> Result<u32> {
        let Some(request) = self.get(resource) else {
            return Ok(default_request);
        };
        let times = match request.consumable {
            Consumable::PerSlot => host_slots,
            Consumable::No | Consumable::PerJob | Consumable::PerHost => 1,
            Consumable::Unknown => bail!(
                "cannot tell how many GPUs {resource} stands for on this host: \
                 request it for the whole job, as a YES, JOB or HOST consumable"
            ),
        };
        // In binary, 100 x 0.07 is a hair above 7, which must not round up to 8.
        let count = (request.value * f64::from(times) * (1.0 - 1e-12)).ceil();
        ensure!(
            request.value >= 0.0 && count <= f64::from(u32::MAX),
            "{resource}={:?} is not a number of GPUs: request one such as {resource}=1",
            request.text
        );
        Ok(count as u32)
    }

    /// How `resource` is booked, if the job names it.
    pub fn booking(&self, resource: &str) -> Option<Consumable> {
        self.get(resource).map(|request| request.consumable)
    }

    /// Whether any request, of whatever name, could be for GPUs. One such as `h_vmem=4G` cannot.
    pub fn may_be_for_gpus(&self) -> bool {
        let is_too_many = |request: &Request| request.value > MOST_GPUS;
        (self.0.iter()).any(|request| request.consumable != Consumable::No && !is_too_many(request))
    }

    /// The bytes that each GPU must have, from `gpu_mem`. Infinity becomes `u64::MAX`.
    pub fn gpu_mem(&self) -> Result<Option<u64>> {
        let Some(request) = self.get("gpu_mem") else {
            return Ok(None);
        };
        ensure!(
            request.value >= 0.0,
            "gpu_mem={:?} is not a size: request one such as gpu_mem=40G",
            request.text
        );
        Ok(Some(request.value.ceil() as u64))
    }

    /// `gpu_model` as typed, which may be a wildcard expression such as `*A100*|*H100*`.
    pub fn gpu_model(&self) -> Option<&str> {
        self.get("gpu_model").map(|request| request.text.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::Consumable::*;
    use super::*;

    fn one(name: &str, value: f64, consumable: Consumable) -> Resources {
        Resources(vec![Request {
            name: name.into(),
            text: value.to_string(),
            value,
            consumable,
        }])
    }

    fn count(value: f64, consumable: Consumable, slots: u32) -> Result<u32> {
        one("gpu", value, consumable).gpu_count("gpu", 0, slots)
    }

    #[test]
    fn only_a_per_slot_request_is_multiplied() {
        for (kind, gpus) in [(PerSlot, 6), (PerJob, 2), (PerHost, 2), (No, 2)] {
            assert_eq!(count(2.0, kind, 3).unwrap(), gpus);
            assert_eq!(one("gpu", 2.0, kind).may_be_for_gpus(), kind != No);
        }
    }

    #[test]
    fn fractions_round_up_after_multiplying_as_in_exact_arithmetic() {
        for thousandths in 0..=2000u32 {
            for slots in 1..=256 {
                let counted = count(f64::from(thousandths) / 1000.0, PerSlot, slots);
                assert_eq!(counted.unwrap(), (thousandths * slots).div_ceil(1000));
            }
        }
    }

    #[test]
    fn the_default_serves_only_a_job_that_does_not_name_the_resource() {
        let gpus = |name, value| one(name, value, PerSlot).gpu_count("gpu", 1, 4).unwrap();
        assert_eq!(gpus("ngpu", 3.0), 1);
        assert_eq!(gpus("GPU", 3.0), 1);
        assert_eq!(gpus("gpu", 0.0), 0);
    }

    #[test]
    fn a_nonsensical_count_is_an_error() {
        for value in [-1.0, -0.1, f64::NAN, f64::INFINITY, 1e300, 2147483648.0] {
            assert!(count(value, PerSlot, 2).is_err(), "{value}");
        }
        assert!(count(1.0, Unknown, 1).is_err());
    }

    #[test]
    fn a_memory_request_never_wraps() {
        let bytes = |value| one("gpu_mem", value, No).gpu_mem();
        assert_eq!(bytes(f64::INFINITY).unwrap(), Some(u64::MAX));
        assert!(bytes(-1.0).is_err() && bytes(f64::NAN).is_err());
        assert_eq!(Resources::default().gpu_mem().unwrap(), None);
    }
}
