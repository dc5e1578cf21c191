//! A simulated node in a temporary directory.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::poll::{PollFd, PollFlags, poll};
use nvml_sim::{Description, Mode, Simulator};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use toml::Table;

use super::{Run, binary};

/// Cards are named by their position in the description, which is their index unless one is absent.
pub struct Node {
    dir: TempDir,
    simulator: Simulator,
    syslog: Arc<Syslog>,
}

impl Node {
    /// That many healthy, idle cards.
    pub fn new(cards: usize) -> Self {
        Self::from_description(&Description::with_cards(cards))
    }

    pub fn from_toml(text: &str) -> Self {
        Self::from_description(&Description::parse(text).unwrap())
    }

    /// The node in `tests/nodes/NAME.toml`.
    pub fn named(name: &str) -> Self {
        let nodes = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/nodes");
        Self::from_toml(&fs::read_to_string(nodes.join(format!("{name}.toml"))).unwrap())
    }

    pub fn from_description(description: &Description) -> Self {
        let dir = TempDir::with_prefix("gpulatch-").unwrap();
        set_permissions(dir.path(), 0o755);
        let simulator = Simulator::install(dir.path(), description).unwrap();
        let syslog = Syslog::listen(&dir.path().join("syslog"));
        let node = Self {
            dir,
            simulator,
            syslog,
        };
        node.write("kmsg", "");
        let paths = [
            ("state_dir", node.state_dir()),
            ("data_dir", node.data_dir()),
            ("nvml_library", node.library()),
            ("kernel_log", node.path("kmsg")),
            ("syslog_socket", node.path("syslog")),
        ];
        let config: Table = paths
            .iter()
            .map(|(key, path)| (key.to_string(), path.to_str().unwrap().into()))
            .collect();
        node.write("config.toml", &config.to_string());
        node
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn config(&self) -> PathBuf {
        self.path("config.toml")
    }

    /// Left for the commands to create, as is [`Self::data_dir`].
    pub fn state_dir(&self) -> PathBuf {
        self.path("state")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    pub fn library(&self) -> PathBuf {
        self.simulator.library()
    }

    /// Puts a file that all can read into the node's directory, by rename.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let mut draft = NamedTempFile::new_in(self.dir()).unwrap();
        draft.write_all(text.as_bytes()).unwrap();
        set_permissions(draft.path(), 0o644);
        draft.persist(self.path(name)).unwrap();
        self.path(name)
    }

    /// Adds TOML to the configuration, replacing keys of the same name.
    pub fn configure(&self, extra: &str) -> &Self {
        let mut config: Table = fs::read_to_string(self.config()).unwrap().parse().unwrap();
        merge(&mut config, extra.parse().unwrap());
        self.write("config.toml", &config.to_string());
        self
    }

    /// Changes the hardware or its faults, for commands that are already running too.
    pub fn edit(&self, change: impl FnOnce(&mut Description)) -> &Self {
        self.simulator.edit(change).unwrap();
        self
    }

    /// Appends a record to the kernel log.
    pub fn kernel_says(&self, record: &str) {
        let mut log = fs::File::options()
            .append(true)
            .open(self.path("kmsg"))
            .unwrap();
        log.write_all(format!("{record}\n").as_bytes()).unwrap();
    }

    pub fn uuid(&self, card: usize) -> String {
        self.simulator.description().unwrap().uuid(card)
    }

    pub fn mig_uuid(&self, card: usize, instance: usize) -> String {
        self.simulator
            .description()
            .unwrap()
            .mig_uuid(card, instance)
    }

    pub fn modes(&self) -> Vec<Mode> {
        self.simulator.modes().unwrap()
    }

    /// Sets a mode as someone else would. It does not count as a call.
    pub fn set_mode(&self, card: usize, mode: Mode) {
        self.simulator.set_mode(card, mode).unwrap();
    }

    /// Calls of an NVML function begun so far. A name without `_vN` covers every version.
    pub fn calls(&self, function: &str) -> u64 {
        self.simulator.calls(function).unwrap()
    }

    pub fn setter_calls(&self) -> u64 {
        self.simulator.setter_calls().unwrap()
    }

    /// NVML calls that have entered a hang so far.
    pub fn hangs(&self) -> u64 {
        self.simulator.hangs().unwrap()
    }

    /// The processes that have this node's library loaded now.
    pub fn nvml_clients(&self) -> Vec<u32> {
        let library = self.library().canonicalize().unwrap();
        let has_it_mapped = |pid: &u32| {
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            String::from_utf8_lossy(&maps).contains(library.to_str().unwrap())
        };
        let processes = fs::read_dir("/proc").unwrap().flatten();
        processes
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(has_it_mapped)
            .collect()
    }

    /// A built binary with this node's `--config`, no stdin, and only `PATH` in its environment.
    pub fn command(&self, name: &str) -> Command {
        self.prepare(&binary(name))
    }

    /// The same as another user, which needs root.
    pub fn command_as(&self, uid: u32, name: &str) -> Command {
        let mut command = self.prepare(&self.install(name));
        command.uid(uid).gid(uid);
        command
    }

    /// A copy of a built binary that all can run, wherever the build directory is.
    pub fn install(&self, name: &str) -> PathBuf {
        let copy = self.path(name);
        if !copy.exists() {
            // Written by a child. Our own descriptor could leak into another test's fork, and
            // running the copy would then fail with ETXTBSY.
            let draft = self.path(&format!("{name}.{}", nix::unistd::gettid()));
            Command::new("install")
                .arg(binary(name))
                .arg(&draft)
                .run()
                .succeeds();
            fs::rename(draft, &copy).unwrap();
        }
        copy
    }

    /// The output of `gpu-status --json`.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.command("gpu-status")
            .arg("--json")
            .run()
            .succeeds()
            .json()
    }

