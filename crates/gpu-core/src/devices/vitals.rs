//! The readings of the health check. Some take milliseconds, so nothing else asks for them.

use super::{DeviceError, Handle, Reading, either, reading};
use nvml_wrapper::{
    bitmasks::device::ThrottleReasons,
    enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold},
    error::NvmlError,
};
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_REMAPPED_FAILURE, NVML_FI_DEV_REMAPPED_PENDING,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const MOST_NVLINKS: u32 = 36;

/// `None` or `false` is also what a card gives that does not support the reading.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vitals {
    pub persistence: Option<bool>,
    /// Degrees Celsius.
    pub temperature: Option<u32>,
    pub(crate) slowdown_temperature: Option<u32>,
    pub(crate) slowed_by_heat: bool,
    /// The cause of a slowdown that the hardware itself imposes.
    pub(crate) hardware_slowdown: Option<String>,
    /// Uncorrectable errors since the driver last set the card up.
    pub ecc_recent: Option<u64>,
    pub(crate) ecc_lifetime: Option<u64>,
    pub(crate) remap_pending: bool,
    pub(crate) remap_failed: bool,
    pub(crate) retirement_pending: bool,
    pub(crate) pcie_width: Option<u32>,
    pub(crate) pcie_max_width: Option<u32>,
    pub(crate) nvlinks_up: Option<BTreeSet<u32>>,
    /// Readings that the card supports and did not give.
    pub(crate) failed: Vec<String>,
}

#[derive(Default)]
struct Failures(Vec<String>);

impl Failures {
    fn ask<T>(&mut self, query: &str, answer: Result<T, NvmlError>) -> Option<T> {
        match answer {
            // Drivers also say these of a reading that they withhold or have never heard of.
            Err(NvmlError::NoPermission | NvmlError::InvalidArg) => None,
            answer => self.note(reading(query, answer)),
        }
    }

    fn note<T>(&mut self, reading: Reading<T>) -> Option<T> {
        let note = |error: &DeviceError| self.0.push(error.to_string());
        reading.inspect_err(note).ok()?
    }
}

impl Handle<'_> {
    pub fn vitals(&self) -> Vitals {
        let (device, mut failures) = (&self.device, Failures::default());
        let throttling = either(device.current_throttle_reasons(), || {
            self.clock_event_reasons()
        });
        let throttling = failures
            .ask("clock slowdowns", throttling)
            .unwrap_or(ThrottleReasons::NONE);
        // The first two also set the last. Idling and a power cap are routine.
        let hardware_slowdown = [
            (ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
            (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "the power brake"),
            (ThrottleReasons::HW_SLOWDOWN, "heat or power"),
        ]
        .into_iter()
        .find(|(bit, _)| throttling.contains(*bit));
        let ecc = |counter| device.total_ecc_errors(MemoryError::Uncorrected, counter);
        let temperature = either(device.temperature(TemperatureSensor::Gpu), || {
            self.temperature_v1()
        });
        let (remap_pending, remap_failed) = self.remapping(&mut failures).unwrap_or_default();
        Vitals {
            remap_pending,
            remap_failed,
            persistence: failures.ask("persistence mode", device.is_in_persistent_mode()),
            temperature: failures.ask("temperature", temperature),
            slowdown_temperature: device
                .temperature_threshold(TemperatureThreshold::Slowdown)
                .ok()
                .filter(|&limit| limit > 0),
            slowed_by_heat: throttling.contains(ThrottleReasons::SW_THERMAL_SLOWDOWN),
            hardware_slowdown: hardware_slowdown.map(|(_, cause)| cause.into()),
            ecc_recent: failures.ask("ECC errors", ecc(EccCounter::Volatile)),
            ecc_lifetime: failures.ask("lifetime ECC errors", ecc(EccCounter::Aggregate)),
            retirement_pending: failures.ask("retired pages", device.are_pages_pending_retired())
                == Some(true),
            pcie_width: failures.ask("PCIe width", device.current_pcie_link_width()),
            pcie_max_width: device.max_pcie_link_width().ok(),
            nvlinks_up: failures.ask("NVLinks", self.nvlinks_up()),
            failed: failures.0,
        }
    }

    /// The fields come first, because they alone answer in MIG mode.
    fn remapping(&self, failures: &mut Failures) -> Option<(bool, bool)> {
        let query = "row remapping";
        let mut is_set = |field| Some(failures.note(self.field(query, field))? != 0);
        let fields = is_set(NVML_FI_DEV_REMAPPED_PENDING).zip(is_set(NVML_FI_DEV_REMAPPED_FAILURE));
        fields.or_else(|| failures.ask(query, self.remapped_rows()))
    }

    fn nvlinks_up(&self) -> Result<BTreeSet<u32>, NvmlError> {
        let if_up = |link| match self.device.link_wrapper_for(link).is_active() {
            // A link that is down may answer just as one that does not exist.
            Ok(false) | Err(NvmlError::NotSupported | NvmlError::InvalidArg) => None,
            answer => Some(answer.map(|_| link)),
        };
        (0..MOST_NVLINKS).filter_map(if_up).collect()
    }
}
