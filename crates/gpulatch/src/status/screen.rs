//! The table of `gpu-status`, in 80 columns.

use super::{
    View,
    notes::{label, notes, since},
};
use crate::table::{
    Align::{Left, Right},
    Cell, Table,
};
use anstyle::{AnsiColor, Style};
use bytesize::GIB;
use gpu_core::{Claim, Gpu, State, printable};
use gpu_sched::Scheduler;
use std::io::{self, Write};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const WIDTH: usize = 80;
const HEADINGS: [&str; 8] = [
    "GPU", "NAME", "STATE", "OWNER", "JOB", "AGE", "UTIL", "MEMORY",
];
const NAME: usize = 1;
const STATE: usize = 2;
const OWNER: usize = 3;
const JOB: usize = 4;
/// The columns that give way when the table is too wide, with the least width of each.
const ELASTIC: [(usize, usize); 3] = [(NAME, 7), (OWNER, 5), (JOB, 3)];
/// The two bars share whatever room the text leaves, within these lengths.
const SHORTEST_BAR: usize = 4;
const LONGEST_BAR: usize = 10;

type Row = [String; HEADINGS.len()];

pub(super) fn draw(view: &View, out: &mut impl Write) -> io::Result<()> {
    let gpus = &view.snapshot.gpus;
    let rows_with = |bar| Vec::from_iter(gpus.iter().map(|gpu| row(view, gpu, bar)));
    let spare = WIDTH.saturating_sub(total(&fit(&rows_with(SHORTEST_BAR))));
    let rows = rows_with(LONGEST_BAR.min(SHORTEST_BAR + spare / 2));
    let widths = fit(&rows);
    let cells = |(gpu, row): (&Gpu, &Row)| {
        let texts = row.iter().zip(widths).map(|(text, width)| cut(text, width));
        let mut cells = Vec::from_iter(texts.map(Cell::from));
        cells[STATE] = Cell::from(row[STATE].clone()).styled(colour(gpu.state(&view.node.config)));
        cells
    };
    let columns = HEADINGS.map(|heading| (heading, if heading == "AGE" { Right } else { Left }));
    if !gpus.is_empty() {
        Table::new(&columns).write(out, &Vec::from_iter(gpus.iter().zip(&rows).map(cells)))?;
    }

    // The table has no room for an id, which gpu-release needs, nor for a long owner or job.
    let notes = notes(view, |claim| {
        let is_cut = claim.user.width() > widths[OWNER] || job(claim).width() > widths[JOB];
        !(claim.is_manual() || claim.shared || gpus.is_empty() || is_cut)
    });
    if !gpus.is_empty() && !notes.is_empty() {
        writeln!(out)?;
    }
    let wrapping = textwrap::Options::new(WIDTH)
        .subsequent_indent("  ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    notes
        .iter()
        .try_for_each(|note| writeln!(out, "{}", textwrap::fill(&printable(note), &wrapping)))
}

fn row(view: &View, gpu: &Gpu, bar_length: usize) -> Row {
    let claim = view.owners(gpu).next();
    let state = gpu.state(&view.node.config);
    let has_no_process = gpu.processes.as_ref().is_some_and(Vec::is_empty);
    let utilization = gpu.load.utilization.map(|percent| {
        let bar = bar(percent.into(), 100, bar_length);
        match (state, percent) {
            (State::Claimed, 0) if has_no_process => format!("{bar} idle"),
            _ => format!("{bar} {percent:>3}%"),
        }
    });
    let memory = gpu
        .load
        .memory_used
        .zip(gpu.identity.memory)
        .map(|(used, total)| {
            let bar = bar(used, total, bar_length);
            let (used, total) = ((used + GIB / 2) / GIB, total.div_ceil(GIB).to_string());
            format!("{bar} {used:>width$}/{total}G", width = total.len().max(2))
        });
    let owner = claim.map(|claim| match gpu.owners.len() - 1 {
        0 => claim.user.clone(),
        others => format!("{} +{others}", claim.user),
    });
    [
        label(&gpu.identity),
        short_name(&gpu.identity.name).into(),
        state.to_string(),
        owner.unwrap_or_default(),
        claim.map_or("", job).into(),
        claim.map_or(String::new(), |claim| since(claim.start)),
        utilization.unwrap_or("unknown".into()),
        memory.unwrap_or("unknown".into()),
    ]
    .map(|cell| printable(&cell).into_owned())
}

fn short_name(name: &str) -> &str {
    let name = name.rsplit("MIG ").next().unwrap_or(name);
    name.trim_start_matches("NVIDIA ")
        .trim_start_matches("GeForce ")
}

/// TORQUE's commands take an id without the server's name, which would fill the table.
fn job(claim: &Claim) -> &str {
    let job = claim.job.as_ref().unwrap_or(&claim.scheduler);
    match job.split_once('.') {
        Some((number, _)) if claim.scheduler == Scheduler::Torque.name() => number,
        _ => job,
    }
}

fn total(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + 2 * (widths.len() - 1)
}

/// Narrows the widest elastic column until the table fits.
fn fit(rows: &[Row]) -> [usize; HEADINGS.len()] {
    let mut widths = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].width())
            .fold(HEADINGS[column].len(), usize::max)
    });
    while total(&widths) > WIDTH {
        let Some((column, _)) = ELASTIC
            .into_iter()
            .filter(|&(column, least)| widths[column] > least)
            .max_by_key(|&(column, _)| widths[column])
        else {
            break;
        };
        widths[column] -= 1;
    }
    widths
}

fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['~']).collect()
}

fn bar(part: u64, whole: u64, length: usize) -> String {
    let share = part.min(whole) as f64 / whole.max(1) as f64;
    let filled = (share * length as f64).round() as usize;
    "#".repeat(filled) + &".".repeat(length - filled)
}

fn colour(state: State) -> Style {
    match state {
        State::Free => AnsiColor::Green,
        State::Claimed => AnsiColor::Cyan,
        State::Busy | State::Console | State::Drained => AnsiColor::Yellow,
        State::Unhealthy | State::Lost => AnsiColor::Red,
    }
    .on_default()
}
