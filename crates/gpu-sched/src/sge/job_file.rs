//! execd's own copy of a job, which gives its requests without a call to the master.
//!
//! The format is private to Grid Engine: big-endian words, NUL-ended strings and doubles. Nested
//! lists describe their fields, but the job itself does not, so its layout in 8.1.9 is spelled out
//! here. A file counts only if it fits that layout to its last byte and names the expected job.

use anyhow::{Context, Result, bail, ensure};

use super::resources::{Consumable, Request, Resources};

/// Larger files are refused: twice the environment that Linux lets a process have by default.
pub const MAX_BYTES: u64 = 4 << 20;
const MAX_REQUESTS: usize = 1024;
const MAX_DEPTH: u8 = 16;
const HEADER: [u8; 8] = [0, 0, 0, 0, 0x10, 0x02, 0, 0];

const DOUBLE: u8 = 2;
const WORD: u8 = 3;
const BOOL: u8 = 6;
const TEXT: u8 = 8;
const LIST: u8 = 9;
const OBJECT: u8 = 10;
const POINTER: u8 = 11;
const HOST: u8 = 12;
const LONG: u8 = 13;

/// The types of a job's fields, ten to a row.
#[rustfmt::skip]
const JOB_LAYOUT: [u8; 85] = [
    WORD, TEXT, WORD, LIST, LIST, LIST, LIST, LIST, LIST, TEXT,
    TEXT, TEXT, TEXT, TEXT, TEXT, WORD, TEXT, WORD, WORD, WORD,
    TEXT, WORD, TEXT, WORD, TEXT, TEXT, BOOL, WORD, BOOL, WORD,
    WORD, LIST, WORD, LIST, LIST, LIST, WORD, TEXT, OBJECT, WORD,
    WORD, LIST, LIST, LIST, BOOL, LIST, LIST, LIST, LIST, WORD,
    LIST, TEXT, LIST, LIST, TEXT, TEXT, LIST, LIST, LIST, LIST,
    LIST, LIST, LIST, LIST, LIST, HOST, POINTER, LIST, LIST, WORD,
    WORD, WORD, WORD, LIST, LIST, DOUBLE, DOUBLE, DOUBLE, DOUBLE, DOUBLE,
    DOUBLE, WORD, WORD, WORD, LIST,
];

// Positions in JOB_LAYOUT.
const HARD_REQUESTS: usize = 45;
const ARRAY_TASKS: usize = 64;

// Ids of nested fields.
const REQUEST_NAME: u32 = 900;
const REQUEST_TEXT: u32 = 903;
const REQUEST_VALUE: u32 = 904;
const REQUEST_CONSUMABLE: u32 = 906;
const GRANT_HOST: u32 = 2102;
const GRANT_SLOTS: u32 = 2103;

/// Where the file lies under execd's spool directory. A plain job is task 1.
pub fn relative_path(job_id: u32, task_id: u32) -> String {
    let (high, middle, low) = (
        job_id / 100_000_000,
        job_id / 10_000 % 10_000,
        job_id % 10_000,
    );
    format!("jobs/{high:02}/{middle:04}/{low:04}.{task_id}")
}

