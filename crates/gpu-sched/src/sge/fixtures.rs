//! Files that Son of Grid Engine 8.1.9 wrote for real jobs; see `fixtures/sge/README.md`.

use super::resources::Resources;

/// Each job's fixture name, its id, and the [`summary`] of its hard requests.
pub const JOBS: [(&str, u32, &str); 11] = [
    ("serial", 1, "gpu=2 PerSlot"),
    ("no-request", 2, ""),
    (
        "pe",
        3,
        "gpu=2 PerSlot, gpu_job=1 PerJob, gpu_share=0.2 PerSlot",
    ),
    ("array", 4, "gpu=1 PerSlot"),
    ("binary", 5, "h_rt=60 No, ngpu=3 PerSlot"),
    ("qrsh", 6, "gpu=2 PerSlot"),
    (
        "many-options",
        7,
        "gpu=1 PerSlot, gpu_mem=42949672960 No, gpu_model=0 No",
    ),
    ("reservation", 8, "gpu=1 PerSlot, h_rt=60 No"),
    ("long-variable", 9, "gpu=1 PerSlot"),
    ("raw-bytes", 10, "gpu=1 PerSlot"),
    ("raw-request", 21, "gpu=1 PerSlot, note=0 No"),
];

pub fn read(name: &str, extension: &str) -> Vec<u8> {
    let directory = env!("CARGO_MANIFEST_DIR");
    std::fs::read(format!("{directory}/fixtures/sge/{name}.{extension}")).unwrap()
}

pub fn summary(resources: &Resources) -> String {
    let mut lines: Vec<_> = (resources.0.iter())
        .map(|request| {
            format!(
                "{}={} {:?}",
                request.name, request.value, request.consumable
            )
        })
        .collect();
    lines.sort_by_key(|line| line.replace('=', " "));
    lines.join(", ")
}
