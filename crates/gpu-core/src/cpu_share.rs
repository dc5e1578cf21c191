//! Divides a node's cores among its GPUs.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

/// Above what any kernel can be built for, so that a mistyped range cannot fill memory.
const CPU_LIMIT: usize = 1 << 14;

/// For each device, the CPUs of its share, ascending.
///
/// `cores` holds the CPU numbers of each physical core, and `near[d]` the CPUs close to device
/// `d`, or none if that is unknown. Every device gets the same number of whole cores, so a job's
/// speed does not depend on its card; the remainder is left to the system. Shares are disjoint,
/// except that with more devices than cores each gets one core, which it shares.
pub fn shares(cores: &[Vec<usize>], near: &[Vec<usize>]) -> Vec<Vec<usize>> {
    if cores.is_empty() || near.is_empty() {
        return vec![Vec::new(); near.len()];
    }
    let copies = near.len().div_ceil(cores.len());
    let mut pool: Vec<_> = cores.iter().cycle().take(cores.len() * copies).collect();
    let quota = pool.len() / near.len();
    let mut granted = vec![Vec::new(); near.len()];

    // Near cores first, to the devices with the least choice first. Devices that are near the same
    // cores split them, so that none is left with only distant ones.
    let mut order: Vec<usize> = (0..near.len()).collect();
    order.sort_by_key(|&device| (near[device].len(), &near[device]));
    for peers in order.chunk_by(|&a, &b| near[a] == near[b]) {
        let close: BTreeSet<_> = near[peers[0]].iter().collect();
        let is_close = |core: &[usize]| core.iter().any(|cpu| close.contains(cpu));
        for (served, &device) in peers.iter().enumerate() {
            let left = pool.iter().filter(|core| is_close(core)).count();
            let fair = left.div_ceil(peers.len() - served).min(quota);
            granted[device].extend(pool.extract_if(.., |core| is_close(core)).take(fair));
        }
    }

    let mut rest = pool.into_iter();
    let top_up = |mut share: Vec<_>| {
        share.extend(rest.by_ref().take(quota - share.len()));
        let mut cpus: Vec<usize> = share.into_iter().flatten().copied().collect();
        cpus.sort_unstable();
        cpus
    };
    granted.into_iter().map(top_up).collect()
}

/// The online CPUs of each physical core, in order of their lowest number.
pub fn online_cores() -> io::Result<Vec<Vec<usize>>> {
    cores_under(Path::new("/sys/devices/system/cpu"))
}

fn cores_under(sysfs: &Path) -> io::Result<Vec<Vec<usize>>> {
    let mut unplaced = BTreeSet::from_iter(read_list(&sysfs.join("online"))?);
    let mut cores = Vec::new();
    while let Some(cpu) = unplaced.pop_first() {
        let siblings =
            match read_list(&sysfs.join(format!("cpu{cpu}/topology/thread_siblings_list"))) {
                // Some containers and virtual machines show no topology.
                Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
                siblings => siblings?,
            };
        let mut core = vec![cpu];
        core.extend(siblings.into_iter().filter(|other| unplaced.remove(other)));
        cores.push(core);
    }
    Ok(cores)
}

