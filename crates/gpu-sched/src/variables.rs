//! What to set in a job's environment, given what it has inherited.

use gpu_core::{Claim, Config, NO_GPUS, Unrequested, cpu_share};

/// Reads a starter's environment, which is that of the job it will become.
pub(crate) fn own(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}

/// The claim's variables for a job whose environment so far is read by `variable`. A CPU share that
/// the job inherited from another claim, through `qsub -V`, is not its owner's choice.
pub(crate) fn of_claim(
    claim: &Claim,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, String)> {
    let inherited = variable("GPULATCH_CLAIM")
        .filter(|id| !id.is_empty())
        .and_then(|_| cpu_share::parse_list(&variable("GPULATCH_CPUS")?));
    claim.variables(|name| match (variable(name), &inherited) {
        (Some(value), Some(cpus)) => name == "OMP_NUM_THREADS" && value != cpus.len().to_string(),
        (value, _) => value.is_some(),
    })
}

/// The same for a job that has no GPU. Even one that is left alone loses an inherited claim id,
/// with which it would keep that claim alive after its owner has finished.
pub(crate) fn without_gpus(
    config: &Config,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, &'static str)> {
    match config.unrequested {
        Unrequested::Hide => NO_GPUS.into(),
        Unrequested::Leave if variable("GPULATCH_CLAIM").is_some() => vec![("GPULATCH_CLAIM", "")],
        Unrequested::Leave => Vec::new(),
    }
}
