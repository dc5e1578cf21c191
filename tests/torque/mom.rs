//! Plays pbs_mom: bash under that name, with the process tree, sessions and files of the real one.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::recording::{Call, Environment, Recording};
use crate::support::{Machine, Node, Output, Run, Running, binary, wait_until};

const RECORDED_HOME: &str = "/var/spool/torque";

pub struct Mom<'a> {
    node: &'a Node,
    machine: Option<&'a Machine>,
    program: PathBuf,
    /// The words in front of each hook.
    script: &'static str,
}

impl<'a> Mom<'a> {
    /// Runs the commands with `--config`, and hooks and jobs alike as whoever runs the test.
    pub fn on(node: &'a Node) -> Self {
        node.configure("shortage_wait = '0s'");
        for directory in ["aux", "mom_priv/jobs", "home"] {
            fs::create_dir_all(node.path(directory)).unwrap();
        }
        // Copied by a child, as in `Node::install`.
        let mut copy = Command::new("install");
        copy.arg("/bin/bash")
            .arg(node.path("pbs_mom"))
            .run()
            .succeeds();
        Self {
            node,
            machine: None,
            program: node.path("pbs_mom"),
            script: "",
        }
    }

    /// A site's script calls each hook, from another directory and without `exec`.
    pub fn with_scripts(self) -> Self {
        let script = r#"/bin/sh -c 'cd /; "$@"; exit' script"#;
        Self { script, ..self }
    }

    pub fn under_another_name(self) -> Self {
        let program = "/bin/bash".into();
        Self { program, ..self }
    }

    /// Both hooks from one shell, as an admin would try them.
    pub fn try_hooks(&self, job: &Recording) -> Output {
        self.write_aux_files(job);
        let prologue = self.hook("gpu-prolog", &job.prologue);
        let epilogue = self.hook("gpu-epilog", &job.epilogue);
        self.daemon(&format!("{prologue} && {epilogue}")).run()
    }

    /// Runs the installed commands through their links: hooks as root, and jobs as alice.
    pub fn in_machine(node: &'a Node, machine: &'a Machine) -> Self {
        let mom = Self {
            machine: Some(machine),
            ..Self::on(node)
        };
        machine.install(node);
        let links = format!(
            "cd {}; chown alice home; cd mom_priv; chmod 751 . jobs
             for twin in '' .parallel; do
                 ln -s /usr/bin/gpu-prolog prologue$twin; ln -s /usr/bin/gpu-epilog epilogue$twin
             done
             ln -sf /usr/bin/gpulatch /usr/libexec/gpulatch/start",
            node.dir().display()
        );
        machine.sh("root", &links).succeeds();
        mom
    }

    /// The prologue, and then the job's shell in the process that ran it.
    pub fn launch(&self, job: &Recording) -> Job {
        self.write_aux_files(job);
        let prologue = self.hook("gpu-prolog", &job.prologue);
        let starter = self.starter(job, &["/bin/bash"]);
        self.session(&format!("umask 077; {prologue} || exit; {starter}"))
    }

    /// The same, once the shell runs.
    #[track_caller]
    pub fn start(&self, job: &Recording) -> Job {
        self.launch(job).started()
    }

    /// The starter alone, as for a task.
    pub fn task(&self, job: &Recording, words: &[&str]) -> Job {
        self.session(&self.starter(job, words))
    }

    pub fn write_aux_files(&self, job: &Recording) {
        for (suffix, text) in [("", &job.node_file), ("gpu", &job.gpu_file)] {
            if let Some(text) = text {
                self.node.write(&format!("aux/{}{suffix}", job.id()), text);
            }
        }
    }

    /// On a sister the daemon runs the hook itself.
    #[track_caller]
    pub fn sister_prologue(&self, job: &Recording) -> Output {
        self.daemon(&self.hook("gpu-prolog", &job.prologue)).run()
    }

    /// Asserts that it exits 0, as every epilogue must.
    #[track_caller]
    pub fn epilogue(&self, job: &Recording, session: u32) -> Output {
        let mut call = job.epilogue.clone();
        call.argv[5] = session.to_string();
        // epilogue.parallel is started with no stdout and no stderr.
        let streams = if call.argv[0].ends_with(".parallel") {
            ">&- 2>&-"
        } else {
            ""
        };
        let hook = self.hook("gpu-epilog", &call);
        self.daemon(&format!("{hook} {streams}")).run().succeeds()
    }

    /// Lets the job's shell exit, and runs the epilogue.
    #[track_caller]
    pub fn end(&self, job: &Recording, running: Job) -> Output {
        let session = running.session;
        running.finish().succeeds();
        self.epilogue(job, session)
    }

