//! On a real GPU, with `set_mode = false`.

use crate::{medians, time, verdict};
use anyhow::Result;
use gpu_lab::{Site, built, report};
use std::{
    process::Command,
    time::{Duration, Instant},
};

pub fn claim() -> Result<()> {
    let site = Site::on_real_gpus()?;
    let (mut claim, mut release) = (
        site.command("gpu-claim", &["--json"])?,
        site.command("gpu-release", &["--all"])?,
    );
    let floor = built("examples/nvml-floor")?;
    // The driver answers faster just after another process has asked the same.
    let after_a_pause = |command: &mut Command| {
        std::thread::sleep(Duration::from_millis(200));
        time(command)
    };
    let [ours, floor, bare] = medians(
        61,
        [
            &mut || after_a_pause(&mut claim).and_then(|took| time(&mut release).and(Ok(took))),
            &mut || after_a_pause(&mut Command::new(&floor)),
            &mut || after_a_pause(Command::new(&floor).arg("bare")),
        ],
    )?;
    let finding = format!(
        "gpu-claim: {ours:.1} ms; its NVML calls alone: {floor:.1} ms; {:.2}x",
        ours / floor
    );
    verdict(&finding, "1.15x or less", ours <= 1.15 * floor)?;
    report!("  only the UUID, the mode and the processes: {bare:.1} ms");
    Ok(())
}

pub fn sensor() -> Result<()> {
    let site = Site::on_real_gpus()?;
    let mut sensor = site.sensor()?;
    let [ours, theirs] = medians(
        41,
        [
            &mut || {
                std::thread::sleep(Duration::from_secs(1));
                let began = Instant::now();
                sensor.report()?;
                Ok(began.elapsed())
            },
            &mut || time(Command::new("nvidia-smi").args(["-q", "-x"])),
        ],
    )?;
    let finding = format!(
        "sensor report: {ours:.2} ms; nvidia-smi -q -x: {theirs:.1} ms; {:.0}x faster",
        theirs / ours
    );
    verdict(&finding, "50x faster", theirs >= 50.0 * ours)
}
