//! Makes changes and undoes them. Each is written down before it is made, so after a failure or a
//! kill at any point, both running setup again and `--undo` work.

use super::{Change, place::Place, sge};
use crate::Scheduler;
use gpu_core::{Node, Result};

impl Scheduler {
    pub(super) fn journal(self, node: &Node) -> Result<Vec<Change>> {
        node.setup_journal(self.name())
    }

    pub fn apply(self, node: &Node, change: &Change) -> Result<()> {
        if !change.place.completes_installation() {
            let mut journal = self.journal(node)?;
            journal.push(change.clone());
            node.keep_setup_journal(self.name(), &journal)?;
        }
        change.place.write(change.to.as_deref())
    }

    /// Undoes the latest change, and says what became of it. `None` once there is none left.
    pub fn undo_one(self, node: &Node) -> Result<Option<String>> {
        let mut journal = self.journal(node)?;
        let Some(Change { place, from, to }) = journal.pop() else {
            return Ok(None);
        };
        let now = place.read()?;
        let outcome = if now == from {
            format!("keep {place}: it is as it was before setup")
        } else if now != to {
            format!("keep {place}: it was changed after setup")
        } else if let Some(reason) = restore(&place, from.as_deref(), node)? {
            format!("keep {place}: {reason}")
        } else {
            Change {
                place,
                from: to,
                to: from,
            }
            .headline()
        };
        node.keep_setup_journal(self.name(), &journal)?;
        Ok(Some(outcome))
    }
}

/// `Some` says why the place has to stay as it is.
fn restore(place: &Place, value: Option<&str>, node: &Node) -> Result<Option<String>> {
    match place {
        Place::Sge(setting) => sge::restore(setting, value, &node.config.sge.resource),
        _ => place.write(value).map(|()| None),
    }
}
