//! Slurm's lists of nodes and files, such as `rack[1-2]n[01-16],login` or `/dev/nvidia[0,2-3]`.

/// More names than any cluster has nodes.
const MAX_NAMES: usize = 1 << 18;

/// In the order written.
pub(super) fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut in_brackets = false;
    let items = list.split(|c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && matches!(c, ',' | ' ')
    });
    let mut names = Vec::new();
    for item in items.filter(|item| !item.is_empty()) {
        push_names("", item, &mut names).ok_or_else(|| {
            format!("{item:?} is not a list such as name[0-3,7] of at most {MAX_NAMES} names")
        })?;
    }
    Ok(names)
}

fn push_names(start: &str, pattern: &str, names: &mut Vec<String>) -> Option<()> {
    let Some((text, rest)) = pattern.split_once('[') else {
        names.push(format!("{start}{pattern}"));
        return (names.len() <= MAX_NAMES).then_some(());
    };
    // No name is this long, and it bounds the recursion.
    let (ranges, rest) = rest.split_once(']').filter(|_| start.len() < 256)?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
        let width = Some(first.len()).filter(|&width| width <= 20 && !numbers.is_empty())?;
        for number in numbers {
            push_names(&format!("{start}{text}{number:0width$}"), rest, names)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn ranges_keep_their_order_and_their_zeros() {
        for (list, names) in [
            ("n[5,1-2],login", "n5 n1 n2 login"),
            ("n[08-10]", "n08 n09 n10"),
            ("n[9-10]-ib", "n9-ib n10-ib"),
            ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
            ("", ""),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
    }

    #[test]
    fn a_malformed_or_endless_list_is_refused() {
        let deep = "[1]".repeat(100_000);
        for list in ["n[1", "n[]", "n[3-1]", "n[a-b]", "n[0-99999999999]", &deep] {
            assert!(expand(list).unwrap_err().contains("is not a list"));
        }
    }
}
