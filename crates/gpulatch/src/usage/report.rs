//! The finished rows of a report, in their order.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::SystemTime;
use std::{panic, thread};

use hashbrown::HashMap;

use super::By;
use super::keys::Keys;
use super::totals::{Account, Totals};

/// Stands between a user and a job's server. It never occurs in UTF-8.
pub(super) const SEPARATOR: u8 = 0xff;

const STRETCH: usize = 4096;
const STRETCHES_IN_FLIGHT: usize = 8;

pub(super) type Rows<'a, 'r> = &'a mut dyn Iterator<Item = (Label<'r>, Totals)>;

/// What a row stands for.
pub(super) struct Label<'a> {
    /// A GPU's UUID under [`By::Gpu`], else a user.
    pub(super) name: &'a str,
    pub(super) job: Option<Cow<'a, str>>,
}

pub(super) struct Report {
    pub(super) by: By,
    pub(super) since: Option<SystemTime>,
    pub(super) total: Totals,
    stems: Keys,
    keys: Keys,
    accounts: Vec<Account>,
    order: Vec<usize>,
}

impl Report {
    /// A key is a position in `stems`, then a job's number.
    pub(super) fn new(
        by: By,
        since: Option<SystemTime>,
        total: Totals,
        stems: Keys,
        keys: Keys,
        accounts: Vec<Account>,
    ) -> Self {
        let mut order = Vec::from_iter(0..accounts.len());
        let report = Self {
            by,
            since,
            total,
            stems,
            keys,
            accounts,
            order: Vec::new(),
        };
        if by != By::Job {
            let size = |row: usize| report.accounts[row].totals().gpu_seconds;
            order.sort_unstable_by(|&a, &b| {
                let by_name = || report.label(a).name.cmp(report.label(b).name);
                size(b).total_cmp(&size(a)).then_with(by_name)
            });
        }
        Self { order, ..report }
    }

    /// Writes what `format` makes of each stretch of rows, given its first row's number. Stretches
    /// are formatted side by side. Jobs come as they were read; users and GPUs by GPU hours, most
    /// first, then by name.
    pub(super) fn write_rows(
        &self,
        out: &mut impl Write,
        format: impl Fn(usize, Rows, &mut Vec<u8>) -> io::Result<()> + Sync,
    ) -> io::Result<()> {
        let text_of = |(number, stretch): (usize, &[usize])| {
            let row = |&row: &usize| (self.label(row), self.accounts[row].totals());
            let mut text = Vec::new();
            format(number * STRETCH, &mut stretch.iter().map(row), &mut text).map(|()| text)
        };
        let stretches = Vec::from_iter(self.order.chunks(STRETCH).enumerate());
        thread::scope(|scope| {
            for round in stretches.chunks(STRETCHES_IN_FLIGHT) {
                let start =
                    |&stretch| thread::Builder::new().spawn_scoped(scope, move || text_of(stretch));
                for formatter in Vec::from_iter(round.iter().map(start)) {
                    let text = formatter?
                        .join()
                        .unwrap_or_else(|cause| panic::resume_unwind(cause));
                    out.write_all(&text?)?;
                }
            }
            Ok(())
        })
    }

    /// For each stem, the label with the longest number: enough to lay out a table.
    pub(super) fn longest_labels(&self) -> impl Iterator<Item = Label<'_>> {
        let mut longest = HashMap::new();
        for row in 0..self.accounts.len() {
            let (stem, number) = self.key(row);
            let best = longest.entry(stem).or_insert((0, row));
            *best = (number.len(), row).max(*best);
        }
        longest.into_values().map(|(_, row)| self.label(row))
    }

    fn key(&self, row: usize) -> (usize, &[u8]) {
        let key = self.keys.get(row).split_first_chunk();
        key.map_or((0, &[]), |(stem, number)| {
            (u32::from_ne_bytes(*stem) as usize, number)
        })
    }

    fn label(&self, row: usize) -> Label<'_> {
        let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
        let (stem, number) = self.key(row);
        let mut parts = self
            .stems
            .get(stem)
            .splitn(2, |&byte| byte == SEPARATOR)
            .map(text);
        Label {
            name: parts.next().unwrap_or_default(),
            job: parts.next().map(|server| match server {
                "" => text(number).into(),
                _ => [text(number), server].concat().into(),
            }),
        }
    }
}
