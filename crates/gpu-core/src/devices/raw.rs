//! The functions of `nvml.h` that nvml-wrapper does not offer.
#![allow(unsafe_code)]

use super::{Handle, load::Memory};
use nvml_wrapper::{
    Nvml,
    bitmasks::device::ThrottleReasons,
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings::{nvmlMemory_t, nvmlTemperature_t};

type Answer<T> = Result<T, NvmlError>;

/// No handle from before may be used afterwards.
pub(super) fn restart(nvml: &Nvml) -> Answer<()> {
    let shutdown = nvml_sym(nvml.lib().nvmlShutdown.as_ref())?;
    let init = nvml_sym(nvml.lib().nvmlInit_v2.as_ref())?;
    // SAFETY: neither takes an argument, and the library stays loaded.
    unsafe { nvml_try(shutdown()).and_then(|()| nvml_try(init())) }
}

impl Handle<'_> {
    /// The only memory call of driver 470. It counts the driver's reserved memory as used.
    pub(super) fn memory_v1(&self) -> Answer<Memory> {
        let call = nvml_sym(self.device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
        let mut info = nvmlMemory_t {
            total: 0,
            free: 0,
            used: 0,
        };
        // SAFETY: the handle is valid while `self.device` lives, and `info` has the declared type.
        nvml_try(unsafe { call(self.device.handle(), &mut info) })?;
        let nvmlMemory_t { total, used, free } = info;
        Ok(Memory { total, used, free })
    }

    /// Succeeds the deprecated call for throttle reasons, with the same bits.
    pub(super) fn clock_event_reasons(&self) -> Answer<ThrottleReasons> {
        let library = self.device.nvml().lib();
        let call = nvml_sym(library.nvmlDeviceGetCurrentClocksEventReasons.as_ref())?;
        let mut bits = 0;
        // SAFETY: as in `memory_v1`.
        nvml_try(unsafe { call(self.device.handle(), &mut bits) })?;
        Ok(ThrottleReasons::from_bits_truncate(bits))
    }

    /// Succeeds the deprecated call for the temperature.
    pub(super) fn temperature_v1(&self) -> Answer<u32> {
        let call = nvml_sym(self.device.nvml().lib().nvmlDeviceGetTemperatureV.as_ref())?;
        let mut chip = nvmlTemperature_t {
            version: size_of::<nvmlTemperature_t>() as u32 | 1 << 24,
            sensorType: 0,
            temperature: 0,
        };
        // SAFETY: as in `memory_v1`.
        nvml_try(unsafe { call(self.device.handle(), &mut chip) })?;
        Ok(chip.temperature.try_into().unwrap_or(0))
    }

    /// Whether a remapping is pending, and whether one has failed.
    pub(super) fn remapped_rows(&self) -> Answer<(bool, bool)> {
        let call = nvml_sym(self.device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
        let [corrected, uncorrected, pending, failed] = &mut [0; 4];
        // SAFETY: as in `memory_v1`.
        nvml_try(unsafe {
            call(
                self.device.handle(),
                corrected,
                uncorrected,
                pending,
                failed,
            )
        })?;
        Ok((*pending != 0, *failed != 0))
    }
}
