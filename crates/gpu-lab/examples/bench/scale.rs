//! What needs neither a GPU nor a scheduler.

use crate::{medians, time, verdict};
use anyhow::{Context, Result, ensure};
use gpu_core::placement::{Candidate, Link, choose};
use gpu_lab::{Site, Started, output};
use nix::sys::resource::{UsageWho, getrusage};
use std::{
    fs::{self, File},
    hint::black_box,
    io::{BufRead, BufReader, BufWriter, Write},
    process::Stdio,
    time::{Duration, Instant, UNIX_EPOCH},
};

pub fn resident_sensor() -> Result<()> {
    let site = Site::simulated(8)?;
    output(&mut site.command("gpu-claim", &["-n", "2"])?)?;
    let mut sensor = site.sensor()?;
    let mut megabytes_after = |reports| {
        (0..reports).try_for_each(|_| sensor.report().map(drop))?;
        resident_megabytes(sensor.process.0.id())
    };
    let (early, late) = (megabytes_after(1_000)?, megabytes_after(99_000)?);
    let finding = format!(
        "sensor and its worker, 8 GPUs: {early:.1} MB after 1,000 reports, {late:.1} MB after 100,000"
    );
    verdict(
        &finding,
        "under 30 MB, and flat",
        late < 30.0 && late <= early * 1.05,
    )
}

/// Of a process and its children. Pages that they share count for each.
fn resident_megabytes(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let own: f64 = status
        .split_once("VmRSS:")
        .and_then(|(_, rest)| rest.split_whitespace().next())
        .context("no VmRSS")?
        .parse()?;
    let pids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children = pids
        .filter(|&other| gpu_core::ProcessInfo::of(other).is_some_and(|info| info.parent == pid));
    Ok(own * 1024.0 / 1e6 + children.map(resident_megabytes).sum::<Result<f64>>()?)
}

pub fn race() -> Result<()> {
    let [small, large] = medians(
        5,
        [&mut || time_per_claim(8, 64), &mut || {
            time_per_claim(80, 640)
        }],
    )?;
    let finding = format!(
        "per claim, 640 racers for 80 GPUs: {large:.2} ms; 64 for 8: {small:.2} ms; {:.1}x",
        large / small
    );
    verdict(&finding, "10x or less", large <= 10.0 * small)
}

fn time_per_claim(gpus: usize, racers: u32) -> Result<Duration> {
    let site = Site::simulated(gpus)?;
    let claim = site.command("gpu-claim", &["--json"])?;
    // Each racer waits for the end of this pipe, so that all start at once.
    let (gate, opener) = std::io::pipe()?;
    let mut waiting = Vec::new();
    for _ in 0..racers {
        let mut racer = std::process::Command::new("/bin/sh");
        racer
            .args(["-c", "read -r _; exec \"$@\"", "racer"])
            .arg(claim.get_program())
            .args(claim.get_args());
        waiting.push(Started(
            racer
                .stdin(gate.try_clone()?)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?,
        ));
    }
    let began = Instant::now();
    drop(opener);
    let codes = waiting
        .iter_mut()
        .map(|racer| Ok(racer.0.wait()?.code()))
        .collect::<Result<Vec<_>>>()?;
    let took = began.elapsed();
    let count = |code| codes.iter().filter(|&&ended| ended == Some(code)).count();
    ensure!(
        (count(0), count(75)) == (gpus, codes.len() - gpus),
        "{} granted and {} refused of {racers}",
        count(0),
        count(75)
    );
    Ok(took / racers)
}

