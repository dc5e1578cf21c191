//! Groups claims into rows, compactly enough for a row to each of a million jobs.

use std::hash::BuildHasher;
use std::time::SystemTime;

use hashbrown::{DefaultHashBuilder, HashSet, HashTable};

use super::By;
use super::record::Record;
use super::totals::{Account, Share, Totals};

/// Stands between a row's name and its job. It never occurs in UTF-8.
const SEPARATOR: u8 = 0xff;

/// What some claims add to which rows. With many rows, looking one up means waiting for memory,
/// and the waits overlap when lookups come in a run.
#[derive(Default)]
pub(super) struct Batch {
    /// Each claim's fingerprint, and how many of the keys and shares are its own.
    claims: Vec<(u64, usize)>,
    keys: Keys,
    shares: Vec<Share>,
}

impl Batch {
    pub(super) fn add(&mut self, record: &Record, by: By, since: Option<SystemTime>) {
        let Some(part) = record.after(since) else {
            return;
        };
        let before = self.shares.len();
        if by == By::Gpu {
            for (position, gpu) in record.gpus.iter().enumerate() {
                self.keys.push(&[gpu.0.as_bytes()]);
                self.shares.push(part.of_gpu(position));
            }
        } else {
            let user = record.user.as_bytes();
            match &record.job {
                Some(job) if by == By::Job => {
                    self.keys.push(&[user, &[SEPARATOR], job.0.as_bytes()])
                }
                _ => self.keys.push(&[user]),
            }
            self.shares.push(part.of_all_gpus());
        }
        self.claims
            .push((record.fingerprint(), self.shares.len() - before));
    }
}

/// A report in the making.
#[derive(Default)]
pub(super) struct Tally {
    counted_claims: HashSet<u64>,
    /// Row numbers by key.
    rows: HashTable<u32>,
    hasher: DefaultHashBuilder,
    keys: Keys,
    accounts: Vec<Account>,
    total: Totals,
}

impl Tally {
    pub(super) fn add(&mut self, batch: &Batch) {
        let mut first_copies = Vec::with_capacity(batch.shares.len());
        let mut next = 0;
        for &(fingerprint, shares) in &batch.claims {
            if self.counted_claims.insert(fingerprint) {
                first_copies.extend(next..next + shares);
            }
            next += shares;
        }
        self.make_room(first_copies.len());
        for at in first_copies {
            self.credit(batch.keys.get(at), batch.shares[at]);
        }
    }

    /// Left to grow by itself, the table would fetch the keys in random order, which is far slower.
    fn make_room(&mut self, more: usize) {
        if self.rows.len() + more > self.rows.capacity() {
            self.rows = HashTable::with_capacity(self.rows.len() + more);
            let hash = |&row: &u32| self.hasher.hash_one(self.keys.get(row as usize));
            for row in 0..self.accounts.len() as u32 {
                self.rows.insert_unique(hash(&row), row, hash);
            }
        }
    }

    fn credit(&mut self, key: &[u8], share: Share) {
        self.total.add(share);
        let hash = self.hasher.hash_one(key);
        if let Some(&row) = self
            .rows
            .find(hash, |&row| self.keys.get(row as usize) == key)
        {
            return self.accounts[row as usize].add(share);
        }
        let rehash = |&row: &u32| self.hasher.hash_one(self.keys.get(row as usize));
        self.rows
            .insert_unique(hash, self.accounts.len() as u32, rehash);
        self.accounts.push(Account::Single(share));
        self.keys.push(&[key]);
    }

    pub(super) fn finish(self, by: By, since: Option<SystemTime>) -> Report {
        let Self {
            counted_claims,
            rows,
            keys,
            accounts,
            mut total,
            ..
        } = self;
        // A claim that is in the rows of several GPUs is still one claim.
        total.claims = counted_claims.len() as u64;
        drop((counted_claims, rows));
        let mut order = Vec::from_iter(0..accounts.len());
        if by != By::Job {
            let size = |row: usize| accounts[row].totals().gpu_seconds;
            order.sort_unstable_by(|&a, &b| {
                size(b)
                    .total_cmp(&size(a))
                    .then_with(|| keys.get(a).cmp(keys.get(b)))
            });
        }
        Report {
            by,
            since,
            total,
            keys,
            accounts,
            order,
        }
    }
}

/// The rows' keys end to end, which saves an allocation each.
#[derive(Default)]
struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    fn push(&mut self, pieces: &[&[u8]]) {
        pieces
            .iter()
            .for_each(|piece| self.bytes.extend_from_slice(piece));
        self.ends.push(self.bytes.len());
    }

    fn get(&self, row: usize) -> &[u8] {
        let start = row.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[row]]
    }

    fn label(&self, row: usize) -> Label<'_> {
        let mut parts = self
            .get(row)
            .utf8_chunks()
            .map(|chunk| (chunk.valid(), chunk.invalid()));
        let (name, separator) = parts.next().unwrap_or_default();
        let job = (!separator.is_empty()).then(|| parts.next().unwrap_or_default().0);
        Label { name, job }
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
    order: Vec<usize>,
}

impl Report {
    /// Jobs as they were read; users and GPUs by GPU hours, most first, then by name.
    pub(super) fn rows(&self) -> impl Iterator<Item = (Label<'_>, Totals)> {
        self.order
            .iter()
            .map(|&row| (self.keys.label(row), self.accounts[row].totals()))
    }
}
