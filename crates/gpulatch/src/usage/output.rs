//! A report as a table, JSON or CSV, written row by row.

use std::borrow::Cow;
use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use gpu_core::printable;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::By;
use super::report::{Label, Report};
use super::totals::Totals;
use crate::table::{Align, Cell, Table};

const SECONDS_PER_HOUR: f64 = 3600.0;
const JOULES_PER_KWH: f64 = 3.6e6;

/// The version of the JSON report.
const SCHEMA: u32 = 1;

/// The keys of a row's label; `job` goes with `user` because job ids alone may repeat.
fn label_keys(by: By) -> &'static [&'static str] {
    match by {
        By::User => &["user"],
        By::Gpu => &["gpu"],
        By::Job => &["user", "job"],
    }
}

fn label_values<'a>(by: By, label: &'a Label) -> impl Iterator<Item = Option<&'a str>> {
    [Some(label.name), label.job.as_deref()]
        .into_iter()
        .take(label_keys(by).len())
}

/// The keys that follow `claims` in JSON and CSV.
const FIGURE_KEYS: [&str; 6] = [
    "gpu_hours",
    "energy_joules",
    "energy_kwh",
    "energy_measured_hours",
    "idle_share",
    "idle_measured_hours",
];

fn figures(totals: &Totals) -> [Option<f64>; FIGURE_KEYS.len()] {
    [
        Some(totals.gpu_seconds / SECONDS_PER_HOUR),
        totals.joules,
        totals.joules.map(|joules| joules / JOULES_PER_KWH),
        Some(totals.seconds_with_energy / SECONDS_PER_HOUR),
        totals.idle_share(),
        Some(totals.seconds_with_utilization / SECONDS_PER_HOUR),
    ]
}

pub(super) fn table(report: &Report, colour: ColorChoice, out: &mut impl Write) -> io::Result<()> {
    let labels = Vec::from_iter(label_keys(report.by).iter().map(|key| key.to_uppercase()));
    let numbers = ["CLAIMS", "GPU HOURS", "kWh", "MEASURED", "IDLE", "MEASURED"];
    let labels = labels.iter().map(|heading| (heading.as_str(), Align::Left));
    let columns = Vec::from_iter(labels.chain(numbers.map(|heading| (heading, Align::Right))));

    let total = Label {
        name: "total",
        job: Some("".into()),
    };
    let mut numbers = Numbers::default();
    let mut table = Table::new(&columns);
    // No row has a wider number than the total, and no percentage is wider than its heading.
    numbers.set(&report.total);
    table.fit(&Vec::from_iter(
        label_cells(report.by, &total).chain(numbers.cells()),
    ));
    for label in report.longest_labels() {
        table.fit(&Vec::from_iter(label_cells(report.by, &label)));
    }

    let write_row = |label: &Label, numbers: &Numbers, style, text: &mut Vec<u8>| {
        let cells = label_cells(report.by, label).chain(numbers.cells());
        table.write_row(text, cells.map(|cell| cell.styled(style)))
    };
    let (mut headings, mut last_row) = (Vec::new(), Vec::new());
    table.write_headings(&mut headings)?;
    write_row(&total, &numbers, Style::new().bold(), &mut last_row)?;
    // Only these two have styles, and searching every row for some would be slow.
    let in_colour = |text: Vec<u8>| {
        let mut stream = AutoStream::new(Vec::new(), colour);
        stream.write_all(&text).map(|()| stream.into_inner())
    };

    out.write_all(&in_colour(headings)?)?;
    report.write_rows(out, |_, rows, text| {
        let mut numbers = Numbers::default();
        for (label, totals) in rows {
            numbers.set(&totals);
            write_row(&label, &numbers, Style::new(), text)?;
        }
        Ok(())
    })?;
    out.write_all(&in_colour(last_row)?)
}

fn label_cells<'a>(by: By, label: &'a Label) -> impl Iterator<Item = Cell<'a>> {
    label_values(by, label).map(|text| text.unwrap_or("-").into())
}

/// The text of a row's six numbers. Over a million rows, it pays to reuse the strings and to
/// format integers rather than floats.
#[derive(Default)]
struct Numbers([String; 6]);

