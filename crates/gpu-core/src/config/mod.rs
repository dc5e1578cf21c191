//! The configuration: its keys, defaults and rules. docs/configuration.md explains each key.

mod load;

pub use load::SYSTEM_CONFIG;

use crate::{Mode, Selector};
use serde::{Deserialize, Deserializer, de::Error};
use std::{path::PathBuf, time::Duration};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "absolute")]
    pub state_dir: PathBuf,
    #[serde(deserialize_with = "absolute")]
    pub data_dir: PathBuf,
    #[serde(deserialize_with = "library")]
    pub nvml_library: PathBuf,
    #[serde(deserialize_with = "deadline")]
    pub nvml_timeout: Duration,
    pub set_mode: bool,
    #[serde(deserialize_with = "idle_mode")]
    pub idle_mode: Mode,
    pub visible_devices: VisibleDevices,
    pub console: ConsolePolicy,
    pub unrequested: Unrequested,
    #[serde(deserialize_with = "duration")]
    pub shortage_wait: Duration,
    pub expected_gpus: Option<usize>,
    #[serde(deserialize_with = "absolute")]
    pub kernel_log: PathBuf,
    #[serde(deserialize_with = "absolute")]
    pub syslog_socket: PathBuf,
    #[serde(deserialize_with = "absolute")]
    pub helper: PathBuf,
    pub cpu_share: bool,
    pub job_summary: bool,
    pub end_leftovers: bool,
    #[serde(deserialize_with = "duration")]
    pub idle_warning: Duration,
    pub manual: ManualLimits,
    pub sge: SgeSettings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            state_dir: "/run/gpulatch".into(),
            data_dir: "/var/lib/gpulatch".into(),
            nvml_library: "libnvidia-ml.so.1".into(),
            nvml_timeout: Duration::from_secs(30),
            set_mode: true,
            idle_mode: Mode::Default,
            visible_devices: VisibleDevices::Auto,
            console: ConsolePolicy::Never,
            unrequested: Unrequested::Hide,
            shortage_wait: Duration::from_secs(30),
            expected_gpus: None,
            kernel_log: "/dev/kmsg".into(),
            syslog_socket: "/dev/log".into(),
            helper: "/usr/libexec/gpulatch/helper".into(),
            cpu_share: false,
            job_summary: false,
            end_leftovers: true,
            idle_warning: Duration::from_secs(2 * 3600),
            manual: ManualLimits::default(),
            sge: SgeSettings::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VisibleDevices {
    Auto,
    Index,
    Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConsolePolicy {
    Never,
    Last,
    Unattended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unrequested {
    Hide,
    Leave,
}

/// What users other than root may claim by hand. An absent key sets no limit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ManualLimits {
    pub users: Option<Vec<String>>,
    #[serde(deserialize_with = "selectors")]
    pub gpus: Option<Vec<Selector>>,
    pub max_gpus: Option<usize>,
    #[serde(deserialize_with = "some_deadline")]
    pub max_time: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SgeSettings {
    #[serde(deserialize_with = "complex_name")]
    pub resource: String,
    pub default_request: u32,
    pub rsmap: bool,
}

impl Default for SgeSettings {
    fn default() -> Self {
        Self {
            resource: "gpu".into(),
            default_request: 0,
            rsmap: false,
        }
    }
}

// Rules are applied while parsing, so that a broken one is reported with its line.
fn checked<'de, D, T>(input: D, holds: impl Fn(&T) -> bool, rule: &str) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Some(T::deserialize(input)?)
        .filter(holds)
        .ok_or_else(|| D::Error::custom(rule))
}

// A hook runs in the job's directory, where a relative path would be the user's to fill.
fn absolute<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
    let holds =
        |path: &String| path.starts_with('/') && !path.contains(char::REPLACEMENT_CHARACTER);
    checked(input, holds, "expected an absolute path, in UTF-8").map(PathBuf::from)
}

fn library<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
    let holds = |path: &String| path.starts_with('/') || !(path.is_empty() || path.contains('/'));
    checked(
        input,
        holds,
        "expected an absolute path or a bare file name",
    )
    .map(PathBuf::from)
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(input)
        .map_err(|_| D::Error::custom("expected a duration in quotes, such as \"30s\""))?;
    parse_duration(&text).map_err(D::Error::custom)
}

/// Reads `90s`, `1h 30m` and the like, up to ten years.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // humantime reads it as months, and `--for 30M` is seldom meant so.
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err("M could be minutes or months; write 30m or 30months".into());
    }
    match humantime::parse_duration(&text.to_ascii_lowercase()) {
        Ok(span) if span.as_secs() <= 3660 * 86400 => Ok(span),
        Ok(_) => Err("a duration may be ten years at most".into()),
        Err(error) => Err(format!("{error}; write a duration as 30s, 15m, 8h or 2d")),
    }
}

fn some_deadline<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    deadline(input).map(Some)
}

fn deadline<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Some(duration(input)?)
        .filter(|span| !span.is_zero())
        .ok_or_else(|| D::Error::custom("expected more than 0s"))
}

fn idle_mode<'de, D: Deserializer<'de>>(input: D) -> Result<Mode, D::Error> {
    let name = String::deserialize(input)?;
    [Mode::Default, Mode::ExclusiveProcess, Mode::Prohibited]
        .into_iter()
        .find(|mode| mode.to_string() == name)
        .ok_or_else(|| {
            D::Error::custom("expected \"default\", \"exclusive_process\" or \"prohibited\"")
        })
}

// The name goes into the load sensor's line protocol.
fn complex_name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let holds = |name: &String| !name.is_empty() && name.chars().all(plain);
    checked(
        input,
        holds,
        "expected the name of a complex: letters, digits, _ . and -",
    )
}

fn selectors<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<Selector>>, D::Error> {
    let parse = |value: toml::Value| match value {
        toml::Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    };
    let selectors: Result<_, String> = Vec::deserialize(input)?.into_iter().map(parse).collect();
    selectors.map(Some).map_err(D::Error::custom)
}
