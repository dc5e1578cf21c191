//! An interactive shell on a real pseudo-terminal.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::support::{Node, Run, Running, binary, wait_until};

const PROMPT: &str = "<ready>";
pub const CTRL_C: &str = "\x03";
pub const CTRL_Z: &str = "\x1a";

pub struct Terminal {
    script: Running,
    unread: Arc<Mutex<String>>,
}

impl Terminal {
    /// With the built commands on `PATH`, and the node's `--config` in `$C`.
    pub fn at(node: &Node) -> Self {
        let built = binary("gpu-claim").with_file_name("");
        let mut env = Command::new("env");
        env.env_clear().current_dir(node.dir());
        env.env("PATH", format!("{}:/usr/bin:/bin", built.display()));
        env.env("C", format!("--config={}", node.config().display()));
        Self::through(env)
    }

    /// `env` runs env(1) in the place and as the user that the shell is to have.
    pub fn through(mut env: Command) -> Self {
        let shell = format!("PS1='{PROMPT}' exec bash --norc --noediting +o history -i");
        env.args(["--default-signal", "TERM=xterm", "SHELL=/bin/sh"]);
        env.args(["script", "--echo=never", "-qc", &shell, "/dev/null"]);
        let mut script = env.stdin(Stdio::piped()).start();
        let mut screen = script.stdout.take().unwrap();
        let unread = Arc::<Mutex<String>>::default();
        let shown = unread.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut bytes) {
                let text = String::from_utf8_lossy(&bytes[..count]);
                shown.lock().unwrap().push_str(&text.replace('\r', ""));
            }
        });
        let mut terminal = Self { script, unread };
        terminal.prompt();
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        let keyboard = self.script.stdin.as_mut().unwrap();
        keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.press(&format!("{line}\n"))
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        wait_until(&format!("the terminal shows {text:?}"), || {
            self.unread.lock().unwrap().contains(text)
        });
        let mut unread = self.unread.lock().unwrap();
        let all = std::mem::take(&mut *unread);
        let (before, after) = all.split_once(text).unwrap();
        *unread = after.into();
        before.into()
    }

    #[track_caller]
    pub fn prompt(&mut self) -> String {
        self.expect(PROMPT)
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> String {
        self.enter(line).prompt()
    }

    #[track_caller]
    pub fn last_status(&mut self) -> i32 {
        self.run("echo $?").trim().parse().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Through the macro, so that the harness shows it with this test's failure.
        #[allow(clippy::print_stderr)]
        if std::thread::panicking() {
            eprintln!("unread on the terminal: {:?}", self.unread);
        }
    }
}
