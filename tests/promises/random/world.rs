//! Does each operation to a simulated node and to the model, and compares the two.

use std::process::Command;

use fastrand::Rng;

use super::model::{CARDS, Claim, Life, Model};
use crate::promises::claims::*;
use crate::promises::tracer::{Victim, run_and_kill};
use crate::support::{Mode, Node, Output, Run};

/// About how many chances of a kill the tracer offers in a claim and its release.
const STOPS: u32 = 300;

pub struct World {
    pub node: Node,
    pub uuids: Vec<String>,
    pub model: Model,
    pub random: Rng,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let idle = [Mode::Default, Mode::ExclusiveProcess, Mode::Prohibited][seed as usize % 3];
        let node = Node::new(CARDS);
        node.configure(&format!("idle_mode = \"{}\"", idle.name()));
        (0..CARDS).for_each(|card| node.set_mode(card, idle));
        reconcile(&node);
        Self {
            uuids: (0..CARDS).map(|card| node.uuid(card)).collect(),
            node,
            model: Model {
                idle,
                driver_works: true,
                cards: Default::default(),
                claims: Vec::new(),
            },
            random: Rng::with_seed(seed),
        }
    }

    /// One operation. Returns what it came to.
    pub fn step(&mut self) -> &'static str {
        let held = self.random.choice(0..self.model.claims.len());
        let card = self.random.usize(..CARDS);
        match (self.random.u8(..100), held) {
            (0..22, Some(claim)) => self.release(claim),
            (22..34, Some(claim)) => self.kill_job(claim),
            (34..37, Some(claim)) => self.kill_release(claim),
            (37..41, _) => self.kill_claim(),
            (41..45, _) => self.race(),
            (45..47, _) => self.reboot(),
            (47..55, _) => self.add_fault(card),
            (55..65, _) => self.mend(),
            (65..67, _) => self.set_foreign_mode(card),
            (67..69, _) => self.drain(card),
            (69..72, _) => self.compare_status(),
            _ => self.claim(),
        }
    }

    pub fn finish(mut self) {
        self.mend();
        while !self.model.claims.is_empty() {
            self.release(0);
        }
        reconcile(&self.node);
        assert_nothing_is_held(&self.node, self.model.idle);
    }

    fn wish(&mut self) -> (usize, Mode, String) {
        let count = [1, 1, 1, 2, 2, 3][self.random.usize(..6)];
        match self.random.u8(..5) {
            0 => (count, Mode::Default, format!("-n {count} --multi-process")),
            _ => (count, Mode::ExclusiveProcess, format!("-n {count}")),
        }
    }

    fn claim(&mut self) -> &'static str {
        let (count, mode, options) = self.wish();
        let outcome = if self.random.bool() {
            try_hold(&self.node, &options).map(|held| (held.claim.clone(), Life::Command(held)))
        } else {
            granted_or(try_claim(&self.node, &options)).map(|it| (it, Life::UntilReleased))
        };
        let summary = match outcome {
            Ok((granted, life)) => self.admit(granted, count, mode, life),
            Err(refusal) => self.excuse(refusal, count),
        };
        self.compared(summary)
    }

    fn race(&mut self) -> &'static str {
        let racers = [(); 3].map(|()| {
            let (count, mode, options) = self.wish();
            (
                count,
                mode,
                claim_command(&self.node, &options).arg("--json").start(),
            )
        });
        let mut refused = Vec::new();
        for (count, mode, racer) in racers {
            match granted_or(racer.finish()) {
                Ok(granted) => _ = self.admit(granted, count, mode, Life::UntilReleased),
                Err(refusal) => refused.push((refusal, count)),
            }
        }
        for (refusal, count) in refused {
            self.excuse(refusal, count);
        }
        self.compared("three claims at once")
    }

    fn admit(&mut self, granted: Granted, count: usize, mode: Mode, life: Life) -> &'static str {
        let is_granted = |card: &usize| granted.gpus.contains(&self.uuids[*card]);
        let cards: Vec<_> = (0..CARDS).filter(is_granted).collect();
        assert_eq!(cards.len(), count);
        let all_usable = cards.iter().all(|&card| self.model.may_grant(card));
        assert!(all_usable, "granted {cards:?} of {:?}", self.model.cards);
        let id = granted.id;
        self.model.claims.push(Claim {
            id,
            cards,
            mode,
            life,
        });
        "claim granted"
    }

    fn excuse(&self, refusal: Output, count: usize) -> &'static str {
        assert!(self.model.surely_free() < count, "{refusal:?}");
        refusal.exits(if self.model.driver_works { 75 } else { 69 });
        "claim refused"
    }

    fn release(&mut self, claim: usize) -> &'static str {
        let claim = self.model.claims.remove(claim);
        match claim.life {
            Life::Command(held) => held.running.finish().succeeds(),
            _ => release(&self.node, &claim.id).succeeds(),
        };
        self.compared("release")
    }

    fn kill_job(&mut self, index: usize) -> &'static str {
        let mut claim = self.model.claims.remove(index);
        match claim.life {
            Life::Command(held) => drop(kill_holder(held)),
            Life::Orphan(_) => return "last process killed",
            Life::UntilReleased => {
                expire(&self.node, &claim.id);
                // With no holder, any doubt about its cards keeps a claim, so there must be none.
                self.mend();
                reconcile(&self.node);
                return self.compared("claim expired");
            }
        }
        if self.random.bool() {
            claim.life = Life::Orphan(process_of(&claim.id));
            self.model.claims.push(claim);
        }
        "holder killed"
    }

    fn kill_midway(&mut self, command: Command, stops: u32) {
        let victim = [Victim::Command, Victim::Caller][self.random.usize(..2)];
        let mut countdown = 0..self.random.u32(..stops);
        run_and_kill(command, victim, || countdown.next().is_none());
    }

    fn kill_claim(&mut self) -> &'static str {
        let options = self.wish().2 + " -- true";
        self.kill_midway(claim_command(&self.node, &options), STOPS);
        "claim killed midway"
    }

    fn kill_release(&mut self, index: usize) -> &'static str {
        let id = self.model.claims[index].id.clone();
        let mut command = self.node.command("gpu-release");
        command.arg(&id);
        self.kill_midway(command, STOPS / 2);
        if !record_of(&self.node, &id).exists() {
            self.model.claims.remove(index);
        }
        "release killed midway"
    }

    /// After a command that may write, records and modes are right.
    pub fn compared(&self, summary: &'static str) -> &'static str {
        let mut expected: Vec<_> = self.model.claims.iter().map(|it| it.id.clone()).collect();
        expected.sort();
        assert_eq!(record_ids(&self.node), expected, "after {summary}");
        for (card, mode) in self.node.modes().into_iter().enumerate() {
            let expected = self.model.mode(card).unwrap_or(mode);
            assert_eq!(mode, expected, "card {card} after {summary}");
        }
        summary
    }

    fn compare_status(&self) -> &'static str {
        reconcile(&self.node);
        if self.model.driver_works {
            for (card, state) in self.node.states().iter().enumerate() {
                assert_eq!(
                    state,
                    self.model.state(card).unwrap_or(state),
                    "{:?}",
                    self.model.cards
                );
            }
        } else {
            self.node.command("gpu-status").run().exits(69);
        }
        self.compared("status")
    }
}
