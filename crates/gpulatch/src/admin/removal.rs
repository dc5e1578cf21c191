//! What stands in the way of removing gpulatch. The packages ask before they remove anything:
//! Grid Engine runs a finished job again if its epilog is missing.

use super::doctor::with_remedy;
use gpu_core::{Node, text};
use gpu_sched::{Scheduler, setup::Problem};

pub fn obstacles(node: &Node) -> Vec<Problem> {
    let in_use = |scheduler: Scheduler| match scheduler.hooks_in_use(node) {
        Ok(hooks) if hooks.is_empty() => None,
        Ok(hooks) => Some(Problem::new(
            format!("gpulatch is still named by {}", text::list(hooks)),
            format!(
                "run gpulatch setup {} --undo, take out hooks that were set by hand, and let running jobs end",
                scheduler.name()
            ),
        )),
        Err(failure) => Some(with_remedy(&failure, "check that the scheduler is up")),
    };
    let claims = node.ledger.granted().unwrap_or_default();
    let held = claims
        .iter()
        .filter(|claim| claim.lapse().is_none())
        .map(|claim| {
            Problem::new(
                format!(
                    "claim {} ({}) still holds GPUs, which would stay exclusive",
                    claim.id,
                    claim.owner()
                ),
                format!("wait for it to end, or run gpu-release {}", claim.id),
            )
        });
    Scheduler::ALL
        .into_iter()
        .filter_map(in_use)
        .chain(held)
        .collect()
}
