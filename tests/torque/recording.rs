//! `recordings.jsonl`: what a pbs_mom 6.1.3 passed to its hooks and jobs, one run on one node a line.
//! It was built without NVIDIA support, on nodes declared with `gpus=4`.

use std::collections::BTreeMap;

use serde::Deserialize;

pub type Environment = BTreeMap<String, String>;

#[derive(Clone, Deserialize)]
pub struct Recording {
    name: String,
    pub node_file: Option<String>,
    pub gpu_file: Option<String>,
    pub prologue: Call,
    /// Those of the job's variables that a starter has a use for.
    pub job_env: Environment,
    pub epilogue: Call,
}

#[derive(Clone, Deserialize)]
pub struct Call {
    pub argv: Vec<String>,
    pub env: Environment,
}

impl Recording {
    pub fn named(name: &str) -> Self {
        let lines = include_str!("recordings.jsonl").lines();
        let mut all = lines.map(|line| serde_json::from_str::<Self>(line).unwrap());
        all.find(|recording| recording.name == name).unwrap()
    }

    pub fn id(&self) -> &str {
        &self.prologue.argv[1]
    }

    pub fn assigned(mut self, gpu_file: &str) -> Self {
        self.gpu_file = Some(gpu_file.into());
        self
    }

    /// As if the job had been submitted with `new` where its request says `old`.
    pub fn asking(mut self, old: &str, new: &str) -> Self {
        assert!(self.prologue.argv[5].contains(old));
        let Call { argv, env } = &mut self.prologue;
        for text in argv.iter_mut().chain(env.values_mut()) {
            *text = text.replace(old, new);
        }
        self
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.job_env.insert(name.into(), value.into());
        self
    }
}
