use super::Link::{Distant, NumaNode, NvLink, PcieSwitch};
use super::*;

fn cards(gibibytes: &[u64]) -> Vec<Candidate> {
    let card = |size: &u64| Candidate {
        memory: size << 30,
        console: false,
    };
    gibibytes.iter().map(card).collect()
}

/// NVLink pairs, four cards to a switch, eight to a socket.
fn tree(a: usize, b: usize) -> Link {
    match a ^ b {
        0..2 => NvLink,
        2..4 => PcieSwitch,
        4..8 => NumaNode,
        _ => Distant,
    }
}

/// The indices chosen when only `free` of a node of equal cards are free.
fn among(free: &[usize], count: usize, link: impl Fn(usize, usize) -> Link) -> Vec<usize> {
    let chosen = choose(&cards(&vec![40; free.len()]), count, |a, b| {
        link(free[a], free[b])
    });
    chosen.unwrap().into_iter().map(|at| free[at]).collect()
}

#[test]
fn too_few_cards_give_nothing_and_a_request_for_none_is_met() {
    assert_eq!(choose(&cards(&[40, 40]), 3, tree), None);
    assert_eq!(choose(&[], 1, tree), None);
    assert_eq!(choose(&[], 0, tree), Some(vec![]));
}

#[test]
fn nvlink_beats_a_switch_which_beats_a_numa_node() {
    assert_eq!(among(&[0, 2, 4, 10, 11], 2, tree), [10, 11]);
    assert_eq!(among(&[0, 4, 8, 10], 2, tree), [8, 10]);
    assert_eq!(among(&[0, 8, 12], 2, tree), [8, 12]);
}

#[test]
fn a_set_is_judged_by_its_weakest_link_first() {
    assert_eq!(among(&[0, 1, 8, 10, 12], 3, tree), [8, 10, 12]);
}

#[test]
fn one_gpu_is_the_partner_of_a_card_that_is_taken() {
    assert_eq!(among(&[0, 1, 3], 1, tree), [3]);
    assert_eq!(among(&[0, 1, 2, 3], 1, tree), [0]);
}

#[test]
fn a_pair_comes_from_the_switch_that_is_already_broken() {
    assert_eq!(among(&[0, 1, 2, 3, 6, 7], 2, tree), [6, 7]);
}

#[test]
fn a_small_job_breaks_a_pair_rather_than_take_the_only_big_card() {
    assert_eq!(choose(&cards(&[16, 16, 80]), 1, tree), Some(vec![0]));
}

#[test]
fn a_console_card_goes_last_however_small_or_well_linked() {
    let mut free = cards(&[8, 80, 80]);
    free[0].console = true;
    assert_eq!(choose(&free, 1, tree), Some(vec![1]));
    assert_eq!(choose(&free, 2, tree), Some(vec![1, 2]));
    assert_eq!(choose(&free, 3, tree), Some(vec![0, 1, 2]));
}

#[test]
fn a_pair_with_a_console_card_is_not_worth_keeping_whole() {
    let mut free = cards(&[40; 4]);
    free[3].console = true;
    assert_eq!(choose(&free, 1, tree), Some(vec![2]));
}

#[test]
fn among_eighty_devices_a_whole_group_is_found_and_fragments_go_first() {
    let free: Vec<usize> = (0..88)
        .filter(|at| at % 8 != 0 || (40..64).contains(at))
        .collect();
    assert_eq!(free.len(), 80);
    assert_eq!(among(&free, 8, tree), Vec::from_iter(40..48));
    assert_eq!(among(&free, 1, tree), [1]);
    assert_eq!(among(&free, 16, tree), Vec::from_iter(40..56));
}

/// The module's rules read literally, sharing no code with the search.
fn brute_force(free: &[Candidate], count: usize, links: &[Vec<Link>]) -> Option<Vec<usize>> {
    let links_within = |set: &[usize]| {
        let pairs = set.iter().flat_map(|&a| set.iter().map(move |&b| (a, b)));
        let mut found: Vec<Link> = pairs
            .filter(|(a, b)| a < b)
            .map(|(a, b)| links[a][b])
            .collect();
        found.sort_by_key(|&link| Reverse(link));
        found
    };
    (0..1u32 << free.len())
        .filter(|mask| mask.count_ones() as usize == count)
        .map(|mask| Vec::from_iter((0..free.len()).filter(|at| mask >> at & 1 == 1)))
        .min_by_key(|set| {
            let left = (0..free.len()).filter(|at| !set.contains(at) && !free[*at].console);
            let memory: u64 = set.iter().map(|&at| free[at].memory).sum();
            let inside = links_within(set);
            (
                set.iter().filter(|&&at| free[at].console).count(),
                Reverse((inside.last().copied(), inside)),
                (count == 1).then_some(memory),
                Reverse(links_within(&Vec::from_iter(left))),
                memory,
                set.clone(),
            )
        })
}

/// Either a tree with cards missing, as real nodes are, or links at random.
fn random_node(rng: &mut fastrand::Rng, size: usize) -> (Vec<Candidate>, Vec<Vec<Link>>) {
    let (sizes, kinds, is_tree) = (rng.u64(1..4), rng.usize(1..=4), rng.bool());
    let card = |_| Candidate {
        memory: rng.u64(1..=sizes) << 34,
        console: rng.u8(..8) == 0,
    };
    let free = (0..size).map(card).collect();
    let slots = rng.choose_multiple(0..size + 4, size);
    let mut link = |a: usize, b: usize| match is_tree {
        true => tree(slots[a], slots[b]),
        false => [NumaNode, NvLink, Distant, PcieSwitch][rng.usize(..kinds)],
    };
    let links = (0..size).map(|a| (0..size).map(|b| link(a, b)).collect());
    (free, links.collect())
}

fn assert_agrees_with_brute_force(rng: &mut fastrand::Rng, size: usize, count: usize) {
    let (free, links) = random_node(rng, size);
    assert_eq!(
        choose(&free, count, |a, b| links[a][b]),
        brute_force(&free, count, &links),
        "{count} of {free:?} linked by {links:?}"
    );
}

#[test]
fn up_to_sixteen_candidates_the_choice_is_that_of_brute_force() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let size = rng.usize(..=9);
        let count = rng.usize(..=size + 1);
        assert_agrees_with_brute_force(&mut rng, size, count);
    }
    for count in [1, 2, 4, 8, 15] {
        assert_agrees_with_brute_force(&mut rng, 16, count);
    }
}

#[test]
fn beyond_sixteen_candidates_one_or_two_gpus_are_still_the_best() {
    let mut rng = fastrand::Rng::with_seed(2);
    for round in 0..20 {
        assert_agrees_with_brute_force(&mut rng, 17, 1 + round % 2);
    }
}

#[test]
fn beyond_sixteen_candidates_a_set_is_complete_and_spares_consoles() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20 {
        let size = rng.usize(17..32);
        let count = rng.usize(1..size);
        let (free, links) = random_node(&mut rng, size);
        let set = choose(&free, count, |a, b| links[a][b]).unwrap();
        assert_eq!(set.len(), count);
        assert!(set.is_sorted_by(|a, b| a < b));
        let ordinary = free.iter().filter(|card| !card.console).count();
        let consoles = set.iter().filter(|&&at| free[at].console).count();
        assert_eq!(consoles, count.saturating_sub(ordinary));
    }
}
