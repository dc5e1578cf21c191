//! Prometheus text, for the node exporter's textfile collector. Every metric is a gauge.

use super::{Report, Status};
use gpu_core::{Claim, Gpu, printable};
use std::collections::BTreeMap;

type Reader = fn(&Gpu) -> Option<f64>;

const OF_GPU: [(&str, &str, Reader); 7] = [
    (
        "in_service",
        "1 unless it is lost, sick or drained.",
        |gpu| Some(u8::from(gpu.is_in_service()).into()),
    ),
    (
        "utilization_ratio",
        "Share of time that a kernel ran.",
        |gpu| Some(f64::from(gpu.load.utilization?) / 100.0),
    ),
    ("memory_bytes", "Size of its memory.", |gpu| {
        Some(gpu.identity.memory? as f64)
    }),
    ("memory_used_bytes", "Memory in use.", |gpu| {
        Some(gpu.load.memory_used? as f64)
    }),
    ("processes", "Compute processes on it.", |gpu| {
        Some(gpu.processes.as_ref()?.len() as f64)
    }),
    ("temperature_celsius", "Temperature of its chip.", |gpu| {
        Some(gpu.vitals.as_ref()?.temperature?.into())
    }),
    (
        "uncorrectable_ecc_errors",
        "Since the driver set it up.",
        |gpu| Some(gpu.vitals.as_ref()?.ecc_recent? as f64),
    ),
];

pub fn status(status: Status) -> String {
    let help = "0 fine, 1 warning, 2 critical, 3 unknown.";
    family(
        "health_status",
        help,
        [(String::new(), (status as u8).into())],
    )
}

pub fn metrics(report: &Report) -> String {
    let snapshot = &report.checkup.snapshot;
    let mut text = status(report.status());

    let findings = report.checkup.findings.iter().map(|finding| {
        let uuid = finding.gpu.as_ref().map_or("", |uuid| uuid.as_str());
        let (severity, code) = (finding.code.severity(), finding.code);
        let (severity, code) = (severity.to_string(), code.to_string());
        let pairs = [
            ("severity", severity.as_str()),
            ("code", &code),
            ("uuid", uuid),
        ];
        (labels(&pairs), 1.0)
    });
    text += &family("health_findings", "Findings of the last check.", findings);

    let of_gpu = |gpu: &Gpu, more: &[(&str, &str)]| {
        let index = gpu.identity.index.map(|index| index.to_string());
        let index = index.unwrap_or_default();
        let own = [
            ("gpu", index.as_str()),
            ("uuid", gpu.identity.uuid.as_str()),
        ];
        labels(&[&own, more].concat())
    };
    let info = snapshot.gpus.iter().map(|gpu| {
        let state = gpu.state(report.config).to_string();
        let pairs = [("name", gpu.identity.name.as_str()), ("state", &state)];
        (of_gpu(gpu, &pairs), 1.0)
    });
    text += &family("gpu_info", "Model and state, as gpu-status has them.", info);

    let owners = |gpu: &Gpu| -> Vec<&Claim> {
        let claims = gpu.owners.iter().filter_map(|id| snapshot.claim(id));
        claims.filter(|claim| claim.granted).collect()
    };
    let claims = snapshot.gpus.iter().flat_map(|gpu| {
        let owners = owners(gpu).into_iter();
        owners.map(|claim| (of_gpu(gpu, &of_claim(claim)), 1.0))
    });
    text += &family("gpu_claims", "Claims on it, by job.", claims);

    for (name, help, read) in OF_GPU {
        let samples = snapshot.gpus.iter().filter_map(|gpu| {
            // The readings of a shared GPU are no one job's.
            let labels = match owners(gpu)[..] {
                [claim] => of_gpu(gpu, &of_claim(claim)),
                _ => of_gpu(gpu, &[]),
            };
            Some((labels, read(gpu)?))
        });
        text += &family(&format!("gpu_{name}"), help, samples);
    }
    text
}

fn of_claim(claim: &Claim) -> [(&str, &str); 3] {
    [
        ("scheduler", &claim.scheduler),
        ("job", claim.job.as_deref().unwrap_or_default()),
        ("user", &claim.user),
    ]
}

/// Samples with the same labels are added up: a repeated one would spoil the whole file.
fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let mut series = BTreeMap::<String, f64>::new();
    for (labels, value) in samples {
        *series.entry(labels).or_default() += value;
    }
    let mut text = format!("# HELP gpulatch_{name} {help}\n# TYPE gpulatch_{name} gauge\n");
    for (labels, value) in series {
        text += &format!("gpulatch_{name}{labels} {value}\n");
    }
    text
}

/// To Prometheus, an empty label is no label.
fn labels(pairs: &[(&str, &str)]) -> String {
    let label = |(name, value): &(&str, &str)| {
        let escaped = printable(value).replace('\\', r"\\").replace('"', "\\\"");
        format!("{name}=\"{escaped}\"")
    };
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    format!("{{{}}}", given.map(label).collect::<Vec<_>>().join(","))
}
