//! The readings that decide whether a GPU can be granted, and the one setter.

use super::{DeviceError, Handle, Reading, either, is_unsupported, reading};
use crate::Mode;
use nvml_wrapper::{
    enum_wrappers::device::ComputeMode, enums::device::SampleValue, error::NvmlError,
    struct_wrappers::device::ProcessInfo, structs::device::FieldId,
};
use serde::{Deserialize, Serialize};
use std::fmt;

const RECOVERY_ACTION: u32 = 230;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuProcess {
    /// As the driver reports it: it may belong to another pid namespace.
    pub pid: u32,
    /// The owner of the local process with that pid, if there is one.
    pub uid: Option<u32>,
}

impl fmt::Display for GpuProcess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let user = self.uid.map_or("not visible here".into(), crate::user_name);
        write!(f, "pid {} ({user})", self.pid)
    }
}

pub(crate) enum Switch {
    Done,
    NoPermission,
    Failed(String),
}

impl Switch {
    pub fn failure(self) -> Option<String> {
        match self {
            Self::Done => None,
            Self::NoPermission => Some("the driver gives no permission to set its mode".into()),
            Self::Failed(why) => Some(why),
        }
    }
}

impl Handle<'_> {
    pub fn mode(&self) -> Reading<Mode> {
        Ok(
            reading("compute mode", self.device.compute_mode())?.map(|mode| match mode {
                ComputeMode::Default => Mode::Default,
                ComputeMode::ExclusiveThread => Mode::ExclusiveThread,
                ComputeMode::Prohibited => Mode::Prohibited,
                ComputeMode::ExclusiveProcess => Mode::ExclusiveProcess,
            }),
        )
    }

    /// Done only if the mode reads back: the setter's own word is not enough.
    pub fn switch_to(&self, mode: Mode) -> Switch {
        let is_set = || matches!(self.mode(), Ok(Some(current)) if current == mode);
        if is_set() {
            return Switch::Done;
        }
        let answer = self.owned_device().set_compute_mode(match mode {
            Mode::Default => ComputeMode::Default,
            Mode::Prohibited => ComputeMode::Prohibited,
            Mode::ExclusiveProcess | Mode::ExclusiveThread => ComputeMode::ExclusiveProcess,
        });
        match answer {
            Ok(()) if is_set() => Switch::Done,
            Ok(()) => Switch::Failed(format!("its mode does not read back as {mode}")),
            Err(NvmlError::NoPermission) => Switch::NoPermission,
            Err(error) if is_unsupported(&error) => Switch::Failed(
                "its mode cannot be set; to do without, configure set_mode = false".into(),
            ),
            Err(error) => Switch::Failed(format!("its mode cannot be set to {mode}: {error}")),
        }
    }

    pub fn compute_processes(&self) -> Reading<Vec<GpuProcess>> {
        processes(
            || self.device.running_compute_processes_v2(),
            || self.device.running_compute_processes(),
        )
    }

    pub fn graphics_processes(&self) -> Reading<Vec<GpuProcess>> {
        processes(
            || self.device.running_graphics_processes_v2(),
            || self.device.running_graphics_processes(),
        )
    }

    /// Neither reading is enough alone: a display server with no monitor makes a card "active",
    /// and data-centre cards say "attached" with nothing plugged in.
    pub fn drives_display(&self) -> Result<bool, DeviceError> {
        Ok(
            reading("display state", self.device.is_display_active())? == Some(true)
                && reading("display state", self.device.is_display_connected())? != Some(false),
        )
    }

    /// What the driver says must be done before the card is fit again.
    pub fn recovery_action(&self) -> Reading<&'static str> {
        Ok(self
            .field("recovery action", RECOVERY_ACTION)?
            .and_then(|action| match action {
                0 => None,
                1 => Some("a GPU reset"),
                2 => Some("a reboot"),
                3 => Some("draining its peer-to-peer traffic"),
                4 => Some("a drain and a GPU reset"),
                _ => Some("recovery"),
            }))
    }

    pub(super) fn field(&self, query: &str, id: u32) -> Reading<u64> {
        let answer = self.device.field_values_for(&[FieldId(id)]);
        // A driver that predates the field calls it an invalid argument, for the call or the field.
        if matches!(answer, Err(NvmlError::InvalidArg)) {
            return Ok(None);
        }
        let value =
            reading(query, answer)?.and_then(|fields| fields.into_iter().next()?.ok()?.value.ok());
        Ok(value.map(|value| match value {
            SampleValue::U32(number) => number.into(),
            SampleValue::U64(number) => number,
            SampleValue::I64(number) => number as u64,
            SampleValue::F64(number) => number as u64,
        }))
    }
}

type Listing = Result<Vec<ProcessInfo>, NvmlError>;

/// `_v2` comes first: driver 470 lacks `_v3`, and some 535 releases garble its records.
fn processes(v2: impl Fn() -> Listing, v3: impl Fn() -> Listing) -> Reading<Vec<GpuProcess>> {
    // The list is counted and then fetched, and may grow in between.
    let listing = match either(v2(), &v3) {
        Err(NvmlError::InsufficientSize(_)) => either(v2(), &v3),
        listing => listing,
    };
    let describe = |info: ProcessInfo| GpuProcess {
        pid: info.pid,
        uid: crate::Process::with_pid(info.pid)
            .and_then(crate::Process::credentials)
            .map(|ids| ids.real_uid),
    };
    Ok(reading("processes", listing)?.map(|list| list.into_iter().map(describe).collect()))
}
