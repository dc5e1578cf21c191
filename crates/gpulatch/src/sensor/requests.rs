//! What execd writes to a load sensor: a line for each report, and `quit`.

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    unistd::read,
};
use std::{io, os::fd::AsFd};

/// Enough to tell `quit`, however it is padded, from any other line.
const LONGEST_LINE: usize = 64;

#[derive(Default)]
pub struct Requests {
    line: Vec<u8>,
    pub unanswered: usize,
    /// `quit` or the end of input has come, after any requests that are unanswered.
    pub ended: bool,
}

impl Requests {
    /// Takes in what has come, waiting no longer than `patience` for the first of it.
    pub fn listen(&mut self, patience: PollTimeout) {
        let stdin = io::stdin();
        let mut input = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
        if self.ended || poll(&mut input, patience) != Ok(1) {
            return;
        }
        let mut chunk = [0; 4096];
        match read(stdin.as_fd(), &mut chunk) {
            Err(Errno::EINTR | Errno::EAGAIN) => {}
            Ok(0) | Err(_) => self.ended = true,
            Ok(count) => chunk[..count].iter().for_each(|&byte| self.take(byte)),
        }
    }

    fn take(&mut self, byte: u8) {
        if byte == b'\n' && !self.ended {
            self.ended = self.line.trim_ascii().eq_ignore_ascii_case(b"quit");
            self.unanswered += usize::from(!self.ended);
            self.line.clear();
        } else if self.line.len() < LONGEST_LINE {
            self.line.push(byte);
        }
    }
}
