//! `cuda-load SECONDS`: keeps the first visible GPU busy. It needs the driver only, not the toolkit.
//!
//! Once it has a context, it prints how many GPUs it sees and the first one's UUID in hex.
#![allow(unsafe_code)]

use anyhow::Context;
use gpu_lab::{
    raw::{self, call, out},
    report,
};
use std::{ffi::CStr, time::Instant};

const KERNEL: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 sink) {
    .reg .pred %more;
    .reg .u32 %round;
    .reg .u64 %address;
    .reg .f32 %x;
    mov.u32 %round, %tid.x;
    cvt.rn.f32.u32 %x, %round;
again:
    fma.rn.f32 %x, %x, 0f3F7FFFF0, 0f3F800000;
    add.u32 %round, %round, 1;
    setp.lt.u32 %more, %round, 200000;
    @%more bra again;
    ld.param.u64 %address, [sink];
    st.global.f32 [%address], %x;
    ret;
}";

fn main() -> anyhow::Result<()> {
    let seconds: f64 = std::env::args_os()
        .nth(1)
        .and_then(|word| word.to_str()?.parse().ok())
        .context("usage: cuda-load SECONDS")?;
    raw::open(c"libcuda.so.1")?;
    let (mut count, mut uuid) = (0i32, [0u8; 16]);
    let (mut context, mut module, mut kernel, mut sink) = (0usize, 0usize, 0usize, 0usize);
    // SAFETY: the arguments are as in cuda.h, and the kernel writes one float to the 256 MiB `sink`.
    unsafe {
        call(c"cuInit", &[0])?;
        call(c"cuDeviceGetCount", &[out(&mut count)])?;
        call(c"cuDeviceGetUuid", &[out(&mut uuid), 0])?;
        call(c"cuDevicePrimaryCtxRetain", &[out(&mut context), 0])?;
        call(c"cuCtxSetCurrent", &[context])?;
        call(c"cuMemAlloc_v2", &[out(&mut sink), 256 << 20])?;
        call(
            c"cuModuleLoadData",
            &[out(&mut module), KERNEL.as_ptr() as usize],
        )?;
        call(
            c"cuModuleGetFunction",
            &[out(&mut kernel), module, c"spin".as_ptr() as usize],
        )?;
        report!("{count} {:032x}", u128::from_be_bytes(uuid));

        let mut parameters = [out(&mut sink)];
        let began = Instant::now();
        while began.elapsed().as_secs_f64() < seconds {
            call(
                c"cuLaunchKernel",
                &[kernel, 1024, 1, 1, 256, 1, 1, 0, 0, out(&mut parameters), 0],
            )?;
            call(c"cuCtxSynchronize", &[])?;
        }
    }
    Ok(())
}
