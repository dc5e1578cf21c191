//! `gpu-sensor`, spoken to as each scheduler does.

mod faults;
mod one_shot;
mod protocol;
mod values;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use crate::support::{Node, Run, Running, wait_until};

type Values = BTreeMap<String, String>;

/// A running load sensor, with this test as its execd.
struct Sensor {
    process: Running,
    output: BufReader<ChildStdout>,
}

impl Sensor {
    fn start(node: &Node) -> Self {
        let mut command = node.command("gpu-sensor");
        let mut process = command.env("HOST", "node1").stdin(Stdio::piped()).start();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self { process, output }
    }

    fn send(&mut self, input: &[u8]) {
        let stdin = self.process.stdin.as_mut().unwrap();
        stdin.write_all(input).unwrap();
    }

    /// Fails on any line that execd would not understand.
    #[track_caller]
    fn receive(&mut self) -> Values {
        let mut next = || {
            (&mut self.output)
                .lines()
                .next()
                .expect("it exited")
                .unwrap()
        };
        assert_eq!(next(), "begin");
        let mut values = Values::new();
        for line in std::iter::repeat_with(next).take_while(|line| line != "end") {
            let pair = line
                .strip_prefix("node1:")
                .and_then(|it| it.split_once(':'));
            let (name, value) = pair.unwrap_or_else(|| panic!("malformed: {line:?}"));
            let repeated = values.insert(name.into(), value.into()).is_some();
            assert!(!repeated, "repeated: {line:?}");
        }
        values
    }

    #[track_caller]
    fn report(&mut self) -> Values {
        self.send(b"\n");
        self.receive()
    }

    /// The consumable, `gpu.free`, `gpu.healthy` and `gpu.total` of a new report.
    #[track_caller]
    fn counts(&mut self) -> [u32; 4] {
        let values = self.report();
        ["gpu", "gpu.free", "gpu.healthy", "gpu.total"].map(|name| values[name].parse().unwrap())
    }

    /// For a short `nvml_timeout`, which a loaded machine can miss with a sound driver too.
    #[track_caller]
    fn wait_for(&mut self, counts: [u32; 4]) {
        wait_until(&format!("it reports {counts:?}"), || {
            self.counts() == counts
        });
    }
}