fn read_list(path: &Path) -> io::Result<Vec<usize>> {
    fs::read_to_string(path)
        .and_then(|text| parse_list(&text).ok_or_else(|| io::Error::other("not a list of CPUs")))
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// CPUs as the kernel and `taskset -c` spell them: `0-3,8`.
pub fn format_list(cpus: &[usize]) -> String {
    let cpus = Vec::from_iter(BTreeSet::from_iter(cpus.iter().copied()));
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// The inverse of [`format_list`]: ascending, each CPU once.
pub fn parse_list(text: &str) -> Option<Vec<usize>> {
    if text.trim().is_empty() {
        return Some(Vec::new());
    }
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < CPU_LIMIT);
    let mut listed = vec![false; CPU_LIMIT];
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (number(first)?, number(last)?);
        if first > last {
            return None;
        }
        listed[first..=last].fill(true);
    }
    Some((0..CPU_LIMIT).filter(|&cpu| listed[cpu]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shares of `cores` cores with `threads` CPUs each, numbered as Linux does on x86.
    fn divide(cores: usize, threads: usize, near: &[&str]) -> Vec<String> {
        let core = |core| (0..threads).map(|thread| core + thread * cores).collect();
        let cores: Vec<_> = (0..cores).map(core).collect();
        let near: Vec<_> = near.iter().map(|cpus| parse_list(cpus).unwrap()).collect();
        shares(&cores, &near)
            .iter()
            .map(|cpus| format_list(cpus))
            .collect()
    }

    #[test]
    fn every_gpu_gets_as_many_whole_cores_as_the_others() {
        assert_eq!(divide(8, 1, &["", ""]), ["0-3", "4-7"]);
        assert_eq!(
            divide(8, 2, &["", "", ""]),
            ["0-1,8-9", "2-3,10-11", "4-5,12-13"]
        );
    }

    #[test]
    fn a_share_is_near_its_gpu() {
        assert_eq!(
            divide(8, 1, &["4-7", "0-3", "4-7", "0-3"]),
            ["4-5", "0-1", "6-7", "2-3"]
        );
        assert_eq!(divide(8, 1, &["", "0-3"]), ["4-7", "0-3"]);
        assert_eq!(divide(8, 1, &["0-7", "0-3"]), ["4-7", "0-3"]);
    }

    #[test]
    fn gpus_on_one_socket_split_its_cores_and_those_of_the_other() {
        assert_eq!(divide(8, 1, &["0-3", "0-3"]), ["0-1,4-5", "2-3,6-7"]);
    }

    #[test]
    fn more_gpus_than_cores_share_them() {
        assert_eq!(divide(2, 1, &[""; 5]), ["0", "1", "0", "1", "0"]);
        assert_eq!(divide(2, 1, &["1", "1", "0", "0"]), ["1", "1", "0", "0"]);
    }

    #[test]
    fn shares_are_equal_and_disjoint_whatever_is_near() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let cores: Vec<_> = (0..rng.usize(1..24)).map(|core| vec![core]).collect();
            let near: Vec<Vec<_>> = (0..rng.usize(1..10))
                .map(|_| (rng.usize(..3) * 8..rng.usize(..4) * 8).collect())
                .collect();
            let shares = shares(&cores, &near);
            let quota = (cores.len() / near.len()).max(1);
            assert!(
                shares.iter().all(|share| share.len() == quota),
                "{shares:?}"
            );
            if cores.len() >= near.len() {
                let distinct = BTreeSet::from_iter(shares.concat());
                assert_eq!(distinct.len(), quota * near.len(), "{shares:?}");
            }
        }
    }

    #[test]
    fn cores_hold_their_online_threads_only() {
        let sysfs = tempfile::tempdir().unwrap();
        fs::write(sysfs.path().join("online"), "0-2,4\n").unwrap();
        for (cpu, siblings) in [(0, "0,2\n"), (1, "1,3\n"), (2, "0,2\n")] {
            let topology = sysfs.path().join(format!("cpu{cpu}/topology"));
            fs::create_dir_all(&topology).unwrap();
            fs::write(topology.join("thread_siblings_list"), siblings).unwrap();
        }
        assert_eq!(
            cores_under(sysfs.path()).unwrap(),
            [vec![0, 2], vec![1], vec![4]]
        );
    }

    #[test]
    fn lists_are_read_and_written_in_the_kernels_spelling() {
        assert_eq!(format_list(&[8, 0, 1, 2, 3, 3]), "0-3,8");
        assert_eq!(parse_list("8, 0-3,2\n"), Some(vec![0, 1, 2, 3, 8]));
        assert_eq!(parse_list("\n"), Some(vec![]));
        for bad in ["3-1", "1,,2", "-1", "1-", "a", "0-99999999999"] {
            assert_eq!(parse_list(bad), None, "{bad}");
        }
    }
}
