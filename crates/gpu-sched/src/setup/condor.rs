//! HTCondor: one file in its configuration directory, for the inventory and the cron ads.

use super::{HookSetting, Host, Plan, Problem, host, place::Place, sudo, value_of};
use gpu_core::{Kind, Result};
use std::{path::Path, process::Command};

const SENSOR: &str = include_str!("../../../../packaging/condor/gpulatch-sensor.conf");
const INVENTORY: &str = "MACHINE_RESOURCE_INVENTORY_GPUs";

pub(super) fn plan(plan: &mut Plan, host: &Host) -> Result<()> {
    let settings = hook_settings()?;
    let get = |name| value_of(&settings, name);
    if settings
        .iter()
        .any(|setting| host::runs(&setting.value, "gpu-prolog"))
    {
        plan.need_link(host, "condor-prepare-job")?;
        plan.need_link(host, "condor-job-exit")?;
        sudo::add_rule_for_jobs(plan, host)?;
        if get("DISABLE_SETUID").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            let what = "with DISABLE_SETUID, gpulatch's job hooks cannot use sudo";
            plan.stop(Problem::new(what, "set it to false, or take the hooks out"));
        }
    }
    for role in ["condor-inventory", "condor-sensor"] {
        plan.need_link(host, role)?;
    }
    if settings
        .iter()
        .any(|setting| host::runs(&setting.value, "gpu-sensor"))
    {
        return Ok(());
    }

    let mut text = host.relocate(SENSOR);
    // HTCondor's stock tool is no hook of the site's own.
    if let Some(theirs) = get(INVENTORY).filter(|line| !line.contains("condor_gpu_discovery")) {
        plan.notes.push(format!(
            "{INVENTORY} stays the site's own {theirs}, which must name GPUs by their UUIDs"
        ));
        let others = text
            .split_inclusive('\n')
            .filter(|line| !line.starts_with(INVENTORY));
        text = others.collect();
    }
    // The last directory is read last.
    let dir = get("LOCAL_CONFIG_DIR").and_then(|list| list.rsplit([',', ' ']).next());
    let dir = dir.ok_or_else(|| {
        Kind::BadSetup.because("HTCondor reads no configuration directory; set LOCAL_CONFIG_DIR")
    })?;
    let path = Path::new(dir).join("99-gpulatch.conf");
    if path.exists() {
        let what = format!(
            "HTCondor does not run gpu-sensor, although there is a {}",
            path.display()
        );
        plan.stop(Problem::new(
            what,
            "remove that file, or the setting that overrides it",
        ));
    }
    plan.want_unless_set(Place::File { path, mode: 0o644 }, text)?;
    plan.note_fixed_config(host, "HTCondor's programs");
    plan.notes.push("a compute mode for each job, and one slot for each GPU, are opt-in: see htcondor.md in the manual".into());
    Ok(())
}

pub(super) fn hook_settings() -> Result<Vec<HookSetting>> {
    let dump = host::output(Command::new("condor_config_val").args(["-dump", "-expand"]))?;
    let code = dump.lines().filter(|line| !line.starts_with('#'));
    let pairs = code.filter_map(|line| line.split_once(" = "));
    Ok(pairs
        .map(|(name, value)| HookSetting {
            name: name.into(),
            value: value.trim().into(),
        })
        .collect())
}
