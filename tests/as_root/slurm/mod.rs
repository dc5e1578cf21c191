//! The hooks under a real Slurm.

mod cycle;
mod faults;
mod numbering;
mod recovery;
mod sharing;

use crate::support::{Machine, Node, Output, Slurm, wait_until};

const HOOKS: &str = include_str!("../../../packaging/slurm/gpulatch.conf");
/// Prints the variables that tell a job its GPUs.
const SHOW: &str = r#"echo "cuda=${CUDA_VISIBLE_DEVICES-unset} nvidia=$NVIDIA_VISIBLE_DEVICES""#;

struct Site {
    slurm: Slurm,
    machine: Machine,
    node: Node,
}

impl Site {
    fn new(cards: usize) -> Self {
        let gres_conf = format!("Name=gpu File=/dev/nvidia[0-{}]", cards - 1);
        let files = [("gres.conf", gres_conf.as_str())];
        Self::with(Node::new(cards), &format!("gpu:{cards}"), &files)
    }

    /// `files` go in /etc/slurm.
    fn with(node: Node, gres: &str, files: &[(&str, &str)]) -> Self {
        node.configure("shortage_wait = '0s'");
        let machine = Machine::with(&node);
        let links = "cd /usr/libexec/gpulatch
                     ln -sf /usr/bin/gpu-prolog slurm-prolog
                     ln -sf /usr/bin/gpu-prolog slurm-task-prolog
                     ln -sf /usr/bin/gpu-epilog slurm-epilog
                     for minor in {0..7}; do ln -s null /dev/nvidia$minor; done";
        machine.sh("root", links).succeeds();
        for (name, text) in files {
            machine.write(&format!("/etc/slurm/{name}"), &format!("{text}\n"), 0o644);
        }
        Self {
            slurm: Slurm::start_with_gres(&machine, 1, gres, HOOKS),
            machine,
            node,
        }
    }

    fn configure(&self, toml: &str) {
        self.machine.install_config(self.node.configure(toml));
    }

    /// Runs a job of alice's to its end, Epilog included.
    #[track_caller]
    fn run(&self, options: &str, script: &str) -> Output {
        self.slurm.wait(self.slurm.sbatch("alice", options, script))
    }

    /// Starts a job that runs `script` and then stays until it is cancelled.
    #[track_caller]
    fn hold(&self, user: &str, options: &str, script: &str) -> u32 {
        let script = format!("{script}\ntouch started-$SLURM_JOB_ID; exec sleep 600");
        let job = self.slurm.sbatch(user, options, &script);
        let started = self.machine.home(user).join(format!("started-{job}"));
        wait_until("the job starts", || started.exists());
        job
    }

    #[track_caller]
    fn cancel(&self, job: u32) {
        self.slurm.scancel(job);
        self.slurm.wait(job);
    }

    /// The job fails before its script, is told `why`, and leaves the node in service.
    #[track_caller]
    fn refuses(&self, options: &str, why: &str) {
        let output = self
            .run(options, "echo script ran")
            .exits(1)
            .stdout_has(why);
        assert!(!output.stdout.contains("script ran"), "{output:?}");
        assert_eq!(self.slurm.node_state(), "idle");
    }

    #[track_caller]
    fn claims(&self) -> Vec<serde_json::Value> {
        let status = self.machine.sh("bob", "gpu-status --json").succeeds();
        status.json()["claims"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert_eq!(self.node.records(), [] as [std::path::PathBuf; 0]);
        let notes = std::fs::read_dir(self.node.state_dir().join("slurm"));
        assert_eq!(notes.into_iter().flatten().count(), 0);
        let modes = self.node.modes();
        assert!(
            modes.iter().all(|&mode| mode == nvml_sim::Mode::Default),
            "{modes:?}"
        );
    }

    /// What [`SHOW`] prints with these cards.
    fn shown(&self, cards: &[usize]) -> String {
        let indices: Vec<_> = cards.iter().map(usize::to_string).collect();
        let uuids: Vec<_> = cards.iter().map(|&card| self.node.uuid(card)).collect();
        format!("cuda={} nvidia={}\n", indices.join(","), uuids.join(","))
    }
}
