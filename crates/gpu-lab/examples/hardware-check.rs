//! Checks gpulatch against nvidia-smi and CUDA on a real GPU. It changes no setting.

use anyhow::{Context, Result, ensure};
use gpu_lab::{Site, Started, built, output, report};
use serde_json::Value;
use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

const SETTINGS: &str = "uuid,compute_mode,persistence_mode,accounting.mode,mig.mode.current";
const LOAD_SECONDS: &str = "12";
const ENERGY_TOLERANCE: f64 = 0.10;

fn main() -> Result<()> {
    let site = Site::on_real_gpus()?;
    let settings = smi(SETTINGS, None)?;
    report!("{}", smi("name,driver_version", None)?.join("\n"));

    let gpus = status_agrees_with_nvidia_smi(&site)?;
    health_raises_no_false_alarm(&site)?;
    let is_idle_card = |gpu: &&Value| gpu["state"] == "free" && gpu["parent"].is_null();
    let uuid = gpus
        .iter()
        .find(is_idle_card)
        .and_then(|gpu| gpu["uuid"].as_str())
        .context("no whole GPU is free")?;
    a_claim_runs_cuda_and_meters_it(&site, uuid)?;
    a_card_in_use_is_not_granted(&site, uuid)?;

    ensure!(
        smi(SETTINGS, None)? == settings,
        "a setting of the GPUs changed during the check"
    );
    report!("ok: no setting changed\nAll checks passed. Mode switching was not among them.");
    Ok(())
}

fn status_agrees_with_nvidia_smi(site: &Site) -> Result<Vec<Value>> {
    let gpus = status(site)?;
    let cards = gpus.iter().filter(|gpu| gpu["parent"].is_null());
    let line = |gpu: &Value| {
        let mebibytes = gpu["memory_total_bytes"]
            .as_u64()
            .map_or("[n/a]".into(), |bytes| (bytes >> 20).to_string());
        let words =
            ["index", "uuid", "name", "mode"].map(|key| gpu[key].to_string().replace('"', ""));
        format!("{}, {mebibytes}", words.join(", ")).to_lowercase()
    };
    let ours: Vec<String> = cards.map(line).collect();
    let theirs: Vec<String> = smi("index,uuid,name,compute_mode,memory.total", None)?
        .iter()
        .map(|line| line.to_lowercase())
        .collect();
    ensure!(
        ours == theirs,
        "gpu-status says {ours:?}, but nvidia-smi says {theirs:?}"
    );
    report!(
        "ok: gpu-status and nvidia-smi agree on the index, UUID, name, mode and memory of {} GPU(s)",
        ours.len()
    );
    Ok(gpus)
}

fn health_raises_no_false_alarm(site: &Site) -> Result<()> {
    let checked = site
        .command("gpu-health", &["--format", "json"])?
        .output()?;
    let verdict: Value = serde_json::from_slice(&checked.stdout)?;
    let persistence_is_off = smi("persistence_mode", None)?
        .iter()
        .any(|mode| mode == "Disabled");
    let is_confirmed =
        |finding: &&Value| persistence_is_off && finding["code"] == "persistence_off";
    let (confirmed, others): (Vec<_>, Vec<_>) = verdict["findings"]
        .as_array()
        .context("no findings")?
        .iter()
        .partition(is_confirmed);
    ensure!(
        others.is_empty(),
        "gpu-health reports a fault or a false alarm: {others:?}"
    );
    report!(
        "ok: gpu-health has {} finding(s), and none that nvidia-smi does not confirm",
        confirmed.len()
    );
    Ok(())
}

