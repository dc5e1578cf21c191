//! Calls NVIDIA's C libraries with nothing in between. Their functions return 0 for success.
#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use nix::libc;
use std::ffi::{CStr, c_void};

pub fn open(library: &CStr) -> Result<()> {
    // SAFETY: the name ends in NUL, and NVIDIA's libraries are made to be loaded this way.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
    ensure!(!handle.is_null(), "cannot load {library:?}");
    Ok(())
}

/// # Safety
/// `given` must be the function's own arguments, each an integer or a pointer that is valid for it.
pub unsafe fn call(function: &CStr, given: &[usize]) -> Result<()> {
    type Function = unsafe extern "C" fn(
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
    ) -> i32;
    let mut a = [0; 11];
    a[..given.len()].copy_from_slice(given);
    // SAFETY: on 64-bit Linux each such argument takes one word, and a callee ignores extra ones.
    let code = unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr());
        ensure!(!address.is_null(), "there is no {function:?}");
        std::mem::transmute::<*mut c_void, Function>(address)(
            a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10],
        )
    };
    ensure!(code == 0, "{function:?} returned {code}");
    Ok(())
}

pub fn out<T>(place: &mut T) -> usize {
    std::ptr::from_mut(place) as usize
}