    /// Each GPU's state, in the order of `gpu-status`.
    #[track_caller]
    pub fn states(&self) -> Vec<String> {
        let status = self.status();
        let gpus = status["gpus"].as_array().unwrap();
        gpus.iter()
            .map(|gpu| gpu["state"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The files in the claims directory, sorted.
    pub fn records(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state_dir().join("claims"))
            .into_iter()
            .flatten();
        let mut records: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        records.sort();
        records
    }

    /// Every message sent to syslog so far.
    pub fn syslog(&self) -> Vec<String> {
        self.syslog.drain();
        self.syslog.lines.lock().unwrap().clone()
    }

    fn prepare(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg("--config").arg(self.config());
        command
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.current_dir(self.dir()).stdin(Stdio::null());
        command
    }
}

struct Syslog {
    socket: UnixDatagram,
    lines: Mutex<Vec<String>>,
}

impl Syslog {
    /// The kernel may queue as few as ten datagrams, so a thread reads for as long as the node lives.
    fn listen(path: &Path) -> Arc<Self> {
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_nonblocking(true).unwrap();
        set_permissions(path, 0o666);
        let syslog = Arc::new(Self {
            socket,
            lines: Mutex::default(),
        });
        let weak = Arc::downgrade(&syslog);
        std::thread::spawn(move || {
            while let Some(syslog) = weak.upgrade() {
                let _ = poll(
                    &mut [PollFd::new(syslog.socket.as_fd(), PollFlags::POLLIN)],
                    200u8,
                );
                syslog.drain();
            }
        });
        syslog
    }

    fn drain(&self) {
        let mut lines = self.lines.lock().unwrap();
        let mut datagram = [0; 65536];
        while let Ok(length) = self.socket.recv(&mut datagram) {
            lines.push(String::from_utf8_lossy(&datagram[..length]).into_owned());
        }
    }
}

fn merge(base: &mut Table, extra: Table) {
    for (key, value) in extra {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(extra)) => merge(base, extra),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn set_permissions(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}
