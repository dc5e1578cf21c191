//! The mom's own record of a job, `mom_priv/jobs/*.JB`: the only place on a sister node that names
//! the job's GPUs and that no user can change. It is written after `prologue.parallel` has run.

use gpu_core::{Failure, Result};
use std::{
    fs,
    io::{self, ErrorKind::NotFound},
    path::{Path, PathBuf},
    time::Duration,
};

/// The mom saves a job by removing its file and linking a new one, so one miss proves nothing.
const LOOKS: u32 = 5;
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

pub(super) struct JobFile {
    /// `node1/0-7+node2/0-7`
    exec_host: String,
    /// `node1-gpu/0+node2-gpu/1`, or empty.
    pub exec_gpus: String,
}

impl JobFile {
    /// `None` if the mom does not have the job.
    pub fn read(mom_priv: &Path, job: &str) -> Result<Option<Self>> {
        let jobs = mom_priv.join("jobs");
        for _ in 0..LOOKS {
            let found = find(&jobs, job).and_then(|path| Self::parse(&fs::read(path)?));
            match found {
                Err(error) if error.kind() == NotFound => std::thread::sleep(BETWEEN_LOOKS),
                Err(error) => return Err(Failure::io("read the job's file in", &jobs, &error)),
                Ok(file) => return Ok(Some(file)),
            }
        }
        Ok(None)
    }

    /// Whether the mom has the job. Only for a hook that the mom waits for, and so is saving none.
    pub fn exists(mom_priv: &Path, job: &str) -> bool {
        find(&mom_priv.join("jobs"), job).is_ok()
    }

    /// In the order of their node numbers.
    pub fn hosts(&self) -> Vec<&str> {
        let mut hosts = Vec::new();
        for (host, _slots) in self
            .exec_host
            .split('+')
            .filter_map(|entry| entry.split_once('/'))
        {
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        hosts
    }

    fn parse(bytes: &[u8]) -> io::Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let value = if text.starts_with("<?xml") {
            xml_value
        } else {
            packed_value
        };
        let exec_host =
            value(&text, "exec_host").ok_or_else(|| io::Error::other("it names no exec_host"))?;
        Ok(Self {
            exec_host: exec_host.into(),
            exec_gpus: value(&text, "exec_gpus").unwrap_or_default().into(),
        })
    }
}

/// From TORQUE 5 on. No XML parser would do: what a user writes between `&` and `;` is saved as it
/// is, `<` and all. Their other text is escaped, so outside those spans every tag is the mom's.
fn xml_value<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    let tag = format!("<{name} ");
    text.split(';').find_map(|piece| {
        let element = piece.split('&').next()?.split_once(&tag)?.1;
        Some(element.split_once('>')?.1.split_once('<')?.0)
    })
}

/// Up to 4.2: C structures that end in zeros, each followed by a name and a value that end in NUL.
/// A user's text holds no NUL and follows a name, so it never has two of them in front.
fn packed_value<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    let value = text.split_once(&format!("\0\0{name}\0"))?.1;
    value.split('\0').next()
}

fn find(jobs: &Path, job: &str) -> io::Result<PathBuf> {
    let mut files = fs::read_dir(jobs)?.flatten();
    let file = files.find(|file| is_file_of(&file.file_name().to_string_lossy(), job));
    Ok(file.ok_or(NotFound)?.path())
}

/// `13[1].server` is saved as `13-1.server.JB`. The mom cuts a long name short, and adds its port
/// where several moms share a host.
fn is_file_of(name: &str, job: &str) -> bool {
    let job = job.replace('[', "-").replace(']', "");
    name.strip_suffix(".JB").is_some_and(|stem| {
        stem.split('.').next() == job.split('.').next()
            && (stem.starts_with(&job) || job.starts_with(stem))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_matched_by_the_whole_job_number() {
        assert!(is_file_of("13-1.head.JB", "13[1].head"));
        assert!(is_file_of("13.head15003.JB", "13.head"));
        assert!(is_file_of("13.head.exa.JB", "13.head.example.org"));
        assert!(is_file_of("13.JB", "13"));
        for other in [
            "13.head.SC",
            "130.head.JB",
            "1.JB",
            "13-1.head.JB",
            "13.tail.JB",
        ] {
            assert!(!is_file_of(other, "13.head"), "{other}");
        }
    }

    #[test]
    fn a_users_text_cannot_pose_as_the_assignment() {
        let xml = b"<?xml version=\"1.0\"?>\n<job><attributes>\n\
            <Job_Name flags=\"1\">&lt;exec_gpus &gt;b-gpu/3&lt;\x1b\xff</Job_Name>\n\
            <other flags=\"3\">a;&&<exec_gpus flags>b-gpu/3<;</other>\n\
            <exec_host flags=\"1\">a/0-1+b/0+a/2+c/0</exec_host>\n\
            <exec_gpus flags=\"1\">b-gpu/1</exec_gpus></attributes></job>";
        let packed =
            b"\x02\x03\0\0Job_Name\0exec_gpus\0\x90\0\0Resource_List\0exec_gpus\0b-gpu/3\0\
            \x01\0\0exec_host\0a/0+a/1+b/0+a/2+c/0\0\x90\0\0exec_gpus\0b-gpu/1\0\x90";
        for bytes in [&xml[..], packed] {
            let file = JobFile::parse(bytes).unwrap();
            assert_eq!(file.exec_gpus, "b-gpu/1");
            assert_eq!(file.hosts(), ["a", "b", "c"]);
        }
    }

    #[test]
    fn an_unknown_format_is_not_taken_for_a_job_with_no_gpus() {
        assert!(JobFile::parse(b"{}").is_err());
    }
}
