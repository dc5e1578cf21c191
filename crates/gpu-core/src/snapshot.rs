//! The node at one moment, and the rules that say why a GPU is not free.

use crate::{
    Claim, ClaimId, Config, ConsolePolicy, Drain, GpuProcess, Identity, Load, Mode, Records,
    Vitals, Xid,
};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// In index order, each card's MIG instances after it, and missing cards last.
    pub gpus: Vec<Gpu>,
    pub records: Records,
    /// Cards that did not open and that no earlier survey has seen, so their UUID is unknown.
    pub nameless: Vec<String>,
    /// Why the inventory cannot be read, if it cannot.
    pub damaged_inventory: Option<String>,
    /// Why new Xids could not be looked for, if that was tried.
    pub unread_kernel_log: Option<String>,
    /// No driver answered: the GPUs are those of the inventory, and all are unread.
    pub blind: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub identity: Identity,
    /// Why it could not be read, or put right. The readings below may then be absent.
    pub trouble: Option<Reason>,
    /// The pending and granted claims that have it.
    pub owners: Vec<ClaimId>,
    pub mode: Option<Mode>,
    pub processes: Option<Vec<GpuProcess>>,
    pub display: Display,
    /// What the driver says that the card needs.
    pub recovery: Option<String>,
    pub xid: Option<Xid>,
    pub drain: Option<Drain>,
    pub load: Load,
    /// Read from cards, not MIG instances, at [`crate::Detail::Health`].
    pub vitals: Option<Vitals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Display {
    None,
    InUse,
    /// Nobody is logged in at it. Looked into only under `console = "unattended"`.
    Unattended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub code: Cause,
    pub text: String,
}

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Lost,
    Unresponsive,
    QueryFailed,
    ModeStuck,
    DamagedRecord,
    RecoveryAction,
    Xid,
    Drained,
    Partitioned,
    Process,
    ForeignMode,
    Console,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Free,
    Claimed,
    Busy,
    Console,
    Drained,
    Unhealthy,
    Lost,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl Cause {
    pub(crate) fn because(self, text: impl fmt::Display) -> Reason {
        Reason {
            code: self,
            text: text.to_string(),
        }
    }

    pub fn state(self) -> State {
        match self {
            Self::Lost => State::Lost,
            Self::Unresponsive
            | Self::QueryFailed
            | Self::ModeStuck
            | Self::DamagedRecord
            | Self::RecoveryAction
            | Self::Xid => State::Unhealthy,
            Self::Drained => State::Drained,
            Self::Partitioned | Self::Process | Self::ForeignMode => State::Busy,
            Self::Console => State::Console,
        }
    }
}

impl Gpu {
    pub(crate) fn unread(identity: Identity, trouble: Option<Reason>) -> Self {
        Self {
            identity,
            trouble,
            owners: Vec::new(),
            mode: None,
            processes: None,
            display: Display::None,
            recovery: None,
            xid: None,
            drain: None,
            load: Load::default(),
            vitals: None,
        }
    }

    /// The driver gave no readings for it.
    pub fn is_unread(&self) -> bool {
        self.trouble
            .as_ref()
            .is_some_and(|trouble| trouble.code <= Cause::QueryFailed)
    }

    /// The mode of a working card that should be in the idle mode. MIG allows no choice of mode.
    pub(crate) fn mode_if_unclaimed(&self) -> Option<Mode> {
        let is_plain = self.owners.is_empty() && self.trouble.is_none();
        self.mode.filter(|_| is_plain && !self.identity.partitioned)
    }

    /// Everything but a claim that keeps this GPU from being free, gravest first.
    pub fn reasons(&self, config: &Config) -> Vec<Reason> {
        let unclaimed = self.owners.is_empty();
        let strangers = self
            .processes
            .as_ref()
            .filter(|list| unclaimed && !list.is_empty());
        let foreign_mode = self
            .mode
            .filter(|&mode| unclaimed && mode != Mode::Default && mode != config.idle_mode);
        let reasons = [
            self.trouble.clone(),
            self.recovery.as_ref().map(|action| {
                Cause::RecoveryAction.because(format!("the driver asks for {action}"))
            }),
            self.xid
                .as_ref()
                .map(|xid| Cause::Xid.because(format!("Xid {} in the kernel log", xid.code))),
            self.drain
                .as_ref()
                .map(|drain| Cause::Drained.because(format!("drained: {}", drain.reason))),
            self.identity
                .partitioned
                .then(|| Cause::Partitioned.because("in MIG mode: only its instances are granted")),
            strangers.map(|list| {
                Cause::Process.because(format!(
                    "in use by {} with no claim",
                    crate::text::list(list)
                ))
            }),
            foreign_mode.map(|mode| {
                Cause::ForeignMode.because(format!(
                    "set to {mode} with no claim; gpu-health --repair resets it"
                ))
            }),
            (self.display == Display::InUse)
                .then(|| Cause::Console.because("drives a display in use")),
        ];
        reasons.into_iter().flatten().collect()
    }

    pub fn state(&self, config: &Config) -> State {
        match self
            .reasons(config)
            .first()
            .map(|reason| reason.code.state())
        {
            Some(State::Lost) => State::Lost,
            _ if !self.owners.is_empty() => State::Claimed,
            other => other.unwrap_or(State::Free),
        }
    }

    /// Neither lost, sick nor drained, so that waiting for it makes sense.
    pub fn is_in_service(&self) -> bool {
        self.trouble.is_none()
            && self.recovery.is_none()
            && self.xid.is_none()
            && self.drain.is_none()
    }

    /// Whether a batch job could be given this GPU, leaving its claims aside.
    pub fn suits_jobs(&self, config: &Config) -> bool {
        self.reasons(config)
            .iter()
            .all(|reason| reason.code == Cause::Console && config.console == ConsolePolicy::Last)
    }
}

impl Snapshot {
    pub fn claim(&self, id: &ClaimId) -> Option<&Claim> {
        self.records.claims.iter().find(|claim| claim.id == *id)
    }

    pub(crate) fn replace(&mut self, newer: Gpu) {
        if let Some(gpu) = self
            .gpus
            .iter_mut()
            .find(|gpu| gpu.identity.uuid == newer.identity.uuid)
        {
            *gpu = newer;
        }
    }

    /// What can be granted, now or later: whole cards and MIG instances, not their parents.
    pub fn devices(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter(|gpu| !gpu.identity.partitioned)
    }

    /// How many cards the node should have beyond those in `gpus`.
    pub fn unlisted(&self, config: &Config) -> usize {
        let cards = self
            .gpus
            .iter()
            .filter(|gpu| gpu.identity.parent.is_none())
            .count();
        config
            .expected_gpus
            .unwrap_or(0)
            .saturating_sub(cards)
            .max(self.nameless.len())
    }
}
