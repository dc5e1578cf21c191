//! Whether somebody is logged in at the machine's own screen.

use crate::GpuProcess;
use std::fs;

const LOGIND_SESSIONS: &str = "/run/systemd/sessions";
const FIRST_USER_UID: u32 = 1000;

/// `drawing` is the card's graphics processes, if the driver lists them.
pub(crate) fn is_attended(drawing: Option<Vec<GpuProcess>>) -> bool {
    let sessions = fs::read_dir(LOGIND_SESSIONS)
        .into_iter()
        .flatten()
        .flatten();
    // Each session also has a named pipe here, which must not be opened.
    let files = sessions.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let seated: Vec<String> = files
        .filter_map(|entry| {
            Some(String::from_utf8_lossy(&fs::read(entry.path()).ok()?).into_owned())
        })
        .filter(|session| session.lines().any(|line| line.starts_with("SEAT=")))
        .collect();
    if seated.is_empty() {
        // logind is not in charge of this display. A login screen is drawn by system accounts.
        let is_a_person =
            |process: &GpuProcess| process.uid.is_some_and(|uid| uid >= FIRST_USER_UID);
        return drawing.is_none_or(|processes| processes.iter().any(is_a_person));
    }
    seated.iter().any(|session| is_a_login(session))
}

fn is_a_login(session: &str) -> bool {
    session.lines().any(|line| line.starts_with("CLASS=user"))
        && !session.lines().any(|line| line == "STATE=closing")
}

#[cfg(test)]
mod tests {
    use super::is_a_login;

    #[test]
    fn a_greeter_and_a_closing_session_are_no_logins() {
        assert!(is_a_login(
            "UID=1000\nSTATE=active\nCLASS=user\nSEAT=seat0\n"
        ));
        assert!(is_a_login(
            "UID=1000\nSTATE=online\nCLASS=user\nSEAT=seat0\n"
        ));
        assert!(!is_a_login(
            "UID=120\nSTATE=active\nCLASS=greeter\nSEAT=seat0\n"
        ));
        assert!(!is_a_login(
            "UID=1000\nSTATE=closing\nCLASS=user\nSEAT=seat0\n"
        ));
    }
}
