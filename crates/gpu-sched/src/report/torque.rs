//! TORQUE's dynamic resource.

use gpu_core::{Config, Snapshot};

/// The mom puts the resource's name in front of this line.
pub fn report(snapshot: &Snapshot, config: &Config) -> String {
    format!("{}\n", super::free(snapshot, config))
}
