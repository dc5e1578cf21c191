//! TORQUE's dynamic resource.

use gpu_core::{Config, Snapshot};
use std::time::Duration;

/// The mom serves nobody while it runs the node check and then the sensor, every 45 s. With the
/// whole of `nvml_timeout` for each, a hung driver would stop it for good.
pub fn for_mom(mut config: Config) -> Config {
    let whole = config.nvml_timeout;
    config.nvml_timeout = (whole / 3).max(Duration::from_secs(10)).min(whole);
    config
}

/// The mom puts the resource's name in front of this line.
pub fn report(snapshot: &Snapshot, config: &Config) -> String {
    format!("{}\n", super::free(snapshot, config))
}
