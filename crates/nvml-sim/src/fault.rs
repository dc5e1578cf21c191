//! The ways in which a call can be made to go wrong.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub effect: Effect,
    /// With or without its `_vN` suffix. Left out, the fault strikes every call.
    pub function: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    NoPermission,
    NotSupported,
    Deprecated,
    /// On a card: it is still counted, but no handle is given out and older handles fail.
    Lost,
    Unknown,
    DriverNotLoaded,
    LibraryMismatch,
    /// Blocks until the fault is removed, then carries on.
    Hang,
    /// Blocks for as long as there is a node file.
    HangForever,
    /// Kills the caller with SIGSEGV.
    Crash,
    /// A setter reports success and changes nothing. Queries are unaffected.
    Ignore,
}

impl Effect {
    pub fn always(self) -> Fault {
        Fault {
            effect: self,
            function: None,
        }
    }

    pub fn on(self, function: &str) -> Fault {
        Fault {
            effect: self,
            function: Some(function.to_owned()),
        }
    }
}

impl Fault {
    pub(crate) fn strikes(&self, symbol: &str) -> bool {
        (self.effect != Effect::Ignore || is_setter(symbol))
            && self
                .function
                .as_ref()
                .is_none_or(|function| names(function, symbol))
    }
}

/// Whether `function` is `symbol`, or `symbol` less its version.
pub(crate) fn names(function: &str, symbol: &str) -> bool {
    symbol
        .strip_prefix(function)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with("_v"))
}

pub(crate) fn is_setter(symbol: &str) -> bool {
    symbol.starts_with("nvmlDeviceSet")
}
