#![no_main]

use gpu_core::Kind;
use gpu_sched::torque::GpuRequest;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let list = String::from_utf8_lossy(bytes);
    match GpuRequest::parse(&list) {
        Ok(request) if list.to_ascii_lowercase().contains("gpu") => {
            assert_eq!(
                GpuRequest::parse(&list.to_ascii_uppercase()).ok(),
                Some(request)
            );
        }
        Ok(request) => assert_eq!(request, GpuRequest::default()),
        // Any other kind would requeue the job for ever.
        Err(failure) => assert_eq!(failure.kind, Kind::Never),
    }
});
