//! Groups claims into rows, compactly enough for a row to each of a million jobs.

use std::time::SystemTime;

use hashbrown::HashSet;

use super::By;
use super::keys::{Index, Keys};
use super::record::Record;
use super::report::{Report, SEPARATOR};
use super::totals::{Account, Share, Totals};

/// What some claims add to which rows. With many rows, looking one up means waiting for memory,
/// and the waits overlap when lookups come in a run.
#[derive(Default)]
pub(super) struct Batch {
    /// Each claim's fingerprint, and how many of the keys and shares are its own.
    claims: Vec<(u64, usize)>,
    /// What many rows have in common is stored once: a user, with a job's server; or a GPU.
    stems: Keys,
    /// The rest of a job's id.
    numbers: Keys,
    shares: Vec<Share>,
}

impl Batch {
    pub(super) fn add(&mut self, record: &Record, by: By, since: Option<SystemTime>) {
        let Some(part) = record.after(since) else {
            return;
        };
        let (before, user) = (self.shares.len(), record.user.as_bytes());
        match (by, &record.job) {
            (By::Gpu, _) => {
                for (position, gpu) in record.gpus.iter().enumerate() {
                    self.push(&[gpu.0.as_bytes()], &[], part.of_gpu(position));
                }
            }
            (By::Job, Some(job)) => {
                let (number, server) = split_at_server(job.0.as_bytes());
                self.push(&[user, &[SEPARATOR], server], number, part.of_all_gpus());
            }
            _ => self.push(&[user], &[], part.of_all_gpus()),
        }
        self.claims
            .push((record.fingerprint(), self.shares.len() - before));
    }

    fn push(&mut self, stem: &[&[u8]], number: &[u8], share: Share) {
        self.stems.push(stem);
        self.numbers.push(&[number]);
        self.shares.push(share);
    }
}

/// TORQUE's `42[7].head.example.org` is mostly the server's name.
fn split_at_server(job: &[u8]) -> (&[u8], &[u8]) {
    let server = job
        .windows(2)
        .position(|pair| pair[0] == b'.' && pair[1].is_ascii_alphabetic())
        .filter(|_| job[0].is_ascii_digit());
    job.split_at(server.unwrap_or(job.len()))
}

/// A report in the making.
#[derive(Default)]
pub(super) struct Tally {
    counted_claims: HashSet<u64>,
    stems: Index,
    /// A row's key is its stem's position, then its number.
    rows: Index,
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
        let mut keys = Keys::default();
        for &at in &first_copies {
            let stem = self.stems.position(batch.stems.get(at));
            keys.push(&[&stem.to_ne_bytes(), batch.numbers.get(at)]);
        }
        for (key, at) in first_copies.into_iter().enumerate() {
            let share = batch.shares[at];
            self.total.add(share);
            match self
                .accounts
                .get_mut(self.rows.position(keys.get(key)) as usize)
            {
                Some(account) => account.add(share),
                None => self.accounts.push(Account::Single(share)),
            }
        }
    }

    pub(super) fn finish(mut self, by: By, since: Option<SystemTime>) -> Report {
        // A claim that is in the rows of several GPUs is still one claim.
        self.total.claims = std::mem::take(&mut self.counted_claims).len() as u64;
        Report::new(
            by,
            since,
            self.total,
            self.stems.into_keys(),
            self.rows.into_keys(),
            self.accounts,
        )
    }
}
