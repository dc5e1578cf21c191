//! Reads and writes a Grid Engine cell's configuration, through its own clients.

use crate::{Scheduler, setup::host::output, sge::shepherd::Installation};
use gpu_core::{Failure, Kind, Result};
use serde::{Deserialize, Serialize};
use std::{fmt, process::Command};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    /// Its value is the columns after the name.
    Complex {
        name: String,
    },
    Capacity {
        host: String,
        resource: String,
    },
    /// The `[host=...]` part of a queue's attribute.
    Queue {
        queue: String,
        host: String,
        attribute: String,
    },
    /// A line of the host's own configuration.
    Parameter {
        host: String,
        name: String,
    },
}

/// What `qconf` shows: a name and a value to a line.
pub(super) struct Object(pub Vec<(String, String)>);

impl Object {
    pub fn show(arguments: &[&str]) -> Result<Self> {
        let text = qconf(arguments)?;
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let pairs = lines.filter_map(|line| line.split_once(char::is_whitespace));
        let tidy = |value: &str| value.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self(
            pairs
                .map(|(name, value)| (name.into(), tidy(value)))
                .collect(),
        ))
    }

    /// Empty for a host that has no configuration of its own.
    pub fn host_configuration(host: &str) -> Result<Self> {
        match has_configuration(host)? {
            true => Self::show(&["-sconf", host]),
            false => Ok(Self(Vec::new())),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(own, _)| own == name)?;
        Some(value)
    }

    fn set(&mut self, name: &str, value: Option<&str>) {
        self.0.retain(|(own, _)| own != name);
        self.0
            .extend(value.map(|value| (name.into(), value.into())));
    }

    /// qconf takes the name of a host's configuration from that of the file.
    fn load(&self, option: &str, name: &str) -> Result<String> {
        let failed = |error| Failure::io("write to", &std::env::temp_dir(), &error);
        let dir = tempfile::tempdir().map_err(failed)?;
        let file = dir.path().join(name);
        let lines = self
            .0
            .iter()
            .map(|(name, value)| format!("{name} {value}\n"));
        std::fs::write(&file, lines.collect::<String>()).map_err(failed)?;
        qconf(&[option, &file.to_string_lossy()])
    }
}

impl Setting {
    pub fn read(&self) -> Result<Option<String>> {
        Ok(match self {
            Self::Complex { name } => Object::show(&["-sc"])?.get(name).map(String::from),
            Self::Capacity { host, resource } => {
                let object = Object::show(&["-se", host])?;
                let mut values = object
                    .get("complex_values")
                    .unwrap_or_default()
                    .split([',', ' ']);
                values
                    .find_map(|value| Some(value.strip_prefix(resource)?.strip_prefix('=')?.into()))
            }
            Self::Queue {
                queue,
                host,
                attribute,
            } => {
                let object = Object::show(&["-sq", queue])?;
                let own = object
                    .get(attribute)
                    .and_then(|all| all.split_once(&format!("[{host}=")));
                own.and_then(|(_, rest)| Some(rest.split_once(']')?.0.into()))
            }
            Self::Parameter { host, name } => Object::host_configuration(host)?
                .get(name)
                .map(String::from),
        })
    }

    pub fn write(&self, value: Option<&str>) -> Result<()> {
        match self {
            Self::Complex { name } => {
                let mut complexes = Object::show(&["-sc"])?;
                complexes.set(name, value);
                complexes.load("-Mc", "complexes")
            }
            Self::Capacity { host, resource } => {
                let option = if value.is_some() { "-mattr" } else { "-dattr" };
                let entry = format!("{resource}={}", value.unwrap_or("0"));
                qconf(&[option, "exechost", "complex_values", &entry, host])
            }
            Self::Queue {
                queue,
                host,
                attribute,
            } => {
                let instance = format!("{queue}@{host}");
                let option = if self.read()?.is_some() {
                    "-mattr"
                } else {
                    "-aattr"
                };
                match value {
                    Some(value) => qconf(&[option, "queue", attribute, value, &instance]),
                    None => qconf(&["-purge", "queue", attribute, &instance]),
                }
            }
            Self::Parameter { host, name } => {
                let mut configuration = Object::host_configuration(host)?;
                configuration.set(name, value);
                match (configuration.0.is_empty(), has_configuration(host)?) {
                    (true, _) => qconf(&["-dconf", host]).and_then(|_| announce()),
                    (false, true) => configuration.load("-Mconf", host),
                    (false, false) => configuration.load("-Aconf", host).and_then(|_| announce()),
                }
            }
        }
        .map(drop)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Complex { name } => write!(f, "complex {name}"),
            Self::Capacity { host, resource } => write!(f, "capacity {resource} of {host}"),
            Self::Queue {
                queue,
                host,
                attribute,
            } => write!(f, "{attribute} of {queue}@{host}"),
            Self::Parameter { host, name } => write!(f, "{name} of {host}"),
        }
    }
}

/// This host's name as the cell spells it.
pub(super) fn this_host() -> Result<String> {
    let own = nix::unistd::gethostname().unwrap_or_default();
    let own = own.to_string_lossy();
    let object = Object::show(&["-se", &own])?;
    Ok(object.get("hostname").unwrap_or(&own).into())
}

pub(super) fn queues_on(host: &str) -> Result<Vec<String>> {
    // `qselect` would be shorter, but it fails alike for no queue and for no master.
    let table = client("qhost", &["-q", "-h", host])?;
    let queues = table.lines().filter(|line| line.starts_with(' '));
    Ok(queues
        .filter_map(|line| Some(line.split_whitespace().next()?.into()))
        .collect())
}

/// A running execd does not notice that its host's configuration has come or gone. Saving the
/// global one, unchanged, makes it fetch both again.
fn announce() -> Result<String> {
    Object::show(&["-sconf"])?.load("-Mconf", "global")
}

fn has_configuration(host: &str) -> Result<bool> {
    match qconf(&["-sconf", host]) {
        Err(failure) if failure.message.contains("not defined") => Ok(false),
        other => other.map(|_| true),
    }
}

fn qconf(arguments: &[&str]) -> Result<String> {
    client("qconf", arguments)
}

/// Neither sudo nor a package's scripts have SGE_ROOT, so the running execd says where the cell is.
pub(super) fn client(name: &str, arguments: &[&str]) -> Result<String> {
    let execd = Scheduler::Sge.daemon();
    let mut command = Command::new(name);
    if let Some(cell) = execd.and_then(|execd| Installation::of_shepherd(execd.pid).ok()) {
        let program = cell.qstat.with_file_name(name);
        if program.exists() {
            command = Command::new(program);
        }
        command.envs(cell.environment);
    }
    command
        .args(arguments)
        .env("SGE_SINGLE_LINE", "1")
        .env("SGE_LONG_QNAMES", "-1")
        .env("LC_ALL", "C");
    output(&mut command).map_err(|failure| match failure.message.ends_with(')') {
        true => Kind::BadSetup.because(format!(
            "{failure}; the master must be up, and this must be an execution host and an admin host (qconf -ah)"
        )),
        false => failure,
    })
}
