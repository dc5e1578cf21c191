//! What a job's resource list says about GPUs.

use gpu_core::{Kind, Result};
use serde::{Deserialize, Serialize};

/// All zero for a job that wants no GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuRequest {
    /// Asked for with `nodes=…:gpus=N`, over all the job's nodes. TORQUE assigns these.
    pub in_all: u32,
    /// The fewest of those that any one node has. The order of the chunks is not that of the nodes.
    pub on_every_node: u32,
    /// Asked for with `gres=gpu:N`, on each node. TORQUE assigns none of these.
    pub gres: u32,
    /// With `:shared` or `:default`.
    pub multi_process: bool,
}

impl GpuRequest {
    /// Reads a hook's argument, such as `nodes=2:ppn=8:gpus=2,walltime=01:00:00`.
    /// Of a key that comes twice, the last counts.
    pub fn parse(resource_list: &str) -> Result<Self> {
        let list = resource_list.to_ascii_lowercase();
        let value = |key: &str| {
            list.rsplit(',')
                .find_map(|entry| entry.trim().strip_prefix(key)?.strip_prefix('='))
        };
        let mut request = Self::default();
        // A scheduler may have rewritten neednodes as a list of hosts.
        if let Some(nodes) = value("nodes").or(value("neednodes")) {
            request.read_nodes(nodes)?;
        }
        if let Some(gres) = value("gres") {
            request.read_gres(gres)?;
        }
        Ok(request)
    }

    pub(super) fn wants_gpus(self) -> bool {
        self.in_all > 0 || self.gres > 0
    }

    /// `node1:ppn=2:gpus=1+2:gpus=3:shared`. What follows a `#` is about whole nodes.
    fn read_nodes(&mut self, nodes: &str) -> Result<()> {
        self.on_every_node = u32::MAX;
        for chunk in nodes.split('#').next().unwrap_or_default().split('+') {
            let words = chunk.split(':').map(str::trim);
            let hosts = words.clone().next().and_then(|first| first.parse().ok());
            let mut gpus = 0;
            for word in words {
                match word.strip_prefix("gpus=") {
                    Some(number) => gpus = count(number)?,
                    // Ahead of gpus=, such a word is a node's property.
                    None => self.multi_process |= gpus > 0 && is_shared(word),
                }
            }
            self.on_every_node = self.on_every_node.min(gpus);
            self.in_all = (self.in_all).saturating_add(gpus.saturating_mul(hosts.unwrap_or(1)));
        }
        Ok(())
    }

    /// `matlab:1%gpu:2`. Moab also takes `+`, both between resources and before a count.
    fn read_gres(&mut self, gres: &str) -> Result<()> {
        let mut items = gres.split(['%', '+']).map(str::trim).peekable();
        while let Some(item) = items.next() {
            let mut words = item.split(':').map(str::trim);
            if matches!(words.next(), Some("gpu" | "gpus")) {
                let number = words
                    .next()
                    .or_else(|| items.next_if(|next| next.starts_with(char::is_numeric)));
                self.gres = number.map_or(Ok(1), count)?;
                self.multi_process |= words.any(is_shared);
            }
        }
        Ok(())
    }
}

fn is_shared(word: &str) -> bool {
    matches!(word, "shared" | "default")
}

fn count(number: &str) -> Result<u32> {
    number.parse().map_err(|_| {
        Kind::Never.because(format!(
            "{:?} is not a number of GPUs; ask as in -l nodes=1:gpus=2 or -l gres=gpu:2",
            number.chars().take(40).collect::<String>()
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(list: &str) -> (u32, u32, u32, bool) {
        let request = GpuRequest::parse(list).unwrap();
        let GpuRequest {
            in_all,
            on_every_node,
            gres,
            multi_process,
        } = request;
        (in_all, on_every_node, gres, multi_process)
    }

    #[test]
    fn a_node_specification_counts_once_and_for_each_node() {
        for (list, expected) in [
            ("", (0, 0, 0, false)),
            ("walltime=01:00:00,nodes=gpus:ppn=2", (0, 0, 0, false)),
            (
                "nodes=1:gpus=1,mem=1gb,neednodes=1:gpus=1",
                (1, 1, 0, false),
            ),
            (
                "neednodes=node1+node2,nodes=2:ppn=8:gpus=2",
                (4, 2, 0, false),
            ),
            ("neednodes=1:gpus=2", (2, 2, 0, false)),
            ("nodes=node1:ppn=2:gpus=1+node2:gpus=3", (4, 1, 0, false)),
            ("nodes=1:ppn=2+2:gpus=3", (6, 0, 0, false)),
            ("nodes=1:gpus=2:exclusive_process", (2, 2, 0, false)),
            ("nodes=1:gpus=1:default:reseterr", (1, 1, 0, true)),
            ("nodes=1:gpus=2:SHARED", (2, 2, 0, true)),
            ("nodes=1:shared:gpus=2#shared", (2, 2, 0, false)),
            ("nodes=4000000000:gpus=2", (u32::MAX, 2, 0, false)),
        ] {
            assert_eq!(parsed(list), expected, "{list}");
        }
    }

    #[test]
    fn gres_is_read_in_each_spelling_and_among_other_resources() {
        for (gres, count, multi_process) in [
            ("gpu:2", 2, false),
            ("gpus:2", 2, false),
            (" GPU:2 ", 2, false),
            ("gpu", 1, false),
            ("gpu+3", 3, false),
            ("gpu+matlab:4", 1, false),
            ("matlab:4%gpus:2:shared", 2, true),
            ("gpu:0", 0, false),
            ("gpumem:4", 0, false),
        ] {
            let list = format!("nodes=1,gres={gres},neednodes=1");
            assert_eq!(parsed(&list), (0, 0, count, multi_process), "{gres}");
        }
    }

    #[test]
    fn a_count_that_is_no_number_is_the_fault_of_the_request() {
        for list in [
            "gres=gpu:tesla:2",
            "gres=gpu:-1",
            "gres=gpu:",
            "gres=gpus:0.5",
            "gres=gpu:99999999999",
            "nodes=1:gpus=two",
        ] {
            let failure = GpuRequest::parse(list).unwrap_err();
            assert_eq!(failure.kind, Kind::Never, "{list}");
            assert!(failure.message.contains("gres=gpu:2"), "{failure}");
        }
    }
}
