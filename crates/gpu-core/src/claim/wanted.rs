//! Which GPUs could satisfy a claim.

use crate::{Config, Gpu, Identity, Kind, Result, Selector, Snapshot, text};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    pub count: usize,
    /// Empty for any.
    pub among: Vec<Selector>,
    pub min_memory: Option<u64>,
    /// Part of the model's name, in any case.
    pub model: Option<String>,
    /// The GPUs that the caller is allowed at all.
    pub permitted: Option<Vec<Selector>>,
}

impl Wanted {
    pub fn any(count: usize) -> Self {
        Self {
            count,
            ..Self::default()
        }
    }

    pub(crate) fn accepts(&self, gpu: &Identity) -> bool {
        self.describes(gpu)
            && self
                .permitted
                .as_ref()
                .is_none_or(|permitted| permitted.iter().any(|one| one.matches(gpu)))
    }

    fn describes(&self, gpu: &Identity) -> bool {
        let big_enough = |least| gpu.nominal_memory().is_some_and(|memory| memory >= least);
        !gpu.partitioned
            && (self.among.is_empty() || self.among.iter().any(|one| one.matches(gpu)))
            && self.min_memory.is_none_or(big_enough)
            && self
                .model
                .as_ref()
                .is_none_or(|model| is_model(&gpu.name, model))
    }

    /// Fails if no amount of waiting would help. A lost card may come back, so it counts.
    pub(crate) fn check_possible(&self, snapshot: &Snapshot, config: &Config) -> Result<()> {
        // Nothing is known about a card that gives no name, so it could be any.
        let is_unknown = |gpu: &&Gpu| gpu.is_unread() && gpu.identity.name.is_empty();
        let unknown = snapshot.unlisted(config) + snapshot.devices().filter(is_unknown).count();
        let never = |why: String| {
            Err(Kind::Never.because(format!("{why}; this node has {}", hardware(snapshot))))
        };
        for selector in &self.among {
            match snapshot
                .gpus
                .iter()
                .filter(|gpu| selector.matches(&gpu.identity))
                .collect::<Vec<_>>()[..]
            {
                [] if unknown == 0 => return never(format!("there is no {selector}")),
                [gpu] if gpu.identity.partitioned => {
                    return never(format!(
                        "{selector} is in MIG mode: name one of its instances"
                    ));
                }
                [_, _, ..] => {
                    return never(format!(
                        "{selector} matches several GPUs: give more of the UUID"
                    ));
                }
                _ => {}
            }
        }
        let known = || {
            snapshot
                .devices()
                .filter(|gpu| !is_unknown(gpu))
                .map(|gpu| &gpu.identity)
        };
        if known().filter(|gpu| self.describes(gpu)).count() + unknown < self.count {
            let names = |gpu: &Identity| self.among.iter().filter(|one| one.matches(gpu)).count();
            return never(match known().find(|gpu| names(gpu) > 1) {
                Some(gpu) => format!("cannot ever grant {self}: that names {gpu} twice"),
                None => format!("cannot ever grant {self}"),
            });
        }
        if known().filter(|gpu| self.accepts(gpu)).count() + unknown < self.count {
            let permitted = self
                .permitted
                .as_ref()
                .filter(|list| !list.is_empty())
                .map_or("no GPU".into(), text::list);
            return Err(Kind::NotPermitted.because(format!(
                "cannot grant {self}: here you may claim only {permitted}"
            )));
        }
        Ok(())
    }
}

/// "A100" is part of "NVIDIA A100-SXM4-40GB", but "A10" is another card. Spaces, `-` and `_` are
/// alike, since a scheduler's request cannot hold a space, and `*` and `|` work as they do there.
fn is_model(name: &str, model: &str) -> bool {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], " ");
    let (name, digit) = (plain(name), |c: char| c.is_ascii_digit());
    let is_part = |part: &str| {
        name.match_indices(part)
            .any(|(at, _)| !(part.ends_with(digit) && name[at + part.len()..].starts_with(digit)))
    };
    plain(model)
        .split('|')
        .filter(|choice| !choice.trim().is_empty())
        .any(|choice| choice.split('*').map(str::trim).all(is_part))
}

/// "2 x NVIDIA A100 (40.0 GiB), 1 x Tesla T4 (15.0 GiB)"
fn hardware(snapshot: &Snapshot) -> String {
    let mut models = BTreeMap::<_, usize>::new();
    for Gpu { identity, .. } in snapshot.devices() {
        *models.entry((&identity.name, identity.memory)).or_default() += 1;
    }
    let describe = |((name, memory), count): ((&String, Option<u64>), usize)| match memory {
        Some(bytes) => format!("{count} x {name} ({})", ByteSize(bytes)),
        None => format!("{count} x {name}"),
    };
    if models.is_empty() {
        "no GPU".into()
    } else {
        text::list(models.into_iter().map(describe))
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.among.len() {
            0 => write!(
                f,
                "{} GPU{}",
                self.count,
                if self.count == 1 { "" } else { "s" }
            )?,
            named if named == self.count => f.write_str(&text::list(&self.among))?,
            _ => write!(f, "{} of {}", self.count, text::list(&self.among))?,
        }
        if let Some(model) = &self.model {
            write!(f, " of model {model:?}")?;
        }
        self.min_memory.map_or(Ok(()), |least| {
            write!(f, " with at least {}", ByteSize(least))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::is_model;

    #[test]
    fn a_model_matches_in_any_case_but_not_half_a_number() {
        assert!(is_model("NVIDIA A100-SXM4-40GB", "a100"));
        assert!(is_model("NVIDIA GeForce RTX 4090", "rtx_4090"));
        assert!(is_model("NVIDIA A10G", "*A10*"));
        assert!(is_model("Tesla T4", "*H100*|*T4*"));
        assert!(!is_model("NVIDIA A100-SXM4-40GB", "A10"));
        assert!(!is_model("NVIDIA RTX A4000", "A40"));
        assert!(is_model("Tesla T4", "*"));
        assert!(!is_model("Tesla T4", "H100|"));
    }
}
