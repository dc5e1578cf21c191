//! Everything that touches a raw pointer.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

use crate::simulator::COUNTERS;

/// The values of `nvmlReturn_t` that the simulator gives, other than success.
#[derive(Clone, Copy)]
pub(crate) enum Code {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NoPermission = 4,
    NotFound = 6,
    InsufficientSize = 7,
    DriverNotLoaded = 9,
    GpuIsLost = 15,
    LibraryMismatch = 18,
    ArgumentVersionMismatch = 25,
    Deprecated = 26,
    Unknown = 999,
}

pub(crate) type Answer<T = ()> = Result<T, Code>;

/// A pointer argument. Only a C caller can make one, and `nvml.h` obliges it to pass either null or
/// room for as many values as the call's size argument says (one, where there is none).
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub(crate) fn put(&self, value: T) -> Answer {
        self.fill(1, &[value])
    }

    /// `room` must be the caller's own size argument.
    pub(crate) fn fill(&self, room: u32, values: &[T]) -> Answer {
        if values.len() > room as usize {
            return Err(Code::InsufficientSize);
        }
        if !values.is_empty() {
            // SAFETY: not null, and the caller has room for this many values.
            unsafe { self.pointer()?.copy_from(values.as_ptr(), values.len()) };
        }
        Ok(())
    }

    /// Lets `change` rewrite the `count` values that the caller has filled in.
    pub(crate) fn update(&self, count: usize, change: impl FnOnce(&mut [T]) -> Answer) -> Answer {
        // SAFETY: not null, and the caller lends this many initialised values for the call.
        change(unsafe { std::slice::from_raw_parts_mut(self.pointer()?, count) })
    }

    /// NVML's list protocol: `count` brings the room and takes back the number of entries.
    pub(crate) fn list(&self, count: &Out<u32>, values: &[T]) -> Answer {
        count.update(1, |count| {
            self.fill(
                std::mem::replace(&mut count[0], values.len() as u32),
                values,
            )
        })
    }

    fn pointer(&self) -> Answer<*mut T> {
        if self.0.is_null() {
            Err(Code::InvalidArgument)
        } else {
            Ok(self.0)
        }
    }
}

impl Out<u8> {
    pub(crate) fn text(&self, room: u32, text: &str) -> Answer {
        self.fill(room, &[text.as_bytes(), b"\0"].concat())
    }
}

/// The directory from which this copy of the library was loaded.
pub(crate) fn own_directory() -> Option<PathBuf> {
    // SAFETY: Dl_info is valid when zeroed. On success its name is a C string that lives as long as
    // this library does.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(own_directory as *const libc::c_void, &mut info) == 0 {
            return None;
        }
        CStr::from_ptr(info.dli_fname)
    };
    std::path::absolute(Path::new(OsStr::from_bytes(name.to_bytes())).parent()?).ok()
}

pub(crate) fn map_counters(path: &Path) -> Option<&'static [AtomicU64; COUNTERS]> {
    let file = File::options().read(true).write(true).open(path).ok()?;
    let length = NonZeroUsize::new(file.metadata().ok()?.len() as usize)?;
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    if length.get() != COUNTERS * 8 {
        return None;
    }
    // SAFETY: the mapping is page-aligned, as long as the array, never unmapped, and written only
    // through atomics.
    unsafe {
        Some(
            mmap(None, length, access, MapFlags::MAP_SHARED, file, 0)
                .ok()?
                .cast()
                .as_ref(),
        )
    }
}

/// Dies of SIGSEGV, leaving no core file.
pub(crate) fn crash() -> ! {
    let _ = nix::sys::prctl::set_dumpable(false);
    // SAFETY: neither call takes a pointer. Rust's own handler would swallow a raised signal.
    unsafe {
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
    }
    std::process::abort()
}
