//! GPUs that a scheduler gives to several jobs at once.

use gpu_core::{Config, Mode, Request};

/// Their mode is left alone, unless it would shut the jobs out.
pub(crate) fn shared(request: Request, config: &Config) -> Request {
    Request {
        shared: true,
        mode: (config.idle_mode == Mode::Prohibited).then_some(Mode::Default),
        ..request
    }
}
