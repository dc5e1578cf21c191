//! Loads and starts NVML.

use super::{DeviceError, Fixed, Handle, raw};
use crate::{Failure, GpuUuid, Kind, Result, trust};
use nix::libc;
use nvml_wrapper::{Nvml, error::NvmlError};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    error::Error,
    ffi::{CStr, CString, OsStr},
    mem::ManuallyDrop,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, Instant},
};

// How messages begin that the health check tells apart.
pub(crate) const NO_LIBRARY: &str = "cannot load";
pub(crate) const NOT_LOADED: &str = "the NVIDIA driver is not loaded";
pub(crate) const MISMATCH: &str = "driver/library version mismatch";

const BETWEEN_STARTS: Duration = Duration::from_secs(5);

pub(crate) struct Driver {
    /// Not shut down at the end: a worker ends by a signal, and the kernel then does the same work.
    nvml: ManuallyDrop<Nvml>,
    library: PathBuf,
    inode: u64,
    fixed: RefCell<BTreeMap<GpuUuid, Rc<Fixed>>>,
    started: Cell<Instant>,
    misses_a_card: Cell<bool>,
}

impl Driver {
    pub fn load(library: &Path) -> Result<Self> {
        let path = if library.is_absolute() {
            Some(library.to_owned())
        } else {
            locate(library)
        };
        let Some((inode, path)) = path.and_then(|path| Some((inode_of(&path)?, path))) else {
            let library = library.display();
            return Err(Kind::NoDriver.because(format!(
                "{NO_LIBRARY} {library}; install the NVIDIA driver, or set nvml_library"
            )));
        };
        trust::require_root_only(&path)?;
        let started = Nvml::builder().lib_path(path.as_os_str()).init();
        Ok(Self {
            nvml: ManuallyDrop::new(started.map_err(|error| outage("start", &path, error))?),
            library: path,
            inode,
            fixed: RefCell::default(),
            started: Instant::now().into(),
            misses_a_card: false.into(),
        })
    }

    /// NVML finds its cards when it starts, so a later round starts it anew to see one come back.
    pub fn note_missing_card(&self) {
        self.misses_a_card.set(true);
    }

    /// Begins a round of work, when no handle is left of the last one. The count includes cards
    /// that will refuse to open.
    pub fn count(&self) -> Result<u32> {
        // The old library would go on answering after an upgrade that no new process survives.
        if inode_of(&self.library) != Some(self.inode) {
            let library = self.library.display();
            return Err(Kind::NoDriver.because(format!("{library} was just replaced; try again")));
        }
        if self.started.get().elapsed() >= BETWEEN_STARTS && self.misses_a_card.take() {
            self.started.set(Instant::now());
            self.fixed.take();
            raw::restart(&self.nvml).map_err(|error| outage("start", &self.library, error))?;
        }
        let count = self.nvml.device_count();
        count.map_err(|error| outage("count its GPUs", &self.library, error))
    }

    /// Always by index: a look-up by UUID fails when any card at all is lost.
    pub fn open(&self, index: u32) -> Result<Handle<'_>, DeviceError> {
        let handle = Handle::new(self.nvml.device_by_index(index))?;
        let mut known = self.fixed.borrow_mut();
        let fixed = known.entry(handle.uuid.clone()).or_default().clone();
        Ok(Handle { fixed, ..handle })
    }
}

fn inode_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|meta| meta.ino())
}

/// `action` completes "the NVIDIA driver cannot ...".
fn outage(action: &str, library: &Path, error: NvmlError) -> Failure {
    Kind::NoDriver.because(match error {
        NvmlError::LibRmVersionMismatch => {
            format!("{MISMATCH}: the NVIDIA driver was upgraded; drain the node and reboot it")
        }
        NvmlError::DriverNotLoaded => format!("{NOT_LOADED}; try modprobe nvidia"),
        NvmlError::LibloadingError(error) => {
            let cause = Error::source(&error).map_or(error.to_string(), ToString::to_string);
            let library = library.display();
            format!("{NO_LIBRARY} {library}: {cause}; reinstall the NVIDIA driver")
        }
        other => format!("the NVIDIA driver cannot {action}: {other}; see the kernel log"),
    })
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
