//! What setup would do, what stops it, and what the admin should know.

use super::{
    Change, Host,
    host::{ROLES, runs},
    place::Place,
};
use gpu_core::{Result, trust};
use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

#[derive(Default)]
pub struct Plan {
    /// In the order in which to make them.
    pub changes: Vec<Change>,
    /// While there is one, nothing may be changed.
    pub obstacles: Vec<Problem>,
    /// Likely mistakes in the site's settings.
    pub warnings: Vec<Problem>,
    /// Worth knowing before the changes are made, but no fault.
    pub notes: Vec<String>,
    /// Why a change is needed, where its values do not say. Each starts with the place's name.
    pub(super) faults: Vec<String>,
}

#[derive(PartialEq)]
pub struct Problem {
    pub what: String,
    /// Lines after the first are commands.
    pub fix: String,
}

impl Problem {
    pub fn new(what: impl ToString, fix: impl ToString) -> Self {
        Self {
            what: what.to_string(),
            fix: fix.to_string(),
        }
    }

    /// A setting that has room for one program runs the site's own. The fix is a script for both.
    /// `-p` keeps a job's environment from defining its functions and options.
    pub(super) fn taken(
        setting: &str,
        theirs: &str,
        wrapper: &str,
        script: &str,
        then: &str,
    ) -> Self {
        Self::new(
            format!("{setting} runs the site's own {theirs}"),
            format!(
                "if that only hands out GPUs, remove it. Otherwise chain the two, as root:\n\
                 mkdir -p /etc/gpulatch\n\
                 cat >{wrapper} <<'END'\n#!/bin/bash -p\n{script}\nEND\n\
                 chmod 755 {wrapper}\n{then}"
            ),
        )
    }
}

impl Plan {
    /// What is wrong for as long as the changes are not made. A new cell lacks dozens of things,
    /// which make one complaint.
    pub fn complaints(&self) -> Vec<String> {
        let mut complaints = self.faults.clone();
        let mut missing = Vec::new();
        for Change { place, from, to } in &self.changes {
            let place = place.to_string();
            match from.as_ref().zip(to.as_ref()) {
                _ if self.faults.iter().any(|fault| fault.starts_with(&place)) => {}
                Some((from, to)) => {
                    complaints.push(format!("{place} is {from}, and should be {to}"))
                }
                None => missing.push(place),
            }
        }
        complaints.extend(
            (!missing.is_empty()).then(|| format!("missing: {}", gpu_core::text::list(missing))),
        );
        complaints
    }

    pub(super) fn want(&mut self, place: Place, value: impl Into<String>) -> Result<()> {
        let (from, to) = (place.read()?, Some(value.into()));
        if from != to && !self.changes.iter().any(|change| change.place == place) {
            self.changes.push(Change { place, from, to });
        }
        Ok(())
    }

    /// For a place whose present value, whatever it is, is to be kept.
    pub(super) fn want_unless_set(&mut self, place: Place, value: impl Into<String>) -> Result<()> {
        match place.read()? {
            None => self.want(place, value),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn stop(&mut self, problem: Problem) {
        if !self.obstacles.contains(&problem) {
            self.obstacles.push(problem);
        }
    }

    /// A scheduler is about to be told to run this program, mostly as root.
    pub(super) fn need_program(&mut self, host: &Host, name: &str) {
        self.need_root_only(host.program(name).as_ref());
    }

    pub(super) fn need_root_only(&mut self, path: &Path) {
        if let Err(failure) = trust::require_root_only(path) {
            self.stop(Problem::new(failure, REINSTALL));
        }
    }

    /// Makes a role's link, which `cargo install` cannot, and returns its path.
    pub(super) fn need_link(&mut self, host: &Host, role: &str) -> Result<String> {
        let link = PathBuf::from(host.link(role));
        for (_, name) in ROLES.iter().filter(|(known, _)| *known == role) {
            self.need_program(host, name);
            let program = host.program(name);
            // Several roles are run by the job's owner.
            let is_closed = |step: &&Path| step.metadata().is_ok_and(|meta| meta.mode() & 1 == 0);
            if let Some(closed) = Path::new(&program).ancestors().find(is_closed) {
                self.stop(Problem::new(
                    format!("ordinary users cannot reach {}", closed.display()),
                    REINSTALL,
                ));
            }
            let (present, missing): (Vec<_>, Vec<_>) =
                link.ancestors().skip(1).partition(|dir| dir.exists());
            self.need_root_only(present[0]);
            for dir in missing.into_iter().rev() {
                self.want(Place::Directory { path: dir.into() }, "")?;
            }
            self.want_unless_set(Place::Link { path: link.clone() }, program)?;
        }
        Ok(host.link(role))
    }

    /// Fills a setting of a plain file, which is `prefix` and then the path of a role's link.
    /// `chain` makes the body of a script that runs the site's program and ours.
    pub(super) fn want_hook_line(
        &mut self,
        host: &Host,
        (file, prefix, present): (&Path, &str, Option<&str>),
        role: &str,
        chain: impl Fn(&str, &str) -> String,
    ) -> Result<()> {
        let link = self.need_link(host, role)?;
        let is_ours = |value| {
            ROLES
                .iter()
                .any(|(known, program)| *known == role && runs(value, program))
        };
        match present {
            None => self.want(
                Place::Line {
                    path: file.into(),
                    line: format!("{prefix}{link}"),
                },
                "",
            )?,
            Some(value) if is_ours(value) => {}
            Some(theirs) => {
                let (key, file) = (prefix.trim_end_matches([' ', '=']), file.display());
                let wrapper = format!("/etc/gpulatch/{role}");
                let then = format!("# then, in {file}: {prefix}{wrapper}");
                self.stop(Problem::taken(
                    key,
                    theirs,
                    &wrapper,
                    &chain(theirs, &link),
                    &then,
                ));
            }
        }
        Ok(())
    }

    pub(super) fn note_fixed_config(&mut self, host: &Host, programs: &str) {
        let system = gpu_core::SYSTEM_CONFIG;
        if let Some(file) = host.config_file.as_ref().filter(|file| *file != system) {
            self.notes.push(format!(
                "{programs} can be given no --config, and will read {system}: make that a link to {file}"
            ));
        }
    }
}

const REINSTALL: &str = "install gpulatch's commands as root, in /usr or /usr/local";

/// A script of two command lines. A site's hook that fails keeps its status, and stops our prolog,
/// but not our epilog: the GPUs would stay exclusive.
pub(super) fn theirs_then_ours(is_epilog: bool, theirs: &str, ours: &str) -> String {
    match is_epilog {
        true => format!("{theirs}\nstatus=$?\n{ours}\nexit $status"),
        false => format!("{theirs} || exit\nexec {ours}"),
    }
}
