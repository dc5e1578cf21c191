//! `usage.jsonl`: one line for each claim that has ended.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize, Serializer};

/// The log's name in `data_dir`.
pub const FILE_NAME: &str = "usage.jsonl";

/// The version of the line format. Added keys do not change it.
pub const SCHEMA: u32 = 1;

const MODE: u32 = 0o644;

/// What one claim did with its GPUs. What was not measured is `None`, never zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageRecord {
    pub schema: u32,
    pub claim: String,
    pub host: String,
    pub user: String,
    pub scheduler: String,
    pub job: Option<String>,
    /// UUIDs.
    pub gpus: Vec<String>,
    #[serde(
        serialize_with = "milliseconds",
        deserialize_with = "humantime_serde::deserialize"
    )]
    pub start: SystemTime,
    #[serde(
        serialize_with = "milliseconds",
        deserialize_with = "humantime_serde::deserialize"
    )]
    pub end: SystemTime,
    /// Of all its GPUs together.
    pub energy_joules: Option<f64>,
    /// Percent.
    pub mean_utilization: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    /// Whether any process was seen on its GPUs.
    pub used: Option<bool>,
    /// `accounting` or `samples`.
    pub measured_by: Option<String>,
    /// Per entry of `gpus`.
    pub gpu_energy_joules: Vec<Option<f64>>,
    /// Per entry of `gpus`, in percent.
    pub gpu_utilization: Vec<Option<f64>>,
}

fn milliseconds<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    // humantime panics on a clock set before 1970.
    let time = SystemTime::UNIX_EPOCH.max(*time);
    let mut text = String::new();
    std::fmt::write(
        &mut text,
        format_args!("{}", humantime::format_rfc3339_millis(time)),
    )
    .map_err(|_| serde::ser::Error::custom("the clock is set past the year 9999"))?;
    serializer.serialize_str(&text)
}

/// Adds one line to the log in `data_dir`, and creates the log, readable by all, if need be.
///
/// One `O_APPEND` write keeps concurrent lines apart without a lock, which any reader could hold
/// for ever. The log is opened anew each time, so logrotate need tell nobody.
pub fn append(data_dir: &Path, record: &UsageRecord) -> io::Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    crate::store::create_dirs(data_dir)?;
    let path = data_dir.join(FILE_NAME);
    let mut log = File::options()
        .read(true)
        .append(true)
        .create(true)
        .mode(MODE)
        .open(path)?;
    match log.metadata()?.len() {
        // A hook has the job's umask. Failing here means that the empty log is someone else's,
        // which is no reason to lose the line.
        0 => drop(log.set_permissions(Permissions::from_mode(MODE))),
        length if is_torn(&log, length)? => line.insert(0, b'\n'),
        _ => {}
    }
    log.write_all(&line)
}

/// Whether the last line was cut short, by a full disk or a crash. Another writer's line in
/// flight can look so too, which costs a blank line that readers ignore.
fn is_torn(log: &File, length: u64) -> io::Result<bool> {
    let mut last = [b'\n'];
    log.read_at(&mut last, length - 1)?;
    Ok(last != [b'\n'])
}

#[cfg(test)]
mod tests {
    use std::{fs, time::Duration};

    use super::*;

    fn record(claim: &str) -> UsageRecord {
        let start = humantime::parse_rfc3339("2026-01-02T03:04:05Z").unwrap();
        UsageRecord {
            schema: SCHEMA,
            claim: claim.into(),
            host: "node1".into(),
            user: "alice".into(),
            scheduler: "sge".into(),
            job: Some("42\n".into()),
            gpus: vec!["GPU-a".into()],
            start,
            end: start + Duration::from_millis(1500),
            energy_joules: None,
            mean_utilization: Some(0.0),
            peak_memory_bytes: None,
            used: Some(false),
            measured_by: Some("samples".into()),
            gpu_energy_joules: vec![None],
            gpu_utilization: vec![Some(0.0)],
        }
    }

    fn lines(data_dir: &Path) -> Vec<String> {
        let log = fs::read_to_string(data_dir.join(FILE_NAME)).unwrap();
        log.lines()
            .filter(|line| !line.is_empty())
            .map(String::from)
            .collect()
    }

    #[test]
    fn a_record_is_one_line_with_null_for_what_was_not_measured() {
        let dir = tempfile::tempdir().unwrap();
        let data_dir = dir.path().join("new");
        append(&data_dir, &record("c1")).unwrap();
        let expected = concat!(
            r#"{"schema":1,"claim":"c1","host":"node1","user":"alice","scheduler":"sge","#,
            r#""job":"42\n","gpus":["GPU-a"],"start":"2026-01-02T03:04:05.000Z","#,
            r#""end":"2026-01-02T03:04:06.500Z","energy_joules":null,"mean_utilization":0.0,"#,
            r#""peak_memory_bytes":null,"used":false,"measured_by":"samples","#,
            r#""gpu_energy_joules":[null],"gpu_utilization":[0.0]}"#
        );
        assert_eq!(lines(&data_dir), [expected]);
    }

    #[test]
    fn a_log_created_under_a_tight_umask_becomes_readable_by_all() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE_NAME);
        let log = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)
            .unwrap();
        append(dir.path(), &record("c1")).unwrap();
        assert_eq!(log.metadata().unwrap().permissions().mode() & 0o777, 0o644);
    }

    #[test]
    fn a_torn_last_line_does_not_take_the_next_with_it() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE_NAME), r#"{"schema":1,"cla"#).unwrap();
        append(dir.path(), &record("c1")).unwrap();
        let read: UsageRecord = serde_json::from_str(&lines(dir.path())[1]).unwrap();
        assert_eq!(read, record("c1"));
    }

    #[test]
    fn concurrent_writers_lose_and_mix_nothing() {
        let dir = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..50).for_each(|_| append(dir.path(), &record("c")).unwrap()));
            }
        });
        let line = serde_json::to_string(&record("c")).unwrap();
        assert_eq!(lines(dir.path()), vec![line; 400]);
    }
}
