//! The NVML calls that a claim of one GPU cannot do without, and nothing else. It changes no setting.
//!
//! With the argument `bare`: only the UUID, the mode and the processes.
#![allow(unsafe_code)]

use gpu_lab::raw::{self, call, out};

fn main() -> anyhow::Result<()> {
    let bare = std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == "bare");
    raw::open(c"libnvidia-ml.so.1")?;
    let (mut count, mut device, mut room, mut pending) = (0u32, 0usize, 64u32, 0u32);
    let mut answer = [0u64; 512];
    // SAFETY: the arguments are as in nvml.h, and `answer` is larger than any result.
    unsafe {
        call(c"nvmlInit_v2", &[])?;
        call(c"nvmlDeviceGetCount_v2", &[out(&mut count)])?;
        for index in 0..count as usize {
            call(c"nvmlDeviceGetHandleByIndex_v2", &[index, out(&mut device)])?;
            call(c"nvmlDeviceGetUUID", &[device, out(&mut answer), 96])?;
            call(c"nvmlDeviceGetComputeMode", &[device, out(&mut answer)])?;
            call(
                c"nvmlDeviceGetComputeRunningProcesses_v2",
                &[device, out(&mut room), out(&mut answer)],
            )?;
            room = 64;
            if bare {
                return Ok(());
            }
            // Any of these may be unsupported.
            let _ = call(c"nvmlDeviceGetName", &[device, out(&mut answer), 96]);
            let _ = call(
                c"nvmlDeviceGetMigMode",
                &[device, out(&mut answer), out(&mut pending)],
            );
            for query in [
                c"nvmlDeviceGetPciInfo_v3",
                c"nvmlDeviceGetMinorNumber",
                c"nvmlDeviceGetMemoryInfo",
                c"nvmlDeviceGetDisplayActive",
            ] {
                let _ = call(query, &[device, out(&mut answer)]);
            }
            let mut recovery_action = [230u64, 0, 0, 0, 0];
            let _ = call(
                c"nvmlDeviceGetFieldValues",
                &[device, 1, out(&mut recovery_action)],
            );
        }
        let _ = call(
            c"nvmlDeviceGetTotalEnergyConsumption",
            &[device, out(&mut answer)],
        );
    }
    Ok(())
}
