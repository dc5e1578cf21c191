//! Lets a supervisor see where its worker was when it hung or crashed.
#![allow(unsafe_code)]

use nix::sys::mman::{self, MapFlags, ProtFlags};
use std::{
    num::NonZeroUsize,
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

/// Which card a worker is inside a call on, in memory that it shares with its supervisor.
/// The high half counts visits; the low half is the card's index plus one, or zero.
pub(crate) struct Whereabouts(NonNull<AtomicU64>);

impl Whereabouts {
    const SIZE: NonZeroUsize = NonZeroUsize::new(size_of::<AtomicU64>()).unwrap();

    pub(super) fn new() -> nix::Result<Self> {
        // SAFETY: a new mapping, at an address of the kernel's choice, overlaps nothing.
        let page = unsafe {
            mman::mmap_anonymous(
                None,
                Self::SIZE,
                ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
                MapFlags::MAP_SHARED,
            )
        }?;
        Ok(Self(page.cast()))
    }

    pub fn on_card<T>(&self, index: u32, calls: impl FnOnce() -> T) -> T {
        let visit = (self.visit() >> 32).wrapping_add(1) << 32;
        self.cell().store(visit | (u64::from(index) + 1), SeqCst);
        let result = calls();
        self.cell().store(visit, SeqCst);
        result
    }

    pub(super) fn card(&self) -> Option<u32> {
        (self.visit() as u32).checked_sub(1)
    }

    pub(super) fn visit(&self) -> u64 {
        self.cell().load(SeqCst)
    }

    fn cell(&self) -> &AtomicU64 {
        // SAFETY: the page is aligned, starts zeroed, and is mapped until `self` is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Whereabouts {
    fn drop(&mut self) {
        // SAFETY: mapped by `new`, and no reference from `cell` outlives `self`.
        let _ = unsafe { mman::munmap(self.0.cast(), Self::SIZE.get()) };
    }
}
