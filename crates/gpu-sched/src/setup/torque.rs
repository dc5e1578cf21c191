//! TORQUE: four links and three lines in the mom's directory, and the sudoers rule for jobs.

use super::{
    HookSetting, Host, Plan, Problem, host,
    place::{Place, read_text},
    plan::theirs_then_ours,
    sudo, value_of,
};
use crate::Scheduler;
use gpu_core::{Failure, Kind, Result};
use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

const HOOKS: [(&str, &str); 4] = [
    ("epilogue", "gpu-epilog"),
    ("epilogue.parallel", "gpu-epilog"),
    ("prologue", "gpu-prolog"),
    ("prologue.parallel", "gpu-prolog"),
];

pub(super) fn plan(plan: &mut Plan, host: &Host) -> Result<()> {
    let dir = mom_priv()?;
    for (name, program) in HOOKS {
        add_hook(plan, host, &dir, name, program)?;
    }
    // On a sister node, the starter claims through the helper.
    sudo::add_rule_for_jobs(plan, host)?;

    let file = dir.join("config");
    plan.want_unless_set(
        Place::File {
            path: file.clone(),
            mode: 0o644,
        },
        "",
    )?;
    let settings = read_config(&file)?;
    let present = |key| value_of(&settings, key);
    let starter = plan.need_link(host, "start")?;
    match present("$job_starter") {
        None => {
            let (path, line) = (file.clone(), format!("$job_starter {starter}"));
            plan.want(Place::Line { path, line }, "")?;
        }
        Some(ours) if host::runs(ours, "gpulatch") => {}
        // A starter ends by becoming the job, so no script can run two of them in turn.
        Some(theirs) => plan.stop(Problem::new(
            format!("$job_starter runs the site's own {theirs}"),
            format!("make that script end with: exec {starter} \"$@\""),
        )),
    }
    check_settings(plan, host, &file, &settings);
    // Only the start of the output counts.
    let check = |theirs: &str, ours: &str| format!("{ours} | grep ^ERROR || exec {theirs}");
    let setting = (&*file, "$node_check_script ", present("$node_check_script"));
    plan.want_hook_line(host, setting, "torque-node-check", check)?;
    if !settings
        .iter()
        .any(|setting| host::runs(&setting.value, "gpu-sensor") || setting.name == "gpufree")
    {
        let line = format!("gpufree !{}", plan.need_link(host, "torque-sensor")?);
        plan.want(Place::Line { path: file, line }, "")?;
    }
    plan.note_fixed_config(host, "TORQUE's hooks");
    Ok(())
}

fn check_settings(plan: &mut Plan, host: &Host, file: &Path, settings: &[HookSetting]) {
    if crate::torque::is_privileged_starter(file) {
        plan.stop(Problem::new(
            "with $job_starter_run_privileged, gpulatch's starter refuses every job",
            "take that line out of the mom's config",
        ));
    }
    // The mom's alarm goes off 10 s early.
    let needed = (host.config.shortage_wait + host.config.nvml_timeout).as_secs() + 15;
    let alarm = value_of(settings, "$prologalarm").and_then(|alarm| alarm.parse::<u64>().ok());
    if alarm.is_some_and(|alarm| alarm < needed) {
        plan.warnings.push(Problem::new(
            "$prologalarm can kill the prologue while it waits for GPUs",
            format!("raise it to {needed}, or lower shortage_wait"),
        ));
    }
}

fn add_hook(plan: &mut Plan, host: &Host, dir: &Path, name: &str, program: &str) -> Result<()> {
    plan.need_program(host, program);
    let path = dir.join(name);
    let (shown, ours) = (path.display().to_string(), host.program(program));
    let place = Place::Link { path };
    if place.read()?.is_none() {
        return plan.want(place, ours);
    }
    let Ok(real) = std::fs::canonicalize(&shown) else {
        let what = format!("{shown} is a link to nothing");
        plan.stop(Problem::new(what, format!("rm {shown}")));
        return Ok(());
    };
    if host::runs(&shown, program) {
        return Ok(());
    }
    // Not in mom_priv, where `qsub -T` could select it.
    let moved = |name| format!("/etc/gpulatch/site-{name}");
    // Twins are often links to one file. A link is replaced, since it may not survive a move.
    let mom_priv = std::fs::canonicalize(dir).unwrap_or_default();
    let theirs = match HOOKS.iter().find(|(hook, _)| real == mom_priv.join(hook)) {
        Some((hook, _)) => moved(hook),
        None => real.display().to_string(),
    };
    let wrapper = format!("/etc/gpulatch/{name}");
    let script = theirs_then_ours(
        program == "gpu-epilog",
        &format!("'{theirs}' \"$@\""),
        &format!("{ours} torque \"$@\""),
    );
    let then = match Path::new(&shown).is_symlink() {
        true => format!("ln -sf {wrapper} {shown}"),
        false => format!("mv {shown} {theirs}\nln -s {wrapper} {shown}"),
    };
    plan.stop(Problem::taken("pbs_mom", &shown, &wrapper, &script, &then));
    Ok(())
}

pub(super) fn hook_settings() -> Result<Vec<HookSetting>> {
    let dir = mom_priv()?;
    let file = dir.join("config");
    let mut settings = read_config(&file)?;
    for setting in &mut settings {
        setting.name = format!("{} in {}", setting.name, file.display());
    }
    let paths = HOOKS.map(|(name, _)| dir.join(name).display().to_string());
    settings.extend(paths.map(|path| HookSetting {
        name: path.clone(),
        value: path,
    }));
    Ok(settings)
}

fn mom_priv() -> Result<PathBuf> {
    let named = std::env::var_os("PBS_HOME").map(|home| Path::new(&home).join("mom_priv"));
    let of_mom =
        || std::fs::read_link(format!("/proc/{}/cwd", Scheduler::Torque.daemon()?.pid)).ok();
    let usual = || {
        ["/var/spool/torque/mom_priv", "/var/lib/torque/mom_priv"]
            .map(PathBuf::from)
            .into_iter()
            .find(|dir| dir.is_dir())
    };
    let found = named
        .or_else(|| of_mom().filter(|dir| dir.ends_with("mom_priv")))
        .or_else(usual);
    let found = found
        .filter(|dir| dir.is_dir())
        .and_then(|dir| std::path::absolute(dir).ok());
    found.ok_or_else(|| {
        Kind::BadSetup.because("found no mom_priv; set PBS_HOME to the directory that holds it")
    })
}

fn read_config(file: &Path) -> Result<Vec<HookSetting>> {
    let text = match read_text(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        other => other.map_err(|error| Failure::io("read", file, &error))?,
    };
    let code = text.lines().filter_map(|line| line.split('#').next());
    let pairs = code.filter_map(|line| line.trim().split_once(char::is_whitespace));
    Ok(pairs
        .map(|(name, value)| HookSetting {
            name: name.into(),
            value: value.trim().into(),
        })
        .collect())
}
