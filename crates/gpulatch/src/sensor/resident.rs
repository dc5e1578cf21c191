//! Grid Engine's load sensor. If it exits with a request unanswered, execd spins for good and the
//! host runs no more jobs, so nothing here ends it but `quit` or the end of its input.

use super::{
    probe::{Probe, Site},
    requests::Requests,
};
use crate::cli::{self, ConfigFlag};
use gpu_core::{Config, Snapshot, audit};
use gpu_sched::{report::sge, say};
use nix::{poll::PollTimeout, unistd::gethostname};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    process::ExitCode,
};

/// How soon after a drain the driver is let go of.
const DRAIN_WATCH_MILLIS: u16 = 1000;

struct Sensor<'f> {
    flag: &'f ConfigFlag,
    host: String,
    requests: Requests,
    /// The failure that was last logged, so that each is logged once.
    complaint: Option<String>,
}

pub fn serve(flag: &ConfigFlag) -> ExitCode {
    let mut sensor = Sensor {
        flag,
        host: host(),
        requests: Requests::default(),
        complaint: None,
    };
    // The last that loaded, because it names the consumable.
    let mut config = Config::default();
    while sensor.await_request(None) {
        let serve = || sensor.serve_while_configured_alike(&mut config);
        if catch_unwind(AssertUnwindSafe(serve)).is_err() {
            sensor.answer(&Snapshot::default(), &config);
        }
    }
    ExitCode::SUCCESS
}

impl Sensor<'_> {
    /// Answers one request at least.
    fn serve_while_configured_alike(&mut self, config: &mut Config) {
        let flag = self.flag;
        let load = || Config::load_or_last_good(flag.file.as_deref());
        let site = Site::open(load(), config);
        config.clone_from(site.config());
        let mut probe = Probe::new(&site);
        loop {
            let (snapshot, failure) = probe.look();
            self.answer(&snapshot, site.config());
            self.complain(failure.map(|failure| failure.message), site.config());
            if !self.await_request(Some(&mut probe)) || !site.is_current(&load()) {
                return;
            }
        }
    }

    /// False if none will come.
    fn await_request(&mut self, mut probe: Option<&mut Probe>) -> bool {
        while self.requests.unanswered == 0 && !self.requests.ended {
            let Some(probe) = probe.as_mut().filter(|probe| probe.holds_cards()) else {
                self.requests.listen(PollTimeout::NONE);
                continue;
            };
            self.requests.listen(DRAIN_WATCH_MILLIS.into());
            if self.requests.unanswered == 0 {
                probe.let_go_if_drained();
            }
        }
        self.requests.unanswered > 0
    }

    /// Requests that came during a slow survey share its result, so that no backlog builds up.
    fn answer(&mut self, snapshot: &Snapshot, config: &Config) {
        let report = sge::report(&self.host, snapshot, config);
        self.requests.listen(PollTimeout::ZERO);
        for _ in 0..std::mem::take(&mut self.requests.unanswered) {
            // If execd is gone, the input ends too.
            let _ = cli::print(&report);
        }
    }

    fn complain(&mut self, complaint: Option<String>, config: &Config) {
        if complaint == self.complaint {
            return;
        }
        match &complaint {
            Some(why) => {
                say(why);
                audit::warn(config, format!("sensor: reporting no free GPU: {why}"));
            }
            None => audit::note(config, "sensor: the GPUs can be read again"),
        }
        self.complaint = complaint;
    }
}

/// execd names the host as qmaster knows it, and values for any other name are dropped.
fn host() -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let given = std::env::var("HOST").ok();
    given
        .filter(|name| !name.is_empty() && name.chars().all(is_plain))
        .unwrap_or_else(|| gethostname().unwrap_or_default().to_string_lossy().into())
}