impl Numbers {
    fn set(&mut self, totals: &Totals) {
        let coverage = |seconds: f64| match seconds / totals.gpu_seconds {
            // Rounding must not turn "nearly all" into all, or "hardly any" into none.
            share if share > 0.0 && share < 1.0 => Some(share.clamp(0.01, 0.99)),
            share => Some(share).filter(|share| !share.is_nan()),
        };
        self.0.iter_mut().for_each(String::clear);
        let [claims, hours, energy, with_energy, idle, with_idle] = &mut self.0;
        claims.push_str(itoa::Buffer::new().format(totals.claims));
        two_decimals(hours, Some(totals.gpu_seconds / SECONDS_PER_HOUR));
        two_decimals(energy, totals.joules.map(|joules| joules / JOULES_PER_KWH));
        percent(with_energy, coverage(totals.seconds_with_energy));
        percent(idle, totals.idle_share());
        percent(with_idle, coverage(totals.seconds_with_utilization));
    }

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.0
            .iter()
            .map(|text| Cell::from(if text.is_empty() { "-" } else { text }))
    }
}

fn hundredths(value: f64) -> u64 {
    (value * 100.0 + 0.5) as u64
}

fn two_decimals(text: &mut String, value: Option<f64>) {
    if let Some(value) = value.map(hundredths) {
        text.push_str(itoa::Buffer::new().format(value / 100));
        text.push_str(if value % 100 < 10 { ".0" } else { "." });
        text.push_str(itoa::Buffer::new().format(value % 100));
    }
}

fn percent(text: &mut String, share: Option<f64>) {
    if let Some(percent) = share.map(hundredths) {
        text.push_str(itoa::Buffer::new().format(percent));
        text.push('%');
    }
}

pub(super) fn csv(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let keys = [label_keys(report.by), &["claims"], &FIGURE_KEYS].concat();
    writeln!(out, "{}", keys.join(","))?;
    report.write_rows(out, |_, rows, text| {
        let mut csv = csv::WriterBuilder::new()
            .has_headers(false)
            .from_writer(text);
        for (label, totals) in rows {
            for field in label_values(report.by, &label) {
                csv.write_field(&*inert(field.unwrap_or_default()))?;
            }
            csv.serialize((totals.claims, figures(&totals)))?;
        }
        csv.flush()
    })
}

/// Text that neither a terminal nor a spreadsheet will act on.
fn inert(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text
    }
}

pub(super) fn json(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let since = report
        .since
        .map(|since| humantime::format_rfc3339_millis(since).to_string());
    let (by, since) = (json!(report.by), json!(since));
    write!(
        out,
        r#"{{"schema":{SCHEMA},"by":{by},"since":{since},"rows":["#
    )?;
    report.write_rows(out, |first, rows, text| {
        for (number, (label, totals)) in (first..).zip(rows) {
            text.extend((number > 0).then_some(b','));
            let row = Row {
                label: Some((report.by, label)),
                totals,
            };
            row.serialize(&mut serde_json::Serializer::with_formatter(
                &mut *text,
                TerminalSafe,
            ))?;
        }
        Ok(())
    })?;
    let total = serde_json::to_string(&Row {
        label: None,
        totals: report.total,
    })?;
    writeln!(out, r#"],"total":{total}}}"#)
}

struct Row<'a> {
    label: Option<(By, Label<'a>)>,
    totals: Totals,
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;

        let mut map = serializer.serialize_map(None)?;
        if let Some((by, label)) = &self.label {
            for (key, text) in label_keys(*by).iter().zip(label_values(*by, label)) {
                map.serialize_entry(key, &text)?;
            }
        }
        map.serialize_entry("claims", &self.totals.claims)?;
        for (key, figure) in FIGURE_KEYS.iter().zip(figures(&self.totals)) {
            map.serialize_entry(key, &figure)?;
        }
        map.end()
    }
}

/// JSON allows C1 controls and bidi overrides in a string. Escaped, they parse to the same value.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        match printable(text) {
            Cow::Borrowed(_) => out.write_all(text.as_bytes()),
            Cow::Owned(_) => text
                .encode_utf16()
                .try_for_each(|unit| write!(out, "\\u{unit:04x}")),
        }
    }
}
