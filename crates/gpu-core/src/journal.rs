//! Keeps what `gpulatch setup` changed in a scheduler, so that it can be undone.

use crate::{Node, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Serialize, Deserialize)]
struct Journal<T> {
    changes: T,
}

impl Node {
    pub fn setup_journal<T: DeserializeOwned>(&self, scheduler: &str) -> Result<Vec<T>> {
        let kept = self.data("setup").read::<Journal<Vec<T>>>(scheduler)?;
        Ok(kept.map(|journal| journal.changes).unwrap_or_default())
    }

    pub fn keep_setup_journal<T: Serialize>(&self, scheduler: &str, changes: &[T]) -> Result<()> {
        match changes {
            [] => self.data("setup").remove(scheduler).map(drop),
            _ => self.data("setup").write(scheduler, &Journal { changes }),
        }
    }
}
