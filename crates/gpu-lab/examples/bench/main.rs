//! The measurements behind scripts/bench. docs/performance.md gives the method and the results.

mod gpu;
mod hooks;
mod scale;

use anyhow::{Context, Result, bail, ensure};
use gpu_lab::report;
use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["plain-job", job, owner] => hooks::plain_job(job, owner),
        ["gpu-job", job, owner, shell_prolog] => hooks::gpu_job(job, owner, shell_prolog),
        ["gpu"] => gpu::claim().and_then(|()| gpu::sensor()),
        ["sensor"] => scale::resident_sensor(),
        ["race"] => scale::race(),
        ["wait"] => scale::wake_up(),
        ["placement"] => scale::placement(),
        ["usage"] => scale::usage(),
        _ => bail!("run this through scripts/bench"),
    }
}

/// From before the process is started until it has been reaped.
fn time(command: &mut Command) -> Result<Duration> {
    let began = Instant::now();
    let status = command
        .stdout(Stdio::null())
        .status()
        .with_context(|| format!("cannot run {command:?}"))?;
    let took = began.elapsed();
    ensure!(status.success(), "{command:?}: {status}");
    Ok(took)
}

/// The median of each trial in milliseconds. They take turns, so a change in load hits all alike.
fn medians<const N: usize>(
    rounds: usize,
    mut trials: [&mut dyn FnMut() -> Result<Duration>; N],
) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (trial, times) in trials.iter_mut().zip(&mut times) {
            times.push(trial()?);
        }
    }
    Ok(times.map(|mut times| {
        times.sort();
        times[rounds / 2].as_secs_f64() * 1000.0
    }))
}

fn verdict(finding: &str, target: &str, met: bool) -> Result<()> {
    report!(
        "{finding} [target: {target}; {}]",
        if met { "met" } else { "MISSED" }
    );
    Ok(())
}