    fn hook(&self, name: &str, call: &Call) -> String {
        let mut arguments = call.argv.clone();
        let link = arguments.remove(0);
        let program = if self.machine.is_some() {
            self.quote(&link)
        } else {
            let myself = nix::unistd::User::from_uid(nix::unistd::getuid());
            arguments[1] = myself.unwrap().unwrap().name;
            self.built(name) + " torque"
        };
        let (env, arguments) = (self.env(&call.env), self.words(&arguments));
        let script = self.script;
        format!("setsid {env} {script} {program} {arguments} </dev/null")
    }

    fn starter(&self, job: &Recording, words: &[&str]) -> String {
        let (owner, start) = match self.machine {
            Some(_) => (
                "setpriv --reuid alice --regid alice --init-groups",
                "/usr/libexec/gpulatch/start".into(),
            ),
            None => ("", self.built("gpulatch") + " start"),
        };
        let (env, words) = (self.env(&job.job_env), self.words(words));
        format!("cd ../home; exec {owner} {env} HOME=\"$PWD\" PATH=/bin:/usr/bin {start} {words}")
    }

    fn session(&self, script: &str) -> Job {
        let mut daemon = self.daemon("setsid \"$0\" -c \"$1\"");
        daemon.arg(&self.program).arg(script);
        Job {
            daemon: daemon.stdin(Stdio::piped()).start(),
            home: self.node.path("home"),
            session: 0,
        }
    }

    /// The `exit` keeps bash from replacing itself with the script's last command.
    fn daemon(&self, script: &str) -> Command {
        let mut command = match self.machine {
            Some(machine) => machine.command("root", self.program.to_str().unwrap()),
            None => Command::new(&self.program),
        };
        command.current_dir(self.node.path("mom_priv"));
        command.arg("-c").arg(format!("{script}; exit"));
        command
    }

    fn built(&self, name: &str) -> String {
        let (program, config) = (binary(name), self.node.config());
        self.words(&[
            program.to_str().unwrap(),
            "--config",
            config.to_str().unwrap(),
        ])
    }

    fn env(&self, variables: &Environment) -> String {
        let entries = variables
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        format!("env -i {}", self.words(&entries.collect::<Vec<_>>()))
    }

    fn words(&self, words: &[impl AsRef<str>]) -> String {
        let quoted: Vec<_> = words.iter().map(|word| self.quote(word.as_ref())).collect();
        quoted.join(" ")
    }

    fn quote(&self, word: &str) -> String {
        let word = word.replace(RECORDED_HOME, self.node.dir().to_str().unwrap());
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A job's shell, which takes its commands on stdin as under the real mom.
pub struct Job {
    daemon: Running,
    home: PathBuf,
    /// Known once it has started.
    pub session: u32,
}

impl Job {
    #[track_caller]
    pub fn started(mut self) -> Self {
        match self.try_ask("echo $$") {
            Some(pid) => self.session = pid.parse().unwrap(),
            None => panic!("the job did not start\n{:?}", self.finish()),
        }
        self
    }

    /// What `commands` print in the job.
    #[track_caller]
    pub fn ask(&mut self, commands: &str) -> String {
        self.try_ask(commands).expect("the job has ended")
    }

    /// `unset` if it is.
    #[track_caller]
    pub fn variable(&mut self, name: &str) -> String {
        self.ask(&format!("echo \"${{{name}-unset}}\""))
    }

    #[track_caller]
    pub fn gpus(&mut self) -> String {
        self.variable("CUDA_VISIBLE_DEVICES")
    }

    /// Ends the shell with SIGKILL.
    #[track_caller]
    pub fn kill(mut self) {
        assert_eq!(self.try_ask("kill -KILL $$"), None);
    }

    /// The exit code is the prologue's, if that failed, or else the starter's or the job's.
    #[track_caller]
    pub fn finish(self) -> Output {
        self.daemon.finish()
    }

    #[track_caller]
    fn try_ask(&mut self, commands: &str) -> Option<String> {
        let name = format!("answer-{}", fastrand::u64(..));
        let line = format!("{{ {commands}; }} >{name}.new; mv {name}.new {name}\n");
        let _ = self.daemon.stdin.as_mut()?.write_all(line.as_bytes());
        let answer = self.home.join(name);
        wait_until("the job answers or ends", || {
            answer.exists() || self.daemon.has_exited()
        });
        Some(fs::read_to_string(answer).ok()?.trim_end().into())
    }
}
