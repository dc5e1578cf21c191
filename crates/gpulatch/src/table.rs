//! Text in aligned columns. Write it to an `anstream` stream, which drops colour off a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use anstyle::Style;
use gpu_core::printable;
use unicode_width::UnicodeWidthStr;

/// A wider cell pushes the rest of its own row aside instead of stretching every row.
const WIDEST_COLUMN: usize = 64;

const GAP: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// Text that is safe to show, made from any string with `into()`.
#[derive(Clone, Debug)]
pub struct Cell<'a> {
    text: Cow<'a, str>,
    style: Style,
}

impl Cell<'_> {
    pub fn styled(self, style: Style) -> Self {
        Self { style, ..self }
    }

    fn width(&self) -> usize {
        if self.text.is_ascii() {
            self.text.len()
        } else {
            self.text.width()
        }
    }
}

impl<'a, T: Into<Cow<'a, str>>> From<T> for Cell<'a> {
    fn from(text: T) -> Self {
        let mut text = text.into();
        if let Cow::Owned(escaped) = printable(&text) {
            text = escaped.into();
        }
        Self {
            text,
            style: Style::new(),
        }
    }
}

/// The layout alone, so that rows need not all be in memory: [`fit`](Self::fit) each, then write.
#[derive(Debug)]
pub struct Table<'a> {
    columns: &'a [(&'a str, Align)],
    widths: Vec<usize>,
}

impl<'a> Table<'a> {
    /// Takes each column's heading and alignment.
    pub fn new(columns: &'a [(&'a str, Align)]) -> Self {
        let widths = columns.iter().map(|(heading, _)| heading.width()).collect();
        Self { columns, widths }
    }

    /// Widens the columns to hold `row`.
    pub fn fit(&mut self, row: &[Cell]) {
        for (width, cell) in self.widths.iter_mut().zip(row) {
            *width = cell.width().min(WIDEST_COLUMN).max(*width);
        }
    }

    /// Fits `rows`, then writes the headings and them.
    pub fn write(mut self, out: &mut impl Write, rows: &[Vec<Cell>]) -> io::Result<()> {
        rows.iter().for_each(|row| self.fit(row));
        self.write_headings(out)?;
        rows.iter()
            .try_for_each(|row| self.write_row(out, row.iter().cloned()))
    }

    pub fn write_headings(&self, out: &mut impl Write) -> io::Result<()> {
        let headings = self
            .columns
            .iter()
            .map(|&(text, _)| Cell::from(text).styled(Style::new().bold()));
        self.write_row(out, headings)
    }

    /// Writes one line, with no trailing blanks.
    pub fn write_row<'c>(
        &self,
        out: &mut impl Write,
        row: impl Iterator<Item = Cell<'c>>,
    ) -> io::Result<()> {
        let mut blanks_owed = 0;
        for ((cell, width), (_, align)) in row.zip(&self.widths).zip(self.columns) {
            let spare = width.saturating_sub(cell.width());
            let before = if *align == Align::Right { spare } else { 0 };
            blanks_owed += before;
            if !cell.text.is_empty() {
                (0..std::mem::take(&mut blanks_owed)).try_for_each(|_| out.write_all(b" "))?;
                if cell.style.is_plain() {
                    out.write_all(cell.text.as_bytes())?;
                } else {
                    write!(out, "{0}{1}{0:#}", cell.style, cell.text)?;
                }
            }
            blanks_owed += spare - before + GAP;
        }
        out.write_all(b"\n")
    }
}

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;

    use super::*;

    fn render(rows: &[Vec<Cell>]) -> String {
        let columns = [
            ("USER", Align::Left),
            ("N", Align::Right),
            ("NOTE", Align::Left),
        ];
        let mut out = Vec::new();
        Table::new(&columns).write(&mut out, rows).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn columns_line_up_by_display_width_whatever_the_style() {
        let red = anstyle::AnsiColor::Red.on_default();
        let text = render(&[
            vec!["山田太".into(), "1".into(), "x".into()],
            vec![
                Cell::from("al").styled(red),
                100.to_string().into(),
                "".into(),
            ],
        ]);
        assert!(text.contains("\x1b[31mal\x1b[0m"));
        assert_eq!(
            strip_str(&text).to_string(),
            "USER      N  NOTE\n山田太    1  x\nal      100\n"
        );
    }

    #[test]
    fn a_cell_cannot_drive_the_terminal_or_start_a_row() {
        assert!(render(&[vec!["\x1b[2J\nroot".into()]]).ends_with("\n\\u{1b}[2J\\nroot\n"));
    }

    #[test]
    fn one_huge_cell_does_not_stretch_the_other_rows() {
        let text = render(&[vec!["x".repeat(5000).into()], vec!["al".into(), "1".into()]]);
        assert_eq!(text.lines().last().unwrap().len(), WIDEST_COLUMN + GAP + 1);
    }
}
