//! What the benchmark and the hardware check share: a private installation to run commands in.

pub mod raw;

use anyhow::{Context, Result, ensure};
use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};
use tempfile::TempDir;

/// Prints a line, and passes a failure to print on as an error.
#[macro_export]
macro_rules! report {
    ($($text:tt)*) => { std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*)))? };
}

/// A configuration and a state directory of their own, in memory as /run is.
pub struct Site(TempDir);

impl Site {
    /// With the node's real driver. `set_mode = false` makes every command read-only on the GPUs.
    pub fn on_real_gpus() -> Result<Self> {
        Self::new(|_| "set_mode = false".into())
    }

    pub fn simulated(gpus: usize) -> Result<Self> {
        let site = Self::new(|dir| {
            format!(
                "nvml_library = {:?}\nkernel_log = \"/dev/null\"",
                dir.join("libnvml_sim.so")
            )
        })?;
        fs::copy(built("libnvml_sim.so")?, site.path("libnvml_sim.so"))?;
        fs::write(site.path("node.toml"), "[[gpu]]\n".repeat(gpus))?;
        Ok(site)
    }

    fn new(settings: impl Fn(&Path) -> String) -> Result<Self> {
        // /dev/shm is often mounted so that no library can be loaded from it, and /run is root's.
        let home = [Path::new("/run"), &std::env::temp_dir()]
            .into_iter()
            .find_map(|parent| TempDir::with_prefix_in("gpulatch-lab-", parent).ok());
        let site = Self(home.context("cannot create a temporary directory")?);
        let [state, data, syslog] = ["state", "data", "no-syslog"].map(|name| site.path(name));
        let settings = settings(site.0.path());
        fs::write(
            site.path("config.toml"),
            format!(
                "state_dir = {state:?}\ndata_dir = {data:?}\nsyslog_socket = {syslog:?}\n{settings}\n"
            ),
        )?;
        Ok(site)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, name: &str, args: &[impl AsRef<OsStr>]) -> Result<Command> {
        let mut command = Command::new(built(name)?);
        command
            .arg("--config")
            .arg(self.path("config.toml"))
            .args(args);
        Ok(command)
    }

    pub fn sensor(&self) -> Result<Sensor> {
        let mut process = self
            .command("gpu-sensor", &["sge"])?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(process.stdout.take().context("no pipe")?);
        Ok(Sensor {
            process: Started(process),
            output,
        })
    }
}

/// A file in the build directory that this program came from.
pub fn built(name: &str) -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let path = program
        .ancestors()
        .nth(2)
        .context("not in a build directory")?
        .join(name);
    ensure!(path.exists(), "{} is not built", path.display());
    Ok(path)
}

/// The command's output, if it succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let ended = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        ended.status.success(),
        "{command:?}: {}: {}",
        ended.status,
        String::from_utf8_lossy(&ended.stderr)
    );
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}

/// A process that is ended when this is dropped.
pub struct Started(pub Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Sensor {
    pub process: Started,
    output: BufReader<ChildStdout>,
}

impl Sensor {
    /// Asks for one report. One from a sensor that sees no healthy GPU is an error.
    pub fn report(&mut self) -> Result<String> {
        self.process
            .0
            .stdin
            .as_mut()
            .context("no pipe")?
            .write_all(b"\n")?;
        let mut report = String::new();
        while !report.ends_with("\nend\n") {
            ensure!(self.output.read_line(&mut report)? > 0, "the sensor exited");
        }
        ensure!(
            !report.contains(":gpu.healthy:0\n"),
            "the sensor sees no healthy GPU:\n{report}"
        );
        Ok(report)
    }
}