fn a_claim_runs_cuda_and_meters_it(site: &Site, uuid: &str) -> Result<()> {
    let mut sensor = site.sensor()?;
    let mut claim = site.command("gpu-claim", &["--gpu", uuid, "--"])?;
    let mut job = Started(
        claim
            .arg(built("examples/cuda-load")?)
            .arg(LOAD_SECONDS)
            .stdout(Stdio::piped())
            .spawn()?,
    );

    let (mut last_reading, mut joules) = (Instant::now(), 0.0);
    while job.0.try_wait()?.is_none() {
        let watts: Option<f64> = smi("power.draw", Some(uuid))?.concat().parse().ok();
        joules += watts.unwrap_or(f64::NAN)
            * std::mem::replace(&mut last_reading, Instant::now())
                .elapsed()
                .as_secs_f64();
        sensor.report()?;
        std::thread::sleep(Duration::from_millis(100));
    }
    ensure!(job.0.wait()?.success(), "the CUDA job failed");
    let (seen, expected) = (
        first_line(&mut job)?,
        format!("1 {}", uuid.trim_start_matches("GPU-").replace('-', "")),
    );
    ensure!(
        seen == expected,
        "CUDA sees {seen:?} instead of {expected:?}"
    );
    report!("ok: under gpu-claim, CUDA sees exactly the claimed GPU");

    let usage: Value =
        serde_json::from_str(&std::fs::read_to_string(site.path("data/usage.jsonl"))?)?;
    ensure!(
        usage["used"] == true,
        "the job's use of the GPU went unseen: {usage}"
    );
    report!(
        "ok: its usage line has {}% utilisation and {} bytes of memory",
        usage["mean_utilization"],
        usage["peak_memory_bytes"]
    );
    match usage["energy_joules"]
        .as_f64()
        .filter(|_| joules.is_finite())
    {
        Some(logged) => {
            let comparison = format!(
                "{logged:.0} J in its usage line, {joules:.0} J from nvidia-smi's power readings"
            );
            ensure!(
                (logged / joules - 1.0).abs() <= ENERGY_TOLERANCE,
                "the energies differ: {comparison}"
            );
            report!("ok: {comparison}");
        }
        None => report!("skipped: this GPU does not report both energy and power"),
    }
    Ok(())
}

fn a_card_in_use_is_not_granted(site: &Site, uuid: &str) -> Result<()> {
    let mut load = Command::new(built("examples/cuda-load")?);
    let mut stranger = Started(
        load.arg("60")
            .env("CUDA_VISIBLE_DEVICES", uuid)
            .stdout(Stdio::piped())
            .spawn()?,
    );
    first_line(&mut stranger)?;
    let refused = site
        .command("gpu-claim", &["--gpu", uuid, "--", "true"])?
        .output()?;
    ensure!(
        refused.status.code() == Some(75),
        "a GPU in use gave {refused:?}"
    );
    ensure!(
        status(site)?
            .iter()
            .any(|gpu| gpu["uuid"] == uuid && gpu["state"] == "busy"),
        "a GPU in use does not show as busy"
    );
    report!(
        "ok: a GPU in use is refused ({})",
        String::from_utf8_lossy(&refused.stderr).trim()
    );

    drop(stranger);
    output(&mut site.command("gpu-claim", &["--gpu", uuid, "--wait=10s", "--", "true"])?)?;
    report!("ok: it is granted once the process is gone");
    Ok(())
}

fn status(site: &Site) -> Result<Vec<Value>> {
    let mut status: Value =
        serde_json::from_str(&output(&mut site.command("gpu-status", &["--json"])?)?)?;
    Ok(serde_json::from_value(status["gpus"].take())?)
}

fn smi(fields: &str, only: Option<&str>) -> Result<Vec<String>> {
    let mut query = Command::new("nvidia-smi");
    query
        .args([
            &format!("--query-gpu={fields}"),
            "--format=csv,noheader,nounits",
        ])
        .args(only.map(|uuid| format!("--id={uuid}")));
    Ok(output(&mut query)?.lines().map(String::from).collect())
}

fn first_line(process: &mut Started) -> Result<String> {
    Ok(BufReader::new(process.0.stdout.take().context("no pipe")?)
        .lines()
        .next()
        .context("CUDA did not start")??)
}
