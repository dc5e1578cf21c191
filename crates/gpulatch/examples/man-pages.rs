//! Writes the man pages into the current directory, for scripts/package. Those of the commands
//! come from their `--help`, and that of the configuration from the shipped file's comments.

use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};
use std::{fs, io};

const CONFIG: &str = include_str!("../../../packaging/config.toml");
const SOURCE: &str = concat!("gpulatch ", env!("CARGO_PKG_VERSION"));

fn main() -> io::Result<()> {
    for command in gpulatch::commands() {
        let mut command = command.disable_help_subcommand(true);
        command.build();
        for page in command.get_subcommands().chain([&command]) {
            let man = Man::new(page.clone()).source(SOURCE).manual("gpulatch");
            let mut text = Vec::new();
            man.render(&mut text)?;
            text.extend(
                b".SH \"SEE ALSO\"\ngpulatch(1), gpulatch.toml(5), /usr/share/doc/gpulatch\n",
            );
            fs::write(man.get_filename(), text)?;
        }
    }
    fs::write("gpulatch.toml.5", configuration().render())
}

/// In the file, a paragraph is comments that start with `# `, then perhaps a key as `#key = value`.
fn configuration() -> Roff {
    let mut page = Roff::new();
    page.control("TH", ["gpulatch.toml", "5", " ", SOURCE, "gpulatch"]);
    page.control("SH", ["NAME"]).text([roman(
        "gpulatch.toml - the format of /etc/gpulatch/config.toml",
    )]);
    page.control("SH", ["DESCRIPTION"]);
    for paragraph in CONFIG.split("\n\n") {
        let (prose, code): (Vec<_>, Vec<_>) =
            paragraph.lines().partition(|line| line.starts_with("# "));
        for line in code {
            match line.strip_prefix('#') {
                Some(key) => page.control("TP", []).text([bold(key)]),
                None => page.control("SS", [line]),
            };
        }
        for line in prose {
            page.text([roman(&line[2..])]);
        }
    }
    page.control("SH", ["SEE ALSO"])
        .text([roman("gpulatch-doctor(1), /usr/share/doc/gpulatch")]);
    page
}
