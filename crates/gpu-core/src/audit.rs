//! One syslog line per event. Local socket only; a line that cannot be sent at once is dropped.

use crate::{Config, printable, text};
use std::{fmt::Display, os::unix::net::UnixDatagram};
use syslog::{Facility, Formatter3164, LogFormat, Severity};

/// Old syslog daemons cut a message at 1024 bytes, header included.
const MAX_BYTES: usize = 900;

pub fn note(config: &Config, event: impl Display) {
    send(config, Severity::LOG_INFO, &event.to_string());
}

pub fn warn(config: &Config, event: impl Display) {
    send(config, Severity::LOG_WARNING, &event.to_string());
}

fn send(config: &Config, severity: Severity, event: &str) {
    let header = Formatter3164 {
        facility: Facility::LOG_DAEMON,
        hostname: None,
        process: "gpulatch".into(),
        pid: std::process::id(),
    };
    let event = printable(event);
    let fitting = text::fitting(&event, MAX_BYTES);
    let mut line = Vec::new();
    // The crate's own sockets block when the daemon stops reading, and a hook must not.
    if header.format(&mut line, severity, fitting).is_ok()
        && let Ok(socket) = UnixDatagram::unbound()
        && socket.set_nonblocking(true).is_ok()
    {
        let _ = socket.send_to(&line, &config.syslog_socket);
    }
}
