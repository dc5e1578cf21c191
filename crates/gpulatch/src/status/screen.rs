//! The table of `gpu-status`, in 80 columns.

use super::View;
use crate::table::{
    Align::{Left, Right},
    Cell, Table,
};
use anstyle::{AnsiColor, Style};
use bytesize::GIB;
use gpu_core::{Claim, Gpu, Identity, State, printable, text};
use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const WIDTH: usize = 80;
const HEADINGS: [&str; 8] = [
    "GPU", "NAME", "STATE", "OWNER", "JOB", "AGE", "UTIL", "MEMORY",
];
/// The columns that give way when the table is too wide, with the least width of each.
const ELASTIC: [(usize, usize); 3] = [(1, 7), (3, 5), (4, 3)];
const STATE: usize = 2;
const BAR: u64 = 4;

pub(super) fn draw(view: &View, out: &mut impl Write) -> io::Result<()> {
    let gpus = &view.snapshot.gpus;
    let full: Vec<[String; 8]> = gpus.iter().map(|gpu| row(view, gpu)).collect();
    let widths = fit(&full);
    let cells = |(gpu, row): (&Gpu, &[String; 8])| {
        let style = |column| {
            if column == STATE {
                colour(gpu.state(&view.node.config))
            } else {
                Style::new()
            }
        };
        (0..row.len())
            .map(|column| Cell::from(cut(&row[column], widths[column])).styled(style(column)))
            .collect()
    };
    let columns = HEADINGS.map(|heading| (heading, if heading == "AGE" { Right } else { Left }));
    if !gpus.is_empty() {
        Table::new(&columns).write(out, &gpus.iter().zip(&full).map(cells).collect::<Vec<_>>())?;
    }

    let remarks = gpus.iter().flat_map(|gpu| {
        view.remarks(gpu)
            .into_iter()
            .map(|remark| format!("{}: {}", gpu.identity, remark.text()))
    });
    // The table has no room for an id, which gpu-release needs, nor for a long owner or job.
    let is_cut = |claim: &Claim| {
        claim.user.width() > widths[3]
            || claim
                .job
                .as_ref()
                .is_some_and(|job| job.width() > widths[4])
    };
    let claims = view
        .granted()
        .filter(|claim| claim.is_manual() || claim.shared || gpus.is_empty() || is_cut(claim))
        .map(describe);
    let waiters = view.waiters.iter().enumerate().map(|(place, waiter)| {
        format!(
            "waiting {}: {} for {}, since {} ago",
            place + 1,
            waiter.user,
            waiter.wanted,
            since(waiter.since)
        )
    });
    let none =
        (gpus.is_empty() && view.failure.is_none()).then(|| "The driver lists no GPU.".into());
    let notes: Vec<String> = remarks
        .chain(view.problems())
        .chain(claims)
        .chain(waiters)
        .chain(none)
        .collect();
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

fn row(view: &View, gpu: &Gpu) -> [String; 8] {
    let Identity {
        index,
        uuid,
        name,
        memory,
        ..
    } = &gpu.identity;
    let claim = view.owners(gpu).next();
    let state = gpu.state(&view.node.config);
    let is_idle = state == State::Claimed
        && gpu.load.utilization == Some(0)
        && gpu.processes.as_ref().is_some_and(Vec::is_empty);
    let utilization = gpu.load.utilization.map(|percent| {
        format!(
            "{} {}",
            bar(percent.into(), 100),
            if is_idle {
                "idle".into()
            } else {
                format!("{percent:>3}%")
            }
        )
    });
    let memory = gpu.load.memory_used.zip(*memory).map(|(used, total)| {
        format!(
            "{} {}/{}G",
            bar(used, total),
            (used + GIB / 2) / GIB,
            total.div_ceil(GIB)
        )
    });
    [
        index.map_or_else(
            || uuid.as_str().chars().take(12).collect(),
            |index| index.to_string(),
        ),
        short_name(name).into(),
        state.to_string(),
        claim.map_or(String::new(), |claim| claim.user.clone()),
        claim.map_or(String::new(), |claim| {
            claim.job.clone().unwrap_or(claim.scheduler.clone())
        }),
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

fn describe(claim: &Claim) -> String {
    let left = claim.expires.map(|expiry| {
        expiry
            .duration_since(SystemTime::now())
            .map_or(", overdue".into(), |left| format!(", {} left", age(left)))
    });
    format!(
        "claim {}: {}, {}{}",
        claim.id,
        claim.owner(),
        text::list(&claim.gpus),
        left.unwrap_or_default()
    )
}

/// Narrows the widest elastic column until the table fits.
fn fit(rows: &[[String; 8]]) -> [usize; 8] {
    let mut widths: [usize; 8] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].width())
            .fold(HEADINGS[column].len(), usize::max)
    });
    while widths.iter().sum::<usize>() + 2 * (widths.len() - 1) > WIDTH {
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

fn bar(part: u64, whole: u64) -> String {
    let filled = ((part * BAR + whole / 2) / whole.max(1)).min(BAR);
    "#".repeat(filled as usize) + &".".repeat((BAR - filled) as usize)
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

fn since(time: SystemTime) -> String {
    age(time.elapsed().unwrap_or_default())
}

/// In one unit, rounded to the nearest.
pub(super) fn age(span: Duration) -> String {
    let units = [(86400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| span.as_secs() >= size * 5 / 3)
        .unwrap_or((1, 's'));
    format!("{}{unit}", (span.as_secs() + size / 2) / size)
}
