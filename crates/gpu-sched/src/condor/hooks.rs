//! PREPARE_JOB and JOB_EXIT. They run as the job's user, with the job's ad on stdin.

use crate::{
    ExitCodes, Hook,
    helper::{Call, Caller},
    job, say,
};
use gpu_core::{Claim, Kind, Node, Result};
use std::{
    io::{self, BufRead, Read, Write},
    time::{Duration, Instant},
};

const MAX_AD_BYTES: u64 = 16 << 20;
/// Values of `HookStatusCode`, which overrides the exit code.
const RUN: u16 = 0;
const HOLD: u16 = 1;
const REQUEUE: u16 = 300;
/// The pause before a requeue when the configuration cannot say.
const SHORT_PAUSE: Duration = Duration::from_secs(2);

pub(crate) const EXIT_CODES: ExitCodes = ExitCodes::always(1);

pub(crate) fn prolog(hook: &Hook) -> Result<()> {
    if !has_gpus(hook) {
        return Ok(());
    }
    // The last value counts, so this one stands only if the hook crashes.
    update("HookStatusCode", REQUEUE.to_string());
    let began = Instant::now();
    let outcome = prepare(hook);
    let status = match &outcome {
        Ok(()) => RUN,
        Err(failure) => {
            // The starter's parser knows no escape but \", which a final backslash would start.
            let message = failure.message.replace('"', "'").replace('\\', "/");
            update("HookStatusMessage", format!("\"gpulatch: {message}\""));
            if failure.kind == Kind::Never {
                HOLD
            } else {
                REQUEUE
            }
        }
    };
    if status == REQUEUE {
        // The schedd tries the same slot again at once.
        let pause = (hook.config.as_ref()).map_or(SHORT_PAUSE, |config| config.shortage_wait);
        std::thread::sleep(pause.saturating_sub(began.elapsed()));
    }
    update("HookStatusCode", status.to_string());
    outcome
}

pub(crate) fn epilog(hook: &Hook) -> Result<()> {
    if !has_gpus(hook) {
        return Ok(());
    }
    // JOB_EXIT also follows a PREPARE_JOB that failed.
    let node = Node::read_only(hook.config.clone()?);
    let uid = Caller::myself()?.uid;
    let may_be_ours = |claim: &Claim| claim.uid == uid && !claim.is_manual();
    if node.ledger.granted()?.iter().any(may_be_ours) {
        let released = Call::ReleaseForJob.make(&node.config, |_, _| {})?;
        released.warnings.iter().for_each(say);
    }
    Ok(())
}

/// Only spares a job with no GPU the call of the helper, which does its own look-up.
fn has_gpus(hook: &Hook) -> bool {
    hook.environment.iter().any(|(name, ids)| {
        // HTCondor's way of hiding all GPUs is a number that none has.
        name.eq_ignore_ascii_case("_CONDOR_AssignedGPUs") && !ids.is_empty() && ids != "10000"
    })
}

fn prepare(hook: &Hook) -> Result<()> {
    let environment = job_environment(io::stdin().lock().take(MAX_AD_BYTES));
    let multi_process = environment.as_deref().is_some_and(opts_out);
    let call = Call::ClaimForJob { multi_process };
    let claim = call.make(&hook.config.clone()?, |_, _| {})?.claim;
    if let Some((claim, environment)) = claim.zip(environment) {
        update("Environment", extended(&environment, &claim));
    }
    Ok(())
}

/// The text between the quotes of the ad's `Environment`, still escaped. `None` if it cannot be
/// added to: it is an expression, or the job has the old `Env`, which it would replace.
fn job_environment(ad: impl BufRead) -> Option<Vec<u8>> {
    let mut lines = ad.split(b'\n').map_while(io::Result::ok).peekable();
    // A site's script may have read the ad itself, and the job's own variables must not be lost.
    let mut environment = lines.peek().map(|_| Vec::new());
    for line in lines {
        let value = |start: &[u8]| {
            let (name, value) = line.split_at_checked(start.len())?;
            name.eq_ignore_ascii_case(start).then_some(value)
        };
        if let Some(value) = value(b"Environment = ") {
            let text = value.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
            return Some(text.to_vec());
        } else if value(b"Env = ").is_some() {
            environment = None;
        }
    }
    environment
}

fn opts_out(environment: &[u8]) -> bool {
    let environment = String::from_utf8_lossy(environment);
    let mut quoted = false;
    let entries = environment.split(|c| {
        quoted ^= c == '\'';
        c == ' ' && !quoted
    });
    let value = |entry: &str| {
        let entry = entry.replace('\'', "");
        Some(entry.strip_prefix("GPULATCH_MULTI_PROCESS=")?.to_owned())
    };
    job::opts_out(entries.filter_map(value).last())
}

/// The update replaces the whole list. HTCondor then sets `CUDA_VISIBLE_DEVICES` and the thread
/// counts itself.
fn extended(environment: &[u8], claim: &Claim) -> Vec<u8> {
    let variables = claim.variables(|_| true).into_iter();
    let ours: String = (variables.map(|(name, value)| format!(" {name}={value}"))).collect();
    [b"\"", environment, ours.as_bytes(), b"\""].concat()
}

/// One attribute for the starter. A line that is lost leaves the job to be requeued or held.
fn update(name: &str, value: impl AsRef<[u8]>) {
    let line = [name.as_bytes(), b" = ", value.as_ref(), b"\n"].concat();
    let _ = io::stdout().write_all(&line);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_is_kept_byte_for_byte_or_left_alone() {
        let of = |ad: &[u8]| job_environment(ad);
        assert_eq!(of(b"Cmd = \"x\"\n").unwrap(), b"");
        assert_eq!(
            of(b"Env = \"\"\nenvironment = \"A=\xff\"\n").unwrap(),
            b"A=\xff"
        );
        assert_eq!(of(b"Env = \"A=b;C=d\"\n"), None);
        assert_eq!(of(b"Environment = strcat(\"A=\", Owner)\n"), None);
    }

    #[test]
    fn only_the_variable_itself_opts_out() {
        assert!(opts_out(b"A=b GPULATCH_MULTI_PROCESS=1"));
        assert!(opts_out(b"GPULATCH_MULTI_PROCESS='True'"));
        assert!(!opts_out(b"GPULATCH_MULTI_PROCESS=0"));
        assert!(!opts_out(b"NOTE='a GPULATCH_MULTI_PROCESS=1 b'"));
    }
}
