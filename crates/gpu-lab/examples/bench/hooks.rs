//! The Grid Engine hooks. This process stands in a running job's spool directory, as its shepherd
//! does, so the hooks that it starts read the real files of a real job.

use crate::{medians, time, verdict};
use anyhow::Result;
use gpu_lab::{Site, built};
use std::process::Command;

pub fn plain_job(job: &str, owner: &str) -> Result<()> {
    let site = Site::simulated(4)?;
    let [mut prolog, mut epilog] = installed_hooks(&site, job, owner)?;
    let mut nothing = Command::new("/bin/true");
    let [ours, floor] = medians(
        1001,
        [
            &mut || Ok(time(&mut prolog)? + time(&mut epilog)?),
            &mut || Ok(time(&mut nothing)? + time(&mut nothing)?),
        ],
    )?;
    let finding = format!(
        "prolog and epilog, no GPU: {ours:.2} ms; /bin/true twice: {floor:.2} ms; {:.2}x",
        ours / floor
    );
    verdict(&finding, "3x or less", ours <= 3.0 * floor)
}

pub fn gpu_job(job: &str, owner: &str, shell_prolog: &str) -> Result<()> {
    let site = Site::simulated(4)?;
    let [mut prolog, mut epilog] = installed_hooks(&site, job, owner)?;
    let locks = site.path("shell-locks");
    let mut script = Command::new(shell_prolog);
    script.env("JOB_ID", job).env("LOCKS", &locks);
    let [ours, theirs] = medians(
        201,
        [
            &mut || time(&mut prolog).and_then(|took| time(&mut epilog).and(Ok(took))),
            &mut || {
                std::fs::create_dir(&locks)?;
                let took = time(&mut script)?;
                std::fs::remove_dir(locks.join("0"))?; // fails if it took no GPU
                std::fs::remove_dir(&locks)?;
                Ok(took)
            },
        ],
    )?;
    let finding = format!(
        "prolog, one GPU: {ours:.2} ms; shell prolog: {theirs:.2} ms; {:.1}x faster",
        theirs / ours
    );
    verdict(&finding, "10x faster", theirs >= 10.0 * ours)
}

/// As a queue names them, with the system's configuration. That is the throw-away machine's.
fn installed_hooks(site: &Site, job: &str, owner: &str) -> Result<[Command; 2]> {
    std::fs::create_dir_all("/etc/gpulatch")?;
    std::fs::File::create_new(gpu_core::SYSTEM_CONFIG)?;
    std::fs::copy(site.path("config.toml"), gpu_core::SYSTEM_CONFIG)?;
    let hook = |name| -> Result<Command> {
        let mut hook = Command::new(built(name)?);
        hook.args(["sge", job, "0", owner]);
        Ok(hook)
    };
    Ok([hook("gpu-prolog")?, hook("gpu-epilog")?])
}
