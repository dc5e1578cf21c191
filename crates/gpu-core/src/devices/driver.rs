//! Loads and starts NVML.

use super::{DeviceError, Handle};
use crate::{Kind, Result, trust};
use nix::libc;
use nvml_wrapper::{Nvml, error::NvmlError};
use std::{
    ffi::{CStr, CString, OsStr},
    mem::ManuallyDrop,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// Never shut down: a worker ends by a signal, and the kernel then does the same work.
pub(crate) struct Driver(ManuallyDrop<Nvml>);

impl Driver {
    pub fn load(library: &Path) -> Result<Self> {
        let path = if library.is_absolute() {
            Some(library.to_owned())
        } else {
            locate(library)
        };
        let Some(path) = path.filter(|path| path.exists()) else {
            let library = library.display();
            return Err(Kind::NoDriver.because(format!(
                "cannot load {library}; install the NVIDIA driver, or set nvml_library"
            )));
        };
        trust::require_root_only(&path)?;
        let nvml = Nvml::builder().lib_path(path.as_os_str()).init().map_err(|error| {
            Kind::NoDriver.because(match error {
                NvmlError::LibRmVersionMismatch => {
                    "driver/library version mismatch: the NVIDIA driver was upgraded; drain the node and reboot it".into()
                }
                NvmlError::DriverNotLoaded => "the NVIDIA driver is not loaded; try modprobe nvidia".into(),
                NvmlError::LibloadingError(error) => {
                    let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                    format!("cannot load {}: {cause}", path.display())
                }
                other => format!("the NVIDIA driver does not start: {other}"),
            })
        })?;
        Ok(Self(ManuallyDrop::new(nvml)))
    }

    /// Includes cards that will refuse to open.
    pub fn count(&self) -> Result<u32> {
        self.0.device_count().map_err(|error| {
            Kind::NoDriver.because(format!("the NVIDIA driver cannot count its GPUs: {error}"))
        })
    }

    /// Always by index: a look-up by UUID fails when any card at all is lost.
    pub fn open(&self, index: u32) -> Result<Handle<'_>, DeviceError> {
        Handle::new(self.0.device_by_index(index))
    }
}

/// Asks the loader which file a bare name stands for, so that its owner can be checked before
/// any NVML function runs. The library stays loaded.
#[allow(unsafe_code)]
fn locate(name: &Path) -> Option<PathBuf> {
    let name = CString::new(name.as_os_str().as_bytes()).ok()?;
    // SAFETY: the strings end in NUL, and `Dl_info` is plain data. `dladdr` points `dli_fname` at
    // a string that lasts while the library is loaded, which is until this process ends.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY);
        let mut found: libc::Dl_info = std::mem::zeroed();
        if library.is_null()
            || libc::dladdr(libc::dlsym(library, c"nvmlInit_v2".as_ptr()), &mut found) == 0
        {
            return None;
        }
        Some(OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}
