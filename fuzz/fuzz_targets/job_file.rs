#![no_main]

use gpu_sched::sge::job_file::{parse, slots_on};

// The job ids of the fixtures that seed the corpus lie in this range.
libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut accepted = (1..=24).filter_map(|job| Some((job, parse(file, job).ok()?)));
    let Some((job, resources)) = accepted.next() else {
        return;
    };
    assert!(accepted.next().is_none(), "it names two jobs");
    assert!(parse(&file[..file.len() - 1], job).is_err(), "cut short");
    assert!(parse(&[file, &[0]].concat(), job).is_err(), "extended");
    let _ = resources.gpu_count("gpu", 0, slots_on(file, job, "node1").unwrap_or(u32::MAX));
});