/// The hard requests of job `job_id`.
pub fn parse(file: &[u8], job_id: u32) -> Result<Resources> {
    let mut requests = Vec::new();
    walk(file, job_id, HARD_REQUESTS, 1, &mut |id, value| {
        match (id, value, requests.last_mut()) {
            (REQUEST_NAME, Value::Text(name), _) => {
                ensure!(
                    requests.len() < MAX_REQUESTS,
                    "it has over {MAX_REQUESTS} requests"
                );
                requests.push(Request {
                    name: String::from_utf8_lossy(name).into_owned(),
                    text: String::new(),
                    value: f64::NAN,
                    consumable: Consumable::Unknown,
                });
            }
            (REQUEST_TEXT, Value::Text(text), Some(request)) => {
                request.text = String::from_utf8_lossy(text).into_owned();
            }
            (REQUEST_VALUE, Value::Double(value), Some(request)) => request.value = value,
            (REQUEST_CONSUMABLE, Value::Word(code), Some(request)) => {
                request.consumable = Consumable::from_code(code);
            }
            (REQUEST_NAME | REQUEST_TEXT | REQUEST_VALUE | REQUEST_CONSUMABLE, ..) => {
                bail!("its requests have an unknown layout")
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(Resources(requests))
}

/// The slots that job `job_id` was granted on `host`, over all of that host's queues.
pub fn slots_on(file: &[u8], job_id: u32, host: &str) -> Result<u32> {
    let (mut here, mut total) = (false, 0u32);
    // Grants lie two lists down. Deeper ones belong to single `qrsh -inherit` tasks.
    walk(file, job_id, ARRAY_TASKS, 2, &mut |id, value| {
        match (id, value) {
            (GRANT_HOST, Value::Text(name)) => here = name.eq_ignore_ascii_case(host.as_bytes()),
            (GRANT_SLOTS, Value::Word(slots)) if here => total = total.saturating_add(slots),
            _ => {}
        }
        Ok(())
    })?;
    ensure!(total > 0, "job {job_id} has no slot on {host}");
    Ok(total)
}

enum Value<'a> {
    Word(u32),
    Double(f64),
    Text(&'a [u8]),
    Other,
}

/// Takes a field's id and its value.
type Visitor<'v> = dyn FnMut(u32, Value) -> Result<()> + 'v;

/// Checks the whole file, and shows `visit` the values `depth` lists down in the job's `field`.
fn walk(file: &[u8], job_id: u32, field: usize, depth: u8, visit: &mut Visitor) -> Result<()> {
    let rest = file
        .strip_prefix(&HEADER)
        .context("it is in an unknown format")?;
    let mut reader = Reader {
        rest,
        wanted_depth: None,
        visit,
    };
    reader.element_header(JOB_LAYOUT.len())?;
    let named = reader.word()?;
    ensure!(
        named == job_id,
        "it describes job {named}, not job {job_id}"
    );
    for (position, &kind) in JOB_LAYOUT.iter().enumerate().skip(1) {
        reader.wanted_depth = (position == field).then_some(depth);
        reader.value(kind, 0)?;
    }
    ensure!(
        reader.rest.is_empty(),
        "it goes on after the job's last field"
    );
    Ok(())
}

/// Allocates nothing. Every element consumes input, so no count in the file can make it spin.
struct Reader<'a, 'v> {
    rest: &'a [u8],
    wanted_depth: Option<u8>,
    visit: &'a mut Visitor<'v>,
}

const CUT_SHORT: &str = "it ends in the middle of a field";

impl<'a> Reader<'a, '_> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context(CUT_SHORT)
    }

    fn word(&mut self) -> Result<u32> {
        Ok(u32::from_be_bytes(self.bytes(4)?.try_into()?))
    }

    fn text(&mut self) -> Result<&'a [u8]> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.rest).context(CUT_SHORT)?;
        self.bytes(text.count_bytes() + 1)?;
        Ok(text.to_bytes())
    }

    fn value(&mut self, kind: u8, depth: u8) -> Result<Value<'a>> {
        match kind {
            WORD | BOOL => return Ok(Value::Word(self.word()?)),
            TEXT | HOST => return Ok(Value::Text(self.text()?)),
            DOUBLE => {
                return Ok(Value::Double(f64::from_be_bytes(
                    self.bytes(8)?.try_into()?,
                )));
            }
            LONG => _ = self.bytes(8)?,
            POINTER => {}
            LIST | OBJECT => match self.word()? {
                0 => {}
                1 if kind == OBJECT => self.elements(1, depth + 1)?,
                1 => {
                    let count = self.word()?;
                    let (_name, _changed) = (self.text()?, self.word()?);
                    self.elements(count, depth + 1)?;
                }
                _ => bail!("a list is neither present nor absent"),
            },
            _ => bail!("a field has the unknown type {kind}"),
        }
        Ok(Value::Other)
    }

    /// A layout, which gives each field's id, flags and type, then `count` elements that follow it.
    fn elements(&mut self, count: u32, depth: u8) -> Result<()> {
        ensure!(
            depth <= MAX_DEPTH,
            "its lists are nested over {MAX_DEPTH} deep"
        );
        let fields = self.word()? as usize;
        let (layout, _) = self.bytes(fields.saturating_mul(8))?.as_chunks::<8>();
        for _ in 0..count {
            self.element_header(fields)?;
            for &[id @ .., _, _, _, kind] in layout {
                let value = self.value(kind, depth)?;
                if self.wanted_depth == Some(depth) {
                    (self.visit)(u32::from_be_bytes(id), value)?;
                }
            }
        }
        Ok(())
    }

    /// A status word, the number of fields, and a "changed" bit for each.
    fn element_header(&mut self, fields: usize) -> Result<()> {
        let (_status, found) = (self.word()?, self.word()?);
        ensure!(
            found as usize == fields,
            "a record has {found} fields, not {fields}"
        );
        self.bytes(fields.div_ceil(8)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sge::fixtures::{JOBS, read, summary};

    #[test]
    fn every_kind_of_job_yields_its_hard_requests() {
        for (name, id, expected) in JOBS {
            let resources = parse(&read(name, "job"), id).unwrap();
            assert_eq!(summary(&resources), expected, "{name}");
        }
        let many = parse(&read("many-options", "job"), 7).unwrap();
        assert_eq!(many.gpu_mem().unwrap(), Some(40 << 30));
        assert_eq!(many.gpu_model(), Some("*A100*"));
    }

    #[test]
    fn a_running_task_does_not_add_to_the_hosts_slots() {
        let file = read("pe-task", "job");
        assert_eq!(slots_on(&file, 9_876_544, "NODE1").unwrap(), 3);
        assert!(slots_on(&file, 9_876_544, "node10").is_err());
    }

    #[test]
    fn another_jobs_file_and_an_extra_byte_are_rejected() {
        let mut file = read("serial", "job");
        assert!(parse(&file, 2).is_err());
        file.push(0);
        assert!(parse(&file, 1).is_err());
    }

    #[test]
    fn every_truncation_is_rejected() {
        let file = read("many-options", "job");
        for length in 0..file.len() {
            assert!(parse(&file[..length], 7).is_err(), "{length}");
        }
    }

    #[test]
    fn a_mutated_file_is_rejected_or_keeps_its_shape() {
        let original = read("pe", "job");
        let mut random = fastrand::Rng::with_seed(1);
        let mut rejected = 0;
        for _ in 0..5000 {
            let mut file = original.clone();
            for _ in 0..random.usize(1..4) {
                file[random.usize(..original.len())] = random.u8(..);
            }
            match parse(&file, 3) {
                Ok(resources) => assert!(resources.0.len() <= 3),
                Err(_) => rejected += 1,
            }
        }
        assert!(rejected > 500, "{rejected}");
    }

    #[test]
    fn endless_nesting_is_rejected() {
        let words =
            |words: &[u32]| -> Vec<u8> { words.iter().flat_map(|w| w.to_be_bytes()).collect() };
        // The job's number, empty name and version, then lists that each hold one list.
        let job = [
            &HEADER,
            &words(&[2, 85])[..],
            &[0; 11],
            &words(&[1]),
            &[0; 5],
        ]
        .concat();
        let list = [words(&[1, 1]), vec![0], words(&[0, 1, 0, 9, 2, 1]), vec![0]].concat();
        let error = parse(&[job, list.repeat(100_000)].concat(), 1).unwrap_err();
        assert!(error.to_string().contains("nested"), "{error}");
    }

    #[test]
    fn large_ids_spread_over_the_path() {
        assert_eq!(relative_path(5, 1), "jobs/00/0000/0005.1");
        assert_eq!(relative_path(9_876_543, 75_000), "jobs/00/0987/6543.75000");
        assert_eq!(relative_path(u32::MAX, 1), "jobs/42/9496/7295.1");
    }
}
