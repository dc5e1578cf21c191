//! Slurm: three hooks in slurm.conf.

use super::{
    HookSetting, Host, Plan, Problem, host,
    place::{Place, read_text},
    plan::theirs_then_ours,
    value_of,
};
use crate::Scheduler;
use gpu_core::{Failure, Kind, Result};
use std::{
    path::{Path, PathBuf},
    process::Command,
};

const HOOKS: [(&str, &str); 3] = [
    ("Epilog", "slurm-epilog"),
    ("Prolog", "slurm-prolog"),
    ("TaskProlog", "slurm-task-prolog"),
];
const MAX_INCLUDE_DEPTH: u32 = 8;

pub(super) fn plan(plan: &mut Plan, host: &Host) -> Result<()> {
    let file = slurm_conf()?;
    let settings = read(&file, MAX_INCLUDE_DEPTH)?;
    for (key, role) in HOOKS {
        // Newer versions allow several.
        let is_ours = |setting: &&HookSetting| {
            setting.name.eq_ignore_ascii_case(key) && host::runs_any_of_ours(&setting.value)
        };
        let ours = settings
            .iter()
            .find(is_ours)
            .map(|setting| setting.value.as_str());
        let present = ours.or(value_of(&settings, key));
        let chain = |theirs: &str, ours: &str| {
            theirs_then_ours(key == "Epilog", &format!("{theirs} \"$@\""), ours)
        };
        plan.want_hook_line(host, (&file, &format!("{key}="), present), role, chain)?;
    }
    check_prolog_settings(plan, host, &file, &settings)?;
    plan.note_fixed_config(host, "Slurm's hooks");
    plan.notes
        .push("a GPU job that is running already can start no further step".into());
    plan.notes.push("Slurm's hooks hold for the whole cluster, and it drains a node that lacks them: install gpulatch on every node first, with or without GPUs".into());
    Ok(())
}

fn check_prolog_settings(
    plan: &mut Plan,
    host: &Host,
    file: &Path,
    settings: &[HookSetting],
) -> Result<()> {
    let implies_alloc =
        |flag: &str| ["alloc", "contain", "x11", "runinjob"].contains(&&*flag.to_lowercase());
    match value_of(settings, "PrologFlags") {
        None => plan.want(Place::Line { path: file.into(), line: "PrologFlags=Alloc".into() }, "")?,
        Some(flags) if flags.split(',').any(implies_alloc) => {}
        Some(flags) => plan.warnings.push(Problem::new(
            "without Alloc in PrologFlags, an allocation's GPUs are not locked until its first step",
            format!("set PrologFlags={flags},Alloc in {}", file.display()),
        )),
    }
    let longest = (host.config.shortage_wait + 3 * host.config.nvml_timeout).as_secs();
    let limit =
        value_of(settings, "PrologEpilogTimeout").and_then(|limit| limit.parse::<u64>().ok());
    if limit.is_some_and(|limit| limit <= longest) {
        plan.warnings.push(Problem::new(
            format!(
                "the prolog may take {longest} s, and Slurm drains the node at PrologEpilogTimeout"
            ),
            "raise PrologEpilogTimeout above that, or lower shortage_wait",
        ));
    }
    Ok(())
}

pub(super) fn hook_settings() -> Result<Vec<HookSetting>> {
    let file = slurm_conf()?;
    let mut settings = read(&file, MAX_INCLUDE_DEPTH)?;
    for setting in &mut settings {
        setting.name = format!("{} in {}", setting.name, file.display());
    }
    // An edit takes effect only with `scontrol reconfigure`.
    if Scheduler::Slurm.daemon().is_some() {
        let running = host::output(
            Command::new("scontrol")
                .args(["show", "config"])
                .env("SLURM_CONF", &file),
        )?;
        let pairs = running.lines().filter_map(|line| line.split_once(" = "));
        settings.extend(pairs.map(|(key, value)| HookSetting {
            name: format!("{} of the running cluster", key.trim()),
            value: value.into(),
        }));
    }
    Ok(settings)
}

fn slurm_conf() -> Result<PathBuf> {
    let slurmd = Scheduler::Slurm.daemon();
    let places = [
        std::env::var_os("SLURM_CONF").map(PathBuf::from),
        slurmd
            .and_then(|slurmd| slurmd.variable("SLURM_CONF"))
            .map(PathBuf::from),
    ];
    let usual = ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf"].map(PathBuf::from);
    let found = places
        .into_iter()
        .flatten()
        .chain(usual.into_iter().filter(|file| file.exists()))
        .next();
    found.ok_or_else(|| {
        Kind::BadSetup.because("found no slurm.conf; name it in SLURM_CONF or, in a configless cluster, run this on the controller")
    })
}

fn read(file: &Path, depth: u32) -> Result<Vec<HookSetting>> {
    let text = read_text(file).map_err(|error| Failure::io("read", file, &error))?;
    let mut settings = Vec::new();
    for line in text.lines() {
        let code = line.split('#').next().unwrap_or_default();
        // Slurm allows blanks around the equals sign.
        let code = code.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        match code.split_whitespace().collect::<Vec<_>>()[..] {
            [word, name] if word.eq_ignore_ascii_case("include") && depth > 0 => {
                let cluster = settings
                    .iter()
                    .find(|own: &&HookSetting| own.name.eq_ignore_ascii_case("ClusterName"));
                let name = name.replace("%c", cluster.map_or("%c", |cluster| &cluster.value));
                settings.extend(read(&file.with_file_name("").join(name), depth - 1)?);
            }
            ref words => {
                let pairs = words.iter().filter_map(|word| word.split_once('='));
                settings.extend(pairs.filter(|(_, value)| !value.is_empty()).map(
                    |(name, value)| HookSetting {
                        name: name.into(),
                        value: value.trim_matches('"').into(),
                    },
                ));
            }
        }
    }
    Ok(settings)
}
