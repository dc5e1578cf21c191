//! The only code that calls NVML. It runs in workers alone: any call here may hang or crash.

mod driver;
mod links;
mod load;
mod occupancy;
mod raw;
mod vitals;

pub(crate) use driver::{Driver, MISMATCH, NO_LIBRARY, NOT_LOADED};
pub use load::Load;
pub use occupancy::GpuProcess;
pub(crate) use occupancy::Switch;
pub use vitals::Vitals;

use crate::{GpuUuid, Identity, PciAddress};
use nvml_wrapper::{Device, error::NvmlError};
use nvml_wrapper_sys::bindings::nvmlReturn_enum_NVML_ERROR_DEPRECATED as DEPRECATED;
use std::{
    cell::{Cell, OnceCell},
    fmt,
    rc::Rc,
};

/// A value, `None` where this card or driver does not support the query, or a failure.
pub(crate) type Reading<T> = Result<Option<T>, DeviceError>;

#[derive(Debug)]
pub(crate) struct DeviceError {
    /// The driver says that the card has fallen off the bus.
    pub lost: bool,
    text: String,
}

impl DeviceError {
    fn new(query: &str, error: &NvmlError) -> Self {
        let lost = matches!(error, NvmlError::GpuLost);
        let text = match lost {
            true => "it has fallen off the bus".into(),
            false => format!("cannot read its {query}: {error}"),
        };
        Self { lost, text }
    }
}

impl fmt::Display for DeviceError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn reading<T>(query: &str, answer: Result<T, NvmlError>) -> Reading<T> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(error) if is_unsupported(&error) => Ok(None),
        Err(error) => Err(DeviceError::new(query, &error)),
    }
}

fn is_unsupported(error: &NvmlError) -> bool {
    matches!(
        error,
        NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::UnexpectedVariant(DEPRECATED)
    )
}

/// `nvml.h` has two functions for many a reading, and a library may offer only one.
fn either<T>(
    first: Result<T, NvmlError>,
    second: impl FnOnce() -> Result<T, NvmlError>,
) -> Result<T, NvmlError> {
    match first {
        Err(error) if is_unsupported(&error) => second(),
        answer => answer,
    }
}

/// A card or one MIG instance.
pub(crate) struct Handle<'d> {
    pub uuid: GpuUuid,
    device: Device<'d>,
    fixed: Rc<Fixed>,
}

/// What a resident worker need not ask for again.
#[derive(Default)]
struct Fixed {
    name: OnceCell<String>,
    memory: OnceCell<Option<u64>>,
    /// MIG was off when it was last asked about.
    seen_whole: Cell<bool>,
    /// The PCI address and the minor number.
    place: OnceCell<(Option<PciAddress>, Option<u32>)>,
    max_clock_mhz: OnceCell<Option<u32>>,
    compute_capability: OnceCell<Option<(i32, i32)>>,
}

fn once<T: Clone>(
    cell: &OnceCell<T>,
    ask: impl FnOnce() -> Result<T, DeviceError>,
) -> Result<T, DeviceError> {
    match cell.get() {
        Some(known) => Ok(known.clone()),
        None => ask().map(|answer| cell.get_or_init(|| answer).clone()),
    }
}

impl<'d> Handle<'d> {
    fn new(device: Result<Device<'d>, NvmlError>) -> Result<Self, DeviceError> {
        let device = device.map_err(|error| DeviceError::new("handle", &error))?;
        let uuid = device
            .uuid()
            .map_err(|error| DeviceError::new("UUID", &error))?;
        Ok(Self {
            uuid: uuid
                .try_into()
                .map_err(|text| DeviceError { lost: false, text })?,
            device,
            fixed: Rc::default(),
        })
    }

    pub fn card_identity(&self, index: u32, load: &Load) -> Result<Identity, DeviceError> {
        let (pci, minor) = once(&self.fixed.place, || {
            let pci = reading("PCI address", self.device.pci_info())?;
            let minor = reading("device number", self.device.minor_number())?;
            Ok((pci.and_then(|pci| pci.bus_id.parse().ok()), minor))
        })?;
        // Asking for the MIG mode is slow, and a card that has entered it reports no utilisation.
        let is_still_whole = self.fixed.seen_whole.get() && load.utilization.is_some();
        let partitioned = !is_still_whole
            && reading("MIG mode", self.device.mig_mode())?.is_some_and(|mig| mig.current != 0);
        self.fixed.seen_whole.set(!partitioned);
        Ok(Identity {
            index: Some(index),
            minor,
            pci,
            partitioned,
            ..self.identity(None)?
        })
    }

    pub fn identity(&self, parent: Option<&GpuUuid>) -> Result<Identity, DeviceError> {
        Ok(Identity {
            name: once(&self.fixed.name, || {
                Ok(reading("name", self.device.name())?.unwrap_or_default())
            })?,
            memory: once(&self.fixed.memory, || {
                Ok(self.memory()?.map(|memory| memory.total))
            })?,
            parent: parent.cloned(),
            ..Identity::unknown(self.uuid.clone(), None)
        })
    }

    pub fn instances(&self) -> Result<Vec<Handle<'d>>, DeviceError> {
        // The count is of slots, some of which are empty.
        let slots = reading("MIG instances", self.device.mig_device_count())?.unwrap_or(0);
        (0..slots)
            .map(|slot| self.device.mig_device_by_index(slot))
            .filter(|device| !matches!(device, Err(NvmlError::NotFound)))
            .filter(|device| !device.as_ref().is_err_and(is_unsupported))
            .map(Handle::new)
            .collect()
    }

    /// nvml-wrapper wants an owned or mutable `Device` for calls that change nothing in it.
    #[allow(unsafe_code)]
    fn owned_device(&self) -> Device<'d> {
        // SAFETY: the handle came from this NVML instance, and is valid for as long as that lives.
        unsafe { Device::new(self.device.handle(), self.device.nvml()) }
    }
}
