//! Grid Engine's load values. The `gpu.n*` and `gpu.cuda.*` ones are Son of Grid Engine's names.

use super::{free, in_service, is_left_to, total};
use crate::Scheduler;
use gpu_core::{Config, Gpu, Snapshot, printable};

// Each is a name, then a type and a relation as `qconf -sc` has them.
const OF_NODE: [(&str, &str); 8] = [
    ("gpu.free", "INT <="),
    ("gpu.total", "INT <="),
    ("gpu.healthy", "INT <="),
    ("gpu.ndev", "INT <="),
    ("gpu.ncuda", "INT <="),
    ("gpu.cuda.procfreexcl", "INT <="),
    ("gpu.cuda.procsum", "INT >="),
    ("gpu.names", "RESTRING =="),
];
const OF_CARD: [(&str, &str); 4] = [
    ("mem_free", "MEMORY <="),
    ("procs", "INT >="),
    ("clock", "INT <="),
    ("util", "INT >="),
];

/// A line of `qconf -sc` for each value that a host with that many cards reports, other than the
/// ones that jobs request: the consumable, `gpu_mem` and `gpu_model`.
pub fn complexes(cards: usize) -> Vec<String> {
    let of_node = OF_NODE.map(|(name, kind)| (name.to_owned(), kind));
    let of_card = |index| OF_CARD.map(|(name, kind)| (format!("gpu.cuda.{index}.{name}"), kind));
    let define = |(name, kind): (String, &str)| {
        let default = if kind.contains("STRING") { "NONE" } else { "0" };
        format!("{name} {name} {kind} YES NO {default} 0")
    };
    let all = of_node.into_iter().chain((0..cards).flat_map(of_card));
    all.map(define).collect()
}

/// One answer of the load sensor, from `begin` to `end`. What is not known is left out.
pub fn report(host: &str, snapshot: &Snapshot, config: &Config) -> String {
    let resource = &config.sge.resource;
    let mut report = String::from("begin\n");
    // An RSMAP is a list of ids, which no load value can shorten.
    if !config.sge.rsmap {
        report += &format!("{host}:{resource}:{}\n", consumable(snapshot, config));
    }
    let values = of_node(snapshot, config).chain(of_cards(snapshot));
    // A site may have made gpu.ndev or the like its consumable.
    for (name, value) in values.filter(|(name, _)| name != resource) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            report += &format!("{host}:{name}:{}\n", printable(&value));
        }
    }
    report + "end\n"
}

/// Grid Engine offers the lower of this and what it has not booked. It knows of its own jobs at
/// once, whereas a number of free cards stays too low for a load interval after each job.
fn consumable(snapshot: &Snapshot, config: &Config) -> usize {
    let is_on_its_books =
        |gpu: &Gpu| gpu.suits_jobs(config) && is_left_to(Scheduler::Sge, gpu, snapshot);
    if snapshot.devices().all(is_on_its_books) && snapshot.unlisted(config) == 0 {
        total(snapshot, config)
    } else {
        free(snapshot, config)
    }
}

type Value = (String, Option<String>);

fn of_node(snapshot: &Snapshot, config: &Config) -> impl Iterator<Item = Value> {
    let (free, total) = (free(snapshot, config), total(snapshot, config));
    let names = snapshot.devices().map(|gpu| gpu.identity.name.as_str());
    let mut models: Vec<&str> = names.filter(|name| !name.is_empty()).collect();
    let names = models.iter().map(|name| format!("{name};")).collect();
    models.sort_unstable();
    models.dedup();
    let memory = snapshot
        .devices()
        .filter_map(|gpu| gpu.identity.nominal_memory());

    let counts = [free, total, in_service(snapshot), total, total, free].map(Some);
    let counts = counts.into_iter().chain([processes(snapshot.devices())]);
    let values = counts.map(text).chain([Some(names)]);
    let requestable = [
        ("gpu_mem", text(memory.max())),
        ("gpu_model", Some(models.join(";"))),
    ];
    let all = OF_NODE.map(|(name, _)| name).into_iter().zip(values);
    all.chain(requestable)
        .map(|(name, value)| (name.to_owned(), value))
}

fn of_cards(snapshot: &Snapshot) -> impl Iterator<Item = Value> {
    let cards = snapshot.gpus.iter();
    let numbered = cards.filter_map(|card| Some((card.identity.index?, card)));
    numbered.flat_map(|(index, card)| {
        let is_part = |gpu: &&Gpu| *gpu.identity.card() == card.identity.uuid;
        let values = [
            text(card.load.memory_free),
            text(processes(snapshot.devices().filter(is_part))),
            text(card.load.max_clock_mhz),
            text(card.load.utilization),
        ];
        let names = OF_CARD.map(|(name, _)| format!("gpu.cuda.{index}.{name}"));
        names.into_iter().zip(values)
    })
}

/// `None` if none of them lists its processes.
fn processes<'s>(gpus: impl Iterator<Item = &'s Gpu>) -> Option<usize> {
    let counts = gpus.filter_map(|gpu| gpu.processes.as_ref().map(Vec::len));
    counts.reduce(|sum, count| sum + count)
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}