pub fn wake_up() -> Result<()> {
    let site = Site::simulated(1)?;
    let mut slowest = Duration::ZERO;
    output(&mut site.command("gpu-claim", &["--json"])?)?;
    for round in 0..50 {
        let mut waiter = Started(
            site.command("gpu-claim", &["--wait"])?
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()?,
        );
        BufReader::new(waiter.0.stderr.as_mut().context("no pipe")?)
            .read_line(&mut String::new())?;
        std::thread::sleep(Duration::from_millis(7 * round)); // at every phase of its polling
        let began = Instant::now();
        let held = fs::read_dir(site.path("state/claims"))?.filter_map(|record| {
            let path = record.ok()?.path();
            fs::read_to_string(&path)
                .ok()?
                .contains("\"granted\":true")
                .then(|| path.file_stem().map(ToOwned::to_owned))?
        });
        output(&mut site.command("gpu-release", &held.collect::<Vec<_>>())?)?;
        ensure!(waiter.0.wait()?.success(), "the waiter failed");
        slowest = slowest.max(began.elapsed());
    }
    let finding = format!(
        "from a release until a waiter has the GPU: {} ms at worst of 50",
        slowest.as_millis()
    );
    verdict(&finding, "200 ms", slowest <= Duration::from_millis(200))
}

pub fn placement() -> Result<()> {
    let free: Vec<_> = (0..16)
        .map(|_| Candidate {
            memory: 80 << 30,
            console: false,
        })
        .collect();
    let links = [
        Link::Distant,
        Link::NumaNode,
        Link::PcieSwitch,
        Link::NvLink,
    ];
    let shapes: [&dyn Fn(usize, usize) -> Link; 3] = [
        &|_, _| Link::NvLink,
        &|a, b| links[3 - (a ^ b).ilog2() as usize], // pairs, on switches, on two sockets
        &|a, b| links[(a * b + a + b) % 7 % 4],
    ];
    let mut slowest = 0.0f64;
    for (link, count) in shapes
        .iter()
        .flat_map(|link| (1..=16).map(move |count| (link, count)))
    {
        let [median] = medians(
            21,
            [&mut || {
                let began = Instant::now();
                black_box(choose(black_box(&free), count, link)).context("no choice")?;
                Ok(began.elapsed())
            }],
        )?;
        slowest = slowest.max(median);
    }
    verdict(
        &format!("placement among 16 GPUs, slowest count and shape: {slowest:.2} ms"),
        "under 1 ms",
        slowest < 1.0,
    )
}

pub fn usage() -> Result<()> {
    let site = Site::simulated(2)?;
    output(&mut site.command("gpu-claim", &["--", "true"])?)?;
    let mut record: gpu_core::UsageRecord =
        serde_json::from_str(&fs::read_to_string(site.path("data/usage.jsonl"))?)?;
    let log = tempfile::NamedTempFile::new()?;
    let mut lines = BufWriter::new(File::create(log.path())?);
    for number in 0..1_000_000u64 {
        record.claim = format!("{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        record.user = format!("user{}", number % 500);
        // TORQUE's ids are the longest.
        record.job = Some(format!("{}.head.cluster.example.org", 10_000_000 + number));
        record.gpus = vec![format!(
            "GPU-{:08x}-51a0-4c3e-9d27-000000000000",
            number % 800
        )];
        record.start = UNIX_EPOCH + Duration::from_secs(1_750_000_000 + 30 * number);
        record.end = record.start + Duration::from_secs(60 + number % 7200);
        (record.mean_utilization, record.gpu_utilization) = (
            Some((number % 100) as f64),
            vec![Some((number % 100) as f64)],
        );
        writeln!(lines, "{}", serde_json::to_string(&record)?)?;
    }
    lines.into_inner()?.sync_all()?;

    // In order of size, since the kernel reports only the largest child so far.
    for by in ["user", "gpu", "job"] {
        let mut report = site.command("gpulatch", &["usage", "--by", by])?;
        report.arg(log.path());
        let [millis] = medians(5, [&mut || time(&mut report)])?;
        let megabytes = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 * 1024.0 / 1e6;
        let finding = format!(
            "usage --by {by}, a million records: {:.2} s, {megabytes:.0} MB",
            millis / 1000.0
        );
        verdict(
            &finding,
            "under 2 s and 100 MB",
            millis < 2000.0 && megabytes < 100.0,
        )?;
    }
    Ok(())
}
