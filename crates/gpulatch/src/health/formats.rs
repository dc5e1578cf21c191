//! The check's result as text, as JSON and for TORQUE.

use super::{Format, Report, Status, prometheus};
use gpu_core::{
    Failure,
    health::{Finding, Severity},
    text,
};
use gpu_sched::report::{in_service, total};
use serde_json::{Value, json};

/// The mom cuts its message here.
const TORQUE_BYTES: usize = 1000;

impl Report<'_> {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => self.text(),
            Format::Json => self.json(),
            Format::Torque => self.torque(),
            Format::Prometheus => prometheus::metrics(self),
        }
    }

    fn text(&self) -> String {
        let checkup = self.checkup;
        let line = |label: &dyn ToString, finding: &Finding| {
            format!("{} {}: {}", label.to_string(), finding.code, finding.text)
        };
        let found = checkup.findings.iter();
        let lines = std::iter::once(self.headline())
            .chain(found.map(|finding| line(&finding.code.severity(), finding)))
            .chain(self.cleared.iter().map(|old| line(&"cleared", old)))
            .chain(checkup.repairs.iter().map(|it| format!("repair: {it}")))
            .chain(self.unchecked().map(|it| format!("note: {it}")));
        // To a monitoring system, performance data starts at a bar, which users' text may hold.
        lines.map(|line| line.replace('|', "/") + "\n").collect()
    }

    /// "GPU CRITICAL - 3 of 4 GPUs in service; 1 critical (xid), 4 warning (persistence_off)"
    fn headline(&self) -> String {
        let (snapshot, findings) = (&self.checkup.snapshot, &self.checkup.findings);
        let mut parts = vec![match total(snapshot, self.config) {
            0 if findings.is_empty() => "no NVIDIA GPU on this node".into(),
            total => format!("{} of {total} GPUs in service", in_service(snapshot)),
        }];
        let drained = snapshot.devices().filter(|gpu| gpu.drain.is_some()).count();
        parts.extend((drained > 0).then(|| format!("{drained} drained")));
        for severity in [Severity::Critical, Severity::Warning] {
            let codes = findings.iter().map(|finding| finding.code);
            let codes = codes.filter(|code| code.severity() == severity);
            let mut codes: Vec<String> = codes.map(|code| code.to_string()).collect();
            let count = codes.len();
            codes.dedup();
            parts.extend((count > 0).then(|| format!("{count} {severity} ({})", codes.join(", "))));
        }
        format!("GPU {} - {}", self.status().name(), parts.join("; "))
    }

    fn unchecked(&self) -> impl Iterator<Item = String> {
        let why = self.checkup.snapshot.unread_kernel_log.iter();
        why.map(|why| format!("new Xids were not looked for: {why}"))
    }

    fn json(&self) -> String {
        let describe = |findings: &[Finding]| -> Vec<Value> {
            let one = |Finding {
                           code, gpu, text, ..
                       }: &Finding| {
                json!({"severity": code.severity(), "code": code, "gpu": gpu, "text": text})
            };
            findings.iter().map(one).collect()
        };
        let notes = self.checkup.repairs.iter().cloned().chain(self.unchecked());
        let (findings, cleared) = (describe(&self.checkup.findings), describe(self.cleared));
        document(self.status(), findings, cleared, notes.collect())
    }

    /// `ERROR` at the very start takes the node down, with its other cards and its cores.
    fn torque(&self) -> String {
        let snapshot = &self.checkup.snapshot;
        let has_gpus = total(snapshot, self.config) > 0 || self.status() == Status::Critical;
        let mut line = self.headline();
        if has_gpus && in_service(snapshot) == 0 {
            let worst = self.checkup.findings.first();
            let why = worst.map_or(String::new(), |finding| format!(": {}", finding.text));
            line = format!("ERROR no GPU is usable. {line}{why}");
        }
        format!("{}\n", text::fitting(&line, TORQUE_BYTES))
    }
}

/// For a check that could not be made.
pub fn unknown(format: Format, failure: &Failure) -> String {
    match format {
        Format::Text | Format::Torque => format!("GPU UNKNOWN - {failure}\n"),
        Format::Json => document(Status::Unknown, vec![], vec![], vec![failure.to_string()]),
        Format::Prometheus => format!("# {failure}\n{}", prometheus::status(Status::Unknown)),
    }
}

fn document(
    status: Status,
    findings: Vec<Value>,
    cleared: Vec<Value>,
    notes: Vec<String>,
) -> String {
    let status = status.name().to_lowercase();
    let document = json!({
        "schema": 1, "status": status, "findings": findings, "cleared": cleared, "notes": notes,
    });
    format!("{document}\n")
}
