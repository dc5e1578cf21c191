//! Lines for a shell to `eval`. Each ends in `;`, since an unquoted substitution joins them.

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Shell {
    #[default]
    #[value(aliases = ["bash", "zsh", "ksh", "dash"])]
    Sh,
    #[value(alias = "tcsh")]
    Csh,
    Fish,
}

impl Shell {
    /// The values are indices, UUIDs, claim ids and CPU lists, none of which can hold a quote.
    pub fn exports(self, variables: &[(&str, impl AsRef<str>)]) -> String {
        let line = |name: &str, value: &str| match self {
            Self::Sh => format!("export {name}='{value}';\n"),
            Self::Csh => format!("setenv {name} '{value}';\n"),
            Self::Fish => format!("set -gx {name} '{value}';\n"),
        };
        variables
            .iter()
            .map(|(name, value)| line(name, value.as_ref()))
            .collect()
    }

    /// Hides every GPU and makes the `eval` fail, without ending the shell. `GPULATCH_CLAIM` stays,
    /// so that an earlier claim can still be released.
    pub fn refusal(self, status: u8) -> String {
        let hidden: Vec<_> = gpu_core::NO_GPUS
            .into_iter()
            .filter(|(name, _)| *name != "GPULATCH_CLAIM")
            .collect();
        format!("{}/bin/sh -c 'exit {status}'\n", self.exports(&hidden))
    }
}
