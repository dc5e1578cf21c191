//! Which of the free GPUs a claim gets: a pure function of their memory and their links.
//!
//! Sets of the requested size are compared by these rules, in order:
//!
//! 1. The fewest console cards.
//! 2. The best weakest link, since a collective operation runs at its speed; then the most pairs
//!    on NVLink, then on one PCIe switch, then on one NUMA node.
//! 3. The most such pairs among the cards that stay free, console cards aside.
//! 4. The least memory.
//! 5. The lowest positions.
//!
//! For a single GPU, rule 4 comes before rule 3. A job that needs the one big card cannot run
//! without it, whereas a job that finds its pair broken only runs slower.

use std::cmp::Reverse;
use std::ops::Add;

/// Up to this many candidates, every set is tried: 12,870 of them at worst.
const EXHAUSTIVE_LIMIT: usize = 16;

/// The best path between two GPUs, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Distant,
    NumaNode,
    PcieSwitch,
    NvLink,
}

/// A free GPU that meets the request.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub memory: u64,
    pub console: bool,
}

/// Positions in `free`, ascending; `None` if there are too few.
///
/// `link` takes positions in `free`, and is asked once per pair, lower position first.
///
/// The answer is the best there is for up to 16 candidates, and for one or two GPUs out of any
/// number. Otherwise it is the best of the sets grown greedily from each candidate, which takes
/// `free.len()² × count` steps and still uses as few console cards as possible.
pub fn choose(
    free: &[Candidate],
    count: usize,
    link: impl Fn(usize, usize) -> Link,
) -> Option<Vec<usize>> {
    if count > free.len() {
        return None;
    }
    if count == 0 || count == free.len() {
        return Some((0..count).collect());
    }
    let node = Node::new(free, count, link);
    let best = if free.len() <= EXHAUSTIVE_LIMIT {
        let mut best = None;
        node.try_every_completion(&mut Vec::new(), Tally::default(), &mut best);
        best
    } else {
        (0..free.len()).map(|seed| node.grow_from(seed)).min()
    };
    best.map(|(_, positions)| positions)
}

/// How many pairs of GPUs have each kind of link, best kind first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Pairs([u32; 4]);

impl Pairs {
    fn one(link: Link) -> Self {
        let mut counts = [0; 4];
        counts[Link::NvLink as usize - link as usize] = 1;
        Self(counts)
    }

    /// Higher is weaker.
    fn weakest(self) -> Option<usize> {
        self.0.iter().rposition(|&pairs| pairs > 0)
    }
}

impl Add for Pairs {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|kind| self.0[kind] + other.0[kind]))
    }
}

/// The sums over a set of GPUs from which its rank follows.
#[derive(Clone, Copy, Default)]
struct Tally {
    consoles: usize,
    inside: Pairs,
    /// The links of each member to all other cards. Between sets with the same `inside`, the one
    /// that touches fewer good links leaves more of them to the cards that stay free.
    touched: Pairs,
    memory: u64,
}

/// The module's rules 1 to 4. Lower is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    consoles: usize,
    weakest: Option<usize>,
    inside: Reverse<Pairs>,
    memory_of_single: u64,
    touched: Pairs,
    memory: u64,
}

type RankedSet = (Rank, Vec<usize>);

struct Node<'a> {
    free: &'a [Candidate],
    count: usize,
    links: Vec<Vec<Pairs>>,
    /// Per card, its share of [`Tally::touched`].
    touches: Vec<Pairs>,
}

impl<'a> Node<'a> {
    fn new(free: &'a [Candidate], count: usize, link: impl Fn(usize, usize) -> Link) -> Self {
        let mut links = vec![vec![Pairs::default(); free.len()]; free.len()];
        let mut touches = vec![Pairs::default(); free.len()];
        for high in 0..free.len() {
            for low in 0..high {
                let pair = Pairs::one(link(low, high));
                links[low][high] = pair;
                links[high][low] = pair;
                if !free[low].console && !free[high].console {
                    touches[low] = touches[low] + pair;
                    touches[high] = touches[high] + pair;
                }
            }
        }
        Self {
            free,
            count,
            links,
            touches,
        }
    }

    /// `tally` with one more card, whose links to the members so far are `joining`.
    fn with(&self, tally: Tally, card: usize, joining: Pairs) -> Tally {
        Tally {
            consoles: tally.consoles + usize::from(self.free[card].console),
            inside: tally.inside + joining,
            touched: tally.touched + self.touches[card],
            memory: tally.memory.saturating_add(self.free[card].memory),
        }
    }

    fn rank(&self, tally: Tally) -> Rank {
        Rank {
            consoles: tally.consoles,
            weakest: tally.inside.weakest(),
            inside: Reverse(tally.inside),
            memory_of_single: if self.count == 1 { tally.memory } else { 0 },
            touched: tally.touched,
            memory: tally.memory,
        }
    }

    /// Sets come up in ascending order, so keeping the first of equals is rule 5.
    fn try_every_completion(
        &self,
        set: &mut Vec<usize>,
        tally: Tally,
        best: &mut Option<RankedSet>,
    ) {
        let missing = self.count - set.len();
        if missing == 0 {
            let rank = self.rank(tally);
            if best.as_ref().is_none_or(|(so_far, _)| rank < *so_far) {
                *best = Some((rank, set.clone()));
            }
            return;
        }
        let first = set.last().map_or(0, |last| last + 1);
        for card in first..=self.free.len() - missing {
            let links = &self.links[card];
            let joining = set
                .iter()
                .fold(Pairs::default(), |sum, &member| sum + links[member]);
            set.push(card);
            self.try_every_completion(set, self.with(tally, card, joining), best);
            set.pop();
        }
    }

    fn grow_from(&self, seed: usize) -> RankedSet {
        let mut set = vec![seed];
        let mut tally = self.with(Tally::default(), seed, Pairs::default());
        let mut outside: Vec<_> = self.links[seed].iter().copied().enumerate().collect();
        outside.remove(seed);
        while set.len() < self.count
            && let Some(best) = (0..outside.len()).min_by_key(|&at| {
                let (card, joining) = outside[at];
                let rank = self.rank(self.with(tally, card, joining));
                // While more cards are to follow, good links to others are room to grow.
                let room = (set.len() + 1 < self.count).then_some(Reverse(rank.touched));
                (rank.consoles, rank.weakest, rank.inside, room, rank)
            })
        {
            let (card, joining) = outside.remove(best);
            set.push(card);
            tally = self.with(tally, card, joining);
            for (other, joining) in &mut outside {
                *joining = *joining + self.links[card][*other];
            }
        }
        set.sort_unstable();
        (self.rank(tally), set)
    }
}

#[cfg(test)]
mod tests;
