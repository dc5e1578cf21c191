//! How `setup` and `doctor` print. What they quote comes from files that others may have written.

use crate::cli;
use gpu_core::{Result, printable};
use gpu_sched::setup::Problem;

pub fn line(text: &str) -> Result<()> {
    cli::print(&format!("{}\n", printable(text)))
}

/// A fix's commands are not indented, so that they can be pasted with their here-documents.
pub fn problem(label: &str, problem: &Problem) -> Result<()> {
    line(&format!("{label}: {}", problem.what))?;
    let (advice, commands) = problem.fix.split_once('\n').unwrap_or((&problem.fix, ""));
    line(&format!("  fix: {advice}"))?;
    if !commands.is_empty() {
        format!("\n{commands}\n\n").lines().try_for_each(line)?;
    }
    Ok(())
}
