//! A throw-away machine, in which a test may do as root does. See `tests/rigs/machine`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{Node, Output, Run, Running, wait_until};

const COMMANDS: [&str; 8] = [
    "gpu-prolog",
    "gpu-epilog",
    "gpu-claim",
    "gpu-release",
    "gpu-status",
    "gpu-sensor",
    "gpu-health",
    "gpulatch",
];

/// One host of a machine, which goes down when its last clone is dropped.
///
/// Its users are root, alice and bob. It sees the real `/tmp`, and so a [`Node`]'s files, but has
/// process ids of its own.
#[derive(Clone)]
pub struct Machine {
    dir: Arc<MachineDir>,
    host: &'static str,
}

impl Machine {
    #[track_caller]
    pub fn new() -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "this test needs root: run it as root, or leave it out with `-- --skip as_root::`"
        );
        let dir = MachineDir(TempDir::with_prefix_in("machine-", "/tmp").unwrap());
        let machine = Self {
            dir: Arc::new(dir),
            host: "node1",
        };
        machine.rig("machine", "up", &[&std::process::id().to_string()]);
        machine
    }

    /// A new machine with `node` installed.
    #[track_caller]
    pub fn with(node: &Node) -> Self {
        let machine = Self::new();
        machine.install(node);
        machine
    }

    pub fn host(&self) -> &'static str {
        self.host
    }

    /// Holds the homes and the schedulers' logs, at the same path inside and out.
    pub fn dir(&self) -> &Path {
        self.dir.0.path()
    }

    pub fn home(&self, user: &str) -> PathBuf {
        self.dir().join("home").join(user)
    }

    /// Starts in the user's home, with no stdin and a clean environment. PATH is always reset.
    /// The child is only a go-between: to signal the program, use [`Self::spawn`].
    pub fn command(&self, user: &str, program: &str) -> Command {
        let mut command = self.dir.rig("machine", "run");
        command.args(["-H", self.host, "-u", user, program]);
        command.env_clear().current_dir(self.home(user));
        command
    }

    /// Runs a bash script, which stops at the first command that fails.
    #[track_caller]
    pub fn sh(&self, user: &str, script: &str) -> Output {
        self.command(user, "bash").args(["-ec", script]).run()
    }

    /// Starts a bash script and returns at once. Begin its last command with `exec`, and
    /// [`Background::pid`] is that command's.
    #[track_caller]
    pub fn spawn(&self, user: &str, script: &str) -> Background {
        static SPAWNED: AtomicUsize = AtomicUsize::new(0);
        let name = format!(".pid-{}", SPAWNED.fetch_add(1, Ordering::Relaxed));
        let script = format!("echo $$ >{name}.new; mv {name}.new {name}\n{script}");
        let running = self.command(user, "bash").args(["-ec", &script]).start();
        let file = self.home(user).join(name);
        wait_until("the script starts", || file.exists());
        Background {
            machine: self.clone(),
            running,
            pid: fs::read_to_string(file).unwrap().trim().parse().unwrap(),
        }
    }

    /// Writes a file that root owns, and any directories above it.
    #[track_caller]
    pub fn write(&self, path: &str, text: &str, mode: u32) {
        let mut install = self.command("root", "install");
        install.args(["-D", "-m", &format!("{mode:o}"), "/dev/stdin", path]);
        feed(&mut install, text).succeeds();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        let output = self.command("root", "cat").arg(path).run();
        output.succeeds().stdout
    }

    /// Copies in the built commands and the node's configuration.
    #[track_caller]
    pub fn install(&self, node: &Node) {
        let test = std::env::current_exe().unwrap();
        let built = test.ancestors().nth(2).unwrap();
        let places = COMMANDS
            .map(|name| (name, format!("/usr/bin/{name}")))
            .into_iter()
            .chain([("gpulatch-helper", "/usr/libexec/gpulatch/helper".into())]);
        let mut copy = self.command("root", "bash");
        let script = r#"while (($#)); do install -D "$1" "$2"; shift 2; done"#;
        copy.args(["-ec", script, "install"]);
        for (name, place) in places.filter(|(name, _)| built.join(name).exists()) {
            copy.arg(built.join(name)).arg(place);
        }
        copy.run().succeeds();
        self.install_config(node);
    }

    /// The machine has a copy, so call this again after [`Node::configure`].
    #[track_caller]
    pub fn install_config(&self, node: &Node) {
        let config = fs::read_to_string(node.config()).unwrap();
        self.write("/etc/gpulatch/config.toml", &config, 0o644);
    }

    /// Runs `tests/rigs/SCRIPT VERB DIR ARGUMENTS`.
    #[track_caller]
    pub(super) fn rig(&self, script: &str, verb: &str, arguments: &[&str]) {
        self.dir.rig(script, verb).args(arguments).run().succeeds();
    }

    pub(super) fn second_host(&self) -> Self {
        Self {
            dir: self.dir.clone(),
            host: "node2",
        }
    }

    /// The contents of every file in the users' homes whose name is `wanted`, in name order.
    pub(super) fn read_from_homes(&self, wanted: impl Fn(&str) -> bool) -> String {
        let homes = fs::read_dir(self.dir().join("home")).unwrap().flatten();
        let mut files: Vec<_> = homes
            .flat_map(|home| fs::read_dir(home.path()).unwrap().flatten())
            .filter(|file| wanted(&file.file_name().to_string_lossy()))
            .map(|file| file.path())
            .collect();
        files.sort();
        let bytes: Vec<u8> = files.iter().flat_map(fs::read).flatten().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// A script running in a machine. If it is not finished, it ends with the machine.
pub struct Background {
    machine: Machine,
    running: Running,
    /// As seen inside the machine.
    pub pid: u32,
}

impl Background {
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        let kill = format!("kill -s {signal} {}", self.pid);
        self.machine.sh("root", &kill).succeeds();
    }

    pub fn has_exited(&mut self) -> bool {
        self.running.has_exited()
    }

    #[track_caller]
    pub fn finish(self) -> Output {
        self.running.finish()
    }
}

/// Runs a command with `input` as its stdin.
#[track_caller]
pub(super) fn feed(command: &mut Command, input: &str) -> Output {
    let mut running = command.stdin(Stdio::piped()).start();
    // A command that stops reading has failed, and its output says why.
    let _ = running.stdin.as_mut().unwrap().write_all(input.as_bytes());
    running.finish()
}

/// [`wait_until`], at a pace that suits a condition that runs a scheduler's client.
#[track_caller]
pub(super) fn poll_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_until(what, || {
        let holds = condition();
        if !holds {
            std::thread::sleep(Duration::from_millis(200));
        }
        holds
    });
}

struct MachineDir(TempDir);

impl MachineDir {
    fn rig(&self, script: &str, verb: &str) -> Command {
        let rigs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/rigs");
        let mut command = Command::new(rigs.join(script));
        command.arg(verb).arg(self.0.path()).stdin(Stdio::null());
        command
    }

    fn print_logs(&self) {
        let find = "find . -type f -size +0 \\( -name messages -o -name '*.log' -o -name '*Log*' \\) \
                    -exec tail -v -n 25 {} +";
        let mut shell = Command::new("sh");
        if let Ok(logs) = shell.args(["-c", find]).current_dir(&self.0).output() {
            // Through the macro, so that the harness shows it with this test's failure.
            #[allow(clippy::print_stderr)]
            {
                eprintln!("{}", String::from_utf8_lossy(&logs.stdout));
            }
        }
    }
}

impl Drop for MachineDir {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        let _ = self.rig("machine", "down").status();
    }
}
