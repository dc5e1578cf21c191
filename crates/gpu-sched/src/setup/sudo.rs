//! The sudoers rule for schedulers whose jobs claim through the root helper.

use super::{
    Host, Plan, Problem,
    host::{output, plain},
    place::Place,
};
use gpu_core::{Config, Result, trust};
use std::{path::Path, process::Command};

const SUDOERS: &str = include_str!("../../../../packaging/sudoers");

/// Whether sudo lets `user` call the helper under `rule`. Only root may ask.
pub fn sudo_permits(config: &Config, user: &str, rule: &str) -> bool {
    let mut sudo = Command::new("/usr/bin/sudo");
    output(
        sudo.args(["-n", "-l", "-U", user])
            .arg(&config.helper)
            .arg(rule),
    )
    .is_ok()
}

/// In a file of its own, so that the package's file stays as shipped.
pub(super) fn add_rule_for_jobs(plan: &mut Plan, host: &Host) -> Result<()> {
    let helper = plain(host.config.helper.clone())?;
    if !host.config.helper.exists() || !Path::new("/etc/sudoers.d").is_dir() {
        plan.warnings.push(Problem::new(
            format!("some jobs can lock their GPUs only through sudo and {helper}"),
            format!(
                "install sudo, and: install -D {} {helper}",
                host.program("gpulatch-helper")
            ),
        ));
    } else if trust::is_root() && !sudo_permits(host.config, "nobody", "job") {
        // Whoever could replace it would be root.
        plan.need_root_only(&host.config.helper);
        let lines = SUDOERS
            .lines()
            .filter(|line| line.starts_with("Defaults") || line.starts_with("#ALL "));
        let rule: String = lines
            .map(|line| format!("{}\n", line.trim_start_matches('#')))
            .collect();
        let file = Place::File {
            path: "/etc/sudoers.d/gpulatch-jobs".into(),
            mode: 0o440,
        };
        plan.want_unless_set(file, rule.replace("/usr/libexec/gpulatch/helper", &helper))?;
    }
    Ok(())
}
