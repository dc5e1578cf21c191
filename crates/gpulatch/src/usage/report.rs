//! Groups claims into rows, compactly enough for a row to each of a million jobs.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::time::SystemTime;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashSet, HashTable};

use super::By;
use super::record::Record;
use super::totals::{Account, Share, Totals};

/// Stands between a row's name and its job. It never occurs in UTF-8.
const SEPARATOR: u8 = 0xff;

/// A report in the making.
pub(super) struct Tally {
    report: Report,
    counted_claims: HashSet<u64>,
    /// Row numbers by key; the keys themselves are in the report.
    rows: HashTable<u32>,
    hasher: DefaultHashBuilder,
    key: Vec<u8>,
}

impl Tally {
    pub(super) fn new(by: By, since: Option<SystemTime>) -> Self {
        Self {
            report: Report {
                by,
                since,
                total: Totals::default(),
                keys: Keys::default(),
                accounts: Vec::new(),
                order: Vec::new(),
            },
            counted_claims: HashSet::new(),
            rows: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            key: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, record: &Record) {
        let Some(part) = record.after(self.report.since) else {
            return;
        };
        if !self.counted_claims.insert(record.fingerprint()) {
            return;
        }
        match self.report.by {
            By::User => self.credit(&record.user, None, part.of_all_gpus()),
            By::Job => {
                let job = record.job.as_ref().map(|job| &*job.0);
                self.credit(&record.user, job, part.of_all_gpus());
            }
            By::Gpu => {
                for (position, gpu) in record.gpus.iter().enumerate() {
                    self.credit(&gpu.0, None, part.of_gpu(position));
                }
            }
        }
    }

    fn credit(&mut self, name: &str, job: Option<&str>, share: Share) {
        let Report {
            keys,
            accounts,
            total,
            ..
        } = &mut self.report;
        total.add(share);
        self.key.clear();
        self.key.extend(name.as_bytes());
        if let Some(job) = job {
            self.key.push(SEPARATOR);
            self.key.extend(job.as_bytes());
        }
        let key = self.key.as_slice();
        let rehash = |&row: &u32| self.hasher.hash_one(keys.get(row));
        match self.rows.entry(
            self.hasher.hash_one(key),
            |&row| keys.get(row) == key,
            rehash,
        ) {
            Entry::Occupied(row) => accounts[*row.get() as usize].add(share),
            Entry::Vacant(slot) => {
                slot.insert(accounts.len() as u32);
                accounts.push(Account::Single(share));
                keys.push(key);
            }
        }
    }

    pub(super) fn finish(self) -> Report {
        let mut report = self.report;
        // A claim that is in the rows of several GPUs is still one claim.
        report.total.claims = self.counted_claims.len() as u64;
        drop((self.counted_claims, self.rows));
        // Floats that are not negative sort as their bits do.
        let size = |account: &Account| Reverse(account.totals().gpu_seconds.to_bits());
        let mut order: Vec<_> = report.accounts.iter().map(size).zip(0..).collect();
        let key = |row| report.keys.get(row);
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(key(b.1))));
        report.order = order.into_iter().map(|(_, row)| row).collect();
        report
    }
}

/// The rows' keys end to end, which saves an allocation each.
#[derive(Default)]
struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    fn push(&mut self, key: &[u8]) {
        self.bytes.extend(key);
        self.ends.push(self.bytes.len());
    }

    fn get(&self, row: u32) -> &[u8] {
        let row = row as usize;
        let start = row.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[row]]
    }

    fn label(&self, row: u32) -> Label<'_> {
        let parts = self.get(row).split(|&byte| byte == SEPARATOR);
        let mut parts = parts.flat_map(str::from_utf8);
        Label {
            name: parts.next().unwrap_or_default(),
            job: parts.next(),
        }
    }
}

/// What a row stands for.
#[derive(Clone, Copy)]
pub(super) struct Label<'a> {
    /// A GPU's UUID under [`By::Gpu`], else a user.
    pub(super) name: &'a str,
    pub(super) job: Option<&'a str>,
}

pub(super) struct Report {
    pub(super) by: By,
    pub(super) since: Option<SystemTime>,
    pub(super) total: Totals,
    keys: Keys,
    accounts: Vec<Account>,
    order: Vec<u32>,
}

impl Report {
    /// The most GPU hours first, then by name.
    pub(super) fn rows(&self) -> impl Iterator<Item = (Label<'_>, Totals)> {
        let row = |&row: &u32| (self.keys.label(row), self.accounts[row as usize].totals());
        self.order.iter().map(row)
    }

    /// In no particular order.
    pub(super) fn labels(&self) -> impl Iterator<Item = Label<'_>> {
        (0..self.order.len() as u32).map(|row| self.keys.label(row))
    }
}
