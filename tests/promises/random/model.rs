//! What the promises say about a node. It knows nothing of tags, locks or workers.

use crate::promises::claims::Held;
use crate::support::{Mode, Running};

pub const CARDS: usize = 4;

pub struct Model {
    pub idle: Mode,
    pub driver_works: bool,
    pub cards: [Card; CARDS],
    /// Those that are not over.
    pub claims: Vec<Claim>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Card {
    pub ailment: Option<Ailment>,
    pub has_stranger: bool,
    /// Somebody else set it.
    pub foreign_mode: Option<Mode>,
    pub drained: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    Lost,
    FailsQueries,
    Crashes,
    IgnoresSetter,
}

pub struct Claim {
    pub id: String,
    pub cards: Vec<usize>,
    pub mode: Mode,
    pub life: Life,
}

/// What keeps a claim alive.
pub enum Life {
    UntilReleased,
    Command(Held),
    /// The command was killed, but a process of its job is left.
    Orphan(#[expect(dead_code, reason = "dropping it ends the process")] Running),
}

impl Model {
    pub fn owner(&self, card: usize) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.cards.contains(&card))
    }

    /// A card that ignores the setter may be granted if it is in the right mode already.
    pub fn may_grant(&self, index: usize) -> bool {
        let card = self.cards[index];
        self.driver_works
            && self.owner(index).is_none()
            && matches!(card.ailment, None | Some(Ailment::IgnoresSetter))
            && !(card.has_stranger || card.drained || card.foreign_mode.is_some())
    }

    /// A claim for no more than this many must succeed.
    pub fn surely_free(&self) -> usize {
        (0..CARDS)
            .filter(|&card| self.may_grant(card) && self.cards[card].ailment.is_none())
            .count()
    }

    /// After a command that may write. `None` where that could not put the mode right.
    pub fn mode(&self, index: usize) -> Option<Mode> {
        let card = self.cards[index];
        let reachable = self.driver_works && card.ailment.is_none();
        let claimed = self.owner(index).map(|claim| claim.mode);
        claimed
            .or(card.foreign_mode)
            .or(reachable.then_some(self.idle))
    }

    /// In `gpu-status`, after a command that may write. `None` where the promises leave it open.
    pub fn state(&self, index: usize) -> Option<&'static str> {
        let card = self.cards[index];
        Some(match card.ailment {
            Some(Ailment::Lost) => "lost",
            _ if self.owner(index).is_some() => "claimed",
            Some(Ailment::IgnoresSetter) => return None,
            Some(_) => "unhealthy",
            None if card.drained => "drained",
            None if card.has_stranger || card.foreign_mode.is_some() => "busy",
            None => "free",
        })
    }
}
