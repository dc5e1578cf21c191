//! The shipped sudoers file, installed in a machine.

use super::Machine;

const SUDOERS: &str = include_str!("../../packaging/sudoers");

impl Machine {
    /// Installs the file as shipped, and puts `users` in the group that may claim by hand.
    /// A process that is running already does not gain the group.
    #[track_caller]
    pub fn allow_manual_claims(&self, users: &[&str]) {
        self.install_sudoers(SUDOERS, users);
    }

    /// The same, with the rule for jobs turned on as an admin would.
    #[track_caller]
    pub fn allow_job_claims(&self, manual_users: &[&str]) {
        self.install_sudoers(&SUDOERS.replace("\n#ALL ", "\nALL "), manual_users);
    }

    #[track_caller]
    fn install_sudoers(&self, text: &str, users: &[&str]) {
        self.write("/etc/sudoers.d/gpulatch", text, 0o440);
        let members = users.join(",");
        let script = format!(
            "sed -i '/^gpulatch:/d' /etc/group
             echo gpulatch:x:64100:{members} >>/etc/group
             visudo -cf /etc/sudoers.d/gpulatch"
        );
        self.sh("root", &script).succeeds();
    }
}
